"""Which element of an array each row uses, as a position in the flattened array."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pmmle.core.arrays import Array


@dataclass(frozen=True)
class Places:
    """One position for all rows, a range of them, or an array. Equal ones have equal keys."""

    key: int | range | tuple[int]
    listed: Array | None = field(default=None, compare=False)

    @classmethod
    def of(cls, positions: Any) -> Places:
        positions = np.asarray(positions, dtype=np.int64).ravel()
        first, step = int(positions[0]), int(positions[:2][-1] - positions[0])
        is_even = step >= 0 and positions[-1] == first + step * (len(positions) - 1)
        if is_even and (np.diff(positions) == step).all():
            return cls(range(first, int(positions[-1]) + 1, step) if step else first)
        return cls((hash(positions.tobytes()),), positions)

    @classmethod
    def every(cls, count: int) -> Places:
        return cls(range(count) if count > 1 else 0)

    @property
    def is_shared(self) -> bool:
        return isinstance(self.key, int)

    @property
    def index(self) -> Any:
        """What picks these elements, with no copy where that is possible."""
        key = self.key
        if isinstance(key, range):
            return slice(key.start, key.stop, key.step)
        return key if self.listed is None else self.listed

    @property
    def positions(self) -> Any:
        key = self.key
        return np.arange(key.start, key.stop, key.step) if isinstance(key, range) else self.index

    def within(self, sources: Array, shape: tuple[int, ...]) -> Places:
        """Follow the rows from an array of `shape` to the `sources` of its elements."""
        if sources.size == 1:
            return Places(int(sources.item()))
        return Places.of(np.broadcast_to(sources, shape).ravel()[self.index])


def numbering(shape: tuple[int, ...]) -> Array:
    """Return an array whose elements are their own positions."""
    return np.arange(math.prod(shape)).reshape(shape)
