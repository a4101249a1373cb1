"""A digest of what was observed, whatever the family, the container or the order of the rows."""

from __future__ import annotations

import zlib
from collections.abc import Hashable
from functools import partial
from numbers import Real

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.labels import composed
from pmmle.data.block import Block
from pmmle.data.hashing import hash_rows
from pmmle.data.rows import Data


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
    counts = np.rint(block.weights * 2**20)
    counts = counts if counts.max(initial=0) < 2**63 else np.fmod(counts, 2**63)
    return int(hash_rows(cells, order) @ counts.astype(np.uint64))
