"""The waits between events that come at a constant rate."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Block, Schema, Support
from pmmle.families.base.density import Scorer
from pmmle.families.base.domains import Positive
from pmmle.families.base.family import Family, column_coords
from pmmle.families.base.linear import LinearDensity, linear_scorer, times_log
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Totals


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
        domain = Positive(len(schema.names))
        return ExponentialDensity(Parameter.of("lam", domain, column_coords(schema), self.lam))


class ExponentialDensity(LinearDensity):
    """Independent exponential columns."""

    discrete = False

    def _from_totals(self, stats: Totals) -> Array:
        return np.asarray(stats.count / stats.total)

    def _slope(self, stats: Totals, value: Array) -> Array:
        return np.asarray(stats.count - value * stats.total)

    def scorer(self, params: Values) -> Scorer:
        return linear_scorer(-params["lam"], np.log(params["lam"]))

    def loglik(self, stats: Totals, params: Values) -> Array:
        decay = np.where(stats.total > 0, params["lam"] * stats.total, 0.0)
        return np.asarray((times_log(stats.count, params["lam"]) - decay).sum(axis=-1))

    def information(self, stats: Totals, params: Values) -> Array:
        return np.diag(params["lam"] * stats.total)

    def standard_errors(self, stats: Totals, params: Values) -> Values:
        return {"lam": params["lam"] / np.sqrt(stats.count)}

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        return np.asarray(rng.exponential(1 / params["lam"], like.values.shape))

    def units(self, params: Values) -> Values:
        return {"lam": np.sqrt(params["lam"])}
