"""The same model on other data."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx

import pmmle

RNG = np.random.default_rng(0)
X, OTHER = RNG.normal(size=(2, 40))
G = np.arange(40) % 5
Y = RNG.normal(1 + 2 * X + G)


def regression(x=X, y=Y, group=G):
    with pm.Model(coords={"row": range(len(x))}) as model:
        x, group = pm.Data("x", x, dims="row"), pm.Data("group", group, dims="row")
        effect = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("sd"), shape=5)[group]
        mean = pm.Deterministic("mean", effect + pm.Normal("b") * x, dims="row")
        pm.Normal(
            "y", mean, pm.HalfNormal("s"), observed=pm.Data("seen", y, dims="row"), dims="row"
        )
    return model


def assert_same(one, other):
    assert (one.loglik, one.n_obs, one.bic) == approx((other.loglik, other.n_obs, other.bic))
    pd.testing.assert_frame_equal(one.summary(), other.summary(), rtol=1e-5)
    assert one.latent["mean"].values == approx(other.latent["mean"].values, rel=1e-5)
    assert one.simulate()["y"] == approx(other.simulate()["y"], rel=1e-4, abs=1e-4)
    pmmle.compare({"one": one, "other": other})


@pytest.fixture(scope="module")
def fit():
    return pmmle.fit(regression(), starts=1)


@pytest.fixture
def without_graph_work(monkeypatch):
    return lambda: monkeypatch.delattr("pmmle.graph.program.terms_of")


def test_new_values_take_no_graph_work(fit, without_graph_work):
    drawn, before = fit.simulate(), fit.summary()
    new = {"x": OTHER, "seen": Y[::-1], "group": G[::-1]}
    expected = [
        pmmle.fit(m, starts=1) for m in (regression(y=drawn["y"]), regression(*new.values()))
    ]
    without_graph_work()
    assert_same(fit.refit(drawn), expected[0])
    assert_same(fit.refit(new), expected[1])
    assert_same(fit.refit({"x": OTHER}).refit({"y": Y[::-1], "group": G[::-1]}), expected[1])
    assert fit.summary().equals(before)


def test_a_refit_is_pickled_and_sampled_with_its_own_data(fit):
    refit = fit.refit({"y": Y + 100})
    assert pickle.loads(pickle.dumps(refit)).confint("a").iloc[0].tolist() == approx(
        fit.confint("a").iloc[0] + 100
    )
    from pmmle.bayes.model_subject import ModelSubject
    from pmmle.result import estimate_of

    model = ModelSubject(estimate_of(refit), None).likelihood.model
    assert model["seen"].get_value() == approx(Y + 100)


def test_other_rows(fit):
    fewer = {"x": X[:30], "y": Y[:30], "group": G[:30]}
    assert_same(fit.refit(fewer), pmmle.fit(regression(*fewer.values()), starts=1))
    with pm.Model():
        pm.Poisson("y", pm.HalfNormal("mu"), observed=[1, 2, 3])
        refit = pmmle.fit().refit({"y": [4, 6]})
    assert (refit.params["mu"], refit.n_obs, len(refit.simulate()["y"])) == (approx(5), 2, 2)


def test_a_second_fit_after_set_data_takes_no_graph_work(without_graph_work):
    model, expected = regression(), pmmle.fit(regression(OTHER, -Y), starts=1)
    first = pmmle.fit(model, starts=1)
    before = first.confint("b")
    pm.set_data({"x": OTHER, "seen": -Y}, model=model)
    without_graph_work()
    assert_same(pmmle.fit(model, starts=1), expected)
    assert first.confint("b", prob=0.95 + 1e-12).to_numpy() == approx(before.to_numpy())


def test_a_second_fit_sees_every_other_change():
    offset = np.zeros(40)
    with pm.Model() as model:
        mu = pm.Uniform("mu", -50, pm.Data("top", 50.0))
        pm.Normal("y", mu + offset + pm.Data("x", X), 1, observed=Y)

    def estimate(**options):
        return pmmle.fit(model, **options).params["mu"].item()

    mean = np.mean(Y - X)
    assert estimate() == approx(mean)
    assert estimate(fixed={"mu": 1}) == 1
    with model:
        pm.Normal("more", mu, 1, observed=[mean + 41])
    assert estimate() == approx(mean + 1)
    pm.set_data({"top": 0.5}, model=model)
    with pytest.warns(pmmle.FitWarning, match="Boundary"):
        assert estimate() == 0.5


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (Y, "is a dict"),
        ({"z": Y}, "does not know 'z'"),
        ({"y": Y[:, None]}, "1 axes"),
        ({"y": Y[:9]}, "shape"),
        ({"y": ["a"] * 40}, "must be numbers"),
        ({"y": Y * np.nan}, "missing values"),
        ({"group": G + 0.5}, "whole number"),
        ({"group": G + 1}, "out of bounds"),
        ({"y": Y, "seen": -Y}, "same data"),
    ],
)
def test_bad_data(fit, data, cause):
    with pytest.raises(pmmle.InputError, match=cause):
        fit.refit(data)


def test_a_family_keeps_its_columns_and_levels():
    table = pd.DataFrame({"height": X, "colour": RNG.choice(["red", "green", "blue"], 40)})
    family = pmmle.Independent({"height": pmmle.Normal(), "colour": pmmle.Categorical()})
    fit = pmmle.fit(family, table)
    drawn = fit.simulate()
    pd.testing.assert_frame_equal(fit.refit(drawn).summary(), pmmle.fit(family, drawn).summary())
    with pytest.raises(pmmle.InputError, match="pink"):
        fit.refit(table.assign(colour="pink"))


def test_a_family_keeps_its_column_of_weights_and_leaves_out_empty_rows():
    table = pd.DataFrame({"k": [0, 1, 10, np.nan], "w": [100, 50, 1, 7]})
    fit = pmmle.fit(pmmle.Poisson(), table, weights="w")
    for again in fit.refit(table).refit(table), fit.refit(table[["k"]], weights=table["w"]):
        assert (again.params["mu"].item(), again.n_obs) == (approx(60 / 151), 151)
    assert fit.refit(table[["k"]]).params["mu"].item() == approx(11 / 3)
    with pytest.raises(pmmle.InputError, match="no rows"):
        fit.refit(table[3:])


def test_observed_variables_on_one_table_of_whole_numbers_change_one_by_one():
    with pm.Model() as model:
        seen = pm.Data("seen", G)
        for name in "ab":
            pm.Normal(name.upper(), pm.Normal(name), 1, observed=seen)
    fit = pmmle.fit(model)
    for new in {"A": X}, {"B": X}, {"A": X, "B": Y}, {"seen": G + 1}:
        params = fit.refit(new).params
        for name in "ab":
            assert params[name].item() == approx(new.get(name.upper(), new.get("seen", G)).mean())


def test_limits_that_were_made_from_the_old_values_are_not_kept_silently():
    seen = np.minimum(X, 0.3)
    with pm.Model() as model:
        upper = np.where(X > 0.3, seen, np.inf)
        pm.Censored("y", pm.Normal.dist(pm.Normal("mu") * OTHER), None, upper, observed=seen)
    fit = pmmle.fit(model)
    assert fit.refit(fit.simulate()).converged
    with pytest.raises(pmmle.InputError, match="censored are the old values"):
        fit.refit({"y": seen - 1})
    with pytest.raises(pmmle.InputError, match="shape"):
        fit.refit({"y": seen[:9]})
