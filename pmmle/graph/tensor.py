"""Helpers on PyTensor's variables that every part of the graph work uses."""

from collections.abc import Iterable
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.xtensor.type import XTensorType, as_xtensor

# PyTensor ships no usable types.
type Tensor = Any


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
