"""Ordinary PyTensor operations in a model, some of which have no batched or second derivative."""

import pickle

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from pytensor.graph.op import Op
from pytensor.raise_op import Assert, CheckAndRaise
from pytest import approx
from scipy import optimize, sparse, stats

import pmmle

RNG = np.random.default_rng(0)
# Single precision holds these exactly, so it has the same answers.
X, NOISE = RNG.normal(size=(2, 40)).astype("float32").astype(float)
Y = (1 + 2 * X + NOISE).astype("float32").astype(float)
GROUP = np.arange(40) % 8
GROUPED = (Y + 2 * RNG.normal(size=8)[GROUP]).astype("float32").astype(float)
DESIGN = sm.add_constant(X)


def regression(mean, y=Y):
    with pm.Model() as model:
        pm.Normal("y", mean(), pm.HalfNormal("sigma", 5), observed=y)
    return model


def coefficients(count=2):
    return [pm.Normal(f"b{j}", 0, 5) for j in range(count)]


def assert_least_squares(fit, design=DESIGN, y=Y):
    """Compare estimates, both kinds of error and a profile interval with their formulas."""
    ols, (rows, width) = sm.OLS(y, design).fit(), design.shape
    names, se = [f"b{j}" for j in range(width)], ols.bse * np.sqrt(1 - width / rows)
    assert fit.loglik == approx(ols.llf, abs=1e-9)
    assert fit.summary(names)["estimate"].tolist() == approx(ols.params, abs=1e-7)
    assert fit.summary(names)["se"].tolist() == approx(se, rel=1e-5)
    assert fit.summary(names, method="sandwich")["se"].tolist() == approx(ols.HC0_se, rel=1e-5)
    reach = se[1] * np.sqrt(rows * np.expm1(stats.chi2.ppf(0.95, 1) / rows))
    assert fit.confint("b1").iloc[0].tolist() == approx(ols.params[1] + [-reach, reach], abs=1e-4)


def maximum(loglik, start):
    options = {"xatol": 1e-9, "fatol": 1e-12, "maxiter": 5000, "maxfev": 5000}
    found = optimize.minimize(lambda v: -loglik(*v), start, method="Nelder-Mead", options=options)
    return found.x, -found.fun


@pytest.mark.parametrize("count", [35, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_long_sum(count):
    design, y = RNG.normal(size=(150, count)), RNG.normal(size=150)
    fit = pmmle.fit(regression(lambda: sum(map(pt.mul, coefficients(count), design.T)), y))
    assert_least_squares(fit, design, y)
    assert fit.simulate()["y"].shape == y.shape


@pytest.mark.slow
def test_a_long_product():
    def mean():
        a = pm.Normal("a")
        return pt.mul(X, *(1 + a / k for k in range(30, 64)))

    a = pmmle.fit(regression(mean), starts=1).params["a"].item()
    assert np.prod(1 + a / np.arange(30, 64)) == approx(X @ Y / (X @ X))


class Double(Op):
    """Twice its input, with a derivative that can be built but not run."""

    itypes = otypes = (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(2 * inputs[0])

    def pullback(self, inputs, outputs, slopes):
        return [Broken()(slopes[0])]


class Broken(Double):
    def perform(self, node, inputs, outputs):
        raise NotImplementedError


def line(slope, design=DESIGN):
    def mean():
        b0, b1 = coefficients()
        return b0 + slope(b1) * design[:, 1]

    return mean


def sparse_product():
    return pytensor.sparse.dot(sparse.csr_matrix(DESIGN), pt.stack(coefficients()))


SLOPES = {
    "ifelse": lambda b: pytensor.ifelse(b > 0, b, 3 * b),
    "an assertion": lambda b: Assert("too steep")(b, b < 3, b > -3),
    "an assertion that fails at the start": lambda b: CheckAndRaise(KeyError)(b, b > 1),
    "an assertion in a branch": lambda b: pytensor.ifelse(b > 0, b, Assert()(b, b <= 0)),
}


@pytest.mark.parametrize(
    "mean",
    [*map(line, SLOPES.values()), sparse_product, line(lambda b: Double()(b) / 2)],
    ids=[*SLOPES, "sparse", "a broken derivative"],
)
def test_a_line_however_it_is_written(mean):
    assert_least_squares(pmmle.fit(regression(mean)))


def test_an_assertion_is_a_bound():
    with pytest.warns(pmmle.FitWarning, match="Boundary: b1"):
        fit = pmmle.fit(regression(line(lambda b: pm.Deterministic("d", Assert()(b, b < 1)))))
    assert fit.params["b1"] == approx(1)
    assert fit.params["b0"] == approx(np.mean(Y - X), abs=1e-6)


def test_a_model_that_cannot_be_computed_is_refused():
    with pytest.raises(pmmle.InputError, match="cannot be computed at its start"):
        pmmle.fit(regression(lambda: pm.Normal("b", shape=3)[pm.Data("group", GROUP)]))


@pytest.mark.parametrize("floatX", ["float32", "float64"])
def test_single_precision(floatX):
    with pytensor.config.change_flags(floatX=floatX):
        model = regression(line(lambda b: b, DESIGN.astype("float32")), Y.astype("float32"))
        assert_least_squares(pmmle.fit(model))
    assert_least_squares(pmmle.fit(model))


@pytest.mark.slow
def test_a_loop_in_single_precision():
    def decay():
        def step(new, old, rate):
            return new + rate * old

        start, rate = pt.zeros(()), pm.Uniform("rate", -1, 1)
        return pytensor.scan(
            step, pt.as_tensor(X).astype(rate.dtype), start, rate, return_updates=False
        )

    double = pmmle.fit(regression(decay), backend="python", starts=1)
    with pytensor.config.change_flags(floatX="float32"):
        single = pmmle.fit(regression(decay), backend="python", starts=1)
    assert single.loglik == approx(double.loglik, abs=1e-10)


def effects():
    return pm.Normal("u", 0, pm.HalfNormal("tau", 5), shape=8)


@pytest.mark.parametrize(
    ("mean", "floatX"),
    [
        (lambda: line(lambda b: b)() + effects()[GROUP], "float32"),
        (lambda: line(SLOPES["ifelse"])() + effects()[GROUP], "float64"),
        (
            lambda: line(SLOPES["an assertion that fails at the start"])() + effects()[GROUP],
            "float64",
        ),
        (
            lambda: (
                sparse_product()
                + pytensor.sparse.dot(sparse.csr_matrix(np.eye(8)[GROUP]), effects())
            ),
            "float64",
        ),
    ],
    ids=["float32", "ifelse", "assertion", "sparse"],
)
def test_with_a_random_effect(mean, floatX):
    def loglik(b0, b1, tau, sigma):
        cov = tau**2 * np.equal.outer(GROUP, GROUP) + sigma**2 * np.eye(40)
        return stats.multivariate_normal.logpdf(GROUPED, b0 + b1 * X, cov)

    with pytensor.config.change_flags(floatX=floatX):
        fit = pmmle.fit(regression(mean, GROUPED), starts=1)
        table, limits = fit.summary(["b0", "b1", "tau", "sigma"]), fit.confint("b1").iloc[0]
    best, height = maximum(loglik, [1, 2, 2, 1])
    assert fit.loglik == approx(height, abs=1e-8)
    assert table["estimate"].tolist() == approx(best, abs=1e-5)
    assert np.diff(limits)[0] == approx(2 * 1.96 * table.loc["b1", "se"], rel=0.05)


def test_ifelse_on_a_hidden_variable():
    def mean():
        return pytensor.ifelse(pm.Bernoulli("z", 0.5), pm.Normal("b") * X, pt.zeros(40))

    fit = pmmle.fit(regression(mean), starts=1)
    terms = [
        stats.norm.logpdf(Y, b * X, fit.params["sigma"]).sum() for b in (fit.params["b"].item(), 0)
    ]
    assert fit.loglik == approx(np.logaddexp(*terms) - np.log(2))
    assert fit.params["b"] == approx(X @ Y / (X @ X), rel=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("shape", [(40,), (2, 20)])
def test_an_observed_car_is_a_multivariate_normal(form, shape):
    y = (NOISE + np.roll(NOISE, 1) / 2).reshape(shape)
    w = np.eye(shape[-1], k=1) + np.eye(shape[-1], k=-1)

    def loglik(mu, alpha, tau):
        if abs(alpha) >= 1 or tau <= 0:
            return -np.inf
        cov = np.linalg.inv(tau * (np.diag(w.sum(axis=0)) - alpha * w))
        return np.sum(stats.multivariate_normal.logpdf(y - mu, cov=cov))

    with pm.Model() as model:
        mu, alpha, tau = pm.Normal("mu"), pm.Uniform("alpha", -1, 1), pm.Gamma("tau", 2, 2)
        pm.CAR("y", mu * np.ones(len(w)), form(w), alpha, tau, observed=y)
    fit, (best, height) = pmmle.fit(model), maximum(loglik, [0, 0.5, 1])
    assert fit.loglik == approx(height, abs=1e-8)
    assert fit.summary()["estimate"].tolist() == approx(best, abs=1e-5)
    lower, upper = fit.confint("alpha").iloc[0]
    assert -1 < lower < best[1] < upper < 1


@pytest.mark.parametrize("name", [None, "x"])
def test_shared_data_are_kept_as_fitted(name):
    x, y = pytensor.shared(X, name), pytensor.shared(Y)
    fit = pmmle.fit(regression(line(lambda b: b, pt.stack([x, x], axis=1)), y))
    untouched = pmmle.fit(regression(line(lambda b: b)))
    x.set_value(-X)
    y.set_value(Y + 100)
    assert fit.simulate()["y"] == approx(untouched.simulate()["y"])
    assert_least_squares(pickle.loads(pickle.dumps(fit)))
    assert_least_squares(fit)


def poisson(name, p, observed):
    return pm.Poisson(name, 1 / p, observed=observed)


@pytest.mark.parametrize(
    ("dist", "holder"),
    [
        (poisson, lambda values: pm.Data("counts", values)),
        (poisson, pytensor.shared),
        (pm.Geometric, pt.as_tensor),
        (lambda name, p, **data: pm.Truncated(name, pm.Geometric.dist(p), 1, 9, **data), list),
    ],
)
def test_fractions_are_not_counts(dist, holder):
    def model_of(values):
        with pm.Model() as model:
            dist("y", pm.Beta("p", 1, 1), observed=holder(np.array(values)))
        return model

    with pytest.raises(pmmle.InputError, match=r"y\[1\] = 2.7 is not a whole number"):
        pmmle.fit(model_of([1.0, 2.7, 3.9]))
    assert pmmle.fit(model_of([1.0, 2.0, 3.0])).n_obs == 3
