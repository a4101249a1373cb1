"""After the fit of a mixed model: REML, tests of a variance, and the effects' own uncertainty."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import stats

import pmmle
from pmmle.selection import LRTest

RNG = np.random.default_rng(0)
G, H = np.indices((12, 5)).reshape(2, -1)
X = RNG.normal(size=60)
Y = RNG.normal(10 + 2 * X + RNG.normal(0, 1.5, 12)[G] + np.sin(5.0 * G) * X * 1.5 + H / 3)


def mixed(*effects, x=X):
    with pm.Model() as model:
        mean = pm.Normal("a") + (0 if x is None else pm.Normal("b") * x)
        pm.Normal("y", mean + sum(each() for each in effects), pm.HalfNormal("sigma"), observed=Y)
    return model


def intercepts():
    return pm.Deterministic("u", pm.HalfNormal("sd") * pm.Normal("z", shape=12))[G]


def crossed():
    return pm.Normal("v", 0, pm.HalfNormal("sd_v"), shape=5)[H]


def slopes(spreads=pm.Exponential):
    chol = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=spreads.dist(1))[0]
    both = pm.MvNormal("u", [0, 0], chol=chol, shape=(12, 2))
    return both[G, 0] + both[G, 1] * X


def separate_slopes():
    chol = pm.HalfNormal("sds", shape=2)[:, None] * pm.LKJCorr("corr", n=2, eta=1)
    both = pm.Normal("z", shape=(12, 2)) @ chol.T
    return both[G, 0] + both[G, 1] * X


def test_reml_equals_statsmodels():
    from statsmodels.regression.mixed_linear_model import MixedLM

    theirs = MixedLM(Y, np.c_[np.ones(60), X], G).fit(reml=True, gtol=1e-9)
    fit = pmmle.fit(mixed(intercepts), reml=True)
    assert fit.loglik == approx(theirs.llf, abs=1e-7)
    expected = [*theirs.fe_params, theirs.cov_re[0, 0] ** 0.5, theirs.scale**0.5]
    assert fit.summary()["estimate"].tolist() == approx(expected, rel=1e-5)
    assert fit.summary()["se"][:2].tolist() == approx(theirs.bse_fe, rel=1e-3)
    assert "REML" in repr(fit)


def test_reml_of_a_regression_divides_by_the_degrees_of_freedom():
    fit, squares = pmmle.fit(mixed(x=X + 2000), reml=True), np.polyfit(X, Y, 1, full=True)[1][0]
    assert fit.params["sigma"] ** 2 == approx(squares / 58)
    limits = fit.confint("sigma").to_numpy() ** 2 / (squares / 58)
    assert 58 * (1 / limits + np.log(limits) - 1) == approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_reml_fits_are_compared_only_with_the_same_fixed_part(tmp_path):
    full, null = pmmle.fit(mixed(intercepts), reml=True), pmmle.fit(mixed(x=X - 5), reml=True)
    assert pmmle.lr_test(null, full).p_value < 1e-3
    full.save(tmp_path / "fit.nc")
    for fit in full, pmmle.load(tmp_path / "fit.nc"):
        assert pmmle.compare({"null": null, "full": fit}).index[0] == "full"
        for x in None, X**3, 2 * X:
            with pytest.raises(pmmle.InputError, match="fixed effects differ"):
                pmmle.compare({"full": fit, "other": pmmle.fit(mixed(x=x), reml=True)})
        with pytest.raises(pmmle.InputError, match="one was fitted by REML"):
            pmmle.lr_test(pmmle.fit(mixed()), fit)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (lambda a: pm.Poisson("y", pt.exp(a + intercepts()), observed=H), "'y' is not normal"),
        (lambda a: pm.Normal("y", pt.exp(a * X), 1, observed=Y), "not linear in a"),
        (lambda a: pm.Normal("y", a + pm.HalfNormal("b") * X, 1, observed=Y), "b, whose prior"),
        (lambda a: pm.Normal("y", a, pt.exp(a / 9), observed=Y), "a variance depends"),
        (lambda a: pm.Normal("y", a + intercepts() ** 3, 1, observed=Y), "enter linearly"),
    ],
)
def test_reml_is_refused_where_it_has_no_meaning(rows, cause):
    with pm.Model() as model:
        rows(pm.Normal("a"))
    with pytest.raises(pmmle.InputError, match=cause):
        pmmle.fit(model, reml=True, latent=["z"] * ("z" in model.named_vars))


@pytest.mark.parametrize("options", [{"integration": "exact"}, {"reml": "yes"}])
def test_bad_options(options):
    for arguments in [mixed()], [pmmle.Normal(), Y]:
        with pytest.raises(pmmle.InputError, match=next(iter(options))):
            pmmle.fit(*arguments, **options)


@pytest.mark.parametrize(
    ("null", "fixed", "full", "df"),
    [
        ([], None, [intercepts], 1),
        ([intercepts], {"sd": 0}, [intercepts], 1),
        ([intercepts], None, [intercepts, crossed], 1),
        ([intercepts], None, [slopes], 2),
        ([intercepts], None, [separate_slopes], 2),
    ],
)
def test_one_variance_has_a_mixture_of_chi_squared_laws(null, fixed, full, df, monkeypatch):
    monkeypatch.delattr("pmmle.selection.replicate_ratios")
    test = pmmle.lr_test(pmmle.fit(mixed(*null), fixed=fixed), pmmle.fit(mixed(*full)))
    tails = [stats.chi2.sf(test.statistic, k) if k else 0 for k in (df - 1, df)]
    assert (test.method, test.df, test.p_value) == ("chi2_mixture", df, approx(np.mean(tails)))
    assert f"on {df - 1} and {df} df" in repr(test)


def test_two_variances_are_simulated_and_a_fixed_effect_is_not():
    full = pmmle.fit(mixed(intercepts, crossed), starts=1)
    test = pmmle.lr_test(pmmle.fit(mixed()), full, draws=4)
    assert (test.method, test.p_value) == ("bootstrap", 0.2)
    assert "p <= 0.2" in repr(test)
    assert "p = 0.4" in repr(LRTest(1.0, 2, 0.4, "bootstrap"))
    assert pmmle.lr_test(pmmle.fit(mixed(intercepts, crossed, x=None)), full).method == "chi2"


def test_errors_of_the_effects_are_hendersons(tmp_path):
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("sd"), shape=12)
        mean = pm.Deterministic("mean", pm.Normal("a") + pm.Normal("b") * X + u[G] + crossed())
        pm.Deterministic("average", u.mean())
        pm.Normal("y", mean, 1, observed=Y)
    fit = pmmle.fit(model, fixed={"sd": 1.5, "sd_v": 0.5})
    design = np.c_[np.ones(60), X, np.eye(12)[G], np.eye(5)[H]]
    cov = np.linalg.inv(design.T @ design + np.diag([0, 0, *[1 / 2.25] * 12, *[4] * 5]))
    fit.save(tmp_path / "fit.nc")
    for errors in fit.latent_se, pmmle.load(tmp_path / "fit.nc").latent_se:
        assert [*errors["u"].values, *errors["v"].values] == approx(np.sqrt(cov.diagonal()[2:]))
        assert errors["mean"].values == approx(np.sqrt(np.diag(design @ cov @ design.T)))
        assert errors["average"].item() == approx(np.sqrt(cov[2:14, 2:14].mean()))


def test_errors_do_not_depend_on_the_spelling_and_draws_have_them():
    def centred():
        return pm.Normal("u", 0, pm.HalfNormal("sd"), shape=12)[G]

    fit, model = pmmle.fit(mixed(centred)), mixed(intercepts)
    other = pmmle.fit(model)
    assert other.latent_se["u"].values == approx(fit.latent_se["u"].values, rel=1e-5)
    tree = other.to_datatree(draws=1500)
    assert tree.posterior["u"].std("draw")[0].values == approx(fit.latent_se["u"].values, rel=0.1)
    predicted = pm.sample_posterior_predictive(tree, model, random_seed=0, progressbar=False)
    fitted = fit.params["a"].item() + fit.params["b"].item() * X + fit.latent["u"].values[G]
    assert predicted.posterior_predictive["y"].mean("draw")[0].values == approx(fitted, abs=0.2)
