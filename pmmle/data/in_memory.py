"""Reading one table that is in memory: all the data, or a partition of it."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, NoRowsError, unknown_name
from pmmle.core.labels import spelled_as
from pmmle.data.checking import LARGEST, Gaps, check, encode, find_levels, numbers
from pmmle.data.columns import plain
from pmmle.data.order import has_index
from pmmle.data.rows import Rows
from pmmle.data.schema import Claim, Schema
from pmmle.data.tables import Table, open_table


class Reader(Protocol):
    """What reading asks of a family."""

    def claim(self, names: Sequence[Hashable]) -> tuple[Sequence[Hashable], tuple[Claim, ...]]:
        """Choose from a table's columns, and give the support of those chosen, by new position."""


def outline(family: Reader, table: Table, weights: Any) -> Schema:
    """Return the schema that a family gives a table, still without levels."""
    names = table.names
    if isinstance(weights, str):
        left_out = weights_name(table, weights)
        names = [name for name in names if name != left_out]
    if not len(names):
        raise NoRowsError("The data has no columns, and so no rows to fit.")
    chosen, claims = family.claim(names)
    return Schema(chosen, claims, table.named, table.flat, table.names)


def learn(
    table: Table, schema: Schema, weights: Any, groups: Any, known_levels: bool = False
) -> tuple[Rows, Gaps]:
    """Find a table's levels, check its cells, and leave out the rows that count for nothing."""
    positions = schema.locate(table)
    weights = read_weights(table, weights)
    counted = None if weights is None or weights.all() else weights > 0
    if not known_levels:
        levels = {j: find_levels(table, positions[j], counted) for j in schema.label_columns}
        schema = schema.with_levels(levels)
    cells = encode(table, schema, positions, "ignore")
    gaps = check(cells, table, schema, positions)
    groups = None if groups is None else _read_groups(table, groups)
    rows = Rows(schema, cells, gaps.some, weights, groups)
    if counted is None and not len(gaps.empty_rows):
        return rows, gaps
    kept = np.ones(table.n_rows, dtype=bool) if counted is None else counted
    kept[gaps.empty_rows] = False
    rows = rows.take(np.flatnonzero(kept))
    if gaps.some:  # The values of a column may all lie in rows of weight 0.
        seen = rows.reduce(lambda block: ~np.isnan(block.values).all(axis=0))
        gaps = gaps._replace(seen_columns=seen)
    return rows, gaps


def match(table: Table, schema: Schema, strict: bool, weights: Any, groups: Any) -> Rows:
    """Check the rows of a table against a finished schema."""
    positions = schema.locate(table)
    cells = encode(table, schema, positions, "refuse" if strict else "missing")
    gaps = check(cells, table, schema, positions)
    missing = gaps.some or bool(len(gaps.empty_rows))
    groups = None if groups is None else _read_groups(table, groups)
    return Rows(schema, cells, missing, read_weights(table, weights), groups)


def weights_name(table: Table, weights: str) -> Hashable:
    """Return the name of the column of weights, as the table spells it."""
    name: Hashable = spelled_as([weights], table.names)[0]
    if name not in table.names:
        raise unknown_name("weights", weights, table.names)
    return name


def read_weights(table: Table, weights: Any) -> Array | None:
    """Return frequency weights as a private float array, in the order of the table's rows."""
    if weights is None:
        return None
    if isinstance(weights, str):
        weights = table.column(table.names.index(weights_name(table, weights)))
    if np.isscalar(weights):
        raise InputError(f"weights must have one number for each row, but is just {weights!r}.")
    own = open_table(weights)
    if len(own.names) != 1:
        raise InputError(f"weights must be one column, but has {len(own.names)}.")
    own.subject = "weights"
    values = by_index(numbers(own, 0), own.index, table.index, "weights")
    values = _one_per_row(values, table, "weights").astype(float)
    if (bad := ~((values >= 0) & (values < LARGEST))).any():
        row = int(bad.argmax())
        raise InputError(
            f"weights has {plain(values[row]) or np.nan!r} in {table.row_name(row)}: weights are "
            "frequencies, so each must be at least 0, and finite. Use 0 to leave a row out."
        )
    return values


def _read_groups(table: Table, groups: Any) -> Array:
    if has_index(groups) and table.index is not None and not groups.index.equals(table.index):
        raise _unpaired("labels")
    return _one_per_row(np.asarray(groups), table, "labels")


def by_index(values: Array, own: Any, wanted: Any, name: str) -> Array:
    """Pair the values of a Series with the rows of a pandas table by index, as pandas would."""
    if own is None or wanted is None or own.equals(wanted):
        return values
    positions = own.get_indexer(wanted) if own.is_unique and wanted.is_unique else None
    if positions is None or (positions < 0).any():
        raise _unpaired(name)
    paired: Array = values[positions]
    return paired


def _unpaired(name: str) -> InputError:
    return InputError(
        f"The index of {name} does not match the index of the data, so their rows cannot be "
        "paired. Make them columns of one data frame, or pass an array to pair them by position."
    )


def _one_per_row(values: Array, table: Table, name: str) -> Array:
    if len(values) != table.n_rows:
        raise InputError(
            f"There are {len(values)} {name} for {table.n_rows} rows. Give one for each row."
        )
    return values


def weigh_table(data: Any, weights: Any, groups: Any, count: int) -> Array:
    """Return the weight of each of `count` groups."""
    table = open_table(data)
    return np.bincount(_read_groups(table, groups), read_weights(table, weights), count).astype(
        float
    )
