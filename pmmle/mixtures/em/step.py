"""One step of EM, for many starts at once, as a map on the roots of the parameters."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.data import Block, Data, Scorer
from pmmle.families.base.domains import FLOOR
from pmmle.families.densities.density import Density
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.structures import Structure, components

# Responsibilities below exp(−70) = 4e-31 count for nothing, and skipping them is faster.
NEGLIGIBLE = -70.0


class Expectation(NamedTuple):
    """The result of an E step. `loglik` lacks the density's `log_constant`."""

    loglik: Array
    counts: Array
    statistics: Any


@quietly
def expect(bound: BoundFamily, data: Data, params: Values, at: Values | None = None) -> Expectation:
    """Share the rows among the components, and summarise each one's share, in one pass.

    Statistics that depend on parameters are taken `at` these, if not at `params`.
    """
    density, steps = bound.density, []
    for rows, span in bound.structure.groups(data):
        own = components(params, span)
        there = components(params | at, span) if at else own
        job = partial(_expect_block, bound.structure, density, density.scorer(own), own, there)
        steps.append(rows.reduce(job, own["w"].size, density.least_rows))
    if len(steps) == 1:
        return Expectation(*steps[0])
    logliks, counts, (first, *others) = zip(*steps, strict=True)
    stats = first.map(lambda *arrays: np.concatenate(arrays, params["w"].ndim - 1), *others)
    return Expectation(np.sum(logliks, axis=0), np.concatenate(counts, axis=-1), stats)


@quietly
def _expect_block(
    structure: Structure,
    density: Density[Any],
    scorer: Scorer,
    params: Values,
    at: Values,
    block: Block,
) -> tuple[Array, Array, Any]:
    shares = scorer(block)
    loglik = structure.responsibilities(shares, params, block.weights, NEGLIGIBLE) @ block.weights
    return loglik, shares.sum(axis=-1), density.statistics(block, shares, at)


def estimate(bound: BoundFamily, counts: Array, stats: Any) -> Values:
    """Return the estimates from statistics alone, which may be only a start."""
    return bound.structure.estimate(counts) | bound.density.estimate(stats, bound.shared)


@quietly
def m_step(bound: BoundFamily, data: Data, step: Expectation, current: Values) -> Values:
    """Take the M step that follows the E step at `current`."""

    def revisit(at: Values) -> Any:
        return expect(bound, data, current, at).statistics

    own = bound.density.m_step(step.statistics, bound.shared, current, revisit)
    return bound.structure.estimate(step.counts) | own


def plain_steps(
    bound: BoundFamily, data: Data, params: Values
) -> Iterator[tuple[Values, Expectation]]:
    """Yield the parameters and their E step, over and over, with no acceleration."""
    while True:
        yield params, (step := expect(bound, data, params))
        after = m_step(bound, data, step, params)
        params = {name: np.where(np.isnan(new), params[name], new) for name, new in after.items()}


class EM:
    """EM as a map on one array of roots: ... × components × roots, of which the weight's is first.

    Attributes
    ----------
    edges : boolean array
        The roots that may be exactly 0 at a maximum.
    """

    def __init__(self, bound: BoundFamily) -> None:
        self.bound = bound
        ends = list(itertools.accumulate((each.domain.n_roots for each in bound.free), initial=1))
        self.size = ends[-1]
        # A shared parameter is converted for one component only.
        self.pieces = [
            (each, slice(1 if each.name in bound.shared else None), slice(start, stop))
            for each, start, stop in zip(bound.free, ends, ends[1:], strict=False)
        ]
        self.edges = np.ones(self.size, dtype=bool)
        for each, _, span in self.pieces:
            self.edges[span] = each.domain.attainable

    def roots(self, params: Values, floor: float = FLOOR) -> Array:
        w = params["w"]
        roots = np.empty((*w.shape, self.size))
        roots[..., 0] = np.sqrt(np.maximum(w, floor))
        lead = (slice(None),) * (w.ndim - 1)
        for each, copies, span in self.pieces:
            roots[..., span] = each.domain.roots(params[each.name][*lead, copies], floor)
        return roots

    def params(self, roots: Array, floor: float = FLOOR) -> Values:
        params = {"w": self.bound.weights.domain.from_roots(roots[..., 0], floor)}
        for each, copies, span in self.pieces:
            params[each.name] = each.domain.from_roots(roots[..., copies, span], floor)
        return self.bound.complete(params)

    def units(self, params: Values) -> Array:
        """Return the change in each root that is large for one row."""
        units, own = np.ones((*params["w"].shape, self.size)), self.bound.density.units(params)
        for each, _, span in self.pieces:
            if each.name in own:
                units[..., span] = own[each.name]
        return units

    def collapsed(self, roots: Array) -> Array:
        """Say for each start whether a component has shrunk to where its density is infinite."""
        flags = np.zeros(roots.shape[:-1], dtype=bool)
        for each, _, span in self.pieces:
            flags |= each.domain.collapsed(roots[..., span])
        return np.asarray(flags.any(axis=-1))

    def step(self, data: Data, roots: Array, params: Values | None = None) -> tuple[Array, Array]:
        """Return the log-likelihood at `roots`, and the roots after one step of EM."""
        params = params or self.params(roots)
        step = expect(self.bound, data, params)
        after = self.roots(m_step(self.bound, data, step, params))
        # What no row bears on stays where it is.
        np.copyto(after, roots, where=np.isnan(after))
        return step.loglik, after
