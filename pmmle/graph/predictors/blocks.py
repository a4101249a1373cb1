"""Rows in blocks that fit the processor's cache, dealt out to all cores."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.data.threads import in_threads

#: Arrays of this many cells stay in the processor's cache.
BLOCK = 32_768
# Blocks are dealt to this many jobs, each with sums of its own, unless those are large.
_JOBS, _MOST_COPIED = 4, 1_000_000


def blocks_of(count: int) -> list[slice]:
    """Cut rows into equal blocks, as many for each job."""
    blocks = 1 if count <= BLOCK else _JOBS * -(-count // (_JOBS * BLOCK))
    return [slice(count * k // blocks, count * (k + 1) // blocks) for k in range(blocks)]


def summed[B](
    add: Callable[..., Any], blocks: Sequence[B], cells: float, *shapes: tuple[int, ...]
) -> list[Array]:
    """Let ``add(block, *totals)`` add to arrays of these shapes. `cells` measures the work."""

    @quietly
    def job(own: Sequence[B]) -> list[Array]:
        totals = [np.zeros(shape) for shape in shapes]
        for block in own:
            add(block, *totals)
        return totals

    if cells <= BLOCK or len(blocks) < _JOBS or sum(map(math.prod, shapes)) > _MOST_COPIED:
        return job(blocks)
    first, *others = in_threads(job, [blocks[k::_JOBS] for k in range(_JOBS)])
    for totals in others:
        for total, part in zip(first, totals, strict=True):
            total += part
    return first
