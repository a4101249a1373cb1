"""Small inputs on which optimisers report success with a wrong answer."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import stats

import pmmle
from corpus import hard_cases
from corpus.pitfalls import declared

normal, binomial, logistic = (
    partial(declared, declare)
    for declare in (hard_cases.normal, hard_cases.binomial, hard_cases.logistic)
)


def fit_warning(model, match, **options):
    with pytest.warns(pmmle.FitWarning, match=match) as caught:
        fit = pmmle.fit(model, **options)
    assert [warning.filename for warning in caught] == [__file__]
    return fit


def statuses(fit):
    return fit.summary()["status"].to_dict()


@pytest.mark.parametrize(
    "y", [np.random.default_rng(0).normal(5e4, 1e4, 100), 1.7e9 + np.arange(1, 6), [1e-9, 3e-9]]
)
def test_data_far_from_the_prior(y):
    fit, sd = pmmle.fit(normal(y)), np.std(y)
    assert fit.params["mu"] == approx(np.mean(y), abs=1e-6 * sd)
    assert fit.params["sigma"] == approx(sd, rel=1e-9, abs=0)
    assert fit.summary()["se"].to_numpy() == approx(sd / np.sqrt([len(y), 2 * len(y)]), rel=1e-6)
    assert fit.loglik == approx(stats.norm.logpdf(y, np.mean(y), sd).sum())
    assert fit.converged


def test_a_prior_that_shares_the_datas_scale_is_only_a_prior():
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma")
        pm.Normal("y", pm.Normal("mu", 0, sigma), sigma, observed=[9, 10, 11])
    fit = pmmle.fit(model)
    assert fit.summary()["estimate"].to_dict() == approx({"mu": 10, "sigma": 0.81650}, abs=1e-5)
    assert fit.hidden == ()


@pytest.mark.parametrize("power", [2, 3])
def test_a_start_with_no_slope_is_left(power):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") ** power, 1, observed=[3, 4, 5])
    assert pmmle.fit(model, starts=1).params["a"] ** power == approx(4)


def test_errors_are_on_the_natural_scale():
    fit = pmmle.fit(binomial(3, 20))
    assert fit.summary().loc["p", ["estimate", "se"]].tolist() == approx([0.15, 0.07984], abs=1e-5)
    assert fit.confint().loc["p"].tolist() == approx([0.03958, 0.34438], abs=1e-5)


@pytest.mark.parametrize(("successes", "limits"), [(0, [0, 0.14791]), (12, [0.85209, 1])])
def test_a_probability_lands_on_its_boundary(successes, limits):
    fit = fit_warning(binomial(successes, 12), "Boundary: p")
    assert fit.params["p"] == successes / 12
    assert (statuses(fit), fit.converged, fit.n_params) == ({"p": "boundary"}, True, 1)
    assert np.isnan(fit.se["p"])
    assert fit.confint().loc["p"].tolist() == approx(limits, abs=1e-5)


def test_a_priors_bound_is_kept_and_the_rest_keeps_its_error():
    y = np.array([170, 171, 172])
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", -100, 100), pm.HalfNormal("sigma"), observed=y)
    fit = fit_warning(model, "Boundary: mu")
    assert fit.params["mu"] == 100
    assert fit.se["sigma"] == approx(np.sqrt(np.mean((y - 100) ** 2) / 6))


def test_an_unseen_category_is_exactly_zero():
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(4)), observed=[1, 1, 2, 3])
    fit = fit_warning(model, r"Boundary: p\[0\]\.")
    assert fit.params["p"][0] == 0
    assert fit.se["p"].values == approx([np.nan, 0.25, 3**0.5 / 8, 3**0.5 / 8], nan_ok=True)
    assert fit.confint("p[0]").to_numpy()[0] == approx([0, 1 - np.exp(-3.841459 / 8)])


def test_a_support_that_rests_on_the_data():
    y = np.array([1.3, 7.7, 3.0, 2.2])
    with pm.Model() as uniform:
        pm.Uniform("y", 0, pm.HalfNormal("theta"), observed=y)
    fit = fit_warning(uniform, "Boundary: theta")
    assert (fit.params["theta"], fit.converged) == (7.7, True)
    assert fit.confint().loc["theta"].tolist() == approx([7.7, 7.7 * 0.05 ** (-1 / 4)])

    with pm.Model() as pareto:
        pm.Pareto("y", pm.HalfNormal("alpha"), pm.HalfNormal("m"), observed=y)
    fit, alpha = fit_warning(pareto, "Boundary: m", starts=1), 1 / np.log(y / 1.3).mean()
    assert fit.params["m"] == 1.3
    assert fit.summary().loc["alpha"].tolist() == [approx(alpha), approx(alpha / 2), "ok"]


@pytest.mark.parametrize("combine", [lambda a, b: a + b, lambda a, b: a * b])
def test_only_the_combination_is_identified(combine):
    with pm.Model() as model:
        both = pm.Deterministic("both", combine(pm.Normal("a"), pm.Normal("b")))
        pm.Normal("y", both, 1, observed=[1, 2, 3])
    fit = fit_warning(model, "Unidentified: a, b")
    assert statuses(fit) == {"a": "unidentified", "b": "unidentified", "both": "ok"}
    assert (fit.params["both"], fit.se["both"]) == approx((2, 3**-0.5))
    assert (fit.converged, fit.n_params) == (True, 1)
    limits = fit.confint()
    assert limits.loc["both"].tolist() == approx([2 - 1.131586, 2 + 1.131586])
    assert limits.loc["a", "upper"] - limits.loc["a", "lower"] == np.inf


def test_a_collinear_design_spoils_only_its_own_columns():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    with pm.Model() as model:
        mean = np.c_[x, x[:, 0] - 1e3 * x[:, 1]] @ pm.Normal("b", shape=4)
        pm.Normal("y", mean, 1, observed=y)
    fit = fit_warning(model, r"Unidentified: b\[0\], b\[1\], b\[3\]\.")
    assert fit.params["b"][2] == approx(np.linalg.lstsq(x, y)[0][2])
    assert fit.se["b"][2] == approx(np.linalg.inv(x.T @ x)[2, 2] ** 0.5)
    assert fit.n_params == 3


def test_timestamps_are_badly_conditioned_but_identified():
    t = np.arange(20.0)
    y = t + np.random.default_rng(2).normal(size=20)
    with pm.Model() as model:
        line = pm.Normal("a") + pm.Normal("b") * (1.7e9 + t)
        pm.Normal("y", line, pm.HalfNormal("sigma"), observed=y)
    fit, centred = pmmle.fit(model), stats.linregress(t, y)
    se = centred.stderr * np.sqrt(18 / 20)
    assert (fit.params["b"], fit.se["b"]) == approx((centred.slope, se), rel=1e-5)
    half = se * np.sqrt(20 * np.expm1(3.841459 / 20))
    assert fit.confint("b").to_numpy()[0] == approx(centred.slope + np.array([-half, half]), 1e-5)


def test_separation():
    fit = fit_warning(logistic(np.arange(1.0, 7)[:, None], [0, 0, 0, 1, 1, 1]), "Unbounded: a, b")
    assert not fit.converged
    assert np.isnan([fit.aic, fit.bic, *fit.summary()["se"]]).all()
    lower, upper = fit.confint("b").to_numpy()[0]
    assert 0 < lower < 1 < upper == np.inf


def test_quasi_separation_leaves_the_other_slope_its_error():
    rng = np.random.default_rng(1)
    x, group = rng.normal(size=40), np.arange(40) < 6
    y = (rng.random(40) < 0.5) | group
    fit = fit_warning(logistic(np.c_[x, ~group], y), r"Unbounded: a, b\[1\]\.")
    rest = pmmle.fit(logistic(x[6:, None], y[6:]))
    assert fit.summary().loc["b[0]"].tolist() == approx(rest.summary().loc["b[0]"].tolist())


@pytest.mark.parametrize("y", [[5.0, 5.0, 5.0], [0.0, 0.0], [0.1]])
def test_constant_data(y):
    fit = fit_warning(normal(y), "Unbounded: sigma")
    assert fit.params["mu"] == approx(y[0])
    assert not fit.converged
    assert np.isnan([fit.aic, *fit.summary()["se"], *fit.confint().to_numpy().ravel()]).all()


def test_a_shape_runs_to_infinity_when_the_simpler_distribution_fits():
    y = np.random.default_rng(1).binomial(10, 0.5, 50)
    with pm.Model() as counts:
        pm.NegativeBinomial("y", mu=pm.HalfNormal("mu"), alpha=pm.HalfNormal("shape"), observed=y)
    with pm.Model() as tails:
        scale = {"mu": pm.Normal("mu"), "sigma": pm.HalfNormal("sigma")}
        pm.StudentT("y", nu=pm.Gamma("shape", 2, 0.1), **scale, observed=np.linspace(0, 1, 50))
    for model, se in (
        (counts, np.sqrt(y.mean() / 50)),
        (tails, np.linspace(0, 1, 50).std() / 50**0.5),
    ):
        assert fit_warning(model, r"Unbounded: shape\.").se["mu"] == approx(se, rel=1e-4)


def test_a_saturating_curve_on_data_that_never_saturate():
    x = np.arange(1.0, 11)
    with pm.Model() as model:
        curve = pm.Normal("top", 1) * (1 - pt.exp(-pm.HalfNormal("rate") * x))
        pm.Normal("y", curve, 0.3, observed=x + 0.02 * x**2)
    assert not fit_warning(model, "Unbounded: top", starts=1).converged


def test_no_rows():
    with pytest.raises(pmmle.InputError, match="no rows"):
        pmmle.fit(normal(np.array([])))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_cells_are_not_estimated():
    y = np.random.default_rng(3).normal(size=30)
    y[::3] = np.nan
    fit = pmmle.fit(normal(y))
    assert fit.summary()["estimate"].tolist() == approx([np.nanmean(y), np.nanstd(y)])
    assert (fit.n_obs, fit.n_params, fit.hidden) == (20, 2, ("y_unobserved",))
    with pm.Model() as coin:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=np.where(np.isnan(y), y, y > 0.5))
    assert pmmle.fit(coin).params["p"] == approx(np.sum(y > 0.5) / 20)


def test_equal_starts_leave_the_saddle_for_the_em_optimum():
    rng = np.random.default_rng(1)
    heads = rng.binomial(10, np.where(rng.random(100) < 0.4, 0.2, 0.7))
    with pm.Model() as model:
        coins = pm.Binomial.dist(10, pm.Beta("p", 1, 1, shape=2))
        pm.Mixture("y", pm.Dirichlet("w", np.ones(2)), coins, observed=heads)
    w, p = np.array([0.5, 0.5]), np.array([0.3, 0.6])
    for _ in range(500):
        joint = w * stats.binom.pmf(heads[:, None], 10, p)
        share = joint / joint.sum(axis=1, keepdims=True)
        w, p = share.mean(axis=0), heads @ share / (10 * share.sum(axis=0))
    fit = pmmle.fit(model, starts=1)
    assert np.sort(fit.params["p"]) == approx(p)
    assert fit.loglik == approx(np.log(joint.sum(axis=1)).sum())


def test_the_higher_of_two_peaks_is_found():
    y = np.array([-0.1, 0.0, 0.1, 9.8, 9.9, 10.0, 10.1, 10.2])
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("centre", 0, 10), 0.2, observed=y)
    assert pmmle.fit(model, starts=1).params["centre"] == approx(0, abs=0.1)
    fit = pmmle.fit(model)
    assert fit.params["centre"] == approx(10, abs=0.1)
    assert fit.starts["loglik"].max() == approx(fit.loglik)


def test_a_kink_is_a_maximum_too():
    y = np.array([1, 2, 3.5, 7, 20])
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("mu"), pm.HalfNormal("b"), observed=y)
    fit = pmmle.fit(model, starts=1)
    assert fit.summary()["estimate"].tolist() == approx([3.5, np.abs(y - 3.5).mean()])
    assert fit.converged


def test_a_redundant_column_and_separation_together_spare_the_rest():
    rng = np.random.default_rng(4)
    x, group, spared = rng.normal(size=60), np.arange(60) % 2, np.arange(60) < 3
    days = rng.weibull(1.5, 60) * np.exp(5 + x)
    with pm.Model() as model:
        scale = pt.exp(np.c_[np.ones(60), group, 1 - group, spared, x] @ pm.Normal("b", shape=5))
        times = pm.Weibull.dist(pm.HalfNormal("shape"), scale)
        pm.Censored("y", times, None, np.where(spared, days, np.inf), observed=days)
    fit = fit_warning(model, r"Unbounded: b\[3\]\.")
    assert list(statuses(fit).values()) == [*["unidentified"] * 3, "unbounded", "ok", "ok"]


def test_tied_cutpoints_are_a_boundary():
    with pm.Model() as model:
        cuts = pm.Normal("cuts", [-1, 0, 1], transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", 0.0, cuts, observed=[0, 1, 1, 3], compute_p=False)
    fit = fit_warning(model, r"Boundary: cuts\[1\], cuts\[2\]", starts=1)
    assert fit.params["cuts"][1] == fit.params["cuts"][2] == approx(np.log(3))


def test_a_step_function_is_searched():
    t = np.arange(60)
    y = np.random.default_rng(7).poisson(np.where(t < 43, 4, 2))
    with pm.Model() as model:
        rate = pt.switch(t < pm.Uniform("tau", 1, 59), pm.HalfNormal("a"), pm.HalfNormal("b"))
        pm.Poisson("y", rate, observed=y)
    splits = [np.split(y, [k]) for k in range(2, 60)]
    best = max(sum(stats.poisson.logpmf(part, part.mean()).sum() for part in s) for s in splits)
    assert fit_warning(model, "Unidentified: tau").loglik == approx(best)


@pytest.mark.filterwarnings("ignore:Unbounded")
@pytest.mark.parametrize("y", [np.linspace(0, 1, 50), stats.t.ppf(np.linspace(0.01, 0.99, 50), 8)])
def test_the_profile_of_a_shape_is_open_above(y):
    with pm.Model() as model:
        scale = {"mu": pm.Normal("mu"), "sigma": pm.HalfNormal("sigma")}
        pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), **scale, observed=y)
    limits = pmmle.fit(model, starts=1).confint()
    assert 1 < limits.loc["nu", "lower"] < limits.loc["nu", "upper"] == np.inf
    assert np.isfinite(limits.loc[["mu", "sigma"]].to_numpy()).all()


def test_a_location_far_from_its_prior_is_looked_for_among_the_predictors():
    x = np.linspace(400, 700, 120)
    y = 5 + 20 * np.exp(-(((x - 620) / 6) ** 2) / 2) + np.random.default_rng(2).normal(size=120)
    with pm.Model() as model:
        bump = pt.exp(-(((x - pm.Normal("place")) / pm.HalfNormal("width")) ** 2) / 2)
        pm.Normal("y", pm.Normal("base") + pm.HalfNormal("height") * bump, 1, observed=y)
    assert pmmle.fit(model).params["place"] == approx(620, abs=1)


def test_a_probit_that_saturates_beside_a_boundary():
    rng = np.random.default_rng(1)
    x, group = rng.normal(size=60), rng.integers(3, size=60)
    with pm.Model() as model:
        p = pm.math.invprobit(pm.Normal("a", shape=3)[group] + pm.Normal("b") * x)
        pm.Bernoulli("y", p, observed=(rng.logistic(x) > 0) | (group == 2))
        pm.Binomial("k", 12, pm.Beta("p", 1, 1), observed=0)
    fit = fit_warning(model, r"Unbounded: a\[2\]\.")
    assert list(statuses(fit).values()) == ["ok", "ok", "unbounded", "ok", "boundary"]
