"""Whole numbers that set a size or a bound are parameters. Brute force is the reference."""

import numpy as np
import pymc as pm
import pytest
from pytest import approx
from scipy import stats

import pmmle
from corpus import pitfalls
from corpus.pitfalls import declared


def test_the_top_of_a_discrete_uniform():
    with pytest.warns(pmmle.FitWarning, match="Boundary: N"):
        fit = pmmle.fit(declared(pitfalls.serial_numbers))
    assert (fit.params["N"], fit.n_params, fit.hidden) == (60, 1, ())
    assert fit.loglik == approx(-4 * np.log(60))
    assert fit.confint().loc["N"].tolist() == [60, int(60 * 0.05**-0.25)]


def check_size(fit, sizes, profile):
    inside = sizes[2 * (profile.max() - profile) < 3.841459]
    assert (fit.params["N"], fit.loglik) == (sizes[profile.argmax()], approx(profile.max()))
    assert fit.confint("N").loc["N"].tolist() == [inside.min(), inside.max()]


def test_a_binomials_size():
    counts, sizes = np.random.default_rng(0).binomial(30, 0.7, 40), np.arange(1, 300)
    fit = pmmle.fit(declared(pitfalls.binomial_size, counts))
    shares = (counts.mean() / sizes).clip(max=1)[:, None]
    check_size(fit, sizes, stats.binom.logpmf(counts, sizes[:, None], shares).sum(axis=1))
    assert fit.params["p"] == approx(counts.mean() / fit.params["N"].item())
    limits = fit.confint("N", method="bootstrap", draws=10).to_numpy()
    assert (limits == limits.round()).all()
    assert fit.simulate()["y"].max() <= fit.params["N"]


def test_a_tie_between_two_sizes_is_mentioned():
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("N", 1, 100), 0.5, observed=6)
    fit = pmmle.fit(model)
    assert (fit.params["N"], fit.starts["loglik"].max()) == (11, fit.loglik)
    assert "N = 12 fits equally well" in repr(fit)
    assert (fit.to_datatree(draws=5).posterior["N"] % 1 == 0).all()


def test_capture_and_recapture():
    with pm.Model() as model:
        pm.HyperGeometric("marked", pm.DiscreteUniform("N", 100, 5000), 70, 50, observed=13)
    sizes = np.arange(107, 5001)
    check_size(pmmle.fit(model), sizes, stats.hypergeom.logpmf(13, sizes, 70, 50))


def test_counts_that_vary_too_much_for_any_size():
    with pytest.warns(pmmle.FitWarning, match="Unbounded: N"):
        fit = pmmle.fit(declared(pitfalls.binomial_size, [3, 19, 8, 25, 11]))
    assert np.isnan(fit.aic)


@pytest.mark.filterwarnings("ignore:Boundary")
def test_pymc_takes_a_whole_number_back():
    model = declared(pitfalls.serial_numbers)
    fit = pmmle.fit(model)
    tree = pm.compute_log_likelihood(fit.to_datatree(), model=model, progressbar=False)
    assert float(tree.log_likelihood["y"].sum()) == approx(fit.loglik)
    assert pmmle.verify(model, {"N": 60})["fit_agrees"].all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Boundary")
def test_the_posterior_of_a_whole_number():
    fit, sizes = pmmle.fit(declared(pitfalls.serial_numbers)), np.arange(60, 1001)
    options = {"chains": 2, "cores": 1, "draws": 10_000, "progressbar": False}
    draws = pmmle.compare_bayes(fit, **options).idata.posterior["N"]
    weights = sizes**-4.0
    assert (draws <= 75).mean() == approx(weights[:16].sum() / weights.sum(), abs=0.05)
