"""One step of EM, for many starts at once, as a map on the roots of the parameters."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.data import Block, Data
from pmmle.families.base.density import Density, Scorer
from pmmle.families.base.domains import FLOOR
from pmmle.mixtures.bound import BoundFamily, share_out

# Memberships below exp(−70) = 4e-31 count for nothing, and skipping them is faster.
NEGLIGIBLE = -70.0


class Expectation(NamedTuple):
    """The result of an E step. `loglik` lacks the density's `log_constant`."""

    loglik: Array
    counts: Array
    statistics: Any


@quietly
def expect(density: Density[Any], data: Data, params: Values) -> Expectation:
    """Share the rows among the components, and summarise each one's share, in one pass."""
    needed = params if density.fills_gaps and data.missing else None
    job = partial(_expect_block, density, density.scorer(params), params["w"], needed)
    return Expectation(*data.reduce(job, params["w"].size, density.least_rows))


@quietly
def _expect_block(
    density: Density[Any], scorer: Scorer, w: Array, params: Values | None, block: Block
) -> tuple[Array, Array, Any]:
    shares = scorer(block)
    loglik = share_out(shares, w, block.weights, NEGLIGIBLE) @ block.weights
    return loglik, shares.sum(axis=-1), density.statistics(block, shares, params)


def maximise(bound: BoundFamily, counts: Array, stats: Any, current: Values | None) -> Values:
    """Take the M step."""
    weights = counts / counts.sum(axis=-1, keepdims=True)
    return {"w": weights} | bound.density.estimate(stats, bound.shared, current)


class EM:
    """Parameters as one array of roots, ... × components × roots. The first root is the weight's.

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
        params = {"w": self.bound.simplex.from_roots(roots[..., 0], floor)}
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
        loglik, counts, stats = expect(self.bound.density, data, params)
        after = self.roots(maximise(self.bound, counts, stats, params))
        # What no row bears on stays where it is.
        np.copyto(after, roots, where=np.isnan(after))
        return loglik, after
