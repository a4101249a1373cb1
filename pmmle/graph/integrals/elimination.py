"""The order in which to eliminate a sparse symmetric matrix, and where its factor is stored."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba.extending import register_jitable
from scipy.sparse import csr_array, eye_array

from pmmle.core.arrays import Array
from pmmle.data.compiled import kernel

#: The dense block of this many effects takes 800 MB, and seconds to factor.
MOST_DENSE = 10_000
_MOST_ENTRIES = 100_000_000
# Up to this size, BLAS is quicker than any further round of elimination.
_SMALL = 64


class TooDenseError(Exception):
    """So many effects are coupled with one another that the factor would not fit."""


@dataclass(frozen=True)
class Elimination:
    """The first `head` effects in `order` have sparse columns, and the rest form a dense block.

    A lower triangle is one flat array: the sparse columns, each beginning with its diagonal at
    `starts` and having the `rows` listed, and then the dense block, column by column.
    """

    order: Array
    place: Array
    starts: Array
    rows: Array

    @classmethod
    def of(cls, pattern: csr_array) -> Elimination:
        """Eliminate in rounds, each taking effects with few neighbours and none in that round.

        So the levels of the largest factor go first, and a chain is halved in each round.
        """
        size, rng = pattern.shape[0], np.random.default_rng(0)
        pattern = (pattern + pattern.T + eye_array(size, dtype=bool)).astype(bool).tocsr()
        remaining, rounds = np.arange(size), []
        while len(remaining):
            degrees = np.diff(pattern.indptr)
            rank = degrees + rng.random(len(degrees))
            chosen = rank == np.minimum.reduceat(rank[pattern.indices], pattern.indptr[:-1])
            chosen &= degrees <= (3 if len(degrees) <= _SMALL else max(len(degrees) // 8, 16))
            if not chosen.any():
                break
            own = pattern[chosen]
            rounds.append((remaining[chosen], degrees[chosen], remaining[own.indices]))
            if min(np.sum(degrees[chosen] ** 2), np.sum(~chosen) ** 2) > _MOST_ENTRIES:
                raise TooDenseError
            links, remaining = own[:, ~chosen], remaining[~chosen]
            pattern = pattern[~chosen][:, ~chosen] + links.T.tocsr() @ links
        if len(remaining) > MOST_DENSE:
            raise TooDenseError
        head, lengths, rows = (
            np.concatenate([np.empty(0, int), *(each[k] for each in rounds)]) for k in range(3)
        )
        order = np.concatenate([head, remaining])
        place, starts = np.argsort(order), np.append(0, lengths.cumsum())
        columns = csr_array((np.ones(len(rows), bool), place[rows], starts), (len(head), size))
        columns.sort_indices()
        return cls(order, place, starts, columns.indices.astype(np.int64))

    @property
    def head(self) -> int:
        return len(self.starts) - 1

    @property
    def dense(self) -> int:
        return len(self.order) - self.head

    @cached_property
    def work(self) -> float:
        """The time that factoring takes, in passes over one row."""
        return float(np.sum(np.diff(self.starts) ** 2) / 10 + self.dense**3 / 1000)

    @property
    def size(self) -> int:
        return len(self.rows) + self.dense**2

    def zeros(self) -> Array:
        return np.zeros(self.size)

    def block(self, entries: Array) -> Array:
        """View the dense block of a triangle."""
        return entries[len(self.rows) :].reshape((self.dense, self.dense), order="F")

    @cached_property
    def diagonal(self) -> Array:
        """Where the diagonal is stored, in the order of elimination."""
        return np.append(
            self.starts[:-1], len(self.rows) + np.arange(self.dense) * (self.dense + 1)
        )

    def locate(self, one: Array, other: Array) -> Array:
        """Return where the entries of pairs of effects are stored; -1 where they are not."""
        found = np.empty(len(one), dtype=np.int64)
        _locate(self.starts, self.rows, self.dense, self.place[one], self.place[other], found)
        return found


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def stored_at(starts: Array, rows: Array, dense: int, row: int, column: int) -> int:
    """Find an entry of the lower triangle, which must be one that is stored."""
    head = len(starts) - 1
    if column >= head:
        return len(rows) + (column - head) * dense + row - head
    low, high = int(starts[column]), int(starts[column + 1]) - 1
    while row != column and low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low


@kernel("i8[1], i8[1], i8, i8[1], i8[1], i8[1]!")
def _locate(starts: Array, rows: Array, dense: int, one: Array, other: Array, found: Array) -> None:
    for pair in range(len(one)):
        row = max(one[pair], other[pair])
        entry = stored_at(starts, rows, dense, row, min(one[pair], other[pair]))
        found[pair] = entry if entry >= len(rows) or rows[entry] == row else -1
