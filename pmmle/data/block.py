"""A few thousand rows, in whichever layout a kernel asks for."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from pmmle.core.arrays import Array

# Blocks of up to this many rows share their unit weights.
MOST_UNIT_ROWS = 1 << 19
_ONES = np.ones(MOST_UNIT_ROWS)
_ONES.flags.writeable = False


def _ones(count: int) -> Array:
    return _ONES[:count] if count <= len(_ONES) else np.ones(count)


class Block:
    """Rows that fit in the processor's cache. Each layout is made once, when first used.

    Attributes
    ----------
    values : array or CSR matrix, rows × columns
        Any real dtype. A missing cell is NaN; a label is its position among the column's levels.
    weights : array
        The frequency of each row.
    """

    def __init__(self, values: Any, weights: Array | None = None, missing: bool = True) -> None:
        self.values = values
        self.weights = _ones(values.shape[0]) if weights is None else weights
        self.weighted = weights is not None
        self.sparse = not isinstance(values, np.ndarray)
        self._may_be_missing = missing and not self.sparse and values.dtype.kind == "f"
        self._selections: dict[bytes, Block] = {}

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def floats(self) -> Array:
        """Dense float64, rows × columns."""
        return np.asarray(self.values.toarray() if self.sparse else self.values, dtype=float)

    @cached_property
    def columns(self) -> Array:
        """Contiguous float64, columns × rows, so that kernels vectorise along the rows."""
        dense = self.floats if self.sparse else self.values
        return np.ascontiguousarray(dense.T, dtype=float)

    @cached_property
    def seen(self) -> Array | None:
        """1.0 for each observed cell and 0.0 for each missing one; None if all are observed."""
        if not self._may_be_missing:
            return None
        gaps = np.isnan(self.values)
        return (~gaps).astype(float) if gaps.any() else None

    @cached_property
    def filled(self) -> Any:
        """Float64 with 0 in the missing cells, for matrix products. Sparse stays sparse."""
        if self.sparse:
            return self.values.astype(float, copy=False)
        return self.floats if self.seen is None else np.where(self.seen, self.floats, 0.0)

    @cached_property
    def codes(self) -> Array:
        """Labels as contiguous integers: 0 for a missing cell, then 1 for the first level."""
        dense = self.floats if self.sparse else self.values
        if self.seen is not None:
            return np.ascontiguousarray(np.fmax(dense + 1, 0), dtype=np.uint32)
        return np.ascontiguousarray(dense, dtype=np.uint32) + np.uint32(1)

    def select(self, columns: Array) -> Block:
        """Return the block of some of the columns."""
        if np.array_equal(columns, np.arange(self.values.shape[1])):
            return self
        key = columns.tobytes()
        if key not in self._selections:
            self._selections[key] = Block(
                self.values[:, columns], self.weights, self._may_be_missing
            )
        return self._selections[key]


#: From a block of rows to their log densities (... × rows).
type Scorer = Callable[[Block], Array]


def join_cells(pieces: list[Any], sparse: bool = False) -> Any:
    """Put matrices one below the other. The result is sparse if any is, or if asked."""
    if not sparse and all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    from scipy.sparse import csr_array, vstack

    return vstack([csr_array(piece) for piece in pieces], format="csr")


def row_totals(values: Any) -> Array:
    """Sum each row of a dense or sparse matrix."""
    return np.asarray(values @ np.ones(values.shape[1]))
