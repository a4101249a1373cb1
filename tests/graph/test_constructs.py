"""All that PyMC users write, through `fit` and through `flat`."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from pymc.distributions.transforms import ordered
from pytensor.compile.ops import wrap_py
from pytest import approx
from scipy import optimize, special, stats

import pmmle

ROWS = np.random.default_rng(0).multivariate_normal([1, 2], [[1, 0.6], [0.6, 2]], 40)
X, Y = ROWS.T


def best(negative_loglik, start):
    options = {"xatol": 1e-10, "fatol": 1e-13}
    return optimize.minimize(negative_loglik, start, method="Nelder-Mead", options=options).x


def positive():
    pm.Exponential("y", pm.Gamma("answer", 9, 1), observed=Y**2)
    return 1 / np.mean(Y**2)


def untransformed():
    pm.Poisson("y", pm.HalfNormal("answer", default_transform=None, initval=2.0), observed=[1, 4])
    return 2.5


def simplex():
    pm.Multinomial(
        "y", 10, pm.Dirichlet("answer", [[5, 1, 1]] * 2), observed=[[2, 3, 5], [8, 1, 1]]
    )
    return [[0.2, 0.3, 0.5], [0.8, 0.1, 0.1]]


def cutpoints():
    cuts = pm.Normal("answer", [-1, 0, 1], transform=ordered)
    pm.OrderedLogistic("y", 0.0, cuts, observed=[0, 0, 1, 1, 1, 2, 3, 3], compute_p=False)
    return special.logit(np.array([2, 5, 6]) / 8)


def ordered_shares():
    p = pm.Beta("answer", 2, 2, shape=2, transform=ordered, initval=[0.4, 0.6])
    pm.Binomial("y", 10, p, observed=[1, 7])
    return [0.1, 0.7]


def zero_sum():
    pm.Normal("y", pm.Normal("m") + pm.ZeroSumNormal("answer", shape=3), 1, observed=[1, 3, 8])
    return [-3, -1, 4]


def lkj_covariance():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=4, sd_dist=pm.Exponential.dist(5))
    pm.MvNormal("y", pm.Normal("mu", shape=2), chol=chol, observed=ROWS)
    pm.Deterministic("answer", chol @ chol.T)
    return np.cov(ROWS.T, ddof=0)


def wishart():
    pm.MvNormal("y", [0, 0], pm.Wishart("answer", nu=9, V=np.eye(2)), observed=ROWS)
    return ROWS.T @ ROWS / len(ROWS)


def correlation():
    chol = pm.LKJCorr("chol", n=2, eta=9)
    pm.MvNormal("y", [0, 0], chol=chol, observed=stats.zscore(ROWS))
    pm.Deterministic("answer", chol @ chol.T)
    return np.corrcoef(ROWS.T)


def dependent_bounds():
    low = pm.Normal("low")
    pm.Normal("y", pt.stack([low, pm.Uniform("answer", low, 10)]), 1, observed=[1, 2.5])
    return 2.5


def truncated():
    pm.Truncated("y", pm.Normal.dist(pm.Normal("answer"), 1), lower=0, observed=X[X > 0])
    return best(lambda mu: -stats.truncnorm.logpdf(X[X > 0], -mu, np.inf, mu).sum(), 1.0)[0]


def censored_gamma():
    y = np.minimum(Y**2, 8)
    pm.Censored("y", pm.Gamma.dist(pm.HalfNormal("answer"), 0.3), lower=None, upper=8, observed=y)
    data = stats.CensoredData(y[y < 8], right=y[y == 8])
    return stats.gamma.fit(data, floc=0, fscale=1 / 0.3)[0]


def angles():
    pm.VonMises("y", pm.VonMises("answer", 0, 1), pm.HalfNormal("kappa"), observed=X / 2)
    return stats.circmean(X / 2)


def custom_density():
    pm.CustomDist(
        "y", pm.Normal("answer"), logp=lambda y, m: pm.logp(pm.Normal.dist(m), y), observed=Y
    )
    return Y.mean()


def custom_generator():
    def shifted(mu, size):
        return 1 + pt.exp(pm.Normal.dist(mu, size=size))

    pm.CustomDist("y", pm.Normal("answer"), dist=shifted, observed=1 + np.exp(Y))
    return Y.mean()


def potential():
    pm.Potential("weighted", X**2 * pm.logp(pm.Normal.dist(pm.Normal("answer")), Y))
    return np.average(Y, weights=X**2)


def two_samples():
    mu = pm.Normal("answer")
    pm.Normal("x", mu, 1, observed=pm.Data("first", X))
    pm.Normal("y", mu, 2, observed=Y)
    return (X.mean() + Y.mean() / 4) / 1.25


def named_dims():
    pm.modelcontext(None).add_coords({"row": range(40), "column": ["x", "y"]})
    rows = pmd.Data("rows", ROWS, dims=("row", "column"))
    mean = pmd.Normal("m") + pmd.ZeroSumNormal("answer", core_dims="column", dims="column")
    pmd.Normal("y", mean, pmd.HalfNormal("sigma"), observed=rows, dims=("row", "column"))
    return ROWS.mean(axis=0) - ROWS.mean()


CONSTRUCTS = [
    *(positive, untransformed, simplex, cutpoints, ordered_shares, zero_sum, lkj_covariance),
    *(wishart, correlation, dependent_bounds, truncated, censored_gamma, custom_density),
    *(custom_generator, potential, two_samples, named_dims, angles),
]


@pytest.mark.parametrize("declare", CONSTRUCTS)
def test_fit(declare):
    with pm.Model() as model:
        expected = np.array(declare())
    fit = pmmle.fit(model, starts=1)
    assert fit.params["answer"].values == approx(
        expected, rel=1e-4 if declare is censored_gamma else 1e-7
    )
    assert fit.converged


@pytest.mark.parametrize("declare", [c for c in CONSTRUCTS if c is not censored_gamma])
def test_find_map_under_flat_priors(declare):
    with pm.Model() as model:
        expected = np.array(declare())
    before = model.str_repr(), dict(model.rvs_to_initial_values)
    flat = pmmle.flat(pmmle.flat(model))
    options = {"jitter": False, "return_inferencedata": True, "progressbar": False}
    with pmmle.graph.backend.compiling.without_c():
        mode = pm.find_MAP(
            model=flat, compile_kwargs={"mode": "FAST_COMPILE"}, ftol=1e-15, **options
        )
    assert mode.posterior["answer"].values[0, 0] == approx(expected, abs=1e-4)
    assert (model.str_repr(), dict(model.rvs_to_initial_values)) == before
    assert (set(flat.named_vars), flat.coords) == (set(model.named_vars), model.coords)


def test_flat_priors_are_flat_on_the_natural_scale():
    with pm.Model() as model:
        pm.Binomial("y", 20, pm.Beta("p", 50, 50), observed=3)
    with pmmle.graph.backend.compiling.without_c():
        options = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False}
        draws = pm.sample(
            1000, tune=300, chains=1, random_seed=1, model=pmmle.flat(model), **options
        )
    assert draws.posterior["p"].mean() == approx(4 / 22, abs=0.015)


def test_names_dims_and_order_are_the_models():
    with pm.Model(coords={"term": ["age", "$"], "row": range(40)}) as model:
        sigma, b = pm.HalfNormal("sigma"), pm.Normal("b", dims="term")
        mean = pm.Deterministic("mean", np.c_[X, X**2] @ b, dims="row")
        pm.Normal("y", mean, pm.Deterministic("twice", 2 * sigma), observed=Y, dims="row")
    fit, ols = pmmle.fit(model), sm.OLS(Y, np.c_[X, X**2]).fit()
    assert list(fit.summary().index) == ["sigma", "b[age]", "b[$]", "twice"]
    assert fit.params["b"].sel(term="$") == approx(ols.params[1])
    assert fit.se["twice"] == approx(2 * fit.se["sigma"])
    assert fit.se["mean"].values == approx(ols.get_prediction().se_mean * np.sqrt(38 / 40))
    assert len(fit.summary("mean")) == 40


def test_a_penalty_can_be_dropped():
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Normal("y", mu, 1, observed=[9, 10, 11])
        pm.Potential("ridge", -(mu**2) / 2)
    counted, dropped = pmmle.fit(model), pmmle.fit(model, drop=["ridge"])
    assert (counted.params["mu"], dropped.params["mu"]) == approx((7.5, 10))
    assert (counted.potentials, dropped.potentials) == (("ridge",), ())
    assert not pmmle.flat(model, drop=["ridge"]).potentials


def test_a_model_with_no_gradient():
    black_box = wrap_py([pt.dscalar], [pt.dscalar])(lambda value: np.asarray(value**3))
    with pm.Model() as model:
        mean = pm.Deterministic("mean", black_box(pm.Normal("root", 1)))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=1000 * Y)
    fit = pmmle.fit(model, starts=1)
    assert fit.params["root"] == approx(np.cbrt(1000 * Y.mean()), rel=1e-7)
    assert fit.se["mean"] == approx(1000 * Y.std() / np.sqrt(40), rel=1e-4)


def test_a_bambi_model():
    import bambi

    table = pd.DataFrame({"count": np.floor(Y**2).astype(int), "x": X})
    model = bambi.Model("count ~ x", table, family="poisson", center_predictors=False)
    model.build()
    fit = pmmle.fit(model.backend.model)
    glm = sm.GLM(table["count"], sm.add_constant(X), sm.families.Poisson()).fit()
    found = fit.summary(["Intercept", "x"])
    assert found[["estimate", "se"]].to_numpy() == approx(np.c_[glm.params, glm.bse], rel=1e-5)


def test_a_time_series_counts_its_values():
    with pm.Model() as model:
        pm.AR("y", pm.Normal("rho", shape=1), init_dist=pm.Normal.dist(), observed=Y)
    fit = pmmle.fit(model, starts=1)
    assert (fit.params["rho"].item(), fit.n_obs) == (approx(Y[1:] @ Y[:-1] / (Y[:-1] @ Y[:-1])), 40)


def test_many_parameters():
    y = np.random.default_rng(1).normal(np.arange(300) * 1e3, 1, (4, 300))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=300), pm.HalfNormal("sigma"), observed=y)
    fit = pmmle.fit(model)
    assert fit.params["mu"].values == approx(y.mean(axis=0), abs=1e-7)
    assert fit.se["mu"].values == approx(np.sqrt(y.var(axis=0).mean() / 4))


def test_the_compiled_back_end_agrees():
    with pm.Model() as model:
        positive()
    numpy, numba = (pmmle.fit(model, backend=name).summary() for name in ("python", "numba"))
    pd.testing.assert_frame_equal(numpy, numba, rtol=1e-6)


def test_a_fit_answers_for_the_data_that_it_saw():
    x, y = X.copy(), Y.copy()
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * x + pm.Data("shift", 0.0), 1, observed=y)
    fit, untouched = pmmle.fit(model), pmmle.fit(model).confint()
    x[:], y[:] = 1, 2
    model.set_data("shift", 9.0)
    pd.testing.assert_frame_equal(fit.confint(), untouched)
