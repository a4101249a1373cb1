"""What the densities of labels and of rows of counts have in common."""

from collections.abc import Collection

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.families.base.density import Density
from pmmle.families.base.domains import Simplexes
from pmmle.families.base.linear import times_log
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Totals


class Shares(Density[Totals]):
    """What both densities share: totals by outcome, and probabilities in proportion to them."""

    def __init__(self, p: Parameter) -> None:
        assert isinstance(p.domain, Simplexes)
        self.parameters, self.simplexes = (p,), p.domain

    def estimate(
        self, stats: Totals, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        total = stats.pooled("p" in shared).total
        return self.with_known(stats.total.shape[:-1], p=total / self.simplexes.sums(total))

    def loglik(self, stats: Totals, params: Values) -> Array:
        return np.asarray(times_log(stats.total, params["p"]).sum(axis=-1))

    def gradient(self, stats: Totals, params: Values) -> Values:
        return {"p": self._surplus(stats.total, params["p"])}

    def _surplus(self, total: Array, p: Array) -> Array:
        return np.asarray(total - self.simplexes.sums(total) * p)

    def information(self, stats: Totals, params: Values) -> Array:
        return self.simplexes.curvature(params["p"], self.simplexes.sums(stats.total))

    def standard_errors(self, stats: Totals, params: Values) -> Values:
        return {"p": np.sqrt(params["p"] * (1 - params["p"]) / self.simplexes.sums(stats.total))}
