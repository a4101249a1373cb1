import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pmmle

X = np.array([9.0, 10.0, 11.0, 14.0])


def normal(x):
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 1)
        pm.Deterministic("variance", sigma**2)
        pm.Normal("x", pm.Normal("mu", 0, 1), sigma, observed=x)
    return model


def test_the_table_holds_the_three_answers():
    table = pmmle.verify(normal(X), {"variance": 3.5, "mu": 11})
    assert list(table) == ["formula", "find_MAP", "fit", "find_MAP_agrees", "fit_agrees"]
    assert list(table.index) == ["variance", "mu"]
    for column in "formula", "find_MAP", "fit":
        np.testing.assert_allclose(table[column], [3.5, 11], atol=1e-5)
    assert table[["find_MAP_agrees", "fit_agrees"]].to_numpy().all()


@pytest.mark.slow
@settings(max_examples=5)
@given(st.integers(-9, 9), st.sampled_from([0, 1e6]))
def test_the_wrong_divisor_is_caught_in_any_units(power, offset):
    x = (X + offset) * 10.0**power
    table = pmmle.verify(normal(x), {"mu": x.mean(), "sigma": x.std(), "variance": x.var(ddof=1)})
    assert table["fit_agrees"].tolist() == [True, True, False]
    assert not table.loc["variance", "find_MAP_agrees"]


def test_an_estimate_on_a_boundary_is_checked_too():
    with pm.Model() as model:
        pm.Binomial("k", 12, pm.Beta("p", 2, 2), observed=0)
    with pytest.warns(pmmle.FitWarning):
        right, wrong = (pmmle.verify(model, {"p": p})["fit_agrees"].item() for p in (0, 1e-4))
    assert (right, wrong) == (True, False)


def test_elements_and_labelled_values_are_matched_by_label():
    colours = pd.Series(["red", "blue", "blue", "green", "blue", "green"])
    levels = ["red", "green", "blue"]
    with pm.Model(coords={"colour": levels}) as model:
        p = pm.Dirichlet("p", np.ones(3), dims="colour")
        pm.Categorical("x", p, observed=colours.map(levels.index))
    assert pmmle.verify(model, {p: colours.value_counts(normalize=True)})["fit_agrees"].all()
    table = pmmle.verify(model, lambda: {"p[blue]": 0.5})
    assert table["fit_agrees"].to_dict() == {"p[blue]": True}


@pytest.mark.slow
def test_components_may_come_in_any_order_but_must_stay_whole():
    groups = [np.array([0.0, 1.0, 2.0]), np.array([100.0, 102.0, 104.0, 106.0, 108.0])]
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 10, shape=2)
        pm.Deterministic("variance", sigma**2)
        mu = pm.Normal("mu", [10, 90], 50)
        pm.NormalMixture("x", pm.Dirichlet("w", [1, 1]), mu, sigma, observed=np.hstack(groups))
    formula = {
        "w": [3 / 8, 5 / 8],
        "mu": [group.mean() for group in groups],
        "variance": [group.var() for group in groups],
    }
    for way in 1, -1:
        ordered = {name: values[::way] for name, values in formula.items()}
        assert pmmle.verify(model, ordered)["fit_agrees"].all()
    assert not pmmle.verify(model, formula | {"w": formula["w"][::-1]})["fit_agrees"].all()


def test_values_that_are_not_components_are_not_reordered():
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("mu", shape=2), 1, observed=[[1.0, 5.0]])
    assert not pmmle.verify(model, {"mu": [5, 1]})["fit_agrees"].any()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ({"sigm": 1}, "Did you mean 'sigma'"),
        ({"mu": [1, 2]}, r"mu has shape \(2,\)"),
        ({"mu": "eleven"}, "not a number"),
        ({}, "empty"),
        (11.0, "must be a dict"),
    ],
)
def test_a_bad_formula_is_refused(formula, message):
    with pytest.raises(pmmle.InputError, match=message):
        pmmle.verify(normal(X), formula)
