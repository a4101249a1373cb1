"""Helpers on PyTensor's variables that every part of the graph work uses."""

from collections.abc import Iterable
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.xtensor.type import XTensorType, as_xtensor

# PyTensor ships no usable types.
type Tensor = Any

#: Operations that only move or repeat the values of their inputs.
REARRANGING = frozenset(
    {
        *("DimShuffle", "Reshape", "SpecifyShape", "Alloc", "Join", "MakeVector", "ViewOp"),
        *("Subtensor", "AdvancedSubtensor", "Identity", "Cast"),
    }
)


def depends_on(tensors: Iterable[Tensor], sources: Iterable[Tensor]) -> bool:
    """Say whether any of `tensors` is computed from any of `sources`."""
    wanted = set(sources)
    return any(variable in wanted for variable in ancestors(tensors))


def reads(tensors: Iterable[Tensor], sources: Iterable[Tensor]) -> bool:
    """Say whether any of `tensors` depends on the values, not just the shapes, of `sources`."""

    def inputs(variable: Tensor) -> list[Tensor]:
        node = variable.owner
        return [] if node is None or isinstance(node.op, Shape | Shape_i) else node.inputs

    return not set(sources).isdisjoint(walk(tensors, inputs))


def distribution_name(rv: Tensor) -> str | None:
    """Return PyTensor's name for a random variable's distribution, such as ``"normal"``."""
    op = rv.owner.op
    return getattr(getattr(op, "core_op", op), "name", None)


def takes_whole_numbers(rv: Tensor) -> bool:
    """Say whether a variable is discrete. PyMC types some truncated and censored ones as floats."""
    op, inputs = rv.owner.op, rv.owner.inputs
    if not rv.dtype.startswith("float"):
        return True
    if isinstance(op, TruncatedRV):
        return takes_whole_numbers(op.base_rv_op.make_node(*inputs[:-2]).default_output())
    if isinstance(op, CensoredRV):
        return takes_whole_numbers(inputs[0])
    return isinstance(op, MixtureRV) and all(map(takes_whole_numbers, inputs[2:]))


def is_shared_data(variable: Tensor) -> bool:
    """Say whether a variable holds numbers that ``set_value`` can change."""
    return isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType)


def plain(variable: Tensor) -> Tensor:
    """Return a ``pymc.dims`` variable as a plain tensor, and any other as it is."""
    return variable.values if isinstance(variable.type, XTensorType) else variable


def like(variable: Tensor, tensor: Tensor) -> Tensor:
    """Give a plain tensor the type of `variable`, so that it can take its place in a graph."""
    tensor = pt.as_tensor(tensor).astype(variable.dtype)
    if isinstance(variable.type, XTensorType):
        tensor = as_xtensor(tensor, dims=variable.type.dims)
    return variable.type.filter_variable(tensor)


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
