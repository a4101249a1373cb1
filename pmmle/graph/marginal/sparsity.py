"""Where the inner Hessian is not zero, and the few products that give all those entries."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from pmmle.core.arrays import Array

_CLASSES_AT_ONCE = 32


@dataclass(frozen=True)
class Pattern:
    """The entries of a sparse symmetric matrix.

    Entry e, at ``rows[e], columns[e]``, is element ``sources[e]`` of the matrix times the column
    ``colours[e]`` of `seeds`. The entries are in column order, both triangles included.
    """

    seeds: Array
    rows: Array
    columns: Array
    sources: Array
    colours: Array

    def matrix(self, products: Array) -> csc_array:
        """Unpack the matrix from its products with the seeds."""
        size = len(self.seeds)
        pointers = np.searchsorted(self.columns, np.arange(size + 1))
        values = products[self.sources, self.colours]
        return csc_array((values, self.rows, pointers), shape=(size, size))

    def weights(self, entries: Array) -> Array:
        """Return W such that the sum of `entries` times the matrix's is that of W * products."""
        flat = self.sources * self.seeds.shape[1] + self.colours
        return np.bincount(flat, entries, self.seeds.size).reshape(self.seeds.shape)


def find_pattern(times: Callable[[Array], Array], blocks: list[Array], most: int) -> Pattern | None:
    """Find the pattern from products alone; None if it takes more than `most` seeds.

    A class of columns can share a seed when no row meets two of them. Three random products tell
    whether that holds and which column each row meets; if not, the class is split. Taking the
    small variables first lets symmetry supply their long rows, so that nesting costs one seed.
    """
    size, rng = sum(block.size for block in blocks), np.random.default_rng(0)
    weight, tag = rng.uniform(1, 2, (2, size))
    classes: list[Array] = []
    found: list[Array] = []
    open_rows = np.ones(size, dtype=bool)
    for block in sorted(blocks, key=np.size):
        pending = [block]
        while pending:
            if len(classes) + len(pending) > most:
                return None
            batch, pending = pending[:_CLASSES_AT_ONCE], pending[_CLASSES_AT_ONCE:]
            probes = np.zeros((size, len(batch), 3))
            for place, members in enumerate(map(np.ravel, batch)):
                marks = np.ones(len(members)), np.arange(len(members)), tag[members]
                probes[members, place] = (weight[members] * marks).T
            answers = times(probes.reshape(size, -1)).reshape(probes.shape)
            for place, members in enumerate(batch):
                met = _columns_met(answers[:, place] * open_rows[:, None], members.ravel(), tag)
                if met is None:
                    pending += _split(members)
                else:
                    found.append(np.vstack([met, np.full(met.shape[1], len(classes))]))
                    classes.append(members)
        open_rows[block] = False
    seeds = np.zeros((size, len(classes)))
    for colour, members in enumerate(classes):
        seeds[members, colour] = 1.0
    return _mirrored(seeds, *np.hstack(found))


def _columns_met(answers: Array, members: Array, tag: Array) -> Array | None:
    """Return the rows that meet a class and the column that each meets; None if one meets two."""
    rows = np.flatnonzero(answers.any(axis=1))
    plain, placed, tagged = answers[rows].T
    columns = members[
        (placed / np.where(plain == 0, 1, plain)).round().clip(0, len(members) - 1).astype(int)
    ]
    if len(members) > 1 and not np.allclose(tagged, plain * tag[columns], rtol=1e-9, atol=0):
        return None
    return np.stack([rows, columns])


def _split(members: Array) -> list[Array]:
    members = members.squeeze()
    if members.ndim > 1:
        return list(np.moveaxis(members, np.argmin(members.shape), 0))
    return [members[::2], members[1::2]]


def _mirrored(seeds: Array, rows: Array, columns: Array, colours: Array) -> Pattern:
    """Complete the entries by symmetry, taking each pair from one place."""
    size = len(seeds)
    pair = np.maximum(rows, columns) * size + np.minimum(rows, columns)
    once = np.unique(pair, return_index=True)[1]
    twice = once[rows[once] != columns[once]]
    entry = np.concatenate([once, twice])
    down, across = (
        np.concatenate([rows[once], columns[twice]]),
        np.concatenate([columns[once], rows[twice]]),
    )
    order = np.lexsort((down, across))
    return Pattern(seeds, down[order], across[order], rows[entry][order], colours[entry][order])
