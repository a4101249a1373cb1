import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import pmmle
from pmmle import (
    Bernoulli,
    Binomial,
    Categorical,
    Exponential,
    FitWarning,
    Independent,
    InputError,
    Mixture,
    Multinomial,
    MvNormal,
    Normal,
    Poisson,
)


def test_a_missing_cell_still_informs_a_bivariate_normal():
    fit = pmmle.fit(MvNormal(), [(1, 1), (2, 3), (3, 2), (4, 4), (10, None)])
    assert_allclose(fit.params["mu"], [4, 3.7], rtol=1e-8)
    assert_allclose(fit.params["cov"], [[10, 8], [8, 6.85]], rtol=1e-8)
    assert (fit.n_obs, fit.n_params, fit.converged) == (5, 5, True)
    assert float(fit.se["mu"][0]) == pytest.approx(np.sqrt(10 / 5), rel=1e-6)


@pytest.mark.parametrize("width", [4, 24])
def test_rows_with_gaps_have_the_density_of_their_observed_cells(width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, width)) @ (
        np.eye(width) + rng.normal(0, 0.5 / width**0.5, (width, width))
    )
    x[rng.random(x.shape) < 0.2] = np.nan
    x[:, 0] = np.nan_to_num(x[:, 0])
    fit = pmmle.fit(MvNormal(), x)
    mu, cov = fit.params["mu"].values, fit.params["cov"].values
    expected = [
        stats.multivariate_normal(mu[seen], cov[np.ix_(seen, seen)]).logpdf(row[seen])
        for row, seen in zip(x, np.isfinite(x), strict=True)
    ]
    assert_allclose(fit.logpdf(x), expected, rtol=1e-10)
    assert fit.logpdf(np.full((1, width), np.nan))[0] == pytest.approx(0, abs=1e-10)


def test_columns_never_seen_together_have_no_covariance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 2))
    x[:40, 0] = x[40:, 1] = np.nan
    with pytest.warns(FitWarning, match="Unidentified"):
        fit = pmmle.fit(MvNormal(), x)
    assert fit.status["cov"].values.tolist() == [["ok", "unidentified"], ["unidentified", "ok"]]
    assert fit.n_params == 4


@pytest.mark.parametrize(
    ("data", "shares"),
    [
        (["red", "blue", "red", "green"], {"blue": 0.25, "green": 0.25, "red": 0.5}),
        ([10, 20, 10, 99], {10: 0.5, 20: 0.25, 99: 0.25}),
    ],
)
def test_labels_become_coords(data, shares):
    assert pmmle.fit(Categorical(), data).params["p"].to_series().to_dict() == shares


def test_a_level_that_a_column_lacks_is_fixed_at_zero():
    fit = pmmle.fit(Categorical(), {"a": list("xxyy"), "b": list("xyzz")})
    assert fit.params["p"].values.tolist() == [[0.5, 0.5, 0], [0.25, 0.25, 0.5]]
    assert fit.status["p"].sel(column="a", level="z") == "fixed"
    assert fit.n_params == 3


def test_three_successes_in_twenty():
    fit = pmmle.fit(Binomial(20), [3])
    assert (float(fit.params["p"]), float(fit.se["p"])) == pytest.approx((0.15, 0.07984), abs=1e-5)
    assert_allclose(fit.confint().loc["p"], [0.03958, 0.34438], atol=1e-5)


@pytest.mark.parametrize(
    ("family", "value", "interval"),
    [
        (Bernoulli(), 0, [0, 0.14791]),
        (Bernoulli(), 1, [0.85209, 1]),
        (Poisson(), 0, [0, 3.84146 / 24]),
    ],
)
def test_an_estimate_on_a_boundary(family, value, interval):
    with pytest.warns(FitWarning, match="Boundary"):
        fit = pmmle.fit(family, [value] * 12)
    (name,) = fit.params
    assert (float(fit.params[name]), fit.status[name].item()) == (value, "boundary")
    assert (fit.loglik, fit.converged, np.isnan(fit.se[name].item())) == (0, True, True)
    assert_allclose(fit.confint().loc[name], interval, atol=1e-5)
    assert fit.logpdf([value, 1 - value]).tolist() == [0, -np.inf]


@pytest.mark.parametrize(
    ("family", "data", "name", "cause"),
    [
        (Normal(), [0.1] * 7, "sigma", "constant"),
        (Normal(), [1.7e9 + 0.1], "sigma", "constant"),
        (Exponential(), [0, 0], "lam", "constant"),
        (
            MvNormal(),
            {"a": [1, 2, 3, 5], "b": [0.1, 0.2, 0.3, 0.5], "c": [1, 0, 4, 2]},
            "cov",
            "'a', 'b' are",
        ),
        (MvNormal(), np.random.default_rng(0).normal(size=(10, 30)), "cov", "linearly dependent"),
        (MvNormal(), [(1, 1), (2, 3), (3, None), (4, None)], "cov", "linearly dependent"),
    ],
)
def test_an_infinite_likelihood_is_unbounded(family, data, name, cause):
    with pytest.warns(FitWarning, match=cause):
        fit = pmmle.fit(family, data)
    assert (fit.status[name] == "unbounded").all()
    assert not fit.converged
    assert np.isnan(fit.bic)
    with pytest.raises(pmmle.FitError, match="unbounded"):
        fit.logpdf(data)


def test_one_constant_column_leaves_the_others_their_errors():
    with pytest.warns(FitWarning, match="'b' are constant"):
        fit = pmmle.fit(Normal(), {"a": [1, 2, 3], "b": [5, 5, 5]})
    assert fit.status["sigma"].values.tolist() == ["ok", "unbounded"]
    assert float(fit.se["mu"][0]) == pytest.approx(np.sqrt(2 / 9))


def test_known_parameters_are_fixed_and_matched_by_label():
    table = pd.DataFrame({"a": [1.0, 3.0], "b": [10.0, 14.0]})
    fit = pmmle.fit(Normal(mu=pd.Series({"b": 10, "a": 2})), table)
    assert_allclose(fit.params["sigma"], [1, np.sqrt(8)])
    assert (fit.status["mu"] == "fixed").all()
    assert fit.n_params == 2
    fair = pmmle.fit(Categorical(p={"tails": 0.25, "heads": 0.75}), ["heads", "heads", "tails"])
    assert (fair.loglik, fair.n_params) == (pytest.approx(np.log(0.75**2 * 0.25)), 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Normal(sigma=-1), "sigma must be positive"),
        (lambda: Normal(mu=[1, 2, 3]), r"mu has .* must have shape \(2,\)"),
        (lambda: Normal(mu="a"), "mu must be a number"),
        (lambda: MvNormal(cov=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: MvNormal(cov=[[1, 0.5], [0.5, 1]], covariance="diag"), "with 0 in the cells"),
        (lambda: MvNormal(covariance="tied"), r"shared=\['cov'\]"),
        (lambda: Binomial(2.5), "whole number of trials"),
        (lambda: Binomial([3, 4, 5]), "Multinomial"),
        (lambda: Multinomial(p=[0.5, 0.6]), "sum to 1"),
        (lambda: Mixture(Normal, 2), r"Write Normal\(\)"),
        (lambda: Mixture(Normal(), 0), "n_components"),
        (lambda: Mixture(Normal(), 2, shared=["sigm"]), "Did you mean 'sigma'"),
        (lambda: Mixture(Poisson(), 2, shared=["mu"]), "cannot differ"),
        (lambda: Mixture(Mixture(Normal(), 2), 2), "cannot hold Mixture"),
        (lambda: Independent({0: Normal(), (0, 1): Poisson()}), "lists 0 twice"),
        (lambda: Independent({"age": Normal()}), "does not know 'age'"),
    ],
)
def test_a_bad_family_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        pmmle.fit(make(), [[0, 1], [1, 2], [2, 0]])


def test_a_covariance_that_cannot_fit_in_memory_is_refused_at_once():
    with pytest.raises(InputError, match=r"100,000 columns would take 80\.0 GB"):
        pmmle.fit(MvNormal(), np.broadcast_to(0.0, (1_000_000, 100_000)))


def peak_megabytes(job):
    job()
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float32])
def test_a_wide_covariance_has_errors_and_needs_no_copy(dtype):
    x = np.random.default_rng(0).integers(0, 256, (60_000, 100)).astype(dtype)
    fit = pmmle.fit(MvNormal(), x)
    assert_allclose(fit.params["cov"], np.cov(x.T, bias=True), rtol=1e-9, atol=1e-9)
    assert_allclose(fit.se["mu"], x.std(axis=0, dtype=float) / len(x) ** 0.5, rtol=1e-10)
    assert peak_megabytes(lambda: pmmle.fit(MvNormal(), x).se) < x.size * 8 / 1e6 / 4


@pytest.mark.filterwarnings("ignore:Boundary")
@pytest.mark.parametrize("family", [Multinomial(), Bernoulli()])
def test_a_bag_of_words_stays_sparse(family):
    words = sparse.random_array((2000, 100_000), density=3e-4, rng=0, format="csc") > 0
    fit = pmmle.fit(family, words)
    total = words.sum() if family == Multinomial() else 2000
    assert_allclose(fit.params["p"], words.sum(axis=0) / total)
    assert fit.logpdf(words).sum() == pytest.approx(fit.loglik)
    assert peak_megabytes(lambda: pmmle.fit(family, words).se) < 60


def test_a_profile_interval_solves_the_likelihood_equation():
    x = np.random.default_rng(0).exponential(2, 15)
    fit = pmmle.fit(Exponential(), x)

    def excess(lam):
        return 2 * (fit.loglik - stats.expon(scale=1 / lam).logpdf(x).sum()) - stats.chi2.ppf(
            0.95, 1
        )

    ends = [optimize.brentq(excess, 1 / x.mean(), far) for far in (1e-3, 1e3)]
    assert_allclose(fit.confint().loc["lam"], ends, rtol=1e-6)


def test_nested_families_are_tested_by_chi_squared():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], 100)
    result = pmmle.lr_test(pmmle.fit(Normal(), x), pmmle.fit(MvNormal(), x[::-1]))
    statistic = -100 * np.log(1 - np.corrcoef(x.T)[0, 1] ** 2)
    assert (result.statistic, result.df) == (pytest.approx(statistic), 1)
    with pytest.raises(InputError):
        pmmle.lr_test(pmmle.fit(Normal(), x), pmmle.fit(MvNormal(), np.sort(x, axis=0)))


def test_fitting_a_family_loads_no_heavy_library():
    script = (
        "import sys, pmmle; pmmle.fit(pmmle.Mixture(pmmle.Normal(), 2), [0, 1, 2, 7, 8, 9]).loglik;"
        "print({'pymc', 'pytensor', 'sklearn', 'pandas', 'xarray', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_family_and_a_model_are_compared_only_on_the_same_data():
    x = np.array([1.0, 2, 2, 5, np.nan])
    null = pmmle.fit(Normal(mu=0), [1, 2, 5], weights=[1, 2, 1])
    result = pmmle.lr_test(null, pmmle.fit(pmmle.to_pymc(Normal(), x)))
    assert result.statistic == pytest.approx(4 * np.log(8.5 / 2.25))
    with pytest.raises(InputError):
        pmmle.lr_test(null, pmmle.fit(pmmle.to_pymc(Normal(), x + 1)))
