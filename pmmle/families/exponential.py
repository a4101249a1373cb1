"""The waits between events that come at a constant rate."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Block, Schema, Scorer, Support
from pmmle.families.base.domains import Positive
from pmmle.families.base.statistics import Moments, Totals
from pmmle.families.densities.density import Paddable, Symbolic, finite_log, over_seen
from pmmle.families.densities.family import Family
from pmmle.families.densities.linear import LinearDensity, linear_scorer, log_gain, times_log
from pmmle.families.priors.counts import GammaPrior


@dataclass(frozen=True, repr=False)
class Exponential(Family):
    """Waiting times, with density ``lam exp(−lam x)``. The estimate is 1 over the average.

    Parameters
    ----------
    lam : float or one per column, optional
        The rate. If given, it is known.
    """

    lam: Any = None
    parameter_names = ("lam",)

    def support(self, names: Sequence[Hashable]) -> Support:
        return Support("Exponential takes finite values of at least 0.", low=0)

    def bind(self, schema: Schema) -> ExponentialDensity:
        return ExponentialDensity(*self._by_column(schema, lam=Positive))


class ExponentialDensity(LinearDensity, Paddable[Totals]):
    """Independent exponential columns."""

    discrete, pymc_name = False, "Exponential"

    def _from_totals(self, stats: Totals) -> Array:
        return np.asarray(stats.count / stats.total)

    def _slope(self, stats: Totals, value: Array) -> Array:
        return np.asarray(stats.count - value * stats.total)

    def _error(self, count: Array, value: Array) -> Array:
        return np.asarray(value / np.sqrt(count))

    def scorer(self, params: Values) -> Scorer:
        return linear_scorer(-params["lam"], np.log(params["lam"]))

    def deviances(self, stats: Totals, params: Values, others: Values) -> Values:
        step = others["lam"] - params["lam"]
        return {"lam": 2 * (stats.total * step - log_gain(stats.count, params["lam"], step))}

    def loglik(self, stats: Totals, params: Values) -> Array:
        decay = np.where(stats.total > 0, params["lam"] * stats.total, 0.0)
        return np.asarray((times_log(stats.count, params["lam"]) - decay).sum(axis=-1))

    def information(self, stats: Totals, params: Values) -> Array:
        return np.diag(params["lam"] * stats.total)

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        return np.asarray(rng.exponential(1 / params["lam"], like.values.shape))

    def units(self, params: Values) -> Values:
        return {"lam": np.sqrt(params["lam"])}

    def centre_and_spread(self, params: Values) -> tuple[Array, Array]:
        return 1 / params["lam"], 1 / params["lam"]

    def sizes(self, stats: Totals, columns: Moments | None) -> Array | None:
        if self.parameters[0].known is not None:
            return None
        return np.asarray(np.nan_to_num(stats.total.sum(axis=0) / stats.count.sum(axis=0)))

    def padded(self, stats: Totals, extra: Array, divisor: float = 1.0) -> Totals:
        return Totals(stats.count, (stats.total + extra) / divisor)

    def prior(self, stats: Totals, shared: frozenset[str], narrowest: bool) -> GammaPrior:
        return GammaPrior.weak(self, shared, stats, longest=np.inf)

    def events_and_time(self, stats: Totals) -> tuple[Array, Array]:
        return stats.count, stats.total

    @staticmethod
    def predictive(x: Array, alpha: Array, beta: Array) -> Array:
        """Return Lomax's log density, which averages over a gamma distribution of the rate."""
        return np.asarray(np.log(alpha / beta) - (alpha + 1) * np.log1p(x / beta))

    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        return over_seen(finite_log(params["lam"]), seen) - params["lam"] @ x.T
