"""Helpers on PyTensor's variables that every part of the graph work uses."""

from collections.abc import Iterable
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.xtensor.type import XTensorType, as_xtensor

# PyTensor ships no usable types.
type Tensor = Any


def depends_on(tensors: Iterable[Tensor], sources: Iterable[Tensor]) -> bool:
    """Say whether any of `tensors` is computed from any of `sources`."""
    wanted = set(sources)
    return any(variable in wanted for variable in ancestors(tensors))


def distribution_name(rv: Tensor) -> str | None:
    """Return PyTensor's name for a random variable's distribution, such as ``"normal"``."""
    op = rv.owner.op
    return getattr(getattr(op, "core_op", op), "name", None)


def plain(variable: Tensor) -> Tensor:
    """Return a ``pymc.dims`` variable as a plain tensor, and any other as it is."""
    return variable.values if isinstance(variable.type, XTensorType) else variable


def like(variable: Tensor, tensor: Tensor) -> Tensor:
    """Give a plain tensor the type of `variable`, so that it can take its place in a graph."""
    tensor = pt.as_tensor(tensor).astype(variable.dtype)
    if isinstance(variable.type, XTensorType):
        tensor = as_xtensor(tensor, dims=variable.type.dims)
    return variable.type.filter_variable(tensor)
