"""What the normal densities have in common."""

from abc import abstractmethod
from collections.abc import Collection

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Moments
from pmmle.families.densities.density import Paddable

HALF_LOG_2PI = 0.5 * float(np.log(2 * np.pi))


class Gaussian[S: Moments](Paddable[S]):
    """What normal densities share: a mean and a spread, each known, shared or free."""

    discrete = False

    def __init__(self, mu: Parameter, spread: Parameter) -> None:
        self.parameters = self.mu, self.spread = mu, spread
        self.width = mu.domain.size

    @abstractmethod
    def _spread_about(self, stats: S, mu: Array, shared: bool) -> Array:
        """Return the best spread for the mean `mu`."""

    @abstractmethod
    def _common_mean(self, stats: S, spread: Array) -> Array:
        """Return the best mean for all components, given their spreads."""

    @abstractmethod
    def _spread_error(self, spread: Array, count: Array) -> Array:
        """Return the standard error of a spread that rests on `count` rows."""

    @abstractmethod
    def sigma(self, params: Values) -> Array:
        """Return the standard deviation of each column."""

    def estimate(
        self, stats: S, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        name, lead = self.spread.name, stats.mean.shape[:-1]
        mu = stats.mean if stats.count.all() else np.where(stats.count > 0, stats.mean, np.nan)
        if self.mu.known is not None:
            mu = self.mu.known
        elif "mu" in shared:
            mu = (stats.count / stats.count.sum(-2, keepdims=True) * stats.mean).sum(
                -2, keepdims=True
            )
            if name not in shared and self.spread.known is None:
                # The mean and the spreads depend on each other: alternate between them.
                spread = self._spread_about(stats, mu, False) if current is None else current[name]
                for _ in range(200 if current is None else 1):
                    mu = self._common_mean(stats, spread)
                    spread = self._spread_about(stats, mu, False)
        spread = self._spread_about(
            stats, mu if mu is stats.mean else np.nan_to_num(mu), name in shared
        )
        return self.with_known(lead, **{"mu": mu, name: spread})

    def standard_errors(self, stats: S, params: Values, shared: Collection[str]) -> Values | None:
        if "mu" in shared:  # It weighs the components by their precisions.
            return None
        name = self.spread.name
        count = stats.count.sum(axis=-2, keepdims=True) if name in shared else stats.count
        return {
            "mu": self.sigma(params) / np.sqrt(stats.count),
            name: self._spread_error(params[name], count),
        }

    def centre_and_spread(self, params: Values) -> tuple[Array, Array]:
        return params["mu"], self.sigma(params)

    def sizes(self, stats: S, columns: Moments | None) -> Array | None:
        return (columns or stats).variances() if self.spread.known is None else None
