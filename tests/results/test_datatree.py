"""What PyMC's own functions make of `Fit.to_datatree`, with hidden variables and odd names."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx
from scipy import stats

import pmmle

QUICK = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
GROUP = np.arange(24) % 4
Y = np.random.default_rng(0).normal(np.array([0, 10, 20, 30])[GROUP])


def log_likelihood(tree, model, name="y"):
    return pm.stats.compute_log_likelihood(tree, model=model, **QUICK)["log_likelihood"][name][0]


def test_a_random_effect_stands_at_its_mode(tmp_path):
    with pm.Model(coords={"group": list("abcd")}) as model:
        u = pm.Normal("u", pm.Normal("mu", 0, 50), pm.HalfNormal("tau", 10), dims="group")
        pm.Normal("y", u[GROUP], pm.HalfNormal("sigma"), observed=Y)
    fit = pmmle.fit(model)
    modes = fit.latent["u"].values[GROUP]
    fit.save(tmp_path / "fit.nc")
    for each in fit, pmmle.load(tmp_path / "fit.nc"):
        found = log_likelihood(each.to_datatree(), model)[0]
        assert found.values == approx(stats.norm.logpdf(Y, modes, fit.params["sigma"]))
    drawn = pm.sample_posterior_predictive(fit.to_datatree(200), model, random_seed=0, **QUICK)
    assert drawn["posterior_predictive"]["y"][0].mean("draw").values == approx(modes, abs=0.3)


def test_a_discrete_variable_stands_at_its_most_probable_value():
    with pm.Model() as model:
        z = pm.DiscreteUniform("z", 1, 4, shape=24)
        pm.Normal("y", 10 * (z - 1), pm.HalfNormal("sigma"), observed=Y)
    fit = pmmle.fit(model)
    assert (fit.to_datatree(3)["posterior"]["z"] == GROUP + 1).all()
    found = log_likelihood(fit.to_datatree(), model)[0]
    assert found.values == approx(stats.norm.logpdf(Y, 10 * GROUP, fit.params["sigma"]))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("dist", [lambda name, mu, **data: pm.Normal(name, mu, **data), pm.Poisson])
def test_an_imputed_cell_stands_at_its_fitted_value(dist, tmp_path):
    with pm.Model() as model:
        dist("y", pm.Gamma("mu", 2, 1), observed=np.array([2, np.nan, 7, 6, np.nan]))
    fit = pmmle.fit(model)
    fit.save(tmp_path / "fit.nc")
    for each in fit, pmmle.load(tmp_path / "fit.nc"):
        tree = each.to_datatree()
        assert tree["posterior"]["y_unobserved"].values == approx(5, abs=1.0)
        assert log_likelihood(tree, model, "y_observed").sum() == approx(fit.loglik)


def test_a_prediction_keeps_its_noise():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 50)
        pm.Normal("y", mu, 10, observed=Y)
        pm.Normal("next", mu, 10)
    fit = pmmle.fit(model)
    assert log_likelihood(fit.to_datatree(), model).sum() == approx(fit.loglik)
    spread = fit.to_datatree(1000)["posterior"]["next"].std()
    assert spread == approx(10 * np.sqrt(1 + 1 / 24), rel=0.1)


def test_a_slash_in_a_dim():
    with pm.Model(coords={"km/h": [30, 50, 70, 90], "row/day": range(24)}) as model:
        pm.Normal("y", pm.Normal("b", dims="km/h")[GROUP], 1, observed=Y, dims="row/day")
    tree = pmmle.fit(model).to_datatree()
    assert tree["params"]["b"].sel({"km%2Fh": 50}) == approx(Y[GROUP == 1].mean())


@pytest.mark.parametrize(
    ("column", "name"), [("km/h", "mu_km%2Fh"), ("time:", "mu_time%3A"), ("a__", "mu_a_%5F")]
)
def test_a_column_that_pymc_could_not_name(column, name):
    table = pd.DataFrame({column: Y, "other": GROUP})
    family = pmmle.Independent({column: pmmle.Normal(), "other": pmmle.Normal()})
    tree = pmmle.fit(family, table).to_datatree()
    assert tree["posterior"][name].item() == approx(Y.mean())
    found = log_likelihood(tree, pmmle.to_pymc(family, table), "x").sum()
    assert found == approx(stats.norm.logpdf(table, table.mean(), table.std(ddof=0)).sum())
