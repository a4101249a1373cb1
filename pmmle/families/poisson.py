"""The counts of events that come at a constant rate."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Block, Schema, Scorer, Support
from pmmle.families.base.domains import NonNegative
from pmmle.families.base.statistics import Totals
from pmmle.families.densities.density import Symbolic, finite_log, over_seen
from pmmle.families.densities.family import Family
from pmmle.families.densities.linear import (
    LinearDensity,
    linear_scorer,
    log_factorials,
    log_gain,
    times_log,
)
from pmmle.families.priors.counts import GammaPrior


@dataclass(frozen=True, repr=False)
class Poisson(Family):
    """Counts with no upper limit. The estimate is the average.

    Parameters
    ----------
    mu : float or one per column, optional
        The mean. If given, it is known.
    """

    mu: Any = None
    parameter_names = ("mu",)

    def support(self, names: Sequence[Hashable]) -> Support:
        return Support("Poisson takes counts: 0, 1, 2 and so on.", low=0, integer=True)

    def bind(self, schema: Schema) -> PoissonDensity:
        return PoissonDensity(*self._by_column(schema, mu=NonNegative))


class PoissonDensity(LinearDensity):
    """Independent Poisson columns."""

    pymc_name = "Poisson"

    def _from_totals(self, stats: Totals) -> Array:
        return np.asarray(stats.total / stats.count)

    def _slope(self, stats: Totals, value: Array) -> Array:
        return np.asarray(stats.total - stats.count * value)

    def _error(self, count: Array, value: Array) -> Array:
        return np.asarray(np.sqrt(value / count))

    def scorer(self, params: Values) -> Scorer:
        return linear_scorer(np.log(params["mu"]), -params["mu"])

    def log_constant(self, block: Block) -> Array:
        return -log_factorials(block)

    def deviances(self, stats: Totals, params: Values, others: Values) -> Values:
        step = others["mu"] - params["mu"]
        return {"mu": 2 * (stats.count * step - log_gain(stats.total, params["mu"], step))}

    def loglik(self, stats: Totals, params: Values) -> Array:
        terms = times_log(stats.total, params["mu"]) - stats.count * params["mu"]
        return np.asarray(terms.sum(axis=-1))

    def information(self, stats: Totals, params: Values) -> Array:
        return np.diag(stats.count * params["mu"])

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(params["mu"], like.values.shape))

    def embed(self, block: Block, rng: np.random.Generator) -> Array:
        # The square root of a count has the same spread at every mean.
        return super().embed(Block(block.values**0.5, block.weights), rng)

    def smoothed(self, stats: Totals, amount: float, sizes: Array | None) -> Totals:
        # A column without any value is given the same one in every class.
        count = np.where(stats.count.any(axis=0), stats.count, 1.0)
        return Totals(count, stats.total + amount)

    def prior(self, stats: Totals, shared: frozenset[str], narrowest: bool) -> GammaPrior:
        return GammaPrior.weak(self, shared, stats, longest=1.0)

    def events_and_time(self, stats: Totals) -> tuple[Array, Array]:
        return stats.total, stats.count

    @staticmethod
    def predictive(x: Array, alpha: Array, beta: Array) -> Array:
        """Return the negative binomial's log density, less `log_constant`."""
        from scipy.special import gammaln

        ways = gammaln(alpha + x) - gammaln(alpha)
        return np.asarray(ways - alpha * np.log1p(1 / beta) - x * np.log1p(beta))

    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        import pytensor.tensor as pt

        rates = finite_log(params["mu"]) @ x.T - over_seen(params["mu"], seen)
        return rates - pt.gammaln(x + 1).sum(axis=1)
