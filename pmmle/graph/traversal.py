"""Walking a graph and naming its operations, for the rules that read a model's structure."""

from collections.abc import Iterable

import pymc as pm
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from pmmle.graph.tensor import Tensor, distribution_name

#: Operations that only move or repeat the values of their inputs.
REARRANGING = frozenset(
    {
        *("DimShuffle", "Reshape", "SpecifyShape", "Alloc", "Join", "MakeVector", "ViewOp"),
        *("Subtensor", "AdvancedSubtensor", "Identity", "Cast"),
    }
)


def operation_name(variable: Tensor) -> str:
    """Return the name of what computes `variable`, such as ``"Exp"`` or ``"Dot"``."""
    op = variable.owner.op
    return type(op.scalar_op if isinstance(op, Elemwise) else getattr(op, "core_op", op)).__name__


def parents_of(model: pm.Model, tensors: Iterable[Tensor]) -> set[Tensor]:
    """Return the nearest random variables whose values, not just shapes, `tensors` depend on."""
    rvs = set(model.basic_RVs)

    def inputs(variable: Tensor) -> list[Tensor]:
        node = variable.owner
        if node is None or variable in rvs or isinstance(node.op, Shape | Shape_i):
            return []
        return list(node.inputs)

    return {variable for variable in walk(tensors, inputs) if variable in rvs}


def is_constant(model: pm.Model, rv: Tensor) -> bool:
    """Say whether a free variable has all its probability on one known value."""
    return distribution_name(rv) == "diracdelta" and not parents_of(model, rv.owner.inputs)
