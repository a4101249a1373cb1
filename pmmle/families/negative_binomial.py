"""Counts that vary more than a Poisson's."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from pmmle.core.arrays import Array, Values
from pmmle.data import Block, Schema, Support
from pmmle.families.base.domains import Limiting, NonNegative
from pmmle.families.base.statistics import Parts
from pmmle.families.densities.family import Family
from pmmle.families.densities.linear import log_factorials
from pmmle.families.densities.numerical import Derivatives, NumericalDensity
from pmmle.families.kernels.special import log_rising, log_rising_derivatives


@dataclass(frozen=True, repr=False)
class NegativeBinomial(Family):
    """Counts with mean ``mu`` and variance ``mu + mu**2 / alpha``.

    If they vary no more than a Poisson's, ``alpha`` is infinite, with the status "unbounded", and
    the fit predicts as the Poisson does.

    Parameters
    ----------
    mu, alpha : float or one per column, optional
        The mean and the shape. A value given is known, and is not estimated.

    Examples
    --------
    >>> import pmmle
    >>> float(pmmle.fit(pmmle.NegativeBinomial(), [0, 0, 1, 2, 5, 10]).params["mu"].round(9))
    3.0
    """

    mu: Any = None
    alpha: Any = None

    parameter_names = ("mu", "alpha")

    def support(self, names: Sequence[Hashable]) -> Support:
        return Support("NegativeBinomial takes counts: 0, 1, 2 and so on.", low=0, integer=True)

    def bind(self, schema: Schema) -> NegativeBinomialDensity:
        return NegativeBinomialDensity(*self._by_column(schema, mu=NonNegative, alpha=Limiting))


class NegativeBinomialDensity(NumericalDensity):
    """Independent negative binomial columns."""

    discrete, pymc_name = True, "NegativeBinomial"
    limit = "The counts vary no more than a Poisson's, so alpha is infinite. Use Poisson()."

    def log_density(self, x: Array, mu: Array, alpha: Array) -> Array:
        ways = _by_count(log_rising, alpha, x)
        return np.asarray(ways + xlogy(x, mu) - (alpha + x) * np.log1p(mu / alpha))

    def log_constant(self, block: Block) -> Array:
        return -log_factorials(block)

    def derivatives(self, x: Array, mu: Array, alpha: Array) -> Derivatives:
        slope, bend = _by_count(log_rising_derivatives, alpha, x)
        p, q, rate = mu / (alpha + mu), alpha / (alpha + mu), alpha * np.log1p(mu / alpha)
        by_mean, curve = q * (x - mu), (alpha + x) * (p * q)
        second = [[-curve], [p * by_mean, bend - rate + 2 * alpha * p - curve]]
        return [by_mean, slope - rate + (alpha + x) * p], second

    def guesses(self, mean: Array, variance: Array) -> list[Values]:
        excess = np.maximum(variance - mean, 0.1 * mean)
        return [{"mu": mean, "alpha": np.where(mean == 0, 1.0, mean**2 / excess)}]

    def sample(self, rng: np.random.Generator, *size: int, mu: Array, alpha: Array) -> Array:
        return np.asarray(rng.poisson(rng.gamma(alpha, mu / alpha, size)))

    def embed(self, block: Block, rng: np.random.Generator) -> Array:
        # The spread of a count's square root changes little with its mean.
        return super().embed(Block(block.values**0.5, block.weights), rng)

    def smoothed_estimate(
        self,
        stats: Parts,
        amount: float,
        sizes: Array | None,
        shared: Collection[str],
        fitted: Values | None,
    ) -> Values:
        assert fitted is not None
        count = stats.parts[0].count
        count = count.mean(axis=0) if "mu" in shared else count
        return self.with_known(
            fitted["mu"].shape[:-1], mu=fitted["mu"] + amount / count, alpha=fitted["alpha"]
        )


def _by_count(function: Callable[[Array, Array], Any], alpha: Array, x: Array) -> Array:
    """Apply a costly function to the counts, by way of a table where they are small and many."""
    largest = int(x.max(initial=0))
    if largest >= x.shape[-1] // 2:
        return np.asarray(function(alpha, x))
    table = np.asarray(function(alpha, np.arange(largest + 1.0)))
    return np.asarray(table[..., np.arange(len(x))[:, None], x.astype(np.intp)])
