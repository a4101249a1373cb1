"""Checked data, and the passes over it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError
from pmmle.data.block import Block
from pmmle.data.hashing import checksum, hash_rows
from pmmle.data.schema import Schema
from pmmle.data.threads import in_threads

# A block and the arrays made from it hold about this many numbers, to stay in cache.
BLOCK_CELLS = 1 << 17

# Up to this many cells, data is copied, and its blocks are kept between passes.
SMALL_CELLS = 1 << 20

# Blocks are summed in this many runs, whatever the number of threads.
RUNS = 8


def merge(a: Any, b: Any) -> Any:
    """Add two results of a pass: numbers, arrays, statistics, or tuples of them."""
    return tuple(map(merge, a, b)) if isinstance(a, tuple) else a + b


class ColumnStack:
    """Columns that lie apart in memory, read like one matrix."""

    LEAST_ROWS = 1024

    def __init__(self, columns: list[Array]) -> None:
        self.columns = columns
        self.shape = (len(columns[0]), len(columns))
        self.dtype = np.result_type(*{column.dtype for column in columns})

    def __getitem__(self, rows: slice | Array) -> Array:
        return np.array([column[rows] for column in self.columns], dtype=self.dtype).T


class Data(ABC):
    """Checked rows, in memory or in partitions.

    Attributes
    ----------
    n_rows, n_obs
        The number of rows, and the sum of their weights.
    missing : bool
        Whether any cell may be missing.
    """

    schema: Schema
    n_rows: int
    n_obs: float
    missing: bool

    @abstractmethod
    def each[T](self, job: Callable[[Rows], T]) -> T:
        """Run `job` on each partition, where it lives, and merge the results in order."""

    @abstractmethod
    def map(self, job: Callable[[Block], Array], width: int = 1, least: int = 1) -> Any:
        """Join the results of `job`, whose first axis is the rows of a block."""

    @abstractmethod
    def sample(self, size: int, rng: np.random.Generator) -> Rows:
        """Draw about `size` rows that stand for all, or return all if there are no more."""

    @abstractmethod
    def group(self, code: int) -> Data:
        """Return the rows of one group."""

    @abstractmethod
    def in_memory(self) -> Rows:
        """Return all the rows here, or refuse if they are too many."""

    def reduce[T](self, job: Callable[[Block], T], width: int = 1, least: int = 1) -> T:
        """Merge the results of `job` on every block.

        `width` is how many numbers the job makes per row; a block has at least `least` rows.
        """
        return self.each(partial(Rows.reduce, job=job, width=width, least=least))

    def marks(self, size: int, rng: np.random.Generator) -> Array:
        """Draw a point in each of `size` equal parts of the running weight."""
        return (np.arange(size) + rng.random(size)) * (self.n_obs / size)

    def folded(self) -> Data:
        """Return the same data with repeated rows as weights, where that pays."""
        return self

    def patterns(self) -> Rows | None:
        """Return the distinct rows with their total weights, if they can be had."""
        return None

    def count_distinct(self, enough: int) -> int:
        """Count the distinct rows, or at least `enough` of them."""
        return len(set(self.each(partial(_some_distinct, enough))))

    def guarded(self) -> Self:
        """Return the data protected from later edits: copied if small, else with a checksum."""
        return self

    def verify(self) -> None:
        """Raise `InputError` if guarded data was edited since."""
        return

    def require_order(self) -> None:
        """Raise `InputError` if the rows have no order in which to give a result for each."""
        return


@dataclass(frozen=True, eq=False)
class Rows(Data):
    """Data in memory: the rows `index` of `cells`, which may be the user's own array.

    `weights` and `groups` have one entry for each row in use. None means all rows, or weight 1.
    """

    schema: Schema
    cells: Any
    missing: bool = False
    weights: Array | None = None
    groups: Array | None = None
    index: Array | None = None
    digest: int | None = None
    _blocks: dict[tuple[int, int], Block] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        # A copy may lie differently in memory, and nobody else can edit it.
        self.verify()
        return self.__dict__ | {"_blocks": {}, "digest": None}

    @cached_property
    def n_rows(self) -> int:  # type: ignore[override]
        return int(self.cells.shape[0] if self.index is None else len(self.index))

    @cached_property
    def n_obs(self) -> float:  # type: ignore[override]
        return float(self.n_rows if self.weights is None else self.weights.sum())

    @property
    def sparse(self) -> bool:
        return not isinstance(self.cells, np.ndarray | ColumnStack)

    @cached_property
    def row_cells(self) -> int:
        """The number of stored cells in a typical row."""
        n_rows, width = self.cells.shape
        return int(1 + self.cells.nnz // max(n_rows, 1) if self.sparse else width)

    def block(self, start: int = 0, stop: int | None = None) -> Block:
        """Return a range of rows, by default all."""
        rows = slice(start, stop)
        cells = self.cells
        if self.index is None:
            values = _sparse_rows(cells, rows) if self.sparse else cells[rows]
        elif isinstance(cells, np.ndarray) and cells.flags.c_contiguous:
            values = cells.take(self.index[rows], axis=0)
        else:
            values = cells[self.index[rows]]
        return Block(values, None if self.weights is None else self.weights[rows], self.missing)

    def take(self, rows: Array) -> Rows:
        """Return some of the rows, by position, without copying their cells."""
        return replace(
            self,
            index=rows if self.index is None else self.index[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def group(self, code: int) -> Rows:
        return self.take(np.flatnonzero(self.groups == code))

    def in_parallel[T](self, job: Callable[[Rows], T], subsets: list[Array]) -> Iterator[T]:
        """Run `job` on each subset of the rows, sharing the cores among subsets if that is even."""
        cells = [len(rows) * self.row_cells for rows in subsets]
        even = sum(cells) > BLOCK_CELLS and 4 * max(cells) < sum(cells)
        return (in_threads if even else map)(job, [self.take(rows) for rows in subsets])

    def in_memory(self) -> Rows:
        return self

    def each[T](self, job: Callable[[Rows], T]) -> T:
        return job(self)

    def reduce[T](self, job: Callable[[Block], T], width: int = 1, least: int = 1) -> T:
        def run(spans: list[tuple[int, int]]) -> T:
            return reduce(merge, (job(self._kept(span)) for span in spans))

        return reduce(merge, in_threads(run, self._runs(width, least)))

    def map(self, job: Callable[[Block], Array], width: int = 1, least: int = 1) -> Array:
        runs = self._runs(width, least)
        if len(runs) == 1 and len(runs[0]) == 1:
            return job(self.block())
        like = job(self.block(0, 1))
        result = np.empty((self.n_rows, *like.shape[1:]), like.dtype)

        def run(spans: list[tuple[int, int]]) -> None:
            for start, stop in spans:
                result[start:stop] = job(self.block(start, stop))

        list(in_threads(run, runs))
        return result

    def _runs(self, width: int, least: int) -> list[list[tuple[int, int]]]:
        """Split the rows into runs of equal blocks, in a number that threads share evenly."""
        if self.sparse:  # A block's statistics are dense: it must hold more cells than they do.
            least = max(least, 4 * self.cells.shape[1] // self.row_cells)
        elif isinstance(self.cells, ColumnStack):
            least = max(least, ColumnStack.LEAST_ROWS)
        count = -(-self.n_rows // max(BLOCK_CELLS // (self.row_cells + width), least, 16))
        if count <= 1:
            return [[(0, self.n_rows)]]
        count = 1 << (count - 1).bit_length() if count < RUNS else -(-count // RUNS) * RUNS
        spans = [(i * self.n_rows // count, (i + 1) * self.n_rows // count) for i in range(count)]
        length = max(1, count // RUNS)
        return [spans[first : first + length] for first in range(0, count, length)]

    def _kept(self, span: tuple[int, int]) -> Block:
        if (block := self._blocks.get(span)) is None:
            block = self.block(*span)
            if self.n_rows * self.row_cells <= SMALL_CELLS:
                if span[0] == 0:  # Keep one split at a time.
                    self._blocks.clear()
                self._blocks[span] = block
        return block

    def sample(self, size: int, rng: np.random.Generator) -> Rows:
        if self.n_rows <= size:
            return self
        return self.at_weight(self.marks(size, rng))

    def at_weight(self, marks: Array) -> Rows:
        """Copy the rows in which these marks on the running weight fall, weighted by the hits."""
        if self.weights is not None:
            marks = np.searchsorted(np.cumsum(self.weights), marks, side="right")
        rows, hits = np.unique(np.minimum(marks.astype(int), self.n_rows - 1), return_counts=True)
        return Rows(self.schema, self.take(rows).block().values, self.missing, hits.astype(float))

    def folded(self) -> Rows:
        if self.n_rows > 2000:
            # Sorting only pays if many rows repeat. If half of all did, 50 of these would.
            count = 10 * int(self.n_rows**0.5)
            probe = self.take(np.sort(np.random.default_rng(0).choice(self.n_rows, count, False)))
            if len(np.unique(probe.map(_hashes))) > count - 25:
                return self
        return self.patterns()

    def patterns(self) -> Rows:
        hashes = self.map(_hashes)
        order = np.argsort(hashes)
        hashes = hashes[order]
        firsts = np.flatnonzero(np.concatenate(([True], hashes[1:] != hashes[:-1])))
        weights = np.ones(self.n_rows) if self.weights is None else self.weights[order]
        values = self.take(order[firsts]).block().values
        return Rows(self.schema, values, self.missing, np.add.reduceat(weights, firsts))

    def guarded(self) -> Rows:
        if self.digest is not None:
            return self
        if self.n_rows * self.row_cells > SMALL_CELLS:
            return replace(self, digest=checksum(self._arrays()))
        return replace(self, cells=self.block().values.copy(), index=None)

    def verify(self) -> None:
        if self.digest is not None and self.digest != checksum(self._arrays()):
            raise InputError(
                "The data was changed after it was fitted, and it is too large for the fit to "
                "have kept a copy. Fit it again, or fit a copy of data that you mean to edit."
            )

    def _arrays(self) -> list[Array]:
        if self.sparse:
            return [self.cells.data, self.cells.indices, self.cells.indptr]
        return self.cells.columns if isinstance(self.cells, ColumnStack) else [self.cells]


def _sparse_rows(matrix: Any, rows: slice) -> Any:
    """Return a range of CSR rows as a view, which SciPy's slicing would copy cell by cell."""
    start, stop, _ = rows.indices(matrix.shape[0])
    ends = matrix.indptr[start : stop + 1]
    cells, part = slice(ends[0], ends[-1]), type(matrix)((stop - start, matrix.shape[1]))
    part.data, part.indices, part.indptr = matrix.data[cells], matrix.indices[cells], ends - ends[0]
    return part


def _hashes(block: Block) -> Array:
    return hash_rows(block.values)


def _some_distinct(enough: int, rows: Rows) -> list[int]:
    found: set[int] = set()
    start, step, most = 0, 2 * enough, max(1, SMALL_CELLS // rows.row_cells)
    while start < rows.n_rows and len(found) < enough:
        step = min(4 * step, most)
        found.update(np.unique(_hashes(rows.block(start, start + step)))[:enough].tolist())
        start += step
    return list(found)
