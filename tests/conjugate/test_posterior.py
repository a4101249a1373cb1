"""Exact posteriors and predictive densities, beside formulas and beside averages over draws."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pmmle
from pmmle import Classifier, InputError, Mixture, MvNormal, Normal
from pmmle.mixtures.posterior import exact_draws, prior_of
from pmmle.result import estimate_of

RNG = np.random.default_rng(0)
Y = np.arange(16) % 2
REAL = RNG.normal(size=(16, 2)) @ [[1, 0.5], [0, 2]] + Y[:, None]
COUNTS = RNG.multinomial(6, [[0.2, 0.3, 0.5], [0.4, 0.3, 0.3]], (8, 2)).reshape(16, 3)
NEW_REAL = np.array([[0.0, 1.0], [2.0, -1.0], [np.nan, 3.0]])
NEW_COUNTS = np.array([[1, 2, 3], [3, 1, 2], [0, 3, 3]])


def draws_of(family, data, prior=None, size=20_000):
    estimate = estimate_of(pmmle.fit(family, data))
    chosen = prior_of(estimate.likelihood, estimate.peak, prior)
    return exact_draws(estimate.likelihood, chosen, size, np.random.default_rng(0))


def normal_density(x, mu, cov):
    """The density of a row's observed cells under each draw."""
    seen = ~np.isnan(x)
    gaps, cov = (x - mu)[:, seen], cov[:, seen][:, :, seen]
    distances = np.sum(gaps * np.linalg.solve(cov, gaps[..., None])[..., 0], axis=1)
    return np.exp(-distances / 2) / np.sqrt(np.linalg.det(2 * np.pi * cov))


def independent_density(x, mu, sigma):
    return np.nanprod(stats.norm.pdf(x, mu, sigma), axis=1)


@pytest.mark.filterwarnings("ignore::pmmle.FitWarning")
@pytest.mark.parametrize(
    ("family", "X", "new", "density"),
    [
        (MvNormal(), REAL, NEW_REAL, normal_density),
        (MvNormal(mu=[0, 0]), REAL, NEW_REAL, normal_density),
        (MvNormal(cov=[[1, 0.5], [0.5, 2]]), REAL, NEW_REAL, normal_density),
        (MvNormal(covariance="diag"), REAL, NEW_REAL, normal_density),
        (MvNormal(covariance="spherical"), REAL, NEW_REAL, normal_density),
        (Normal(), np.where(REAL > 2, np.nan, REAL), NEW_REAL, independent_density),
        (Normal(sigma=2), REAL, NEW_REAL, independent_density),
        (
            pmmle.Exponential(),
            abs(REAL),
            abs(NEW_REAL),
            lambda x, lam: np.nanprod(lam * np.exp(-lam * x), axis=1),
        ),
        (pmmle.Poisson(), COUNTS, NEW_COUNTS, lambda x, mu: stats.poisson.pmf(x, mu).prod(axis=1)),
        (pmmle.Binomial(6), COUNTS, NEW_COUNTS, lambda x, p: stats.binom.pmf(x, 6, p).prod(axis=1)),
        (pmmle.Bernoulli(), COUNTS > 2, NEW_COUNTS > 2, lambda x, p: np.where(x, p, 1 - p).prod(1)),
        (pmmle.Multinomial(), COUNTS, NEW_COUNTS, lambda x, p: (p**x).prod(axis=1)),
        (pmmle.Categorical(), COUNTS[:, :1] % 2, np.array([[0], [1]]), lambda x, p: p[:, 0, x[0]]),
    ],
    ids=lambda value: repr(value) if hasattr(value, "bind") else "",
)
def test_the_predictive_density_is_the_average_over_draws(family, X, new, density):
    classifier = Classifier(family, method="bayes").fit(X, Y)
    draws = [draws_of(family, X[k == Y], classifier.prior_) for k in (0, 1)]
    averages = np.array([[density(x, **each).mean() for each in draws] for x in new])
    expected = averages / averages.sum(axis=1, keepdims=True)
    assert_allclose(classifier.predict_proba(new), expected, atol=0.01)
    for name, means in classifier.params_.items():
        assert_allclose(means[1], draws[1][name].mean(axis=0), rtol=0.03, atol=0.02)


@pytest.mark.slow
def test_the_predictive_density_is_the_average_over_pymcs_draws():
    """Linear discriminant analysis, written in plain PyMC with the classifier's prior."""
    classifier = Classifier(Normal(), shared=["sigma"], method="bayes").fit(REAL, Y)
    mean, spread = classifier.prior_["mu"], classifier.prior_["sigma"]
    with pm.Model():
        variance = pm.InverseGamma("variance", spread["nu"] / 2, spread["psi"] / 2)
        mu = pm.Normal("mu", mean["mean"], (variance / mean["kappa"]) ** 0.5, shape=(2, 2))
        pm.Normal("x", mu[Y], variance**0.5, observed=REAL)
        options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
        draws = pm.sample(3000, tune=500, chains=1, **options).posterior.sel(chain=0)
    mu, sigma = draws["mu"].to_numpy(), np.sqrt(draws["variance"].to_numpy())
    averages = [[independent_density(x, mu[:, k], sigma).mean() for k in (0, 1)] for x in NEW_REAL]
    expected = averages / np.sum(averages, axis=1, keepdims=True)
    assert_allclose(classifier.predict_proba(NEW_REAL), expected, atol=0.02)


@pytest.mark.parametrize("tied", [False, True])
def test_the_predictive_density_is_students_t(tied):
    mean, kappa, nu, psi = np.array([1.0, 0.0]), 2.0, 4.0, np.array([[2.0, 1.0], [1.0, 3.0]])
    prior = {"mu": {"mean": mean, "kappa": kappa}, "cov": {"nu": nu, "psi": psi}}
    X, y = REAL[:-1], Y[:-1]
    sizes, groups = np.bincount(y), [X[y == k] for k in (0, 1)]
    scatters = [
        n * np.cov(x.T, bias=True) + kappa * n / (kappa + n) * np.outer(*[x.mean(0) - mean] * 2)
        for n, x in zip(sizes, groups, strict=True)
    ]
    logs = []
    for n, x, scatter in zip(sizes, groups, scatters, strict=True):
        df = nu + (len(X) if tied else n) - 1
        shape = (psi + (sum(scatters) if tied else scatter)) * (1 + 1 / (kappa + n)) / df
        law = stats.multivariate_t((kappa * mean + x.sum(0)) / (kappa + n), shape, df)
        logs.append(law.logpdf(REAL) + np.log(n + 1))
    classifier = Classifier(MvNormal(), shared=["cov"] * tied, method="bayes", prior=prior)
    assert_allclose(classifier.fit(X, y).predict_proba(REAL), special.softmax(logs, axis=0).T)


def test_flat_posteriors_have_their_textbook_forms():
    x, n = REAL[:, 0], 16
    draws = draws_of(Normal(), x, "flat")
    laws = {
        "mu": stats.t(n - 2, x.mean(), x.std() / np.sqrt(n - 2)).cdf,
        "sigma": lambda sigma: stats.chi2.sf(n * x.var() / sigma**2, n - 2),
    }
    assert all(stats.kstest(draws[name], law).pvalue > 0.001 for name, law in laws.items())
    lam = draws_of(pmmle.Exponential(), abs(x), "flat")["lam"]
    assert stats.kstest(lam, stats.gamma(n + 1, scale=1 / abs(x).sum()).cdf).pvalue > 0.001
    cov = draws_of(MvNormal(), REAL, "flat")["cov"]
    assert_allclose(cov.mean(axis=0), n * np.cov(REAL.T, bias=True) / (n - 7), rtol=0.04)


@pytest.mark.parametrize(
    ("family", "least"),
    [(Normal(), 3), (MvNormal(covariance="diag"), 4), (MvNormal(), 6), (MvNormal(mu=0), 5)],
    ids=str,
)
def test_a_flat_prior_needs_enough_rows(family, least):
    assert draws_of(family, REAL[:least], "flat", 10)["mu"].shape == (10, 2)
    with pytest.raises(InputError, match=f"no proper posterior.*at least {least} "):
        draws_of(family, REAL[: least - 1], "flat")


@pytest.mark.parametrize(("family", "name"), [(MvNormal(), "mu"), (Normal(), "sigma")], ids=str)
def test_the_default_prior_is_free_of_units(family, name):
    units = np.array([1e-8, 1e8])
    assert_allclose(
        draws_of(family, REAL * units, size=5)[name], draws_of(family, REAL, size=5)[name] * units
    )


def test_the_default_prior_does_not_swamp_a_narrow_or_distant_component():
    x = np.concatenate([RNG.normal(0, 0.01, 60), RNG.normal(1e4, 10, 40)])
    estimate = estimate_of(pmmle.fit(Mixture(Normal(), 2), x))
    prior = prior_of(estimate.likelihood, estimate.peak).as_choice()
    assert_allclose(
        draws_of(Normal(), x[:60], {n: prior[n] for n in ("mu", "sigma")})["sigma"].mean(),
        x[:60].std(),
        rtol=0.02,
    )


def test_hyperparameters_go_by_label_and_are_shown():
    estimate = estimate_of(pmmle.fit(pmmle.Categorical(), pd.Series(["b", "a", "b"])))
    prior = prior_of(estimate.likelihood, estimate.peak, {"p": {"a": {"b": 1e-3, "a": 6}}})
    assert prior.describe() == ["p ~ Dirichlet(a), a = (6, 0.001)"]
    draws = exact_draws(estimate.likelihood, prior, 20_000, np.random.default_rng(0))
    assert_allclose(draws["p"].mean(axis=0), [7 / 9, 2 / 9], atol=0.005)
