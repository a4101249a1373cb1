"""Proportions: values strictly between 0 and 1."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, zeta

from pmmle.core.arrays import Array, Values
from pmmle.data import Schema, Support
from pmmle.families.base.domains import Positive
from pmmle.families.densities.family import Family
from pmmle.families.densities.numerical import MOST_SHAPE, Derivatives, NumericalDensity
from pmmle.families.kernels.special import log_gamma_ratio_derivatives

LOWEST, HIGHEST = float(np.finfo(float).tiny), float(np.nextafter(1, 0))


@dataclass(frozen=True, repr=False)
class Beta(Family):
    """Proportions, with density ``x**(alpha − 1) (1 − x)**(beta − 1) / B(alpha, beta)``.

    The means of log x and of log(1 − x) are sufficient. Newton's method finds the estimates from
    them.

    Parameters
    ----------
    alpha, beta : float or one per column, optional
        The two shapes. A value given is known, and is not estimated.

    Examples
    --------
    >>> import pmmle
    >>> float(pmmle.fit(pmmle.Beta(beta=1), [0.5, 0.25, 0.125]).params["alpha"].round(4))
    0.7213
    """

    alpha: Any = None
    beta: Any = None

    parameter_names = ("alpha", "beta")

    def support(self, names: Sequence[Hashable]) -> Support:
        rule = (
            "Beta takes values strictly between 0 and 1. Divide percentages by 100; for successes "
            "out of a known number of trials, use Binomial."
        )
        return Support(rule, low=LOWEST, high=HIGHEST)

    def bind(self, schema: Schema) -> BetaDensity:
        return BetaDensity(*self._by_column(schema, alpha=Positive, beta=Positive))


class BetaDensity(NumericalDensity):
    """Independent beta columns."""

    sufficient, pymc_name = True, "Beta"

    def features(self, x: Array) -> tuple[Array, ...]:
        return x, np.log(x), np.log1p(-x)

    def log_density(
        self, x: Array, log_x: Array, log_rest: Array, alpha: Array, beta: Array
    ) -> Array:
        return np.asarray((alpha - 1) * log_x + (beta - 1) * log_rest - betaln(alpha, beta))

    def derivatives(
        self, x: Array, log_x: Array, log_rest: Array, alpha: Array, beta: Array
    ) -> Derivatives:
        # Plain differences of digammas would cancel where one shape is far above the other.
        slope_a, bend_a = log_gamma_ratio_derivatives(alpha, beta)
        slope_b, bend_b = log_gamma_ratio_derivatives(beta, alpha)
        by_alpha, by_beta = alpha * log_x + slope_a, beta * log_rest + slope_b
        second = [
            [alpha * log_x + bend_a],
            [alpha * beta * zeta(2, alpha + beta), beta * log_rest + bend_b],
        ]
        return [by_alpha, by_beta], second

    def guesses(self, mean: Array, variance: Array) -> list[Values]:
        total = np.maximum(mean * (1 - mean) / variance - 1, 0.01)
        total = np.where(total * mean * (1 - mean) > MOST_SHAPE, np.inf, total)
        return [{"alpha": total * mean, "beta": total * (1 - mean)}]

    def sample(self, rng: np.random.Generator, *size: int, alpha: Array, beta: Array) -> Array:
        return np.asarray(rng.beta(alpha, beta, size).clip(LOWEST, HIGHEST))

    def centre_and_spread(self, params: Values) -> tuple[Array, Array]:
        total = params["alpha"] + params["beta"]
        mean = params["alpha"] / total
        return mean, np.sqrt(mean * (1 - mean) / (total + 1))
