"""PyMC models against NIST's certified values and R's answers."""

import numpy as np
import pymc as pm
import pytest
from pytest import approx

import pmmle
from corpus.references import censored, distribution, glm, mixed_model, regression, univariate


def check(fit, case, digits=5):
    """Compare all that the case records. R's figures hold to about five digits."""
    table = fit.summary()
    assert fit.converged
    assert (fit.n_obs, fit.n_params) == (case["n_obs"], case["n_params"])
    assert [fit.loglik, fit.aic, fit.bic] == approx(
        [case[k] for k in ("loglik", "aic", "bic")], abs=4e-6
    )
    for column, key, tolerance in ("estimate", "params", 10.0**-digits), ("se", "se", 1e-5):
        expected = case.get(key, {})
        assert table.loc[list(expected), column].to_dict() == approx(expected, rel=tolerance, abs=0)
    if limits := case.get("profile95"):
        found = fit.confint(list(limits)).to_numpy()
        assert found == approx(np.array(list(limits.values())), rel=1e-5, abs=0)


@pytest.mark.reference("univariate")
def test_univariate(case):
    check(pmmle.fit(univariate(case)), case, digits=8)


@pytest.mark.reference("linear_regression")
def test_linear_regression(case):
    check(pmmle.fit(regression(case)), case, digits=8)


@pytest.mark.reference("nonlinear_regression")
@pytest.mark.parametrize("start", ["start1", "start2"])
@pytest.mark.slow
def test_nonlinear_regression(case, start):
    fit = pmmle.fit(regression(case), initvals=case[start])
    check(fit, case, digits=8)
    assert fit.params["sigma"] == approx(case["sigma_ml"], rel=1e-8)


@pytest.mark.reference("distribution")
def test_distribution(case):
    check(pmmle.fit(distribution(case)), case)


@pytest.mark.reference("glm")
def test_glm(case):
    model = glm(case)
    full = pmmle.fit(model)
    check(full, case)
    null = pmmle.fit(model, fixed={"race_black": 0, "race_other": 0})
    test, expected = pmmle.lr_test(null, full), case["lr_test"]
    assert null.loglik == approx(expected["loglik_null"], abs=1e-6)
    assert [test.statistic, test.df, test.p_value] == approx(
        [expected[key] for key in ("statistic", "df", "p_value")], rel=1e-5
    )


@pytest.mark.reference("censored")
def test_censored(case):
    check(pmmle.fit(censored(case)), case)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("name", ["lmm_dyestuff", "lmm_sleepstudy", "glmm_cbpp_laplace"])
@pytest.mark.slow
def test_mixed_model(load_case, name, centred):
    case = load_case(name)
    fit = pmmle.fit(mixed_model(case, centred), integration="laplace")
    check(fit, case if centred else case | {"profile95": None})
    assert fit.latent["u"].to_series().to_dict() == approx(
        case["random_effects"], rel=1e-5, abs=1e-5
    )
    assert ("approximate" in repr(fit)) == ("size" in case["data"])


@pytest.mark.reference("mvn_missing")
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.slow
def test_missing_cells_in_multivariate_rows(case):
    with pm.Model():
        chol, _, _ = pm.LKJCholeskyCov("chol", n=4, eta=1, sd_dist=pm.Exponential.dist(1))
        pm.Deterministic("covariance", chol @ chol.T)
        pm.MvNormal("y", pm.Normal("mean", shape=4), chol=chol, observed=case["data"].to_numpy())
        fit = pmmle.fit(starts=1)
    assert (fit.loglik, fit.n_obs, fit.n_params) == approx((case["loglik"], 153, 14), abs=1e-6)
    for name, expected in case["params"].items():
        assert fit.params[name].values == approx(np.array(expected), rel=1e-5)
