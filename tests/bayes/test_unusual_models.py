"""Names, arguments and operations that PyMC cannot sample as they stand."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytest
from pytensor.raise_op import Assert
from pytest import approx
from scipy import stats

import pmmle

Y = np.random.default_rng(0).normal(3, 1, 30)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Do not trust:pmmle.FitWarning")]


def located(mean=lambda mu: mu, y=Y):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("mu", 0, 100)), 1, observed=y)
    return model


def test_partly_fixed_variables_with_dims(sample):
    with pm.Model(coords={"k": list("abc"), "row": range(2)}) as model:
        ones = pmd.as_xtensor(np.ones(3), dims=("k",))
        rate = pmd.Gamma("rate", 1, ones)
        p = pmd.Dirichlet("p", ones, core_dims="k")
        b = pmd.Normal("b", 0, 100, dims="k")
        pm.Poisson("counts", rate.values, observed=[9, 19, 29])
        pm.Multinomial("choices", 58, p.values, observed=[9, 29, 20])
        pm.Normal("y", b.values, 0.1, observed=[1, 2, 3])
    fit = pmmle.fit(model, fixed={"rate[a]": 2, "p[c]": 0.2, "b[b]": 5})
    means = sample(fit).table["mean"]
    assert means.tolist() == approx([2, 10, 15, 0.2, 0.6, 0.2, 1, 5, 3], rel=0.06)


def test_a_whole_variable_with_dims_can_be_fixed_or_started():
    with pm.Model(coords={"k": list("ab")}) as model:
        sigma = pmd.HalfNormal("sigma", 1, dims="k")
        pm.Normal("y", pm.Normal("mu"), sigma.values, observed=[1, 6])
    assert pmmle.fit(model, fixed={"sigma": [1, 2]}).params["mu"] == approx(2)


def test_the_older_name_for_the_settings_of_nuts(sample):
    comparison = sample(pmmle.fit(located()), nuts_sampler_kwargs={"max_treedepth": 1}, draws=50)
    assert comparison.idata["sample_stats"]["tree_depth"].max() == 1


def test_loo_where_numpy_shapes_the_inverse_like_the_array(monkeypatch):
    def unique(values, axis, return_inverse, plain=np.unique):
        distinct, inverse = plain(values, axis=axis, return_inverse=return_inverse)
        return distinct, inverse[None]

    def loo():
        return pmmle.compare_bayes(pmmle.fit(pmmle.Poisson(), [2, 4, 3, 3, 1])).loo

    expected, original = loo(), np.unique
    # That is what NumPy 2.0.0 does, when given an axis.
    monkeypatch.setattr(
        np, "unique", lambda *a, **k: (unique if k.get("axis") else original)(*a, **k)
    )
    assert loo().equals(expected)


@pytest.mark.parametrize("method", ["auto", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_slash_in_a_column(sample, method):
    table = pd.DataFrame({"km/h": Y, "m/s": -Y})
    fit = pmmle.fit(pmmle.Independent(dict.fromkeys(table, pmmle.Normal())), table)
    comparison = sample(fit, method=method) if method == "nuts" else pmmle.compare_bayes(fit)
    assert comparison.table.loc["mu_km/h", "mean"] == approx(Y.mean(), abs=0.05)
    assert -2 * comparison.loo["elpd"] == approx(fit.aic, abs=3)


def test_a_slash_in_a_dim(sample):
    with pm.Model(coords={"km/h": [30, 50]}) as model:
        mu = pm.Normal("mu", 0, 100, dims="km/h")
        pm.Deterministic("twice", 2 * mu, dims="km/h")
        pm.Normal("y", mu, 0.1, observed=[3, 4], dims="km/h")
    assert sample(pmmle.fit(model)).table.loc["twice[50]", "mean"] == approx(8, abs=0.05)


def test_shared_data_are_sampled_as_fitted(sample):
    offset, y = pytensor.shared(np.zeros(30)), pytensor.shared(Y, "data")
    fit = pmmle.fit(located(lambda mu: mu + offset, y))
    offset.set_value(np.full(30, 5.0))
    y.set_value(Y + 100)
    assert sample(fit).table.loc["mu", "mean"] == approx(Y.mean(), abs=0.05)


def test_the_posterior_is_zero_where_an_assertion_fails(sample):
    bound, se = Y.mean() + 0.2, 30**-0.5
    comparison = sample(pmmle.fit(located(lambda mu: Assert()(mu, mu < bound))))
    assert comparison.idata["posterior"]["mu"].max() < bound
    expected = stats.truncnorm.mean(-np.inf, 0.2 / se, Y.mean(), se)
    assert comparison.table.loc["mu", "mean"] == approx(expected, abs=0.05)
