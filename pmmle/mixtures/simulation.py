"""Rows drawn from a fit, and checked rows turned back into a table."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pmmle.core.arguments import refuse_if_huge
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.data import Block, Rows, Schema
from pmmle.data.block import join_cells
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.structures import components


def simulate(bound: BoundFamily, params: Values, rows: Rows, rng: np.random.Generator) -> Any:
    """Draw one row for each observation, with the same missing cells and the same totals."""
    rows = _unfolded(rows)
    step = max(1, (1 << 22) // len(bound.schema.names)) * (64 if rows.sparse else 1)
    drawn = [
        _draw(bound, params, rows.block(start, start + step), rng)
        for start in range(0, rows.n_rows, step)
    ]
    return as_table(bound.schema, join_cells(drawn))


def _unfolded(rows: Rows) -> Rows:
    if rows.weights is None:
        return rows
    if (rows.weights != np.rint(rows.weights)).any():
        raise InputError(
            "Simulating, and so the bootstrap, needs weights that are whole numbers, as each "
            "stands for that many rows. Use method='profile', or round the weights."
        )
    what = f"Simulating {rows.n_obs:,.0f} rows"
    refuse_if_huge(rows.n_obs * (rows.row_cells + 2), what, "Use method='profile' instead.")
    return replace(rows.take(np.arange(rows.n_rows).repeat(rows.weights.astype(int))), weights=None)


def _draw(bound: BoundFamily, params: Values, like: Block, rng: np.random.Generator) -> Any:
    labels = rng.choice(bound.n_components, len(like), p=params["w"] / params["w"].sum())
    members = [np.flatnonzero(labels == k) for k in range(bound.n_components)]
    pieces = [
        bound.density.draw(components(params, k), Block(like.values[rows]), rng)
        for k, rows in enumerate(members)
    ]
    drawn = join_cells(pieces, like.sparse)[np.argsort(np.concatenate(members))]
    return drawn if like.seen is None else np.where(like.seen, drawn, np.nan)


def as_table(schema: Schema, cells: Any) -> Any:
    """Return encoded rows with their labels: a pandas table if the columns have names."""
    if not isinstance(cells, np.ndarray) and not schema.levels:
        return cells
    if not schema.levels and not schema.named:
        return cells[:, 0] if schema.flat else cells
    cells = cells if isinstance(cells, np.ndarray) else cells.toarray()
    columns = [
        _labels(schema.levels[j], cells[:, j]) if j in schema.levels else cells[:, j]
        for j in range(cells.shape[1])
    ]
    if not schema.named:
        mixed = len({column.dtype.kind in "biuf" for column in columns}) > 1
        return columns[0] if schema.flat else np.array(columns, dtype=object if mixed else None).T
    import pandas as pd

    table = pd.DataFrame(dict(enumerate(columns)))
    table.columns = pd.Index(schema.names, tupleize_cols=False)
    return table.iloc[:, 0] if schema.flat else table


def _labels(levels: tuple[Any, ...], codes: Array) -> Array:
    some = (gaps := np.isnan(codes)).any()
    # Beside a NaN, integers become floats, in which long ones would merge.
    if all(type(x) in (int, float) and not (some and abs(x) > 2**53) for x in levels):
        lookup = np.array([*levels, np.nan] if some else levels)
    else:
        lookup = np.fromiter([*levels, None], dtype=object)
    return np.asarray(lookup[np.where(gaps, -1, codes).astype(int)])
