"""Answers from poLCA, mclust, bbmle, norm and NIST."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pmmle
from corpus.references import fit_family
from pmmle import Normal

pytestmark = pytest.mark.filterwarnings("ignore:Boundary")


@pytest.mark.reference("latent_class", "gaussian_mixture", "count_mixture", "mvn_missing")
@pytest.mark.slow
def test_the_defaults_reach_the_maximum_for_every_seed(case):
    logliks = [fit_family(case, random_seed=seed).loglik for seed in range(20)]
    assert_allclose(logliks, case["loglik"], rtol=0, atol=1e-6)
    fit = fit_family(case)
    assert (fit.n_obs, fit.n_params, fit.converged) == (case["n_obs"], case["n_params"], True)
    assert (fit.aic, fit.bic) == pytest.approx((case["aic"], case["bic"]), abs=1e-5)
    if "weights" in case:
        assert_allclose(fit.params["w"], case["weights"], rtol=1e-5)
    if "weights_se" in case:
        assert_allclose(fit.se["w"], case["weights_se"], rtol=1e-5)


@pytest.mark.reference("latent_class")
def test_latent_classes(case):
    fit = fit_family(case)
    for item, levels in case["params"].items():
        for level, expected in levels.items():
            cell = {"column": item, "level": int(level) if level.isdigit() else level}
            p, edge = fit.params["p"].sel(cell).values, np.isin(np.round(expected, 8), (0, 1))
            assert_allclose(p, expected, atol=1e-5)
            assert (np.isin(p, (0, 1)) == edge).all()
            assert (fit.status["p"].sel(cell) == np.where(edge, "boundary", "ok")).all()
            if "se" in case:
                assert_allclose(fit.se["p"].sel(cell), case["se"][item][level], rtol=1e-5)
    for measure in {"g2", "chi2", "df_resid"} & set(case):
        assert getattr(fit, measure) == pytest.approx(case[measure], rel=1e-5)


@pytest.mark.reference("gaussian_mixture", "mvn_missing")
def test_means_and_covariances(case):
    fit, (mu, cov) = fit_family(case), case["params"].values()
    assert_allclose(fit.params["mu"], mu, rtol=1e-6)
    assert_allclose(fit.params["cov"], cov, rtol=1e-5)


@pytest.mark.reference("count_mixture")
def test_mixtures_on_a_ridge(case):
    fit = fit_family(case)
    for name, expected in case["params"].items():
        assert_allclose(fit.params[name], expected, rtol=1e-5)
        assert_allclose(fit.se[name], case["se"][name], rtol=1e-5)


@pytest.mark.reference("univariate")
def test_certified_moments(case):
    fit = pmmle.fit(Normal(), case["data"]["y"])
    for name, expected in case["params"].items():
        assert float(fit.params[name]) == pytest.approx(expected, rel=1e-9)
        assert float(fit.se[name]) == pytest.approx(case["se"][name], rel=1e-9)
