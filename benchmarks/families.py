"""Families without a closed form beside ``scipy.stats``, on a million values.

The check gives pmmle's log-likelihood less SciPy's: 0 or more is as good or better.
"""

import numpy as np
from scipy import optimize, stats

import pmmle
from benchmarks.harness import Comparison, timed

SIZE = 1_000_000


def negative_binomial(x):
    """SciPy's own fit holds the shape to whole numbers, so its density is maximised instead."""
    mean = x.mean()

    def at(log_shape):
        return stats.nbinom(np.exp(log_shape), 1 / (1 + mean / np.exp(log_shape)))

    return at(optimize.minimize_scalar(lambda u: -at(u).logpmf(x).sum(), bracket=(0, 1)).x)


def multivariate_t(x):
    """SciPy has no fit for this, so its density is maximised from the normal's estimates."""

    def at(u):
        factor = np.array([[np.exp(u[3]), 0], [u[4], np.exp(u[5])]])
        return stats.multivariate_t(u[1:3], factor @ factor.T, np.exp(u[0]))

    factor = np.linalg.cholesky(np.cov(x.T))
    start = [2, *x.mean(axis=0), np.log(factor[0, 0]), factor[1, 0], np.log(factor[1, 1])]
    return at(optimize.minimize(lambda u: -at(u).logpdf(x).mean(), start, method="L-BFGS-B").x)


# Each has a draw, the peer's name and fit, and a goal: 2x where SciPy has a formula or one root.
# fmt: off
CASES = {
    pmmle.Gamma(): (
        lambda rng: rng.gamma(2.5, 3, SIZE),
        "gamma.fit(floc=0)", lambda x: stats.gamma(*stats.gamma.fit(x, floc=0)), 2),
    pmmle.Beta(): (
        lambda rng: rng.beta(2, 5, SIZE),
        "beta.fit(floc=0, fscale=1)",
        lambda x: stats.beta(*stats.beta.fit(x, floc=0, fscale=1)), 2),
    pmmle.NegativeBinomial(): (
        lambda rng: rng.negative_binomial(2.5, 0.2, SIZE),
        "nbinom, by Brent's method", negative_binomial, 5),
    pmmle.StudentT(): (
        lambda rng: 3 + 2 * rng.standard_t(4, SIZE),
        "t.fit", lambda x: stats.t(*stats.t.fit(x)), 5),
    pmmle.MvStudentT(): (
        lambda rng: stats.multivariate_t([1, 2], [[2, 1], [1, 3]], 4).rvs(SIZE // 2, rng),
        "multivariate_t, by L-BFGS-B", multivariate_t, 5),
}
# fmt: on


def compare(family, draw, peer, their_fit, target):
    x = draw(np.random.default_rng(0))
    ours, fit = timed(lambda: pmmle.fit(family, x, progressbar=False), repeats=15)
    theirs, fitted = timed(lambda: their_fit(x), repeats=15)
    log_density = fitted.logpmf if hasattr(fitted, "logpmf") else fitted.logpdf
    check = f"loglik {fit.loglik - log_density(x).sum():+.0e}"
    return Comparison(f"{family!r}, {x.size:,} values", peer, ours, theirs, target, check)


def comparisons(options):
    for family, case in CASES.items():
        if options.wanted(repr(family)):
            yield compare(family, *case)
