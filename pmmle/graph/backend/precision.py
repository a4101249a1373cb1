"""Double precision throughout, whatever ``floatX`` and the data's types are.

Single precision rounds a log-likelihood at the seventh digit, which hides its peak and its
curvature.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise

from pmmle.graph.backend.tensors import Tensor

_NARROW = ("float16", "float32")


def wide_dtype(dtype: Any) -> str:
    """Return the type that takes the place of `dtype`."""
    return "float64" if str(dtype) in _NARROW else str(dtype)


def widened(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Rebuild graphs so that they compute in double precision."""
    new: dict[Tensor, Tensor] = {}
    for node in toposort(outputs):
        inputs = [_wide(new.get(variable, variable)) for variable in node.inputs]
        if inputs != node.inputs or any(map(_is_narrow, node.outputs)):
            new.update(zip(node.outputs, _rebuilt(node, inputs), strict=True))
    return [_wide(new.get(output, output)) for output in outputs]


def _is_narrow(variable: Tensor) -> bool:
    return type(variable.type) is pt.TensorType and variable.dtype in _NARROW


def _wide(variable: Tensor) -> Tensor:
    if not _is_narrow(variable):
        return variable
    if isinstance(variable, Constant):
        return variable.type.clone(dtype="float64").make_constant(variable.data.astype(float))
    return variable.astype("float64")


def _rebuilt(node: Apply, inputs: list[Tensor]) -> list[Tensor]:
    op = node.op
    if isinstance(op, Elemwise) and _is_narrow(node.outputs[0]):
        if isinstance(op.scalar_op, ps.Cast):
            return [inputs[0].astype("float64")]
        if all(variable.dtype != "float64" for variable in inputs):
            # PyTensor takes the log of a small whole number in single precision.
            inputs = [variable.astype("float64") for variable in inputs]
    elif isinstance(op, OpFromGraph) and any(map(_is_narrow, node.inputs + node.outputs)):
        return _inner(op, inputs)
    elif isinstance(op, Scan):
        holes = [_wide(variable.type()).type() for variable in op.inner_inputs]
        op = Scan(holes, _inner(op, holes), op.info, truncate_gradient=op.truncate_gradient)
    elif getattr(op, "dtype", None) in _NARROW:
        op = copy(op)
        op.dtype = "float64"
    try:
        return list(op(*inputs, return_list=True))
    except TypeError:
        # An operation that declares single precision, as a user's own may, has to keep it.
        pairs = zip(inputs, node.inputs, strict=True)
        return list(node.clone_with_new_inputs([_as(old, new) for new, old in pairs]).outputs)


def _inner(op: Any, inputs: list[Tensor]) -> list[Tensor]:
    """Return an operation's inner graph, in double precision, as a graph of `inputs`."""
    return widened(op.fgraph.bind(list(map(_as, op.inner_inputs, inputs))))


def _as(old: Tensor, new: Tensor) -> Tensor:
    return new.astype(old.dtype) if _is_narrow(old) else new
