"""Which variables are hidden, when nothing names them."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pytest import approx

import pmmle
from pmmle.graph.backend.models import initial_values
from pmmle.graph.reading.roles import assign_roles
from pmmle.graph.reading.supports import supports_in

RNG = np.random.default_rng(0)
G, H = np.indices((8, 5)).reshape(2, -1)
T, X = np.linspace(0.1, 4, 40), RNG.normal(size=(40, 3))
Y = RNG.normal(np.sin(2.0 * G) + np.cos(2 * T), 0.5)


def z(size=8, name="z"):
    return pm.Normal(name, shape=size)


def sd(name="sd", size=None):
    return pm.HalfNormal(name, shape=size)


def correlated():
    chol = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.Exponential.dist(1))[0]
    both = z((8, 2)) @ chol.T
    return both[G, 0] + both[G, 1] * T


def by_hand():
    one, other, rho = z(), z(name="w"), pm.Uniform("rho", -1, 1)
    return sd() * one[G] + sd("slope") * (rho * one + pt.sqrt(1 - rho**2) * other)[G] * T


def kernel():
    return sd() ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma("length", 5, 5))


def recursion():
    def step(noise, last, rho, scale):
        return rho * last + scale * noise

    given = [pm.Uniform("rho", -1, 1), sd()]
    return pytensor.scan(step, z(40), pt.zeros(()), given, return_updates=False)


HIDDEN = {
    "scaled": (lambda: (pm.Normal("mu") + sd() * z())[G], ["z"]),
    "scaled by row": (lambda: z()[G] * sd() * T, ["z"]),
    "log scale": (lambda: (z() * pt.exp(pm.Normal("log_sd")))[G], ["z"]),
    "precision": (lambda: (z() / pt.sqrt(pm.Gamma("tau", 1, 1)))[G], ["z"]),
    "one for each row": (lambda: sd() * z(40), ["z"]),
    "dummy columns": (lambda: np.eye(8)[G] @ z() * sd(), ["z"]),
    "a shared scale": (lambda: sd() * (z()[G] + z(5, "w")[H]), ["z", "w"]),
    "one scale, twice": (lambda: (s := sd()) * z()[G] + s * z(5, "w")[H], ["z", "w"]),
    "cholesky": (correlated, ["z"]),
    "cholesky by hand": (by_hand, ["z", "w"]),
    "loadings": (lambda: z(5, "loading")[H] * z()[G], ["z"]),
    "difficulties": (lambda: sd("slope", 5)[H] * (z()[G] - z(5, "difficulty")[H]), ["z"]),
    "slopes of a scaled effect": (lambda: sd("slope", 5)[H] * (sd() * z())[G], ["z"]),
    "zero sum": (lambda: sd() * pm.ZeroSumNormal("z", shape=8)[G], ["z"]),
    "walk": (lambda: pm.Normal("first") + (sd() * z(40)).cumsum(), ["z"]),
    "spline": (lambda: np.vander(T / 4, 6) @ (sd() * z(6)), ["z"]),
    "decaying": (lambda: z()[G] * pt.exp(-sd("rate") * T) * sd(), ["z"]),
    "frailty": (lambda: sd() * pm.Gamma("z", 2, 2, shape=8)[G], ["z"]),
    "horseshoe": (lambda: X @ (z(3) * sd() * pm.HalfCauchy("w", 1, shape=3)), ["z", "w"]),
    "hsgp": (
        lambda: pm.gp.HSGP([12], c=1.5, cov_func=kernel()).prior("f", T[:, None]),
        ["f_hsgp_coeffs"],
    ),
    "gp": (lambda: pm.gp.Latent(cov_func=kernel()).prior("f", T[:, None]), ["f_rotated_"]),
    "recursion": (recursion, ["z"]),
    "regression": (lambda: pm.Normal("a") + X @ z(3), []),
    "levels": (lambda: pm.Normal("a") + 0.5 * z()[G], []),
    "saturation": (lambda: sd("top", 8)[G] * T / (pm.HalfNormal("half", 1e4) + T), []),
    "decay": (lambda: z()[G] * pt.exp(-sd("rate") * T), []),
    "thresholds": (lambda: sd() * (T - z()[G]), []),
    "one scaled use of two": (lambda: (b := z())[G] + sd() * b[G] * T, []),
    "shares": (lambda: sd() * pm.Dirichlet("p", np.ones(8)).cumsum()[G], []),
    "flat": (lambda: sd() * pm.Flat("z", shape=8)[G], []),
    "as many columns as rows": (lambda: RNG.normal(size=(40, 40)) @ z(40), []),
}


def found_in(model):
    start = initial_values(model)
    return [rv.name for rv in assign_roles(model, start, supports_in(model, start)).hidden]


@pytest.mark.parametrize("name", HIDDEN)
def test_what_is_hidden(name):
    mean, hidden = HIDDEN[name]
    with pm.Model() as model:
        pm.Normal("y", mean(), pm.HalfNormal("noise"), observed=Y)
    assert sorted(found_in(model)) == sorted(hidden)


def test_a_scale_that_the_data_see_is_only_in_a_prior():
    with pm.Model() as model:
        pm.Normal("y", X @ (z(3) * (noise := sd())), noise, observed=Y)
    assert found_in(model) == []


def test_with_named_dims_and_in_a_potential():
    with pm.Model(coords={"group": range(8), "row": range(40)}) as named:
        effect = pmd.HalfNormal("sd") * pmd.Normal("z", dims="group")
        index, y = (pmd.as_xtensor(values, dims=["row"]) for values in (G, Y))
        pmd.Normal("y", effect.isel(group=index), 0.8, observed=y)
    with pm.Model() as summed:
        pm.Potential("y", pm.logp(pm.Normal.dist(sd() * z()[G], 0.8), Y).sum())
    one, other = pmmle.fit(named), pmmle.fit(summed)
    assert one.hidden == other.hidden == ("z",)
    assert one.loglik == approx(other.loglik)


@pytest.mark.parametrize("name", ["zero sum", "spline", "hsgp", "gp", "cholesky by hand"])
@pytest.mark.filterwarnings("ignore::pmmle.FitWarning")
@pytest.mark.slow
def test_the_integral_is_the_dense_normals(name):
    from scipy import stats

    with pm.Model() as model:
        mean = HIDDEN[name][0]()
        pm.Normal("y", mean, pm.HalfNormal("noise"), observed=Y)
    fit = pmmle.fit(model, starts=1)
    effects = [model[name] for name in fit.hidden]
    given = {rv: fit.params[rv.name].values for rv in model.free_RVs if rv not in effects}
    given |= {rv: np.zeros(fit.latent[rv.name].shape) for rv in effects}
    function = pytensor.function(list(given), mean, mode="FAST_COMPILE", on_unused_input="ignore")
    units = ((rv, unit) for rv in effects for unit in np.eye(given[rv].size))
    loadings = np.column_stack([function(*(given | {rv: unit}).values()) for rv, unit in units])
    if name == "zero sum":
        loadings -= loadings.mean(axis=1, keepdims=True)
    cov = loadings @ loadings.T + float(fit.params["noise"]) ** 2 * np.eye(40)
    assert fit.loglik == approx(stats.multivariate_normal.logpdf(Y, cov=cov), abs=1e-6)
    assert "exactly" in repr(fit)


def measured(rows):
    rng = np.random.default_rng(1)
    truth = rng.normal(size=rows)
    with pm.Model() as model:
        x_true = pm.Normal("x_true", shape=rows)
        pm.Normal("x", x_true, 0.5, observed=rng.normal(truth, 0.5))
        pm.Normal("y", pm.Normal("b") * x_true, 1, observed=rng.normal(2 * truth))
    return model


def test_a_value_for_each_row_is_a_question():
    with pytest.raises(pmmle.InputError, match=r"latent=\['x_true'\].*latent=\[\]"):
        pmmle.fit(measured(30))
    assert pmmle.fit(measured(30), latent=["x_true"]).n_params == 1
    assert pmmle.fit(measured(30), latent=[], starts=1).n_params == 31
    assert found_in(measured(29)) == []


def test_the_question_keeps_the_other_hidden_variables_and_needs_a_shared_parameter():
    with pm.Model() as model:
        pm.Normal("y", z(40, "own") + sd() * z()[G], 1, observed=Y)
    with pytest.raises(pmmle.InputError, match=r"latent=\['z', 'own'\].*latent=\['z'\]"):
        pmmle.fit(model)
    with pm.Model() as saturated:
        pm.Normal("y", z(40), 1, observed=Y)
    assert found_in(saturated) == []
