"""Standard errors, intervals and profiles against formulas and statsmodels."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats

import pmmle

RNG = np.random.default_rng(0)
X = sm.add_constant(RNG.normal(size=(60, 2)))
Y = RNG.normal(X @ [1, 2, 0], 1 + np.abs(X[:, 1]))
OLS = sm.OLS(Y, X).fit()


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"term": ["one", "age", "dose"]}) as model:
        b, sigma = pm.Normal("b", dims="term"), pm.HalfNormal("sigma")
        pm.Deterministic("ratio", b[0] / b[1])
        pm.Deterministic("variance", sigma**2)
        pm.Normal("y", X @ b, sigma, observed=Y)
    return model


@pytest.fixture(scope="module")
def fit(model):
    return pmmle.fit(model)


def test_covariance_and_the_delta_method(fit):
    cov, (one, age, _) = OLS.cov_params() * 57 / 60, OLS.params
    assert fit.cov("b").to_numpy() == approx(cov)
    slope = np.array([1 / age, -one / age**2, 0])
    assert fit.se["ratio"] == approx(np.sqrt(slope @ cov @ slope))
    wald = fit.confint("b[age]", 0.9, "wald").to_numpy()[0]
    assert wald == approx(stats.norm.interval(0.9, age, cov[1, 1] ** 0.5))


def test_sandwich(fit):
    assert fit.cov("b", method="sandwich").to_numpy() == approx(OLS.cov_HC0)
    assert fit.summary("b", method="sandwich")["se"].to_numpy() == approx(OLS.HC0_se)
    assert fit.confint("b", method="sandwich")["upper"].to_numpy() == approx(
        OLS.params + 1.959964 * OLS.HC0_se
    )


def deviance_without(column, y):
    return 60 * np.log(sm.OLS(y, column).fit().ssr / OLS.ssr)


def test_profile_intervals_of_parameters_and_derived_values(fit):
    limits = fit.confint(prob=0.9)
    cutoff = stats.chi2.ppf(0.9, 1)
    for age in limits.loc["b[age]"]:
        assert deviance_without(X[:, [0, 2]], Y - age * X[:, 1]) == approx(cutoff)
    for ratio in limits.loc["ratio"]:
        assert deviance_without(np.c_[ratio + X[:, 1], X[:, 2]], Y) == approx(cutoff)
    assert limits.loc["variance"].to_numpy() == approx(limits.loc["sigma"].to_numpy() ** 2)


def test_profiles_in_one_and_two_dimensions(fit):
    line = fit.profile("b[age]", points=9)
    expected = [deviance_without(X[:, [0, 2]], Y - age * X[:, 1]) for age in line["b[age]"]]
    assert line["deviance"].tolist() == approx(expected, abs=1e-4)
    assert line["deviance"].iloc[[0, -1]].tolist() == approx(
        [stats.chi2.ppf(0.999, 1)] * 2, abs=1e-3
    )
    grid = fit.profile("b[age]", "b[dose]", points=4)
    expected = [deviance_without(X[:, 0], Y - X[:, 1:] @ row[:2]) for row in grid.to_numpy()]
    assert len(grid) == 16
    assert grid["deviance"].tolist() == approx(expected, abs=1e-4)


def test_a_profile_reaches_the_end_of_the_range():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("mu"), 1, observed=[0.5])
    assert pmmle.fit(model).confint().loc["mu"].tolist() == [0, approx(0.5 + 1.959964)]


def test_a_higher_peak_met_on_the_way_is_reported():
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("centre"), 1, observed=[0, 0, 7, 7, 7.1])
    fit = pmmle.fit(model, starts=1, initvals={"centre": 0})
    assert fit.params["centre"] < 2
    with pytest.warns(pmmle.FitWarning, match=r"higher peak.*initvals=\{'centre': 6\.\d+"):
        limits = fit.confint()
    assert limits.to_numpy() == approx(
        pmmle.fit(model, initvals={"centre": 7}).confint().to_numpy()
    )


def test_the_bootstrap_follows_the_sampling_distribution(fit):
    limits, sigma = fit.confint(method="bootstrap", draws=300, prob=0.8), float(fit.params["sigma"])
    exact = sigma * np.sqrt(np.array(stats.chi2.interval(0.8, 57)) / 60)
    assert limits.loc["sigma"].to_numpy() == approx(exact, abs=0.3 * float(fit.se["sigma"]))
    wald = fit.confint("b", 0.8, "wald").to_numpy()
    assert limits.iloc[:3].to_numpy() == approx(wald, abs=0.3 * float(fit.se["b"].max()))


@pytest.mark.slow
def test_intervals_cover_at_their_nominal_rate():
    rng, covered = np.random.default_rng(1), []
    for _ in range(400):
        lower, upper = (
            pmmle.fit(pmmle.Exponential(), rng.exponential(1 / 3, 12)).confint().loc["lam"]
        )
        covered.append(lower < 3 < upper)
    assert stats.binomtest(sum(covered), 400, 0.95).pvalue > 0.01


@pytest.mark.slow
def test_intervals_of_a_pymc_model_cover_at_their_nominal_rate():
    from pmmle.inference.estimate import Estimate
    from pmmle.result import estimate_of

    rng, truth = np.random.default_rng(2), {"shape": 2.0, "scale": 30.0}
    with pm.Model() as model:
        pm.Weibull("y", pm.HalfNormal("shape"), pm.HalfNormal("scale"), observed=np.arange(1.0, 41))
    # Swapping the data keeps the compiled model, which is all that makes this quick.
    likelihood, covered = estimate_of(pmmle.fit(model, initvals=truth, starts=1)).likelihood, []
    for _ in range(120):
        replica = likelihood.with_data({"y": 30 * rng.weibull(2, 40)})
        estimate = Estimate(replica, replica.solve(rng))
        limits = pmmle.Fit(estimate, estimate).confint()
        covered += [lower < truth[name] < upper for name, (lower, upper) in limits.iterrows()]
    assert stats.binomtest(sum(covered), 240, 0.95).pvalue > 0.01


def test_fixed_values(model):
    fit = pmmle.fit(model, fixed={"b[age]": 2, "sigma": 1.5})
    assert fit.params["b"].values[[0, 2]] == approx(
        sm.OLS(Y - 2 * X[:, 1], X[:, [0, 2]]).fit().params
    )
    assert fit.summary()["status"].tolist() == ["ok", "fixed", "ok", "fixed", "ok", "fixed"]
    assert (fit.n_params, fit.confint("sigma").to_numpy().tolist()) == (2, [[1.5, 1.5]])
    everything = pmmle.fit(
        model, fixed={"b": pd.Series({"dose": 0, "age": 2, "one": 1}), "sigma": 1}
    )
    assert (everything.loglik, everything.n_params) == (
        approx(stats.norm.logpdf(Y, X @ [1, 2, 0]).sum()),
        0,
    )


def test_a_fixed_share_of_a_simplex():
    with pm.Model() as model:
        pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(3)), observed=[2, 2, 6])
    fit = pmmle.fit(model, fixed={"p[0]": 0.6})
    assert (fit.params["p"].values, fit.n_params) == (approx([0.6, 0.1, 0.3]), 1)


@pytest.mark.parametrize(
    "pool", [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(1, get_context("spawn"))]
)
@pytest.mark.slow
def test_an_executor_changes_nothing(model, pool):
    def tables(executor):
        fit = pmmle.fit(model, starts=3, executor=executor)
        return fit.starts, fit.confint("b"), fit.confint(method="bootstrap", draws=20)

    with pool(2) as executor:
        for there, here in zip(tables(executor), tables(None), strict=True):
            pd.testing.assert_frame_equal(there, here, rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.confint(prob=95), "between 0 and 1"),
        (lambda fit: fit.confint(method="profil"), "Did you mean 'profile'"),
        (lambda fit: fit.confint("b[aeg]"), r"Did you mean 'b\[age\]'"),
        (lambda fit: fit.confint(method="bootstrap", draws=0), "draws must"),
        (lambda fit: fit.profile("b"), "Name an element"),
        (lambda fit: fit.logpdf([1.0]), "fit of a family"),
    ],
)
def test_bad_requests(fit, call, message):
    with pytest.raises(pmmle.InputError, match=message):
        call(fit)


@pytest.mark.parametrize(
    ("family", "data"),
    [
        (pmmle.Normal(), [[1.0, 5], [2, 3], [4, np.nan], [3, 9]]),
        (pmmle.Normal(sigma=2), [1.0, 2, 4]),
        (pmmle.Normal(mu=0), [1.0, 2, 4]),
        (pmmle.MvNormal(covariance="diag"), [[1.0, 5], [2, 3], [4, 4]]),
        (pmmle.Poisson(), [[0, 3], [0, 9]]),
        (pmmle.Exponential(), [[1e-4, 3e5], [2e-4, 9e5]]),
        (pmmle.Binomial(5), [[0, 5, 2], [0, 5, 3]]),
        (pmmle.Multinomial(), [[0, 5, 2], [0, 1, 3]]),
        (
            pmmle.Independent({0: pmmle.Categorical(), 1: pmmle.Bernoulli()}),
            [[1, 0], [2, 1], [2, 1], [7, 1]],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::pmmle.FitWarning")
def test_limits_by_formula_equal_those_by_climbing(family, data, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("pmmle.inference.intervals._profile_limits")
        quick = pmmle.fit(family, np.array(data)).confint(prob=0.9)
    monkeypatch.setattr("pmmle.mixtures.likelihood.formula_limits", lambda *_: None)
    climbed = pmmle.fit(family, np.array(data)).confint(prob=0.9)
    assert quick.to_numpy() == approx(climbed.to_numpy(), rel=1e-5, abs=1e-12)


def test_closed_form_limits_keep_their_digits_beside_a_huge_log_likelihood():
    fit = pmmle.fit(pmmle.Poisson(), [1e10 - 5, 1e10 + 5], weights=[5e4, 5e4])
    assert fit.confint().iloc[0].to_numpy() - 1e10 == approx([-619.8, 619.8], abs=0.1)
