"""A table's cells as numbers, each checked against the support of its column."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing
from pmmle.core.labels import one_spelling, spelled_as
from pmmle.data.columns import as_numbers, parse_number, plain, why_not_a_number
from pmmle.data.rows import ColumnStack
from pmmle.data.schema import Schema, Support, sort_levels, spelling
from pmmle.data.tables import Table
from pmmle.data.threads import in_threads

SCAN_CELLS = 1 << 19

# Squares of larger numbers, summed over rows, would overflow.
LARGEST = 1e145


# What becomes of a label that is not among the levels: an error; a missing cell, unless it is only
# another spelling of a level; or a missing cell in any case.
type Unknown = Literal["refuse", "missing", "ignore"]


class Gaps(NamedTuple):
    """Where cells are missing: anywhere in a row that is not empty, and in whole rows."""

    some: bool
    empty_rows: Array
    seen_columns: Array


def find_levels(table: Table, position: int, counted: Array | None) -> tuple[Hashable, ...]:
    """Return the labels that occur in the `counted` rows of a column, in order."""
    coded = table.coded(position)
    if (row := coded.first_row(label in (np.inf, -np.inf) for label in coded.labels)) is not None:
        reason = "infinity is not a label. Use NaN for a missing value."
        raise table.bad_cell(position, row, coded.labels[coded.codes[row]], reason)
    used = np.zeros(len(coded.labels) + 1, dtype=bool)
    used[coded.codes if counted is None else coded.codes[counted]] = True
    labels = dict.fromkeys(label for label, use in zip(coded.labels, used, strict=False) if use)
    labels.pop(None, None)
    [levels] = one_spelling([labels])
    return levels if coded.ordered else sort_levels(levels)


def encode(table: Table, schema: Schema, positions: Sequence[int], unknown: Unknown) -> Any:
    """Return the columns at `positions` as one matrix."""
    every = range(len(table.names))
    whole = positions == every or list(positions) == list(every)
    if table.matrix is not None and not schema.levels:
        if whole:
            return _exact(table.matrix, table, positions)
        if not isinstance(table.matrix, np.ndarray):
            return table.matrix[:, positions]
    return ColumnStack(
        [
            _codes(table, position, schema.levels[j], unknown)
            if j in schema.levels
            else _exact(numbers(table, position), table, [position])
            for j, position in enumerate(positions)
        ]
    )


def _exact(cells: Any, table: Table, positions: Sequence[int]) -> Any:
    """Refuse integers, such as times in nanoseconds, whose differences float64 would round."""
    long = isinstance(cells, np.ndarray) and cells.dtype.kind in "iu" and cells.itemsize == 8
    if long and cells.size and cells.max() > 2**53:
        columns = cells.reshape(len(cells), -1)
        top = columns.max(axis=0)
        rounded = (top > 2**53) & (top - columns.min(axis=0) < top / 1e7)
        for j in np.flatnonzero(rounded).tolist():
            reason = "float64 cannot hold all its digits. Subtract an offset, such as the minimum."
            raise table.bad_cell(positions[j], int(columns[:, j].argmax()), int(top[j]), reason)
    return cells


def numbers(table: Table, position: int) -> Array:
    """Return a column as numbers, also if they are stored as text or as objects."""
    if table.matrix is not None and isinstance(table.matrix, np.ndarray):
        return table.matrix[:, position]
    if (array := as_numbers(table.column(position))) is not None:
        return array
    coded = table.coded(position)
    parsed = [parse_number(label) for label in coded.labels]
    if (row := coded.first_row(number is None for number in parsed)) is not None:
        label = coded.labels[coded.codes[row]]
        raise table.bad_cell(position, row, label, why_not_a_number(label))
    return coded.through(parsed, np.nan, float)


def _codes(table: Table, position: int, levels: Sequence[Hashable], unknown: Unknown) -> Array:
    coded = table.coded(position)
    coded = coded._replace(labels=spelled_as(coded.labels, [*levels, None]))
    known = {label: code for code, label in enumerate(levels)}
    new = (label is not None and label not in known for label in coded.labels)
    spellings = {spelling(x): x for x in levels} if known.keys() < {*known, *coded.labels} else {}
    disguised = (
        x is not None and x not in known and spelling(x) in spellings for x in coded.labels
    )
    if unknown != "ignore" and (row := coded.first_row(disguised)) is not None:
        label = coded.labels[coded.codes[row]]
        reason = (
            f"the fit knows this level as {spellings[spelling(label)]!r}. Give both tables the "
            "same types and spelling, for example with dtype=str in pandas.read_csv."
        )
        raise table.bad_cell(position, row, label, reason)
    if unknown == "refuse" and (row := coded.first_row(new)) is not None:
        reason = (
            f"the fit never saw this level, only {listing(map(repr, levels))}. Correct it, or "
            "treat it as missing: NaN in the data, or unknown='missing' for a Classifier."
        )
        raise table.bad_cell(position, row, coded.labels[coded.codes[row]], reason)
    lookup = [known.get(label, -1) for label in coded.labels]
    codes = coded.through(lookup, -1, np.min_scalar_type(-len(levels) - 1))
    if codes.min(initial=0) >= 0:
        return codes
    return np.where(codes < 0, np.nan, codes.astype(np.promote_types(codes.dtype, np.float32)))


def check(cells: Any, table: Table, schema: Schema, positions: Sequence[int]) -> Gaps:
    """Refuse the first cell outside its support, and report the missing ones."""
    n_rows, width = cells.shape
    if not isinstance(cells, np.ndarray | ColumnStack):
        _check_sparse(cells, table, schema, positions)
        return Gaps(False, np.empty(0, int), np.full(width, n_rows > 0))
    step = max(SCAN_CELLS // width, ColumnStack.LEAST_ROWS * isinstance(cells, ColumnStack), 1)
    scan = partial(_check_block, cells, table, schema, positions, step)
    found = list(in_threads(scan, range(0, max(n_rows, 1), step)))
    return Gaps(
        any(gaps.some for gaps in found),
        np.concatenate([gaps.empty_rows for gaps in found]),
        np.any([gaps.seen_columns for gaps in found], axis=0),
    )


def _check_block(
    cells: Any, table: Table, schema: Schema, positions: Sequence[int], step: int, start: int
) -> Gaps:
    block = cells[start : start + step]
    complete = True
    for columns, support in schema.claims:
        values = block if len(schema.claims) == 1 else block[:, columns]
        if _plainly_fine(values, support):
            continue
        complete = False
        gaps = np.isnan(values)
        bad, reason = _outside(values, support) & ~gaps, support.rule
        if support.gaps and not bad.any():
            bad, reason = gaps & ~gaps.all(axis=1, keepdims=True), support.gaps
        if bad.any():
            row, j = divmod(int(bad.argmax()), len(columns))
            raise _refusal(table, positions[columns[j]], start + row, values[row, j], reason)
    if complete:
        return Gaps(False, np.empty(0, int), np.full(block.shape[1], len(block) > 0))
    gaps = np.isnan(block)
    empty = gaps.all(axis=1)
    some = np.count_nonzero(gaps) > np.count_nonzero(empty) * block.shape[1]
    return Gaps(bool(some), start + np.flatnonzero(empty), ~gaps.all(axis=0))


def _plainly_fine(values: Array, support: Support) -> bool:
    """Say, from the extremes alone if possible, that no cell is missing or bad."""
    floating = values.dtype.kind == "f"
    if not values.size or not (floating or np.isfinite(support.low)):
        return True
    if values.dtype == float and support.low == -np.inf and not support.labels:
        flat = values.ravel(order="K")
        with np.errstate(all="ignore"):
            return bool(np.dot(flat, flat) < LARGEST**2)
    low, high = float(values.min()), float(values.max())
    inside = max(support.low, -LARGEST) <= low and high <= min(np.min(support.high), LARGEST)
    return bool(inside and not (floating and support.integer and (values != np.rint(values)).any()))


def _outside(values: Array, support: Support) -> Array:
    values = values.astype(float, copy=False)
    bad: Array = (values < max(support.low, -LARGEST)) | (values > np.fmin(support.high, LARGEST))
    return bad | (values != np.rint(values)) if support.integer else bad


def _check_sparse(cells: Any, table: Table, schema: Schema, positions: Sequence[int]) -> None:
    for columns, support in schema.claims:
        part = cells if len(schema.claims) == 1 else cells[:, columns]
        if support.low > 0 and part.nnz < np.prod(part.shape):
            raise InputError(f"A sparse matrix holds 0 wherever it stores nothing: {support.rule}")
        if _plainly_fine(part.data, support):
            continue
        limits = np.broadcast_to(support.high, len(columns))[part.indices]
        each = Support(low=support.low, high=limits, integer=support.integer)
        if (bad := _outside(part.data, each) | np.isnan(part.data)).any():
            cell = int(bad.argmax())
            row = int(np.searchsorted(part.indptr, cell, side="right")) - 1
            gap = "a sparse matrix cannot have missing cells. Make it dense, or drop the row."
            value, position = part.data[cell], positions[columns[part.indices[cell]]]
            raise _refusal(table, position, row, value, gap if np.isnan(value) else support.rule)


def _refusal(table: Table, position: int, row: int, value: Any, reason: str) -> Exception:
    if LARGEST < abs(float(value)) < np.inf:
        reason = f"values beyond {LARGEST:g} cannot be squared. Rescale the column."
        return table.bad_cell(position, row, float(value), reason)
    return table.bad_cell(position, row, np.nan if np.isnan(value) else plain(value), reason)
