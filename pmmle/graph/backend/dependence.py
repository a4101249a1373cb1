"""The rows that each element of a hidden variable, or each group of them, reaches."""

from collections.abc import Callable

import numpy as np

from pmmle.core.arrays import Array


def owners(rows: Callable[[Array], Array], states: Array, size: int) -> Array | None:
    """Find the element that each row depends on: -1 for none. None if some row has several.

    `rows` maps a stack of values of the variable to the rows' log densities. Changing the elements
    whose index has a given bit set, and then the others, reads off that bit for all rows at once.
    """
    positions = np.random.default_rng(0).integers(len(states), size=size)
    shifts = np.arange(len(states))[:, None]

    def reached(chosen: Array) -> Array:
        values = np.nan_to_num(
            rows(states[(positions + shifts * chosen) % len(states)]), nan=np.inf
        )
        return np.asarray((values != values[0]).any(axis=0))

    any_element = reached(np.ones(size, dtype=bool))
    index = np.where(any_element, 0, -1)
    for bit in range(max(size - 1, 0).bit_length()):
        has_bit = (np.arange(size) >> bit) & 1 == 1
        by_set, by_clear = reached(has_bit), reached(~has_bit)
        if (by_set & by_clear).any() or (any_element != (by_set | by_clear)).any():
            return None
        index[by_set] += 1 << bit
    return index
