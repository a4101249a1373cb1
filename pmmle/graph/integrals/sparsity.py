"""Where a matrix is not zero, and the few products with it that give all those entries."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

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

    def entries(self, products: Array) -> Array:
        """Unpack the matrix from its products with the seeds."""
        return np.asarray(products[self.sources, self.colours])

    def weights(self, entries: Array) -> Array:
        """Return W such that the sum of `entries` times the matrix's is that of W * products."""
        flat = self.sources * self.seeds.shape[1] + self.colours
        return np.bincount(flat, entries, self.seeds.size).reshape(self.seeds.shape)


def find_pattern(times: Callable[[Array], Array], blocks: list[Array], most: int) -> Pattern | None:
    """Find the pattern from products alone; None if it takes more than `most` seeds.

    Taking the small variables first lets symmetry supply their long rows, so that nesting costs
    one seed.
    """
    size = sum(block.size for block in blocks)
    open_rows, seeds, found = np.ones(size, dtype=bool), list[Array](), []
    for block in sorted(blocks, key=np.size):
        classes = _classes(lambda v: times(v) * open_rows[:, None], block, size, most - len(seeds))
        if classes is None:
            return None
        for members, rows, columns, _ in classes:
            found.append(np.stack([rows, columns, np.full(len(rows), len(seeds))]))
            seeds.append(np.isin(np.arange(size), members) * 1.0)
        open_rows[block] = False
    return _mirrored(np.column_stack(seeds), *np.hstack(found))


def sparse_jacobian(
    times: Callable[[Array], Array], blocks: list[Array], height: int, most: int
) -> csr_array | None:
    """Find a matrix from products alone; None if a block takes more than `most` classes."""
    size, entries = sum(block.size for block in blocks), []
    for block in blocks:
        if (classes := _classes(times, block, size, most)) is None:
            return None
        entries += classes
    _, rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((values, (rows, columns)), (height, size))


def _classes(
    times: Callable[[Array], Array], block: Array, size: int, most: int
) -> list[tuple[Array, Array, Array, Array]] | None:
    """Split a block into classes: the members of each, and its entries' rows, columns and values.

    A class of columns can share a seed when no row meets two of them. Three random products tell
    whether that holds and which column each row meets; if not, the class is split.
    """
    weight, tag = np.random.default_rng(0).uniform(1, 2, (2, size))
    classes, pending = list[tuple[Array, Array, Array, Array]](), [block]
    while pending:
        if len(classes) + len(pending) > most:
            return None
        batch, pending = pending[:_CLASSES_AT_ONCE], pending[_CLASSES_AT_ONCE:]
        probes = np.zeros((size, len(batch), 3))
        for place, members in enumerate(map(np.ravel, batch)):
            marks = np.ones(len(members)), np.arange(len(members)), tag[members]
            probes[members, place] = (weight[members] * marks).T
        answers = times(probes.reshape(size, -1)).reshape(-1, len(batch), 3)
        for place, members in enumerate(batch):
            if (met := _columns_met(answers[:, place], members.ravel(), tag)) is None:
                pending += _split(members)
            else:
                rows, columns = met
                classes.append(
                    (members.ravel(), rows, columns, answers[rows, place, 0] / weight[columns])
                )
    return classes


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
