"""Derivatives by rows and linear predictors, against PyTensor's of the whole graph."""

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import optimize, sparse, special, stats

import pmmle
from benchmarks import mixed, regressions
from corpus import small_fits
from pmmle.graph.analysis.plan import Plan
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.predictors.regression import Regression
from pmmle.graph.program import Options, Program
from pmmle.result import estimate_of

RNG = np.random.default_rng(0)
X, G, Y = RNG.normal(size=(80, 3)), RNG.integers(6, size=80), RNG.poisson(1.5, 80)
ORDERED = pm.distributions.transforms.ordered


def vector(name="b", size=3):
    return pm.Normal(name, shape=size)


def line(name="b"):
    return pm.Normal(f"{name}0") + X @ vector(name)


def positive(name="s", size=None):
    return pm.HalfNormal(name, 2, shape=size)


def normal(mean, spread=None):
    pm.Normal("y", mean, positive() if spread is None else spread, observed=Y)


def classes():
    return pm.Categorical("z", pm.Dirichlet("w", [1, 2]), shape=80)


MODELS = {
    "terms": lambda: normal(pm.Normal("a") * X[:, 0] - pm.Normal("c") / (2 + X[:, 1] ** 2)),
    "row sums": lambda: normal((vector() * X).sum(axis=1)),
    "transposed": lambda: normal(vector() @ X.T),
    "sparse": lambda: normal(
        pytensor.sparse.dot(sparse.csr_matrix(X * (X > 0)), vector()[:, None])[:, 0]
    ),
    "levels": lambda: normal(line() + positive("m", 6)[G] * X[:, 0], positive(size=6)[G]),
    "two predictors": lambda: normal(line(), pt.exp(line("c"))),
    "curve": lambda: normal(positive("top") * pt.tanh(X[:, 0] / positive("half")) ** 2),
    "table": lambda: pm.Poisson(
        "y", positive(size=(20, 1)) * positive("t", 4), observed=Y.reshape(20, 4)
    ),
    "exposure": lambda: pm.Poisson("y", (1 + G) * pt.exp(line()), observed=Y),
    "counts": lambda: pm.NegativeBinomial("y", mu=pt.exp(line()), alpha=positive(), observed=Y),
    "trials": lambda: pm.BetaBinomial("y", alpha=positive(), beta=positive("t"), n=9, observed=Y),
    "probit": lambda: pm.Bernoulli("y", pm.math.invprobit(line()), observed=Y > 1),
    "extra zeros": lambda: pm.ZeroInflatedPoisson(
        "y", pm.math.sigmoid(line("c")), pt.exp(line()), observed=Y
    ),
    "hurdle": lambda: pm.HurdlePoisson("y", pm.Beta("p", 1, 1), pt.exp(line()), observed=Y),
    "censored": lambda: pm.Censored(
        "y", pm.Normal.dist(line(), positive()), 0, 3, observed=Y.clip(0, 3)
    ),
    "ordered": lambda: pm.OrderedLogistic(
        "y", X @ vector(), pm.Normal("c", [0, 1], transform=ORDERED), observed=Y % 3
    ),
    "softmax": lambda: pm.Categorical(
        "y",
        logit_p=pt.concatenate([np.zeros((80, 1)), X @ vector(size=(3, 2))], axis=1),
        observed=Y % 3,
    ),
    "mixture": lambda: pm.NormalMixture(
        "y", pm.Dirichlet("w", [1, 2]), X @ vector(size=(3, 2)), positive(size=2), observed=Y
    ),
    "explicit z": lambda: normal((vector(size=(2, 3))[classes()] * X).sum(axis=1)),
    "summed": lambda: pm.Potential("y", pm.logp(pm.Gumbel.dist(line(), positive()), Y).sum() / 2),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_value_the_gradient_and_the_information(name):
    with pm.Model() as model:
        MODELS[name]()
    likelihood = ModelLikelihood(Plan(Program(model, Options(latent=[]))))
    x, whole = likelihood.program.generic, likelihood.joint
    assert isinstance(likelihood.marginal, Regression)
    (value, slopes), (same, expected) = likelihood.gradient(x), whole.gradient(x)
    assert (value, *slopes) == approx((same, *expected), rel=1e-9, abs=1e-9)
    for ways in np.eye(len(x)), RNG.normal(size=(len(x), 2)):
        assert likelihood.information(x, ways) == approx(
            whole.information(x, ways), rel=1e-7, abs=1e-7
        )


@pytest.mark.parametrize("kind", regressions.KINDS)
def test_a_large_regression_equals_statsmodels(kind):
    x, y = regressions.simulated(kind, 50_000, 3)
    fit = pmmle.fit(regressions.model(kind, x, y))
    theirs = dict(regressions.routes(kind, sm.add_constant(x), y))["newton"]()
    assert fit.params["b"].values == approx(theirs.params[1:4], abs=1e-7)
    assert fit.se["b"].values == approx(theirs.bse[1:4], rel=2e-2 if kind == "Gamma" else 1e-4)


def test_a_rare_level_that_separates_is_found_among_many_rows():
    x, y = regressions.simulated("Logistic", 60_000, 2)
    x[:, 1] = (np.arange(60_000) < 12) * (y == 0)
    with pytest.warns(pmmle.FitWarning, match=r"Unbounded: b\[1\]"):
        fit = pmmle.fit(regressions.model("Logistic", x, y))
    assert fit.status["b"].values.tolist() == ["ok", "unbounded"]


def test_a_sample_of_the_rows_does_not_hide_the_highest_peak():
    rng = np.random.default_rng(1)
    t = rng.uniform(0, 1000, 30_000)
    y = rng.normal(1.2 * np.exp(-((t - 700) ** 2) / 2) + 0.5 * np.sin(2.5 * t / 100))
    with pm.Model() as model:
        wave = pm.Normal("a") * pt.sin(pm.Uniform("omega", 0.1, 5) * t / 100)
        pm.Normal("y", wave, 1, observed=y)
    fit = pmmle.fit(model)
    assert fit.summary()["estimate"].tolist() == approx([0.5, 2.5], abs=0.03)


@pytest.mark.parametrize("kind", ["poisson", "zeros", "crossed", "slopes"])
@pytest.mark.slow
def test_a_large_mixed_model_is_as_without_the_shortcuts(kind, monkeypatch):
    model = mixed.model(kind, mixed.grouped(kind, 24_000, 1200))
    quick = pmmle.fit(model)
    assert "sample" in repr(quick)
    monkeypatch.setattr(ModelLikelihood, "sample", lambda self: None)
    monkeypatch.setattr(ModelLikelihood, "is_dear", False)
    monkeypatch.setattr("pmmle.graph.integrals.rule._DEAR_HESSIAN", np.inf)
    plain = pmmle.fit(model, starts=1)
    ours, theirs = (fit.summary().query("status == 'ok'") for fit in (quick, plain))
    assert quick.loglik == approx(plain.loglik, abs=1e-3)
    assert ((ours["estimate"] - theirs["estimate"]).abs() < 2e-3 * theirs["se"]).all()
    assert ours["se"].tolist() == approx(theirs["se"].tolist(), rel=1e-3)


def test_crossed_factors_past_the_limit_are_refused_before_any_climb(monkeypatch):
    monkeypatch.setattr("pmmle.graph.integrals.elimination.MOST_DENSE", 100)
    monkeypatch.delattr("pmmle.graph.solving.find_peak")
    with pytest.raises(pmmle.InputError, match="crossed factors"):
        pmmle.fit(mixed.model("crossed", mixed.grouped("crossed", 20_000, 500)))


def test_threads_evaluate_while_another_holds_the_lock_for_compiling():
    from concurrent.futures import ThreadPoolExecutor

    from pmmle.graph.backend.compiling import without_c

    with pm.Model() as model:
        MODELS["counts"]()
    estimate = estimate_of(pmmle.fit(model, latent=[], starts=1))
    with ThreadPoolExecutor(1) as pool, without_c():
        value, _ = pool.submit(estimate.likelihood.gradient, estimate.x + 0.01).result(timeout=20)
    assert value < estimate.loglik


def test_a_hurdle_has_exact_slopes_and_the_peak_of_its_two_parts():
    with pm.Model() as model:
        chance, mean, shape = pm.Beta("psi", 1, 1), positive("mu"), positive("alpha")
        y = np.random.default_rng(0).negative_binomial(2, 0.4, 300)
        pm.HurdleNegativeBinomial("y", psi=chance, mu=mean, alpha=shape, observed=y)
    fit = pmmle.fit(model)

    def loss(logs):
        law = stats.nbinom(np.exp(logs[0]), special.expit(logs[0] - logs[1]))
        return -np.sum(law.logpmf(y[y > 0]) - law.logsf(0))

    counts = optimize.minimize(loss, [0, 0], method="Nelder-Mead", tol=1e-10)
    assert fit.loglik == approx(stats.bernoulli.logpmf(y > 0, np.mean(y > 0)).sum() - counts.fun)
    assert [fit.params["alpha"], fit.params["mu"]] == approx(np.exp(counts.x), rel=1e-5)
    assert estimate_of(fit).likelihood.gradient_error < 1e-8


def test_a_censored_row_keeps_its_far_tail_and_a_lone_last_failure_needs_no_search():
    with pytest.warns(pmmle.FitWarning, match="Unbounded: shape"):
        fit = pmmle.fit(small_fits.lone_failure())
    assert len(fit.starts) == 1
    likelihood = estimate_of(fit).likelihood
    x = likelihood.program.coordinates_of({"shape": np.array(9.0), "scale": np.array(1.0)})
    law = stats.weibull_min(9.0)
    assert likelihood.value(x) == approx(law.logsf([1, 2, 3, 4]).sum() + np.log(9 * 5**8) - 5**9)


def test_a_sample_of_many_rows_holds_those_of_a_rare_level():
    rng = np.random.default_rng(0)
    level = rng.integers(2, size=30_000)
    y = level + rng.standard_t(3, len(level))
    level[:11], y[:11] = 2, [-0.5, 0.1, 0.4, 0.9, 19, 19.5, 20, 20.2, 20.6, 21, 21.3]
    with pm.Model() as model:
        pm.StudentT("y", nu=3, mu=pm.Normal("a", shape=3)[level], sigma=positive(), observed=y)
    assert pmmle.fit(model).params["a"].values == approx([0, 1, 20.1], abs=0.1)


@pytest.mark.slow
def test_a_component_of_a_few_rows_among_many_is_found():
    rng = np.random.default_rng(2)
    x, means = rng.normal(size=60_000), rng.choice([0, 6, 7.6], 60_000, p=[0.5, 0.35, 0.15])
    means[:12] = 30
    with pm.Model() as model:
        lines = pm.Normal("a", 0, 10, shape=3) + (pm.Normal("b") * x)[:, None]
        y = means + x + rng.normal(size=len(x))
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), lines, positive(), observed=y)
    assert pmmle.fit(model).params["a"].max() == approx(30, abs=1)
