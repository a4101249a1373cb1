"""The one place where input is read: to fit a family, or as new rows for a fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, NoRowsError, listing
from pmmle.data.in_memory import Reader, learn, match, outline, weigh_table
from pmmle.data.order import is_lazy, require_pairing
from pmmle.data.rows import Data
from pmmle.data.schema import Schema, warn_of_lookalikes
from pmmle.data.tables import open_table


def read(
    family: Reader, data: Any, weights: Any = None, groups: Any = None, *, whole: bool = True
) -> Data:
    """Check data for a fit. Rows that are empty, or have weight 0, are left out.

    Parameters
    ----------
    weights : sequence or column name, optional
    groups : sequence of int, optional
        A code for each row, for `Data.group`. A Series must have the index of the data.
    whole : bool
        False for one batch among several, which may lack any value in a column.
    """
    result: Data
    if is_lazy(data):
        from pmmle.data.partitions import read_partitions

        result, seen = read_partitions(family, data, weights, groups)
    else:
        table = open_table(data)
        weights = _gathered(weights, data)
        result, gaps = learn(table, outline(family, table, weights), weights, groups)
        seen = gaps.seen_columns
    _require_rows(result)
    if whole and not seen.all():
        empty = listing(repr(result.schema.names[j]) for j in np.flatnonzero(~seen).tolist())
        raise InputError(f"Column {empty} is empty: nothing can be estimated from it. Drop it.")
    warn_of_lookalikes(result.schema)
    return result


def read_new(
    schema: Schema, data: Any, weights: Any = None, groups: Any = None, *, strict: bool = True
) -> Data:
    """Check new rows against a fit's columns, and keep every one.

    A level that the fit never saw is refused, or, if not `strict`, taken as missing.
    """
    if is_lazy(data):
        from pmmle.data.partitions import read_new_partitions

        return read_new_partitions(schema, data, strict, weights, groups)
    return match(open_table(data), schema, strict, _gathered(weights, data), groups)


def read_again(schema: Schema, data: Any, weights: Any) -> Data:
    """Check other data for a fit that keeps its columns and levels."""
    result = read_new(schema, data, weights)
    if not is_lazy(data):
        result = learn(open_table(data), schema, _gathered(weights, data), None, known_levels=True)[
            0
        ]
    _require_rows(result)
    return result


def has_column(data: Any, name: str) -> bool:
    """Say whether a table has a column of this name."""
    return name in (getattr(data, "columns", ()) if is_lazy(data) else open_table(data).names)


def _require_rows(data: Data) -> None:
    if not data.n_rows:
        raise NoRowsError("The data has no rows to fit: none with a value and a positive weight.")


def weigh_groups(data: Any, weights: Any, groups: Any, count: int) -> Array:
    """Return the weight of each of `count` groups, with the rows that `read` leaves out."""
    if is_lazy(data):
        from pmmle.data.partitions import weigh_partitions

        return weigh_partitions(data, weights, groups, count)
    return weigh_table(data, _gathered(weights, data), groups, count)


def _gathered(weights: Any, data: Any) -> Any:
    """Compute Dask weights for data that is in memory."""
    if not is_lazy(weights):
        return weights
    require_pairing(data, weights, "weights")
    return weights.compute()
