"""Flat priors with no proper posterior are refused by name, and proper ones are not."""

import re

import numpy as np
import pymc as pm
import pytest

import pmmle

ROWS = np.random.default_rng(0).normal(size=(60, 2))
TWO_GROUPS = ROWS[:, 0] + 6 * (np.arange(60) < 25)


def normal(n):
    pm.Normal("x", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=ROWS[:n, 0])


def normal_by_variance(n):
    pm.Normal("x", pm.Normal("mu"), pm.HalfNormal("variance") ** 0.5, observed=ROWS[:n, 0])


def known_mean(n):
    pm.Normal("x", 0, pm.HalfNormal("sigma"), observed=ROWS[:n, 0])


def regression(n):
    mean = pm.Normal("a") + pm.Normal("b") * ROWS[:n, 1]
    pm.Normal("x", mean, pm.HalfNormal("sigma"), observed=ROWS[:n, 0])


def columns(n):
    pm.Normal("x", pm.Normal("mu", shape=2), pm.HalfNormal("sigma", shape=2), observed=ROWS[:n])


def small_group(n):
    group = np.repeat([0, 1], [18, n])
    mu, sigma = pm.Normal("mu", shape=2), pm.HalfNormal("sigma", shape=2)
    pm.Normal("x", mu[group], sigma[group], observed=ROWS[: 18 + n, 0])


def mean_wait(n):
    pm.Exponential("x", scale=pm.HalfNormal("scale"), observed=np.abs(ROWS[:n, 0]))


def full_covariance(n):
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.HalfNormal.dist())
    pm.MvNormal("x", pm.Normal("mu", shape=2), chol=chol, observed=ROWS[:n])


def separation():
    pm.Bernoulli("y", logit_p=pm.Normal("slope") * np.array([-1, 1]), observed=[0, 1])


def redundancy():
    pm.Normal("x", pm.Normal("a") + pm.Normal("b"), 1, observed=[1, 2, 3])


def mixture():
    pm.NormalMixture(
        "x", pm.Dirichlet("w", [1, 1]), pm.Normal("mu", shape=2), 1, observed=TWO_GROUPS
    )


def heavy_tails():
    pm.StudentT("x", nu=pm.Exponential("nu", 1), observed=ROWS[:, 0] / ROWS[:, 1])


def bounded_redundancy():
    pm.Binomial("k", 20, pm.Beta("a", 1, 1) * pm.Beta("b", 1, 1), observed=5)


def bounded_mixture():
    coins = pm.Binomial.dist(10, pm.Beta("p", 1, 1, shape=2))
    pm.Mixture("x", pm.Dirichlet("w", [1, 1]), coins, observed=[1, 2, 1, 8, 9])


def zero_inflation():
    pm.ZeroInflatedPoisson("x", pm.Beta("psi", 1, 1), pm.HalfNormal("lam"), observed=[0, 0, 4, 6])


def no_events():
    pm.Poisson("x", pm.HalfNormal("lam"), observed=[0, 0])


class Sampled(Exception):
    pass


@pytest.fixture
def try_flat(fit_quietly, sample, monkeypatch):
    """Return a function that compares under a flat prior, as far as the call of ``pm.sample``."""

    def stop(**_):
        raise Sampled

    def compare(declare, *arguments, prior="flat"):
        with pm.Model() as model:
            declare(*arguments)
        sample(fit_quietly(model), prior=prior, init="adapt_diag")

    monkeypatch.setattr(pm, "sample", stop)
    return compare


@pytest.mark.parametrize(
    ("declare", "name", "least"),
    [
        (normal, "sigma", 3),
        (normal_by_variance, "variance", 4),
        (known_mean, "sigma", 2),
        (regression, "sigma", 4),
        (columns, "sigma", 3),
        (small_group, "sigma[1]", 3),
        (mean_wait, "scale", 2),
        (full_covariance, "chol", 6),
    ],
)
@pytest.mark.slow
def test_a_spread_needs_enough_rows(try_flat, declare, name, least):
    with pytest.raises(pmmle.InputError, match=f"posterior for {re.escape(name)}: too few rows"):
        try_flat(declare, least - 1)
    with pytest.raises(Sampled):
        try_flat(declare, least)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (separation, "for slope: .* unbounded"),
        (redundancy, "for a, b: .* unidentified"),
        (mixture, "for mu: .* mixture"),
        (heavy_tails, "for nu: .* levels off"),
    ],
)
def test_a_likelihood_that_does_not_die_away_is_refused(try_flat, declare, message):
    with pytest.raises(pmmle.InputError, match=message):
        try_flat(declare)


@pytest.mark.parametrize(
    "declare", [bounded_redundancy, bounded_mixture, zero_inflation, no_events]
)
def test_proper_posteriors_raise_no_false_alarm(try_flat, declare):
    with pytest.raises(Sampled):
        try_flat(declare)


def test_a_models_own_flat_priors_are_checked_and_one_proper_prior_can_suffice(try_flat):
    def sum_of(prior):
        pm.Normal("x", pm.Flat("a") + prior("b"), 1, observed=[1, 2, 3])

    def two_rows(prior):
        pm.Normal("x", prior("mu"), pm.HalfFlat("sigma"), observed=[1, 2])

    for declare, names in (sum_of, "a, b"), (two_rows, "sigma"):
        with pytest.raises(pmmle.InputError, match=f"posterior for {names}:"):
            try_flat(declare, pm.Flat, prior=None)
        with pytest.raises(Sampled):
            try_flat(declare, pm.Normal, prior=None)


@pytest.mark.parametrize(
    ("family", "data"), [(pmmle.Normal(), [1, 2, 4]), (pmmle.MvNormal(), ROWS[:6])]
)
def test_a_mean_that_does_not_exist_is_not_shown(family, data):
    comparison = pmmle.compare_bayes(pmmle.fit(family, data), prior="flat")
    assert np.isnan(comparison.table["mean"].iloc[-1])
    assert comparison.table["posterior_upper"].notna().all()
    assert "Read the interval instead" in " ".join(repr(comparison).split())


@pytest.mark.parametrize(
    ("family", "data", "message"),
    [
        (pmmle.Normal(), [1.0, 2.0], "sigma"),
        (pmmle.Normal(), [1.0, 1.0, 1.0, 1.0], "sigma"),
        (pmmle.MvNormal(), ROWS[:5], "cov"),
        (pmmle.Exponential(), [0.0, 0.0], "lam"),
        (pmmle.Mixture(pmmle.Normal(), 2), TWO_GROUPS, "mu"),
        (pmmle.Mixture(pmmle.Poisson(), 2), [0, 1, 2, 20, 22], "mu"),
    ],
)
@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_families_are_refused_alike(fit_quietly, family, data, message, method):
    with pytest.raises(pmmle.InputError, match=message):
        pmmle.compare_bayes(fit_quietly(family, data), prior="flat", method=method)
