"""Digests of what was observed, by which fits of different data are told apart.

A table and a model's arrays share some digests, and each has one of its own that is finer:

- ``cells`` counts the values, and ``values`` digests them in any order and shape;
- ``patterns`` digests how often each distinct row occurs, which no coding of labels changes;
- ``rows`` digests a table's rows in any order, and ``order`` a single array as it is.
"""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Hashable, Sequence
from functools import partial
from numbers import Real

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.labels import composed
from pmmle.core.results import Fingerprint
from pmmle.data.block import Block
from pmmle.data.hashing import hash_rows
from pmmle.data.rows import Data


def same_data(one: Fingerprint, other: Fingerprint) -> bool | None:
    """Compare the digests that both have. None means that there are none."""
    common = one.keys() & other.keys()
    return all(set(one[name]) & set(other[name]) for name in common) if common else None


def fingerprint_of_table(data: Data) -> Fingerprint:
    """Digest checked rows."""
    seen, values = data.reduce(_cells_and_values)
    # A model made from the table holds 0 in its missing cells.
    cells = [f"{count:.12g}" for count in (seen, data.n_obs * len(data.schema.names))]
    digests = {"cells": cells, "rows": [f"{digest(data):016x}"]}
    if not data.schema.levels:
        return digests | {"values": [str(values % 2**64)]}
    if data.missing or (patterns := data.patterns()) is None:
        return digests
    return digests | _patterns(patterns.block().weights)


def fingerprint_of_arrays(arrays: Sequence[Array]) -> Fingerprint:
    """Digest a model's observed values."""
    if not arrays:
        return {}
    flat = np.concatenate([array.ravel() for array in arrays], dtype=float) + 0.0
    cells, values = _cells_and_values(Block(flat[:, None]))
    digests = {"cells": [f"{cells:.12g}"], "values": [str(values % 2**64)]}
    # Only a single variable has an order of its own: several may split the rows in any way.
    if len(arrays) == 1:
        digests["order"] = [hashlib.sha256(flat.tobytes()).hexdigest()]
    if len({array.shape[:1] for array in arrays}) == 1 and arrays[0].ndim:
        rows = np.hstack([array.reshape(len(array), -1) for array in arrays])
        digests |= _patterns(np.unique(hash_rows(rows), return_counts=True)[1])
    return digests


def _patterns(counts: Array) -> Fingerprint:
    total = _weighted_sum(hash_rows(counts[:, None]), np.ones(len(counts)))
    return {f"patterns of {counts.sum():.12g} rows": [str(total)]}


def _cells_and_values(block: Block) -> tuple[float, int]:
    """Count the observed cells, and digest those that are not 0, as a sparse matrix stores them."""
    rows, columns = block.filled.nonzero()
    values = np.ravel(block.filled[rows, columns])
    seen = np.full(len(block), block.values.shape[1]) if block.seen is None else block.seen.sum(1)
    return seen @ block.weights, _weighted_sum(hash_rows(values[:, None]), block.weights[rows])


def digest(data: Data) -> int:
    """Digest the rows and their weights. A weight of 3 equals three rows."""
    schema = data.schema
    order = np.argsort([str(composed(name)) for name in schema.names]) if schema.named else None
    values = {
        j: np.array([*map(_as_number, levels), np.nan]) for j, levels in schema.levels.items()
    }
    return data.reduce(partial(_digest, values, order)) % (1 << 64)


def _as_number(label: Hashable) -> float:
    """Let a label that is a number stand for itself, as it does in a numeric column."""
    if isinstance(label, Real):
        return float(label)
    return zlib.crc32(str(composed(label)).encode()) + 0.5


def _digest(values: dict[int, Array], order: Array | None, block: Block) -> int:
    cells = block.values
    if values:
        cells = block.floats.copy()
        for j, lookup in values.items():
            cells[:, j] = lookup[np.nan_to_num(cells[:, j], nan=-1).astype(int)]
    return _weighted_sum(hash_rows(cells, order), block.weights)


def _weighted_sum(hashes: Array, weights: Array) -> int:
    counts = np.rint(weights * 2**20)
    counts = counts if counts.max(initial=0) < 2**63 else np.fmod(counts, 2**63)
    return int(hashes @ counts.astype(np.uint64))
