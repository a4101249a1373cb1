"""Hashes at the speed of memory: to find repeated rows, and to notice edited data."""

import zlib
from typing import Any

import numpy as np

from pmmle.core.arrays import Array
from pmmle.data.compiled import kernel
from pmmle.data.threads import in_threads

_GOLDEN, _MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)
_PIECE_BYTES, _LANES = 1 << 22, 512


@kernel("u8[2], u8[1], u8[1]!")
def _hash_words(words: Array, salts: Array, hashes: Array) -> None:
    """Add to the hash of each column of `words` a mix of each word with its row's salt."""
    for j in range(len(words)):
        salt = salts[j]
        for i in range(words.shape[1]):
            word = words[j, i]
            word = ((word ^ (word >> _HALF)) + salt) * _MIXER
            hashes[i] += word ^ (word >> _HALF)


def _salts(positions: Array) -> Array:
    return np.asarray((positions.astype(np.uint64) + np.uint64(1)) * _GOLDEN)


def _mix(floats: Array, salts: Array) -> Array:
    """Hash each column of `floats`. −0 counts as 0, and all NaNs are alike."""
    canonical = np.add(floats, 0.0, order="C", dtype=float)
    canonical[np.isnan(canonical)] = np.nan
    hashes = np.zeros(canonical.shape[1], np.uint64)
    _hash_words(canonical.view(np.uint64), salts, hashes)
    return hashes


def hash_rows(cells: Any, order: Array | None = None) -> Array:
    """Return 64 bits for each row, the same for equal rows, be they dense or sparse.

    `order` lists the columns in the order in which they count.
    """
    width = cells.shape[1]
    salts = _salts(np.arange(width) if order is None else np.argsort(order))
    if isinstance(cells, np.ndarray):
        hashes = _mix(cells.T, salts)
    else:  # The hash of a row of zeros, corrected for each stored cell.
        own, none = salts[cells.indices], np.zeros(1, np.uint64)
        words = np.add(cells.data, 0.0, dtype=float).view(np.uint64)
        change = np.zeros((2, len(own)), np.uint64)
        _hash_words(_unfold((words ^ (words >> _HALF)) + own)[None], none, change[0])
        _hash_words(_unfold(own)[None], none, change[1])
        running = np.cumsum(np.append(none, change[0] - change[1]))
        hashes = np.diff(running[cells.indptr]) + _mix(np.zeros((width, 1)), salts)
    # Without this, a sum of hashes would not see cells swapped between rows.
    hashes *= _MIXER
    return np.asarray((hashes ^ (hashes >> _HALF)) * _GOLDEN)


def _unfold(words: Array) -> Array:
    """Return the words that the kernel's first step turns into `words`."""
    return np.asarray(words ^ (words >> _HALF))


def checksum(arrays: list[Array]) -> int:
    """Digest the bytes of the arrays, a piece at a time."""
    pieces = []
    for array in arrays:
        array = array.T if array.flags.f_contiguous else array
        step = max(1, _PIECE_BYTES * len(array) // max(1, array.nbytes))
        pieces += [array[start : start + step] for start in range(0, len(array), step)]
    return hash(tuple(in_threads(_digest, pieces)))


def _digest(piece: Array) -> int:
    raw = np.ascontiguousarray(piece).reshape(-1).view(np.uint8)
    whole = len(raw) - len(raw) % (8 * _LANES)
    words = np.require(raw[:whole].view(np.uint64), requirements="A").reshape(-1, _LANES)
    lanes = np.zeros(_LANES, np.uint64)
    _hash_words(words, _salts(np.arange(len(words))), lanes)
    return zlib.crc32(raw[whole:].data, zlib.crc32(lanes.data))
