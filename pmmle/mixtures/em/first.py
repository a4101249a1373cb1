"""The first start: the user's own values, and for the rest the fit of a single component."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arguments import by_name
from pmmle.core.arrays import Values, quietly
from pmmle.core.errors import InputError, unknown_name
from pmmle.data import Block, Data, Rows
from pmmle.families.densities.density import Part
from pmmle.families.densities.passes import summarise
from pmmle.families.independent import IndependentDensity
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.degeneracy import collapses

# Starts without a formula are tried on a sample of this many rows, for this many steps at most.
SAMPLE, MOST_TRIAL_STEPS = 2000, 200
# An outlier lies this many median absolute deviations from the median.
FAR_OUT = 1e3


@quietly
def pooled(bound: BoundFamily, data: Data) -> Values:
    """Return equal components, each near the fit of all the rows."""
    density, sample = bound.density, data
    if not density.sufficient:
        sample = data.sample(SAMPLE, np.random.default_rng(0))
    values: Values = {}
    for part, stats in density.by_part(summarise(density, sample).statistics[None]):
        starts = part.density.starts(stats)
        best = starts[0]
        if not part.density.sufficient:
            best = _highest(part, sample, starts + _without_outliers(part, sample.in_memory()))
        if sample is not data and any(collapses(IndependentDensity([part]), part.outer(best))):
            best = _highest(part, data, [best])
        values |= part.outer(best)
    return bound.complete({"w": np.full(bound.n_components, 1 / bound.n_components)} | values)


def _without_outliers(part: Part, sample: Rows) -> list[Values]:
    """Return a start from the other rows, if some lie so far out that they swamp the moments."""
    block = sample.block().select(part.columns)
    cells = np.ma.masked_invalid(block.floats)
    gaps = np.abs(cells - np.ma.median(cells, axis=0))
    near = ~(gaps > FAR_OUT * np.ma.median(gaps, axis=0)).filled(False).any(axis=1)
    if part.density.discrete or near.all() or not near.any():
        return []
    return part.density.starts(part.density.statistics(block, (block.weights * near)[None]))[:1]


def _highest(part: Part, data: Data, starts: list[Values]) -> Values:
    """Climb from each start, and give each column its highest proper peak, or its first end."""
    density = part.density

    def revisit(params: Values) -> Any:
        return data.reduce(partial(_statistics, part, params), 1, density.least_rows)

    best, top = None, np.array(-np.inf)
    for params in starts:
        height = np.array(np.inf)
        for _ in range(MOST_TRIAL_STEPS):
            stats, before = revisit(params), height
            height, lost = (
                stats.parts[-1].value,
                ~np.isfinite(stats.parts[-1].gradient).all(axis=-1),
            )
            if lost.all():
                break
            params, settled = (
                density.m_step(stats, (), params, revisit),
                np.abs(height - before) < 1e-6,
            )
            if (settled | lost).all():
                break
        height = np.where(lost | ~(np.abs(height - before) < 1e-6), -np.inf, height)
        higher = (height > top + 1e-4) | (best is None)
        best = {n: np.where(higher.T, v.T, (best or params)[n].T).T for n, v in params.items()}
        top = np.where(higher, height, top)
    return best or {}


@quietly
def _statistics(part: Part, params: Values, block: Block) -> Any:
    return part.density.statistics(block.select(part.columns), block.weights[None], params)


def given_start(bound: BoundFamily, data: Data, initvals: Mapping[Any, Any]) -> Values:
    """Check the user's start. What it leaves out is the same in every component."""
    free = {each.name: each for each in ([bound.weights] if bound.mixed else []) + bound.free}
    known = {each.name for each in bound.density.parameters} - set(free)
    params = {}
    for name, value in by_name(initvals, "initvals").items():
        if name not in free and name not in known:
            raise unknown_name("initvals", name, free)
        if name in free:
            params[name] = free[name].accept(value, bound.lead)
        if name in bound.shared and name in free and np.ptp(params[name], axis=0).any():
            raise InputError(f"{name} is shared, so initvals must give all components one value.")
    params.setdefault("w", np.full(bound.n_components, 1 / bound.n_components))
    return bound.complete(params if set(free) <= set(params) else pooled(bound, data) | params)
