"""Normal columns that are independent of each other."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values, flat_stack
from pmmle.data import Block, Schema, Scorer
from pmmle.families.base.domains import Domain, Positive
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import ROUNDING, Moments, column_moments
from pmmle.families.densities.density import Symbolic, over_seen
from pmmle.families.densities.family import Family
from pmmle.families.densities.gaussian import HALF_LOG_2PI, Gaussian
from pmmle.families.kernels import loops
from pmmle.families.priors.gaussian import NormalInverseGamma


@dataclass(frozen=True, repr=False)
class Normal(Family):
    """The normal distribution. Several columns are independent, each with its own parameters.

    The estimates are the average, and the root of the mean squared deviation (divisor n).

    Parameters
    ----------
    mu, sigma : float or one per column, optional
        A value given is known, and is not estimated.

    Examples
    --------
    >>> import pmmle
    >>> float(pmmle.fit(pmmle.Normal(sigma=1), [9, 10, 11]).params["mu"])
    10.0
    """

    mu: Any = None
    sigma: Any = None
    parameter_names = ("mu", "sigma")

    def bind(self, schema: Schema) -> NormalDensity:
        return NormalDensity(*self._by_column(schema, mu=Domain, sigma=Positive))


class NormalDensity(Gaussian[Moments]):
    """Independent normal columns.

    The spread is ``sigma``, or ``cov``: the variances on a diagonal, or one for all columns.
    """

    pymc_name = "Normal"

    def __init__(self, mu: Parameter, spread: Parameter) -> None:
        super().__init__(mu, spread)
        self.power = 2 if spread.kind == "cov" else 1
        self.spherical = spread.domain.size < mu.domain.size

    def sigma(self, params: Values) -> Array:
        spread = params[self.spread.name]
        sigma = np.sqrt(spread) if self.power == 2 else spread
        return np.broadcast_to(sigma, params["mu"].shape) if self.spherical else sigma

    def _gather(self, by_column: Array) -> Array:
        """Sum over the columns that share one spread."""
        return by_column.sum(axis=-1, keepdims=True) if self.spherical else by_column

    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> Moments:
        return column_moments(block.columns, weights)

    def _spread_about(self, stats: Moments, mu: Array, shared: bool) -> Array:
        scatter = stats.about(mu)
        scatter = self._gather(np.where(scatter > stats.count * (ROUNDING * mu) ** 2, scatter, 0.0))
        count = self._gather(stats.count)
        if shared:
            scatter, count = scatter.sum(-2, keepdims=True), count.sum(-2, keepdims=True)
        return np.asarray(scatter / count if self.power == 2 else np.sqrt(scatter / count))

    def _common_mean(self, stats: Moments, spread: Array) -> Array:
        pull = np.nan_to_num(stats.count / np.maximum(spread ** (2 / self.power), 1e-280))
        pull /= pull.sum(axis=-2, keepdims=True)
        return np.asarray((pull * stats.mean).sum(axis=-2, keepdims=True))

    def scorer(self, params: Values) -> Scorer:
        mu, sigma = params["mu"], flat_stack(self.sigma(params))
        terms = flat_stack(mu), np.sqrt(0.5) / sigma, -HALF_LOG_2PI - np.log(sigma)
        return partial(_log_densities, mu.shape[:-1], *terms)

    def loglik(self, stats: Moments, params: Values) -> Array:
        sigma = self.sigma(params)
        misfit = np.where(sigma > 0, stats.about(params["mu"]) / sigma**2, 0.0)
        return np.asarray(-(stats.count * (HALF_LOG_2PI + np.log(sigma)) + misfit / 2).sum(-1))

    def gradient(self, stats: Moments, params: Values) -> Values:
        variance = self.sigma(params) ** 2
        excess = stats.about(params["mu"]) / variance - stats.count
        return {
            "mu": stats.count * (stats.mean - params["mu"]) / variance,
            self.spread.name: self._gather(excess) / self.power,
        }

    def information(self, stats: Moments, params: Values) -> Array:
        variance = self.sigma(params) ** 2
        cross = self._gather(np.diag(self.gradient(stats, params)["mu"])) * 2 / self.power
        spread = self._gather(stats.about(params["mu"]) / variance) * 2 / self.power**2
        return np.block([[np.diag(stats.count / variance), cross], [cross.T, np.diag(spread)]])

    def scores(self, block: Block, params: Values) -> Array:
        sigma = self.sigma(params)
        z = (block.floats - params["mu"]) / sigma
        excess = self._gather(np.where(np.isnan(z), 0.0, z * z - 1)) / self.power
        return np.hstack([np.where(np.isnan(z), 0.0, z / sigma), excess])

    def _spread_error(self, spread: Array, count: Array) -> Array:
        return np.asarray(spread * self.power / np.sqrt(2 * self._gather(count)))

    def deviances(self, stats: Moments, params: Values, others: Values) -> Values | None:
        if self.spherical:
            return None
        sigma, count = self.sigma(params), stats.count
        squares = ((others["mu"] - params["mu"]) / sigma) ** 2
        ratios = sigma / self.sigma(others)
        return {
            "mu": count * (np.log1p(squares) if self.spread.known is None else squares),
            self.spread.name: count * (ratios**2 - 1 - 2 * np.log(ratios)),
        }

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        return np.asarray(rng.normal(params["mu"], self.sigma(params), like.values.shape))

    def units(self, params: Values) -> Values:
        return {"mu": self.sigma(params), self.spread.name: np.sqrt(params[self.spread.name])}

    def padded(self, stats: Moments, extra: Array, divisor: float = 1.0) -> Moments:
        return replace(stats, scatter=(stats.scatter + extra) / divisor)

    def prior(self, stats: Moments, shared: frozenset[str], narrowest: bool) -> NormalInverseGamma:
        return NormalInverseGamma.weak(self, shared, stats, narrowest)

    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        import pytensor.tensor as pt

        spread = params[self.spread.name]
        sigma = (spread if self.power == 1 else pt.sqrt(spread)) * np.ones(self.width)
        squares = ((x.T - params["mu"][..., None]) / sigma[..., None]) ** 2
        misfit = (squares if seen is None else squares * seen.T).sum(axis=1)
        return -misfit / 2 - over_seen(HALF_LOG_2PI + pt.log(sigma), seen)


def _log_densities(
    lead: tuple[int, ...], mu: Array, scale: Array, offset: Array, block: Block
) -> Array:
    out = np.empty((len(mu), len(block)))
    loops.normal_densities(block.columns, mu, scale, offset, out)
    return out.reshape(*lead, len(block))
