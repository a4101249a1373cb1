"""Events at a constant rate: the waits between them, and their counts."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.data import Block, Schema, Support
from pmmle.families.domains import NonNegative, Positive
from pmmle.families.family import Family, Scorer, column_coords
from pmmle.families.linear import LinearDensity, linear_scorer, log_factorials, times_log
from pmmle.families.parameter import Parameter
from pmmle.families.statistics import Totals
from pmmle.likelihood import Array, Values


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
        domain = NonNegative(len(schema.names))
        return PoissonDensity(Parameter.of("mu", domain, column_coords(schema), self.mu))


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


class PoissonDensity(LinearDensity):
    """Independent Poisson columns."""

    def _from_totals(self, stats: Totals) -> Array:
        return np.asarray(stats.total / stats.count)

    def _slope(self, stats: Totals, value: Array) -> Array:
        return np.asarray(stats.total - stats.count * value)

    def scorer(self, params: Values) -> Scorer:
        return linear_scorer(np.log(params["mu"]), -params["mu"])

    def log_constant(self, block: Block) -> Array:
        return -log_factorials(block)

    def loglik(self, stats: Totals, params: Values) -> Array:
        terms = times_log(stats.total, params["mu"]) - stats.count * params["mu"]
        return np.asarray(terms.sum(axis=-1))

    def information(self, stats: Totals, params: Values) -> Array:
        return np.diag(stats.count * params["mu"])

    def standard_errors(self, stats: Totals, params: Values) -> Values:
        return {"mu": np.sqrt(params["mu"] / stats.count)}

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(params["mu"], like.values.shape))

    def embed(self, block: Block, rng: np.random.Generator) -> Array:
        # The square root of a count has the same spread at every mean.
        return super().embed(Block(block.values**0.5, block.weights), rng)
