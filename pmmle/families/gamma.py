"""Positive amounts with a skew to the right."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, psi, zeta

from pmmle.core.arrays import Array, Values
from pmmle.data import Block, Schema, Support
from pmmle.families.base.domains import Positive
from pmmle.families.densities.family import Family
from pmmle.families.densities.numerical import MOST_SHAPE, Derivatives, NumericalDensity

SMALLEST = float(np.finfo(float).tiny)


@dataclass(frozen=True, repr=False)
class Gamma(Family):
    """Positive values, with density ``beta**alpha x**(alpha − 1) exp(−beta x) / Γ(alpha)``.

    The means of x and of log x are sufficient. Newton's method finds the estimates from them.

    Parameters
    ----------
    alpha, beta : float or one per column, optional
        The shape and the rate. A value given is known, and is not estimated.

    Examples
    --------
    >>> import pmmle
    >>> float(pmmle.fit(pmmle.Gamma(alpha=2), [1.0, 2.0, 3.0, 10.0]).params["beta"].round(9))
    0.5
    """

    alpha: Any = None
    beta: Any = None

    parameter_names = ("alpha", "beta")

    def support(self, names: Sequence[Hashable]) -> Support:
        rule = "Gamma takes finite values above 0. For exact zeros, fit a pm.HurdleGamma model."
        return Support(rule, low=SMALLEST)

    def bind(self, schema: Schema) -> GammaDensity:
        return GammaDensity(*self._by_column(schema, alpha=Positive, beta=Positive))


class GammaDensity(NumericalDensity):
    """Independent gamma columns."""

    sufficient, pymc_name = True, "Gamma"

    def features(self, x: Array) -> tuple[Array, ...]:
        return x, np.log(x)

    def log_density(self, x: Array, log_x: Array, alpha: Array, beta: Array) -> Array:
        return np.asarray(alpha * np.log(beta) - gammaln(alpha) + (alpha - 1) * log_x - beta * x)

    def derivatives(self, x: Array, log_x: Array, alpha: Array, beta: Array) -> Derivatives:
        by_shape = alpha * (np.log(beta) - psi(alpha) + log_x)
        second = [[by_shape - alpha**2 * zeta(2, alpha)], [alpha, -beta * x]]
        return [by_shape, alpha - beta * x], second

    def guesses(self, mean: Array, variance: Array) -> list[Values]:
        alpha = np.where(mean**2 >= MOST_SHAPE * variance, np.inf, mean**2 / variance)
        return [{"alpha": alpha, "beta": alpha / mean}]

    def sample(self, rng: np.random.Generator, *size: int, alpha: Array, beta: Array) -> Array:
        return np.asarray(np.maximum(rng.gamma(alpha, 1 / beta, size), SMALLEST))

    def centre_and_spread(self, params: Values) -> tuple[Array, Array]:
        return params["alpha"] / params["beta"], np.sqrt(params["alpha"]) / params["beta"]

    def embed(self, block: Block, rng: np.random.Generator) -> Array:
        # A cube root is nearly normal, whatever the shape.
        return super().embed(Block(np.cbrt(block.floats), block.weights), rng)
