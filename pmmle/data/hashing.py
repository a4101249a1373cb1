"""Hashes at the speed of memory: to find repeated rows, and to notice edited data."""

from typing import Any

import numpy as np

from pmmle.data.block import Array
from pmmle.data.compiled import kernel
from pmmle.data.threads import in_threads

_GOLDEN, _MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)
_PIECE_BYTES = 1 << 22


@kernel("u8[2], u8[1]!")
def _hash_words(words: Array, hashes: Array) -> None:
    for i in range(len(words)):
        total, salt = np.uint64(0), _GOLDEN
        for j in range(words.shape[1]):
            word = words[i, j]
            word = ((word ^ (word >> _HALF)) + salt) * _MIXER
            total += word ^ (word >> _HALF)
            salt += _GOLDEN
        hashes[i] = total * _MIXER


def hash_rows(floats: Array) -> Array:
    """Return 64 bits per row, equal for equal rows: −0 is 0, and all NaNs are alike."""
    canonical = np.add(floats, 0.0, order="C", dtype=float)
    canonical[np.isnan(canonical)] = np.nan
    hashes = np.empty(len(canonical), np.uint64)
    _hash_words(canonical.view(np.uint64), hashes)
    return hashes


def checksum(arrays: list[Array]) -> int:
    """Digest the bytes of the arrays, a piece at a time."""
    pieces = []
    for array in arrays:
        array = array.T if array.flags.f_contiguous else array
        step = max(1, _PIECE_BYTES * len(array) // max(1, array.nbytes))
        pieces += [array[start : start + step] for start in range(0, len(array), step)]
    return hash(tuple(in_threads(_digest, pieces)))


def _digest(piece: Array) -> Any:
    raw = np.ascontiguousarray(piece).reshape(-1).view(np.uint8)
    whole = len(raw) // 8 * 8
    words = np.require(raw[:whole].view(np.uint64), requirements="A")
    digest = np.empty(1, np.uint64)
    _hash_words(words[None], digest)
    return (int(digest[0]), *raw[whole:].tolist())
