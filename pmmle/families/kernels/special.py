"""Ratios of gamma functions, which stay accurate as a shape runs to infinity."""

import numpy as np

from pmmle.core.arrays import Array

# From here on Stirling's series is exact to rounding, and gamma functions begin to cancel.
STIRLING = 1e3


def log_rising(a: Array, m: Array | float) -> Array:
    """Return ``log Γ(a + m) − log Γ(a) − m log a``, which tends to 0 as `a` grows."""
    from scipy.special import gammaln

    b = a + m
    series = (b - 0.5) * np.log1p(m / a) - m - m / (12 * a * b)
    direct: Array = gammaln(b) - gammaln(a) - m * np.log(a)
    return np.where(a > STIRLING, series, direct)


def log_rising_derivatives(a: Array, m: Array | float) -> tuple[Array, Array]:
    """Return the first and second derivatives of `log_rising` in log a."""
    first, second = log_gamma_ratio_derivatives(a, m)
    return first - m, second


def log_gamma_ratio_derivatives(a: Array, m: Array | float) -> tuple[Array, Array]:
    """Return the first and second derivatives of ``log Γ(a + m) − log Γ(a)`` in log a."""
    from scipy.special import psi, zeta

    b, large = a + m, a > STIRLING
    squares = b**-2 - a**-2
    first = np.where(large, np.log1p(m / a) + m / (2 * a * b) - squares / 12, psi(b) - psi(a))
    second = np.where(
        large, squares / 2 - m / (a * b) + (b**-3 - a**-3) / 6, zeta(2, b) - zeta(2, a)
    )
    return a * first, a * first + a * a * second
