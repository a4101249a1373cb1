"""A sparse positive definite matrix: its solves, its determinant, and entries of its inverse."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from pmmle.core.arrays import Array
from pmmle.data.compiled import kernel


@dataclass(frozen=True)
class Factor:
    """The decomposition L D L' of a matrix, in an order that keeps L sparse."""

    lu: Any
    pivots: Array

    @classmethod
    def of(cls, matrix: csc_array) -> Factor | None:
        """Decompose `matrix`; None if it is not positive definite."""
        if not np.isfinite(matrix.data).all():
            return None
        try:
            # With pivots on the diagonal, SuperLU's U is D L'.
            lu = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        except RuntimeError:
            return None
        pivots = lu.U.diagonal()
        return cls(lu, pivots) if (pivots > 0).all() and (lu.perm_r == lu.perm_c).all() else None

    def solve(self, vector: Array) -> Array:
        return np.asarray(self.lu.solve(vector))

    def log_determinant(self) -> float:
        return float(np.log(self.pivots).sum())

    def inverse_at(self, rows: Array, columns: Array) -> Array:
        """Return entries of the inverse, at places where the matrix is not zero."""
        lower, place = self.lu.L, self.lu.perm_c
        if lower.nnz == len(self.pivots):
            return np.where(rows == columns, 1 / self.pivots[place[rows]], 0.0)
        lower.sort_indices()
        inverse = np.empty_like(lower.data)
        _invert(
            lower.indptr.astype(np.int64),
            lower.indices.astype(np.int64),
            lower.data,
            self.pivots,
            inverse,
        )
        whole = csc_array((inverse, lower.indices, lower.indptr), shape=lower.shape)
        rows, columns = place[rows], place[columns]
        return np.asarray(whole[np.maximum(rows, columns), np.minimum(rows, columns)])


@kernel("i8[1], i8[1], f8[1], f8[1], f8[1]!")
def _invert(pointers: Array, rows: Array, lower: Array, pivots: Array, inverse: Array) -> None:
    """Fill the inverse on the pattern of L, from the last column back (Takahashi's recurrence)."""
    where = np.full(len(pivots), -1)
    for column in range(len(pivots) - 1, -1, -1):
        diagonal, end = pointers[column], pointers[column + 1]
        for entry in range(diagonal + 1, end):
            where[rows[entry]], inverse[entry] = entry, 0.0
        for entry in range(diagonal + 1, end):
            for known in range(pointers[rows[entry]], pointers[rows[entry] + 1]):
                other = where[rows[known]]
                if other >= 0:
                    inverse[other] -= lower[entry] * inverse[known]
                    if other != entry:
                        inverse[entry] -= lower[other] * inverse[known]
        inverse[diagonal] = 1 / pivots[column]
        for entry in range(diagonal + 1, end):
            inverse[diagonal] -= lower[entry] * inverse[entry]
            where[rows[entry]] = -1
