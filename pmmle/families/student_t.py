"""Measurements with heavier tails than the normal's."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Schema
from pmmle.families.base.domains import Domain, Limiting, Positive
from pmmle.families.base.statistics import Parts
from pmmle.families.densities.family import Family
from pmmle.families.densities.gaussian import HALF_LOG_2PI
from pmmle.families.densities.numerical import Derivatives, NumericalDensity
from pmmle.families.kernels.special import log_rising, log_rising_derivatives


@dataclass(frozen=True, repr=False)
class StudentT(Family):
    """Student's t, shifted and scaled. Several columns are independent.

    If the tails are no heavier than the normal's, ``nu`` is infinite, with the status "unbounded",
    and the fit predicts as the normal does.

    Parameters
    ----------
    nu, mu, sigma : float or one per column, optional
        The degrees of freedom, the centre and the scale. A value given is known.

    Examples
    --------
    >>> import pmmle
    >>> float(pmmle.fit(pmmle.StudentT(nu=2), [1.0, 2.0, 3.0, 4.0, 100.0]).params["mu"].round(2))
    2.52
    """

    nu: Any = None
    mu: Any = None
    sigma: Any = None

    parameter_names = ("nu", "mu", "sigma")

    def bind(self, schema: Schema) -> StudentTDensity:
        return StudentTDensity(*self._by_column(schema, nu=Limiting, mu=Domain, sigma=Positive))


class StudentTDensity(NumericalDensity):
    """Independent t columns."""

    pymc_name = "StudentT"
    limit = (
        "The tails are no heavier than the normal's, so nu is infinite. Use Normal(), or give nu."
    )

    def log_density(self, x: Array, nu: Array, mu: Array, sigma: Array) -> Array:
        return np.asarray(tail(nu, ((x - mu) / sigma) ** 2, 1) - (HALF_LOG_2PI + np.log(sigma)))

    def derivatives(self, x: Array, nu: Array, mu: Array, sigma: Array) -> Derivatives:
        z = (x - mu) / sigma
        squares, pull = z * z, z / sigma
        weight, by_nu, weight_by_nu, bend = tail_derivatives(nu, squares, 1)
        near = weight * weight * (-2 * nu / (nu + 1))
        second = [
            [bend],
            [weight_by_nu * pull, (weight + near) / sigma**2],
            [weight_by_nu * squares, near * pull, near * squares],
        ]
        return [by_nu, weight * pull, weight * squares - 1], second

    def guesses(self, mean: Array, variance: Array) -> list[Values]:
        # With very heavy tails, each cluster of the values may be a peak.
        spread, one = np.sqrt(variance), np.ones_like(mean)
        narrow = [
            {"nu": one, "mu": mean + side * spread, "sigma": spread / 8} for side in (-0.8, 0, 0.8)
        ]
        return [{"nu": 8 * one, "mu": mean, "sigma": 0.8 * spread}, *narrow]

    def sample(
        self, rng: np.random.Generator, *size: int, nu: Array, mu: Array, sigma: Array
    ) -> Array:
        return np.asarray(mu + sigma * rng.standard_t(nu, size))

    def centre_and_spread(self, params: Values) -> tuple[Array, Array]:
        return params["mu"], params["sigma"]

    def smoothed_estimate(
        self,
        stats: Parts,
        amount: float,
        sizes: Array | None,
        shared: Collection[str],
        fitted: Values | None,
    ) -> Values:
        assert fitted is not None
        squares = fitted["sigma"] ** 2
        sigma = np.sqrt((squares + amount * average_square(squares, sizes)) / (1 + amount))
        return self.with_known(sigma.shape[:-1], **fitted | {"sigma": sigma})


def tail(nu: Array, squares: Array, cells: Array | int) -> Array:
    """Return what takes the place of the normal's ``−squares / 2`` in a log density of `cells`."""
    return np.asarray(log_rising(nu / 2, cells / 2) - (nu + cells) / 2 * np.log1p(squares / nu))


def tail_derivatives(nu: Array, squares: Array, cells: Array | int) -> tuple[Array, ...]:
    """Return a row's weight, −2 times the slope of `tail` in `squares`, and slopes in log nu.

    These are the slope of `tail`, that of the weight, and the second derivative of `tail`.
    """
    slope, bend = log_rising_derivatives(nu / 2, cells / 2)
    inverse, half = 1 / (nu + squares), squares / 2
    weight, share, logs = (nu + cells) * inverse, nu * inverse, nu / 2 * np.log1p(squares / nu)
    weight_by_nu = (squares - cells) * share * inverse
    return (
        weight,
        slope - logs + weight * half,
        weight_by_nu,
        bend - logs + (share + weight_by_nu) * half,
    )


def average_square(squares: Array, sizes: Array | None) -> Array:
    """Return the classes' average squared scale: heavy tails make a variance far too large."""
    average = squares.mean(axis=0)
    return average if sizes is None else np.where(average > 0, average, sizes)
