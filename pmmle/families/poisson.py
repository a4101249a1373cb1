"""The counts of events that come at a constant rate."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Block, Schema, Support
from pmmle.families.base.density import Scorer
from pmmle.families.base.domains import NonNegative
from pmmle.families.base.family import Family, column_coords
from pmmle.families.base.linear import LinearDensity, linear_scorer, log_factorials, times_log
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Totals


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
