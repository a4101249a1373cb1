"""What the densities of labels and of rows of counts have in common."""

from abc import abstractmethod
from collections.abc import Collection

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Scorer
from pmmle.families.base.domains import Simplexes
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Totals
from pmmle.families.densities.density import Density
from pmmle.families.densities.linear import binomial_deviance, times_log
from pmmle.families.priors.counts import DirichletPrior


class Shares(Density[Totals]):
    """What both densities share: totals by outcome, and probabilities in proportion to them."""

    def __init__(self, p: Parameter, width: int) -> None:
        assert isinstance(p.domain, Simplexes)
        self.parameters, self.simplexes, self.width = (p,), p.domain, width

    def estimate(
        self, stats: Totals, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        total = stats.pooled("p" in shared).total
        return self.with_known(stats.total.shape[:-1], p=total / self.simplexes.sums(total))

    def deviances(self, stats: Totals, params: Values, others: Values) -> Values:
        # The other levels keep their proportions, so each level against the rest is a binomial.
        rest = self.simplexes.sums(stats.total) - stats.total
        return {"p": binomial_deviance(stats.total, rest, params["p"], others["p"])}

    def loglik(self, stats: Totals, params: Values) -> Array:
        return np.asarray(times_log(stats.total, params["p"]).sum(axis=-1))

    def gradient(self, stats: Totals, params: Values) -> Values:
        return {"p": self._surplus(stats.total, params["p"])}

    def _surplus(self, total: Array, p: Array) -> Array:
        return np.asarray(total - self.simplexes.sums(total) * p)

    def information(self, stats: Totals, params: Values) -> Array:
        return self.simplexes.curvature(params["p"], self.simplexes.sums(stats.total))

    def standard_errors(self, stats: Totals, params: Values, shared: Collection[str]) -> Values:
        count = self.simplexes.sums(stats.pooled("p" in shared).total)
        return {"p": np.sqrt(params["p"] * (1 - params["p"]) / count)}

    def smoothed(self, stats: Totals, amount: float, sizes: Array | None) -> Totals:
        return Totals(stats.count, stats.total + amount)

    def smoothed_estimate(
        self,
        stats: Totals,
        amount: float,
        sizes: Array | None,
        shared: Collection[str],
        fitted: Values | None,
    ) -> Values:
        # Outcomes of which a class saw none are equally likely.
        p = self.estimate(self.smoothed(stats, amount, None), shared)["p"]
        return {"p": np.where(np.isnan(p), 1 / self.simplexes.sums(np.ones(p.shape[-1])), p)}

    def prior(self, stats: Totals, shared: frozenset[str], narrowest: bool) -> DirichletPrior:
        return DirichletPrior(self, shared, np.ones(self.simplexes.size))

    @abstractmethod
    def predictive(self, a: Array) -> Scorer:
        """Average the density over a Dirichlet distribution for each component."""
