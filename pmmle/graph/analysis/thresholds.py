"""Parameters that are compared with data, as in ``x > c``: each gap between data may be a peak."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from pytensor.graph import ancestors

from pmmle.core.arrays import Array, Values
from pmmle.graph.backend.tensors import Tensor, operation_name
from pmmle.graph.program import Program

# The formula changes where the first input of these passes the second, or passes 0.
_SWITCHING = {"LT", "LE", "GT", "GE", "Maximum", "Minimum", "Abs", "Sign", "Clip"}
_MOST_ELEMENTS = 10


@dataclass(frozen=True)
class Threshold:
    """An element of a parameter, and the middle of each gap between the values that it meets."""

    name: str
    index: int
    gaps: Array


class Thresholds:
    """The comparisons in a model's graph of many values with a single parameter."""

    def __init__(self, program: Program) -> None:
        density, blocks = program.density, program.parameters.blocks
        margins: dict[Tensor, list[Tensor]] = {}
        for variable in ancestors(density.terms.values()):
            if not variable.owner or operation_name(variable) not in _SWITCHING:
                continue
            first, *others = variable.owner.inputs
            for margin in (
                [first - other for other in others] if variable.ndim and others else [first]
            ):
                free = set(ancestors([margin])) & set(density.free.values())
                if len(free) == 1 and margin.type.shape != (1,) * margin.ndim:
                    [value] = free
                    if 0 < len(blocks.get(value.name, ())) <= _MOST_ELEMENTS:
                        margins.setdefault(value, []).append(margin.ravel())
        self._functions = {
            value: program.compile([value], own)
            for value, own in margins.items()
            if value.dtype.startswith("float")
        }

    def find(self, params: Values, data: list[Array]) -> list[Threshold]:
        """Solve for where each margin changes sign, if the element only shifts it."""
        found = []
        for value, function in self._functions.items():
            margins, here = function.bind(data), np.asarray(params[value.name], float)
            for index in range(here.size):
                unit = np.reshape(np.arange(here.size) == index, here.shape)
                step = max(abs(here.flat[index]), 1.0)
                at = [margins(np.asarray(here + k * step * unit)) for k in range(3)]
                roots = [_roots(*np.array(three, float)) for three in zip(*at, strict=True)]
                cuts = np.unique(here.flat[index] + step * np.concatenate(roots))
                if len(cuts) > 2:
                    found.append(Threshold(value.name, index, (cuts[1:] + cuts[:-1]) / 2))
        return found


def _roots(first: Array, second: Array, third: Array) -> Array:
    """Return the steps at which margins, given at three equal steps, are 0, if all move alike."""
    slopes = second - first
    moving = np.isfinite(slopes) & (slopes != 0)
    changes = np.concatenate([slopes[moving], (third - second)[moving]])
    if not moving.any() or not np.allclose(changes, changes[0], rtol=1e-6, atol=0):
        return np.empty(0)
    return np.asarray(-first[moving] / changes[0])
