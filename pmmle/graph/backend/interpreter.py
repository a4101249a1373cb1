"""Running a graph as a plain sequence of NumPy calls.

A search evaluates a small likelihood thousands of times. PyTensor's own Python back end spends
several times as long on checks around each operation as on the operation.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.conditional import IfElse
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.type import TensorType

from pmmle.core.arrays import Array

type Step = Callable[..., Any]


def can_interpret(graph: FunctionGraph) -> bool:
    """Say whether every operation is simply a function of its inputs' values."""
    return not any(isinstance(node.op, IfElse | Scan) for node in graph.apply_nodes)


class Interpreter:
    """A graph as a function. With `checked`, every operation makes PyTensor's own checks."""

    def __init__(self, graph: FunctionGraph, checked: bool) -> None:
        nodes = graph.toposort()
        self.is_reentrant = all(map(_is_reentrant, nodes))
        constants = [variable for variable in graph.variables if isinstance(variable, Constant)]
        results = [output for node in nodes for output in node.outputs]
        slot = {v: place for place, v in enumerate([*graph.inputs, *constants, *results])}
        last_use = {variable: node for node in nodes for variable in node.inputs}
        self._known = [constant.data for constant in constants] + [None] * len(results)
        self._steps = []
        for node in nodes:
            node.op.prepare_node(node, None, None, "py")
            first, count = slot[node.outputs[0]], len(node.outputs)
            step = (not checked and count == 1 and _direct(node)) or partial(performed, node)
            spent = {v for v in node.inputs if last_use[v] is node and v not in graph.outputs}
            self._steps.append(
                (
                    step,
                    [slot[variable] for variable in node.inputs],
                    first if count == 1 else slice(first, first + count),
                    [slot[variable] for variable in spent],
                )
            )
        # Callers may write to a result, so none may be an input, a constant or a view.
        self._outputs = [
            (
                slot[v],
                _is_fresh(v) and v not in graph.outputs[:place],
                isinstance(v.type, TensorType),
            )
            for place, v in enumerate(graph.outputs)
        ]

    def __call__(self, *arguments: Array) -> list[Array]:
        values = [*arguments, *self._known]
        for step, inputs, output, spent in self._steps:
            values[output] = step(*[values[place] for place in inputs])
            for place in spent:
                values[place] = None
        return [
            (np.asarray if fresh else np.array)(values[place]) if is_dense else values[place]
            for place, fresh, is_dense in self._outputs
        ]


def _is_reentrant(node: Apply) -> bool:
    """Say whether threads may run an operation at once: not a user's, nor one with inner graphs."""
    has_graph = isinstance(node.op, HasInnerGraph | Blockwise)
    return type(node.op).__module__.startswith("pytensor.") and not has_graph


def _is_fresh(variable: Any) -> bool:
    node = variable.owner
    is_fill = isinstance(getattr(node and node.op, "scalar_op", None), ps.Second)
    return node is not None and not node.op.view_map and not is_fill


def performed(node: Apply, *inputs: Any) -> Any:
    """Let an operation compute itself. It expects arrays where NumPy may have made scalars."""
    pairs = zip(inputs, node.inputs, strict=True)
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(
        node, [np.asarray(x) if type(v.type) is TensorType else x for x, v in pairs], storage
    )
    return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]


def _direct(node: Apply) -> Step | None:
    """Return the NumPy function that computes `node`, where there is one."""
    op, dtype = node.op, node.outputs[0].type.dtype if hasattr(node.outputs[0], "dtype") else None
    if isinstance(op, DimShuffle) and not op.drop and list(op.shuffle) == sorted(op.shuffle):
        index = tuple(None if axis == "x" else slice(None) for axis in op.new_order)
        return itemgetter(index) if node.inputs[0].ndim else lambda x: np.asarray(x)[index]
    if (
        isinstance(op, CAReduce)
        and (op.acc_dtype or dtype) == dtype
        and isinstance(op.ufunc, np.ufunc)
    ):
        is_native = op.ufunc.types != ["OO->O"]
        return partial(op.ufunc.reduce, axis=op.axis, dtype=dtype) if is_native else None
    if not isinstance(op, Elemwise) or op.nfunc is None:
        return None
    step: Step = op.nfunc
    if len(node.inputs) != op.nfunc_spec[1]:
        if not isinstance(op.scalar_op, ps.Add | ps.Mul):
            return None
        step = partial(_chained, op.nfunc)
    # NumPy and PyTensor differ on some types, such as that of a small integer's logarithm.
    trial = step(*(np.ones(1, variable.dtype) for variable in node.inputs))
    return step if trial.dtype == dtype and not hasattr(node.tag, "sig") else None


def _chained(function: Step, *inputs: Any) -> Any:
    return reduce(function, inputs)
