"""The Cholesky factor L of the effects' information A = L L', and derivatives through it.

Vectors are the rows of arrays. Slopes in A are slopes in the entries of its lower triangle, so one
off the diagonal counts for its mirror image too.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtrmm, dtrsm
from scipy.linalg.lapack import dpotrf, dpotri

from pmmle.core.arrays import Array
from pmmle.data.compiled import SUMS, kernel
from pmmle.graph.integrals.elimination import Elimination, stored_at


@dataclass(frozen=True)
class Factor:
    """The factor of `matrix`, or unless it `is_proper`, of one made positive definite."""

    layout: Elimination
    matrix: Array
    entries: Array
    is_proper: bool

    @classmethod
    def of(cls, layout: Elimination, matrix: Array) -> Factor | None:
        entries = matrix.copy()
        is_proper = _factor(layout.starts, layout.rows, layout.dense, entries)
        if not np.isfinite(entries.sum()):
            return None
        block = layout.block(entries)
        for damping in (0.0, 1e-3, 0.1, 2.0) if layout.dense else ():
            damped = block.copy(order="F")
            if damping:
                sizes = np.abs(block).sum(axis=0) + np.abs(block).sum(axis=1) + 1e-300
                damped[np.diag_indices(layout.dense)] += damping * sizes
            lower, failed = dpotrf(damped, lower=True, overwrite_a=True)
            if not failed:
                block[...], is_proper = lower, is_proper and not damping
                break
        return cls(layout, matrix, entries, is_proper)

    @cached_property
    def pivots(self) -> Array:
        """The diagonal, by effect."""
        return np.asarray(self.entries[self.layout.diagonal[self.layout.place]])

    def whiten(self, slopes: Array) -> Array:
        """Multiply by the inverse of L: turn slopes in the effects into slopes in normal scores."""
        layout = self.layout
        vectors = slopes.take(layout.order, axis=1)
        _forward(layout.starts, layout.rows, self.entries, vectors)
        return self._solve_block(vectors, transposed=False).take(layout.place, axis=1)

    def colour(self, scores: Array) -> Array:
        """Multiply by the inverse of L': give normal scores the inverse of A as covariance."""
        layout = self.layout
        vectors = self._solve_block(scores.take(layout.order, axis=1), transposed=True)
        _backward(layout.starts, layout.rows, self.entries, vectors)
        return vectors.take(layout.place, axis=1)

    def solve(self, vectors: Array) -> Array:
        return self.colour(self.whiten(vectors))

    def _solve_block(self, vectors: Array, transposed: bool) -> Array:
        if self.layout.dense:
            block, own = self.layout.block(self.entries), vectors[:, self.layout.head :]
            own[...] = dtrsm(1.0, block, own.T, lower=True, trans_a=transposed).T
        return vectors

    @cached_property
    def determinant_slopes(self) -> Array:
        """The slopes of -log det L in A: minus its inverse, halved on the diagonal."""
        layout, slopes = self.layout, self.layout.zeros()
        slopes[layout.starts[:-1]] = -1 / self.entries[layout.starts[:-1]]
        if layout.dense:
            block = layout.block(slopes)
            np.negative(dpotri(layout.block(self.entries), lower=True)[0], out=block)
            block[np.diag_indices(layout.dense)] /= 2
        _pull(layout.starts, layout.rows, layout.dense, self.entries, slopes)
        return slopes

    def pull(self, counts: Array, offsets: Array, slopes: Array) -> Array:
        """Return the slopes in A of a function of L.

        The function is minus the logs of the pivots, each `counts` times, plus one of
        ``offsets = colour(scores)`` that has these `slopes` in them.
        """
        layout, total, head = self.layout, self.layout.zeros(), self.layout.head
        left, right = (v.take(layout.order, axis=1) for v in (offsets, -self.whiten(slopes)))
        _products(layout.starts, layout.rows, left, right, total)
        layout.block(total)[...] = np.tril(left[:, head:].T @ right[:, head:])
        total[layout.diagonal] -= (counts / self.pivots)[layout.order]
        if layout.dense:
            # As in Murray (2016), "Differentiation of the Cholesky decomposition".
            lower, block = layout.block(self.entries), layout.block(total)
            inner = np.tril(dtrmm(1.0, lower, block, lower=True, trans_a=True))
            inner = dtrsm(1.0, lower, inner + np.tril(inner, -1).T, lower=True, trans_a=True)
            block[...] = np.tril(dtrsm(1.0, lower, inner, lower=True, side=True))
            block[np.diag_indices(layout.dense)] /= 2
        _pull(layout.starts, layout.rows, layout.dense, self.entries, total)
        return total


@kernel("i8[1], i8[1], i8, f8[1]!")
def _factor(starts: Array, rows: Array, dense: int, entries: Array) -> bool:
    """Eliminate the sparse columns. A pivot that is not positive is made so, and reported."""
    is_proper = True
    for column in range(len(starts) - 1):
        first, end = starts[column], starts[column + 1]
        if not entries[first] > 0:
            is_proper, entries[first] = False, np.abs(entries[first:end]).sum() + 0.1
        entries[first] = np.sqrt(entries[first])
        for entry in range(first + 1, end):
            entries[entry] /= entries[first]
        for one in range(first + 1, end):
            for other in range(one, end):
                target = stored_at(starts, rows, dense, rows[other], rows[one])
                entries[target] -= entries[one] * entries[other]
    return is_proper


@kernel("i8[1], i8[1], i8, f8[1], f8[1]!")
def _pull(starts: Array, rows: Array, dense: int, entries: Array, slopes: Array) -> None:
    """Run `_factor` backwards, which turns slopes in the factor into slopes in the matrix."""
    for column in range(len(starts) - 2, -1, -1):
        first, end = starts[column], starts[column + 1]
        for one in range(first + 1, end):
            for other in range(one, end):
                slope = slopes[stored_at(starts, rows, dense, rows[other], rows[one])]
                slopes[one] -= slope * entries[other]
                slopes[other] -= slope * entries[one]
        for entry in range(first + 1, end):
            slopes[entry] /= entries[first]
            slopes[first] -= entries[entry] * slopes[entry]
        slopes[first] /= 2 * entries[first]


@kernel("i8[1], i8[1], f8[1], f8[2]!")
def _forward(starts: Array, rows: Array, entries: Array, vectors: Array) -> None:
    for vector in vectors:
        for column in range(len(starts) - 1):
            vector[column] /= entries[starts[column]]
            for entry in range(starts[column] + 1, starts[column + 1]):
                vector[rows[entry]] -= entries[entry] * vector[column]


@kernel("i8[1], i8[1], f8[1], f8[2]!", SUMS)
def _backward(starts: Array, rows: Array, entries: Array, vectors: Array) -> None:
    for vector in vectors:
        for column in range(len(starts) - 2, -1, -1):
            rest = vector[column]
            for entry in range(starts[column] + 1, starts[column + 1]):
                rest -= entries[entry] * vector[rows[entry]]
            vector[column] = rest / entries[starts[column]]


@kernel("i8[1], i8[1], f8[2], f8[2], f8[1]!")
def _products(starts: Array, rows: Array, left: Array, right: Array, total: Array) -> None:
    """Add the sparse columns of left' right."""
    for vector in range(len(left)):
        for column in range(len(starts) - 1):
            for entry in range(starts[column], starts[column + 1]):
                total[entry] += left[vector, rows[entry]] * right[vector, column]
