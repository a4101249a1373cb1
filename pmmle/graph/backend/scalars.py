"""PyTensor's elementwise operations, each as a NumPy function and its partial derivatives."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Constant
from pytensor.graph.type import Type
from pytensor.graph.utils import MethodNotDefined
from pytensor.tensor.elemwise import Elemwise

from pmmle.core.arrays import Array
from pmmle.graph.backend.compiling import in_double
from pmmle.graph.backend.ufuncs import VECTORISED

#: A number, the position of an input as a one-tuple, or an operation followed by its inputs.
type Tree = float | tuple[Any, ...]


@cache
def numpy_function(op: Any) -> Callable[..., Array] | None:
    """Return the function that computes an operation on whole arrays, if there is one."""
    spec = VECTORISED.get(type(op), getattr(op, "nfunc_spec", None))
    if spec is None:
        return None
    module, _, name = spec[0].rpartition(".")
    function: Callable[..., Array] = getattr(__import__(module or "numpy", fromlist=[name]), name)
    return function


@cache
@in_double()
def partial_derivative(op: Any, count: int, place: int) -> Tree | None:
    """Differentiate an operation of `count` real inputs in one of them; None if PyTensor cannot."""
    inputs = [ps.float64() for _ in range(count)]
    outputs = op.make_node(*inputs).outputs
    if not outputs[0].dtype.startswith("float"):
        return 0.0
    try:
        slope = op.pullback(inputs, outputs, [ps.constant(np.float64(1))])[place]
    except (NotImplementedError, MethodNotDefined):
        return None

    def tree(variable: Any) -> Tree:
        if isinstance(variable, Constant):
            return float(variable.data)
        if variable in inputs:
            return (inputs.index(variable),)
        node = variable.owner
        return (
            node.op.scalar_op if isinstance(node.op, Elemwise) else node.op,
            *map(tree, node.inputs),
        )

    return tree(slope) if _is_number(slope.type) else None


def _is_number(kind: Type) -> bool:
    return hasattr(kind, "dtype")
