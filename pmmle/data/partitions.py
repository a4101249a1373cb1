"""Dask arrays and data frames: each partition is read as `Rows` where it lives.

A pass sends a job to every partition and merges what comes back. The rows stay put, but for a
bounded sample on which a mixture's starts race.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError
from pmmle.core.labels import one_spelling, spelled_as
from pmmle.data.block import Block, join_cells
from pmmle.data.columns import library_of
from pmmle.data.fingerprint import digest
from pmmle.data.in_memory import Reader, learn, match, outline, weigh_table, weights_name
from pmmle.data.order import has_order, no_order
from pmmle.data.pairing import split
from pmmle.data.rows import Data, Rows, merge
from pmmle.data.schema import Schema, merge_levels
from pmmle.data.tables import Table, open_table

# Simulating and converting to PyMC gather the rows, up to this many cells: 2 GB.
MOST_GATHERED = 250_000_000

# Counts of distinct rows are sufficient statistics. They are gathered up to this many cells.
MOST_PATTERN_CELLS = 1 << 21

# Results are merged this many at a time on the workers, so that few are held at once.
FAN_IN = 8


class Survey(NamedTuple):
    """What the first pass found in one partition, of `length` rows of which `n_rows` count."""

    length: int
    n_rows: int = 0
    n_obs: float = 0.0
    missing: bool = False
    seen: Any = False
    levels: Any = None
    digest: int = 0
    refused: bool = False


@dataclass(frozen=True, eq=False)
class Partitions(Data):
    """Data in partitions. ``load(*piece)`` gives the rows of one, and `surveys` describe them."""

    schema: Schema
    load: Callable[..., Rows]
    pieces: Sequence[tuple[Any, ...]]
    surveys: Sequence[Survey]
    ordered: bool

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return sum(survey.n_rows for survey in self.surveys)

    @property
    def n_obs(self) -> float:  # type: ignore[override]
        return sum(survey.n_obs for survey in self.surveys)

    @property
    def missing(self) -> bool:  # type: ignore[override]
        return any(survey.missing for survey in self.surveys)

    def _tasks(self, job: Callable[[Rows], Any]) -> list[Any]:
        return _tasks(partial(_on_rows, self.load, job), self.pieces)

    def require_order(self) -> None:
        if not self.ordered:
            remedy = "Call persist() on the data frame first, and use that frame from then on."
            raise no_order("give a result for each row", remedy)

    def each[T](self, job: Callable[[Rows], T]) -> T:
        tasks = self._tasks(job)
        while len(tasks) > 1:
            groups = (tasks[first : first + FAN_IN] for first in range(0, len(tasks), FAN_IN))
            tasks = [dask.delayed(_merge_all)(*group) for group in groups]
        result: T = tasks[0].compute()
        return result

    def map(self, job: Callable[[Block], Array], width: int = 1, least: int = 1) -> Any:
        self.require_order()
        like = job(Block(np.zeros((1, len(self.schema.names)))))
        tasks = self._tasks(partial(Rows.map, job=job, width=width, least=least))
        shapes = [(survey.n_rows, *like.shape[1:]) for survey in self.surveys]
        pairs = zip(tasks, shapes, strict=True)
        return da.concatenate([da.from_delayed(task, shape, like.dtype) for task, shape in pairs])

    def sample(self, size: int, rng: np.random.Generator) -> Rows:
        if self.n_rows <= size:
            return self.in_memory()
        marks = self.marks(size, rng)
        ends = np.cumsum([survey.n_obs for survey in self.surveys])
        shares = np.split(marks, np.searchsorted(marks, ends[:-1]))
        pieces = [
            (own - (end - survey.n_obs), *piece)
            for own, end, survey, piece in zip(shares, ends, self.surveys, self.pieces, strict=True)
            if len(own)
        ]
        return self._joined(dask.compute(*_tasks(partial(_at_weight, self.load), pieces)))

    def in_memory(self) -> Rows:
        if self.n_rows * len(self.schema.names) > MOST_GATHERED:
            raise InputError(
                f"This needs all {self.n_rows:,} rows in memory, which is past the limit of "
                f"{MOST_GATHERED:,} cells. Do it on the fit of a sample of the rows."
            )
        return self._joined(self.each(_copied))

    def group(self, code: int) -> Partitions:
        load = partial(_group, self.load, code)
        surveys = dask.compute(*_tasks(partial(_on_rows, load, _describe), self.pieces))
        return replace(self, load=load, surveys=surveys)

    def folded(self) -> Data:
        return self._patterns(shrink=10) or self

    def patterns(self) -> Rows | None:
        return self._patterns(shrink=1)

    def _patterns(self, shrink: int) -> Rows | None:
        """Gather the counts of the distinct rows, if they are few and `shrink` times fewer."""
        most = MOST_PATTERN_CELLS // len(self.schema.names) // len(self.pieces)
        counted = self.each(partial(_counted, most, shrink))
        few = [rows for rows in counted if rows is not None]
        return self._joined(few).patterns() if len(few) == len(counted) else None

    def _joined(self, parts: Sequence[Rows]) -> Rows:
        blocks = [part.block() for part in parts]
        groups = [part.groups for part in parts if part.groups is not None]
        weighted = any(part.weights is not None for part in parts)
        return Rows(
            self.schema,
            join_cells([block.values for block in blocks]),
            self.missing,
            np.concatenate([block.weights for block in blocks]) if weighted else None,
            np.concatenate(groups) if groups else None,
        )


def read_partitions(family: Reader, data: Any, weights: Any, groups: Any) -> tuple[Data, Array]:
    """Check every partition in one pass. Return the data, and which columns hold any value."""
    schema = outline(family, header := _header(data), weights)
    if _kind(data) == "frame":  # Dask then reads no other column.
        beside = [weights_name(header, weights)] if isinstance(weights, str) else []
        data = data[[*schema.names, *beside]]
    pieces = split(data, weights, groups)
    surveys = _survey(partial(_learn, schema), pieces)
    schema = schema.with_levels({j: _levels(surveys, j) for j in schema.label_columns})
    pieces = [(survey.digest, *piece) for survey, piece in zip(surveys, pieces, strict=True)]
    seen = reduce(np.logical_or, [survey.seen for survey in surveys])
    return Partitions(schema, partial(_load, schema), pieces, surveys, has_order(data)), seen


def read_new_partitions(schema: Schema, data: Any, strict: bool, weights: Any, groups: Any) -> Data:
    """Check every partition of new rows against `schema`, in one pass."""
    schema.locate(_header(data))
    pieces = split(data, weights, groups)
    surveys = _survey(partial(_match, schema, strict), pieces)
    return Partitions(schema, partial(_load_new, schema, strict), pieces, surveys, has_order(data))


def weigh_partitions(data: Any, weights: Any, groups: Any, count: int) -> Array:
    """Return the weight of each group, over all the partitions."""
    tasks = _tasks(partial(weigh_table, count=count), split(data, weights, groups))
    return np.asarray(sum(dask.compute(*tasks)))


def _kind(value: Any) -> str:
    """Tell a Dask "array", "frame" or "series" from what is in "memory"."""
    if library_of(value) != "dask":
        return "memory"
    if isinstance(value, da.Array):
        return "array"
    if not hasattr(value, "divisions"):
        raise InputError(f"Dask data must be an array or a data frame, not {type(value).__name__}.")
    return "frame" if value.ndim == 2 else "series"


def _header(data: Any) -> Table:
    """Open a table with the same columns and no rows."""
    if (kind := _kind(data)) == "array":
        if np.isnan(data.shape[1:]).any():
            raise InputError("The array's width is unknown. Call compute_chunk_sizes() first.")
        return open_table(np.empty((0, *data.shape[1:])))
    import pandas as pd

    empty = pd.DataFrame(columns=data.columns) if kind == "frame" else pd.Series(name=data.name)
    return open_table(empty)


def _tasks(function: Callable[..., Any], pieces: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Delay a call for each piece. One node holds `function`, so it travels once per worker."""
    shared = dask.delayed([function], name=f"pmmle-job-{uuid.uuid4().hex}", traverse=False)
    return [dask.delayed(_partition)(shared, *piece) for piece in pieces]


def _survey(job: Callable[..., Survey], pieces: Sequence[tuple[Any, ...]]) -> Sequence[Survey]:
    """Survey all partitions. The first that is refused is read again, to number its rows."""
    surveys: Sequence[Survey] = dask.compute(*_tasks(partial(_try, job, None), pieces))
    first_row = 0
    for piece, survey in zip(pieces, surveys, strict=True):
        if survey.refused:
            raise _tasks(partial(_try, job, first_row), [piece])[0].compute()
        first_row += survey.length
    return surveys


def _levels(surveys: Sequence[Survey], column: int) -> tuple[Any, ...]:
    orders, used = zip(*(survey.levels[column] for survey in surveys), strict=True)
    levels = merge_levels(one_spelling(orders))
    present = set(spelled_as(set().union(*used), levels))
    return tuple(label for label in levels if label in present)


# What runs on the workers


def _partition(shared: list[Callable[..., Any]], *piece: Any) -> Any:
    return shared[0](*piece)


def _on_rows(load: Callable[..., Rows], job: Callable[[Rows], Any], *piece: Any) -> Any:
    return job(load(*piece))


def _merge_all(*results: Any) -> Any:
    return reduce(merge, results)


def _try(job: Callable[..., Survey], first_row: int | None, data: Any, *rest: Any) -> Any:
    table = open_table(data)
    table.first_row = first_row or 0
    try:
        return job(table, *rest)
    except InputError as error:
        return Survey(table.n_rows, refused=True) if first_row is None else error


def _describe(rows: Rows) -> Survey:
    return Survey(rows.n_rows, rows.n_rows, rows.n_obs, rows.missing)


def _learn(schema: Schema, table: Table, weights: Any, groups: Any) -> Survey:
    rows, gaps = learn(table, schema, weights, groups)
    levels = {}
    for j, used in rows.schema.levels.items():
        coded = table.coded(schema.locate(table)[j])
        levels[j] = (tuple(dict.fromkeys(coded.labels)) if coded.ordered else used), used
    seen = gaps.seen_columns & (rows.n_rows > 0)
    return _describe(rows)._replace(
        length=table.n_rows, seen=seen, levels=levels, digest=_digest(rows)
    )


def _digest(rows: Rows) -> int:
    """Digest the rows in any order, each with its weight and its group."""
    if rows.groups is None:
        return digest(rows)
    weights = 1.0 if rows.weights is None else rows.weights
    return digest(replace(rows, weights=weights * (1.0 + rows.groups)))


def _match(schema: Schema, strict: bool, table: Table, weights: Any, groups: Any) -> Survey:
    return _describe(match(table, schema, strict, weights, groups))


def _load(schema: Schema, expected: int, data: Any, weights: Any, groups: Any) -> Rows:
    rows, _ = learn(open_table(data), schema, weights, groups, known_levels=True)
    if _digest(rows) != expected:
        raise InputError(
            "A partition no longer holds the rows that were fitted: its source was changed, or it "
            "is computed at random. Fit it again, after persist() if it is random."
        )
    return rows


def _load_new(schema: Schema, strict: bool, data: Any, weights: Any, groups: Any) -> Rows:
    return match(open_table(data), schema, strict, weights, groups)


def _group(load: Callable[..., Rows], code: int, *piece: Any) -> Rows:
    return load(*piece).group(code)


def _at_weight(load: Callable[..., Rows], marks: Array, *piece: Any) -> Rows:
    return load(*piece).at_weight(marks)


def _copied(rows: Rows) -> list[Rows]:
    return [replace(rows, cells=rows.block().values, index=None)]


def _counted(most: int, shrink: int, rows: Rows) -> list[Rows | None]:
    if not rows.n_rows:
        return [_copied(rows)[0]]
    counts = rows.folded() if shrink > 1 else rows.patterns()
    few = counts is not None and counts.n_rows <= min(most, rows.n_rows / shrink)
    return [counts if few else None]
