"""Passes over the data with one density: all that a closed form or a classifier needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.data import Block, Data, Rows
from pmmle.data.block import MOST_UNIT_ROWS
from pmmle.families.base.statistics import stack
from pmmle.families.densities.density import Density

# Below this many cells times groups, one call with labels as weights beats a call for each group.
FEW_CELLS = 1 << 17


@dataclass(frozen=True)
class Summary:
    """All that a closed form needs of some rows. ``a + b`` merges; ``summary[k]`` is one group.

    `constant` is the sum of the density's `log_constant`.
    """

    statistics: Any
    n_obs: Array
    constant: Array

    def __add__(self, other: Summary) -> Summary:
        return Summary(
            self.statistics + other.statistics,
            self.n_obs + other.n_obs,
            self.constant + other.constant,
        )

    def __getitem__(self, index: Any) -> Summary:
        return Summary(self.statistics[index], self.n_obs[index], self.constant[index])


def summarise(density: Density[Any], data: Data) -> Summary:
    """Summarise all rows, with no leading axis."""
    # One column is summed so fast that threads would queue for the GIL between smaller blocks.
    least = MOST_UNIT_ROWS if len(data.schema.names) == 1 else density.least_rows
    return data.reduce(partial(_summarise_block, density), width=0, least=least)


def summarise_groups(density: Density[Any], data: Data, n_groups: int) -> Summary:
    """Summarise the rows of each group, along one leading axis, reading each row once."""
    return data.each(partial(_summarise_groups, density, n_groups))


def needs_filling(density: Density[Any], data: Data) -> bool:
    """Say whether cells are missing where only EM can deal with them."""
    columns = [j for part in density.parts if part.density.fills_gaps for j in part.columns]
    if not (columns and data.missing):
        return False
    whole = len(columns) == len(data.schema.names)
    return whole or bool(data.reduce(partial(_has_gaps, np.array(columns))))


def _has_gaps(columns: Array, block: Block) -> int:
    return int(block.select(columns).seen is not None)


def total_constant(density: Density[Any], data: Data) -> float:
    """Sum the density's `log_constant` over the rows."""
    if not density.discrete:
        return 0.0
    return data.reduce(partial(_block_constant, density))


@quietly
def _summarise_block(density: Density[Any], block: Block) -> Summary:
    totals = np.array(
        [block.weights.sum() if block.weighted else len(block), _block_constant(density, block)],
        float,
    )
    return Summary(density.statistics(block, block.weights), totals[0], totals[1])


@quietly
def _summarise_groups(density: Density[Any], n_groups: int, rows: Rows) -> Summary:
    assert rows.groups is not None
    if n_groups * rows.n_rows * rows.row_cells < FEW_CELLS:
        block = rows.block()
        weights = (rows.groups == np.arange(n_groups)[:, None]) * block.weights
        constants = (weights * density.log_constant(block)).sum(axis=1)
        return Summary(density.statistics(block, weights), weights.sum(axis=1), constants)
    order = np.argsort(rows.groups.astype(np.min_scalar_type(n_groups)), kind="stable")
    members = np.split(order, np.cumsum(np.bincount(rows.groups, minlength=n_groups))[:-1])
    each = list(rows.in_parallel(partial(summarise, density), members))
    return Summary(
        stack([summary.statistics for summary in each]),
        np.array([summary.n_obs for summary in each]),
        np.array([summary.constant for summary in each]),
    )


def _block_constant(density: Density[Any], block: Block) -> float:
    constant = density.log_constant(block)
    return 0.0 if isinstance(constant, float) else float(constant @ block.weights)
