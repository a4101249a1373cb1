"""What the normal densities have in common."""

from abc import abstractmethod
from collections.abc import Collection

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.families.base.density import Density
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Moments

HALF_LOG_2PI = 0.5 * float(np.log(2 * np.pi))

# A spread below this share of the mean is rounding error in the mean.
ROUNDING = float(np.finfo(float).eps) / 4

# A variance below this share of the components' average is suspect, if few rows lie behind it.
THIN = 0.01


class Gaussian[S: Moments](Density[S]):
    """What normal densities share: a mean and a spread, each known, shared or free."""

    discrete = False
    few_rows = 5

    def __init__(self, mu: Parameter, spread: Parameter) -> None:
        self.parameters = self.mu, self.spread = mu, spread

    @abstractmethod
    def _spread_about(self, stats: S, mu: Array, shared: bool) -> Array:
        """Return the best spread for the mean `mu`."""

    @abstractmethod
    def _common_mean(self, stats: S, spread: Array) -> Array:
        """Return the best mean for all components, given their spreads."""

    @abstractmethod
    def _relative_variances(self, params: Values) -> Array:
        """Return each component's variances, along its axes, as shares of the average ones."""

    def spikes(self, params: Values, counts: Array) -> Array:
        shares = self._relative_variances(params)
        thin = (shares.min(axis=-1) < THIN) & (counts < self.few_rows)
        return np.where(thin, -counts / 2 * np.log(shares.clip(1e-300, 1)).sum(axis=-1), 0.0)

    def estimate(
        self, stats: S, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        name, lead = self.spread.name, stats.mean.shape[:-1]
        mu = stats.mean if stats.count.all() else np.where(stats.count > 0, stats.mean, np.nan)
        if self.mu.known is not None:
            mu = self.mu.known
        elif "mu" in shared:
            mu = (stats.count * stats.mean).sum(-2, keepdims=True) / stats.count.sum(-2)[
                ..., None, :
            ]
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
