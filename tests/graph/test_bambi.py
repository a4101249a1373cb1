"""Bambi's models, reported as Bambi reports them."""

import bambi
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import pmmle

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.uniform(5, 15, 90), "g": np.repeat(list("abcdefghi"), 10)})
TABLE["kind"] = RNG.choice(["p", "q", "r"], 90)
TABLE["y"] = RNG.normal(3 + 2 * TABLE["x"] + RNG.normal(0, 2, 9).repeat(10))
TABLE["count"] = RNG.poisson(np.exp(TABLE["x"] / 8 + RNG.normal(0, 0.5, 9).repeat(10)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"center_predictors": False},
        {"priors": {"Intercept": bambi.Prior("Flat")}},
        {"priors": {"Intercept": bambi.Prior("Uniform", lower=0, upper=100)}},
    ],
)
def test_the_intercept_is_not_centred(options):
    fit, theirs = (
        pmmle.fit(bambi.Model("y ~ x + kind", TABLE, **options)),
        smf.ols("y ~ x + kind", TABLE).fit(),
    )
    table = fit.summary()
    assert list(table.index) == ["sigma", "Intercept", "x", "kind[q]", "kind[r]"]
    expected = theirs.params[["Intercept", "x", "kind[T.q]", "kind[T.r]"]]
    assert (fit.loglik, *table["estimate"][1:]) == approx((theirs.llf, *expected))
    assert table.loc["Intercept", "se"] == approx(theirs.bse["Intercept"] * (86 / 90) ** 0.5)


def test_a_mixed_model_through_intervals_tests_and_predictions():
    model = bambi.Model("y ~ x + (1|g)", TABLE)
    fit, theirs = pmmle.fit(model), smf.mixedlm("y ~ x", TABLE, groups="g").fit(reml=False)
    assert (fit.loglik, fit.params["Intercept"]) == approx((theirs.llf, theirs.params["Intercept"]))
    lower, upper = fit.confint("Intercept").iloc[0]
    at_limit = pmmle.fit(model, fixed={"Intercept": upper})
    assert (pmmle.lr_test(at_limit, fit).p_value, lower < 3 < upper) == (
        approx(0.05, abs=1e-4),
        True,
    )
    assert pmmle.lr_test(pmmle.fit(bambi.Model("y ~ x", TABLE)), fit).method == "chi2_mixture"
    for draws, slack in (None, 1e-3), (400, 0.1):
        tree = model.predict(fit.to_datatree(draws), data=TABLE[::7], inplace=False)
        means = tree.posterior["mu"].mean(["chain", "draw"]).values
        assert means == approx(theirs.fittedvalues[::7].to_numpy(), abs=slack)


def test_each_part_of_a_distributional_model_and_each_category_has_its_intercept():
    model = bambi.Model(bambi.Formula("y ~ x", "sigma ~ x"), TABLE)
    model.set_alias({"mu": {"Intercept": "a"}})
    plain = bambi.Model(bambi.Formula("y ~ x", "sigma ~ x"), TABLE, center_predictors=False)
    ours, expected = (pmmle.fit(each).summary()["estimate"] for each in (model, plain))
    assert (ours.index[0], *ours) == ("a", *map(approx, expected))
    fit = pmmle.fit(bambi.Model("kind ~ x", TABLE, family="categorical"))
    theirs = smf.mnlogit("k ~ x", TABLE.assign(k=pd.factorize(TABLE["kind"], sort=True)[0])).fit()
    assert fit.params["Intercept"].values == approx(theirs.params.loc["Intercept"].to_numpy())


@pytest.mark.parametrize(
    ("formula", "family", "hidden"),
    [
        ("count ~ x + (1|g)", "poisson", ("1|g_offset",)),
        ("y ~ x + (x|g)", "gaussian", ("1|g_offset", "x|g_offset")),
        ("y ~ (0 + kind|g)", "gaussian", ("kind|g_offset",)),
        ("y ~ bs(x, df=4) + (1|g) + (1|kind)", "t", ("1|g_offset", "1|kind_offset")),
    ],
)
@pytest.mark.filterwarnings("ignore::pmmle.FitWarning")
@pytest.mark.slow
def test_offsets_are_hidden_and_bambi_predicts_from_them(formula, family, hidden):
    model = bambi.Model(formula, TABLE, family=family)
    fit = pmmle.fit(model)
    tree = model.predict(fit.to_datatree(), data=TABLE, inplace=False)
    assert fit.hidden == hidden
    assert tree.posterior["mu"].values.ravel() == approx(fit.latent["mu"].values, rel=1e-6)


def test_the_backends_intercept_is_named_as_centred():
    model = bambi.Model("y ~ x", TABLE)
    model.build()
    with pytest.warns(pmmle.FitWarning, match="Pass the Bambi model itself"):
        fit = pmmle.fit(model.backend.model)
    assert "Intercept" not in fit.params
    assert fit.params["Intercept_centred"] == approx(TABLE["y"].mean())


@pytest.mark.slow
def test_the_posterior_is_bambis_own():
    prior = {"Intercept": bambi.Prior("Normal", mu=20, sigma=0.3)}
    model = bambi.Model("y ~ x + (1|g)", TABLE, priors=prior)
    options = {"draws": 500, "chains": 2, "cores": 1, "progressbar": False, "random_seed": 1}
    table = pmmle.compare_bayes(pmmle.fit(model), **options).table
    theirs = model.fit(**options).posterior
    for name in "Intercept", "x", "1|g_sigma":
        assert table.loc[name, "mean"] == approx(
            theirs[name].values.mean(), abs=theirs[name].values.std() / 2
        )


def test_bambis_guard_on_a_probability_does_not_cost_its_tail():
    model = bambi.Model("high ~ x", TABLE.assign(high=TABLE["count"] > 3), family="bernoulli")
    likelihood = pmmle.fit(model)._estimate.likelihood
    x = likelihood.program.coordinates_of({"Intercept": np.array(500.0), "x": np.array(0.0)})
    assert likelihood.value(x) == approx(-500 * (TABLE["count"] <= 3).sum())
    assert "Intercept" in pmmle.flat(model).named_vars
