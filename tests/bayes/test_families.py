"""compare_bayes on families: exact draws against formulas, and NUTS against exact draws."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pmmle

rng = np.random.default_rng(0)
MEASURES = rng.multivariate_normal([1, -2], [[2, 1], [1, 1]], size=30)
COUNTS = rng.poisson(3, size=30)
COLOURS = rng.choice(["red", "green", "blue"], size=30)

CASES = [
    (pmmle.Normal(), MEASURES[:, 0]),
    (pmmle.MvNormal(), MEASURES),
    (pmmle.MvNormal(covariance="diag"), MEASURES),
    (pmmle.MvNormal(covariance="spherical"), MEASURES),
    (pmmle.Exponential(), COUNTS + 0.5),
    (pmmle.Poisson(), COUNTS),
    (pmmle.Bernoulli(), MEASURES > [1, -2]),
    (pmmle.Binomial(12), COUNTS),
    (pmmle.Categorical(), COLOURS),
    (pmmle.Multinomial(), rng.multinomial(5, [0.2, 0.3, 0.5], size=10)),
    (
        pmmle.Independent({"n": pmmle.Poisson(), "colour": pmmle.Categorical()}),
        pd.DataFrame({"n": COUNTS, "colour": COLOURS}),
    ),
]


@pytest.mark.parametrize(("family", "data"), CASES, ids=[repr(family) for family, _ in CASES])
@pytest.mark.slow
def test_exact_draws_and_nuts_agree(family, data, sample):
    fit = pmmle.fit(family, data)
    exact, nuts = pmmle.compare_bayes(fit), sample(fit, method="nuts", draws=250, tune=60, chains=1)
    assert "sample_stats" not in exact.idata
    assert "diverging" in nuts.idata["sample_stats"]
    varying = exact.table["sd"] > 0
    exact, nuts = exact.table[varying], nuts.table[varying]
    errors = (exact["mean"] - nuts["mean"]) / np.hypot(exact["mcse"], nuts["mcse"])
    assert errors.abs().max() < 4
    np.testing.assert_allclose(nuts["sd"], exact["sd"], rtol=0.3)


def test_a_flat_prior_gives_students_interval_and_blames_the_skew():
    x = MEASURES[:8, 0]
    comparison = pmmle.compare_bayes(pmmle.fit(pmmle.Normal(), x), prior="flat", draws=20_000)
    expected = stats.t.interval(0.95, 6, x.mean(), np.sqrt(x.var() / 6))
    found = comparison.table.loc["mu", ["posterior_lower", "posterior_upper"]]
    assert found.tolist() == pytest.approx(expected, abs=0.03)
    assert "The shape of the likelihood moves the posterior mean of sigma" in repr(comparison)


def test_a_given_prior_is_used_and_named_as_the_cause():
    fit = pmmle.fit(pmmle.Bernoulli(), [1, 0, 0, 0])
    comparison = pmmle.compare_bayes(fit, prior={"p": {"alpha": 30, "beta": 10}})
    assert comparison.table.loc["p", "mean"] == pytest.approx(31 / 44, abs=0.005)
    assert "The prior pulls" in repr(comparison)


def test_a_prior_with_no_conjugate_form_goes_to_nuts(sample):
    fit = pmmle.fit(pmmle.Normal(sigma=1), [9, 10, 11])
    row = sample(fit, prior={"mu": pm.Laplace.dist(0, 1)}).table.loc["mu"]
    assert row["mean"] == pytest.approx(10 - 1 / 3, abs=4 * row["mcse"])


def test_weights_equal_repeated_rows():
    levels, weights = np.unique(COUNTS, return_counts=True)
    folded = pmmle.compare_bayes(pmmle.fit(pmmle.Poisson(), levels, weights=weights))
    plain = pmmle.compare_bayes(pmmle.fit(pmmle.Poisson(), COUNTS))
    pd.testing.assert_frame_equal(folded.table, plain.table)
    pd.testing.assert_series_equal(folded.loo, plain.loo)


@pytest.mark.parametrize("rows", [40, 50_000])
def test_loo_matches_its_formula_also_from_a_subsample(rows):
    x = np.random.default_rng(1).normal(size=rows)
    comparison = pmmle.compare_bayes(pmmle.fit(pmmle.Normal(sigma=1), x), prior="flat")
    exact = stats.norm.logpdf(x, (x.sum() - x) / (rows - 1), np.sqrt(rows / (rows - 1)))
    assert comparison.loo["elpd"] == pytest.approx(exact.sum(), abs=0.3)
    assert comparison.loo["se"] == pytest.approx(exact.std() * np.sqrt(rows), rel=0.15)


def test_tuples_can_name_columns():
    table = pd.DataFrame(MEASURES, columns=pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]))
    assert len(pmmle.compare_bayes(pmmle.fit(pmmle.Normal(), table)).table) == 4


@pytest.mark.slow
def test_exact_draws_do_not_load_pymc():
    script = (
        "import sys, pmmle; pmmle.compare_bayes(pmmle.fit(pmmle.Poisson(), [1, 2])).table; "
        "sys.exit('pymc' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_loaded_fit_is_refused_with_a_remedy(tmp_path):
    pmmle.fit(pmmle.Poisson(), COUNTS).save(tmp_path / "fit.nc")
    with pytest.raises(pmmle.InputError, match="Fit the model again"):
        pmmle.compare_bayes(pmmle.load(tmp_path / "fit.nc"))
