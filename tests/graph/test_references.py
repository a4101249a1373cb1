"""PyMC models against NIST's certified values and R's answers."""

import re

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx

import pmmle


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


def linear(columns):
    return sum(pm.Normal(name) * np.asarray(column, float) for name, column in columns.items())


@pytest.mark.reference("univariate")
def test_univariate(case):
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=case["data"]["y"])
        check(pmmle.fit(), case, digits=8)


def regression(case):
    with pm.Model() as model:
        names = {name: pm.Normal(name) for name in case["params"]} | {"exp": pt.exp}
        names |= {name: column.to_numpy(float) for name, column in case["data"].items()}
        pm.Normal("y", eval(case["formula"], names), pm.HalfNormal("sigma"), observed=names["y"])
    return model


@pytest.mark.reference("linear_regression")
def test_linear_regression(case):
    check(pmmle.fit(regression(case)), case, digits=8)


@pytest.mark.reference("nonlinear_regression")
@pytest.mark.parametrize("start", ["start1", "start2"])
def test_nonlinear_regression(case, start):
    fit = pmmle.fit(regression(case), initvals=case[start])
    check(fit, case, digits=8)
    assert fit.params["sigma"] == approx(case["sigma_ml"], rel=1e-8)


@pytest.mark.reference("distribution")
def test_distribution(case):
    family = getattr(pm, re.search(r"~ (\w+)", case["model"])[1])
    with pm.Model():
        family("y", *map(pm.HalfNormal, case["params"]), observed=case["data"]["serving"])
        check(pmmle.fit(), case)


@pytest.mark.reference("glm")
def test_glm(case):
    columns = pd.get_dummies(case["data"]).assign(intercept=1)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=linear(columns[list(case["params"])]), observed=columns["low"])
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
    data = case["data"].assign(intercept=1)
    with pm.Model():
        if "scale" in case["params"]:
            scale = pm.HalfNormal("scale")
        else:
            scale = pt.exp(linear(data[["intercept", "age", "female"]]))
        times = pm.Weibull.dist(pm.HalfNormal("shape"), scale)
        upper = np.where(data["event"], np.inf, data["time"])
        pm.Censored("y", times, lower=None, upper=upper, observed=data["time"])
        check(pmmle.fit(), case)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("name", ["lmm_dyestuff", "lmm_sleepstudy", "glmm_cbpp_laplace"])
def test_mixed_model(load_case, name, centred):
    case = load_case(name)
    data = case["data"].assign(intercept=1)
    group, labels = pd.factorize(data.filter(["Batch", "Subject", "herd"]).iloc[:, 0].astype(str))
    columns = pd.get_dummies(data, columns=data.filter(["period"]).columns).rename(
        columns={"Days": "slope"}
    )
    with pm.Model(coords={"group": labels}):
        sd = pm.HalfNormal("sd_group")
        if centred:
            u = pm.Normal("u", 0, sd, dims="group")
        else:
            u = pm.Deterministic("u", sd * pm.Normal("z", dims="group"), dims="group")
        mean = linear(columns.filter(list(case["params"]))) + u[group]
        if "size" in data:
            pm.Binomial("y", data["size"], logit_p=mean, observed=data["incidence"])
        else:
            y = data.filter(["Yield", "Reaction"]).iloc[:, 0]
            pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        fit = pmmle.fit(latent=None if centred else ["z"])
    check(fit, case if centred else case | {"profile95": None})
    assert fit.latent["u"].to_series().to_dict() == approx(
        case["random_effects"], rel=1e-5, abs=1e-5
    )
    assert ("approximate" in repr(fit)) == ("size" in data)


@pytest.mark.reference("mvn_missing")
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_cells_in_multivariate_rows(case):
    with pm.Model():
        chol, _, _ = pm.LKJCholeskyCov("chol", n=4, eta=1, sd_dist=pm.Exponential.dist(1))
        pm.Deterministic("covariance", chol @ chol.T)
        pm.MvNormal("y", pm.Normal("mean", shape=4), chol=chol, observed=case["data"].to_numpy())
        fit = pmmle.fit(starts=1)
    assert (fit.loglik, fit.n_obs, fit.n_params) == approx((case["loglik"], 153, 14), abs=1e-6)
    for name, expected in case["params"].items():
        assert fit.params[name].values == approx(np.array(expected), rel=1e-5)
