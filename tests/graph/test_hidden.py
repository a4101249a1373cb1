"""Hidden variables against brute force and dense linear algebra."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import optimize, special, stats

import pmmle
from corpus import hard_cases
from corpus.pitfalls import declared


def assert_is_maximum(fit, loglik, names):
    """Check the fit's height and place against an independent log-likelihood."""
    at = np.array([float(fit.params[name]) for name in names])
    assert fit.loglik == approx(loglik(*at), abs=1e-7)
    polished = optimize.minimize(lambda values: -loglik(*values), at, method="Nelder-Mead")
    assert -polished.fun < fit.loglik + 1e-7
    assert fit.converged


@pytest.mark.slow
def test_explicit_dice_equal_the_mixture():
    rng = np.random.default_rng(1)
    rolls = rng.multinomial(10, rng.dirichlet(np.full(6, 2), 3)[rng.integers(3, size=150)])
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=150)
        pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones((3, 6)))[z], observed=rolls)
    fit, mixture = pmmle.fit(model), pmmle.fit(pmmle.Mixture(pmmle.Multinomial(), 3), rolls)
    assert (fit.loglik, fit.bic) == approx((mixture.loglik, mixture.bic), abs=1e-6)
    order = np.argsort(-fit.params["w"].values)
    assert fit.latent["z"].values[:, order] == approx(mixture.predict_proba(rolls), abs=1e-4)
    assert fit.se["p"].values[order] == approx(mixture.se["p"].values, rel=1e-4)
    assert fit.hidden == ("z",)


@pytest.mark.parametrize(
    "is_late",
    [
        lambda t, tau: t >= tau,
        lambda t, tau: tau < t,
        lambda t, tau: 1 - (tau >= t),
        lambda t, tau: (t > tau) * (t < tau + 9),
    ],
)
def test_a_change_point_equals_brute_force(is_late):
    t = np.random.default_rng(0).permutation(30) // 2 * 2
    y = np.random.default_rng(1).poisson(np.where(t < 12, 2, 5))
    with pm.Model() as model:
        late = is_late(pt.as_tensor(t), pm.DiscreteUniform("tau", 0, 30))
        pm.Poisson("y", pt.switch(late, pm.HalfNormal("b"), pm.HalfNormal("a")), observed=y)

    def joint(a, b):
        rates = np.where(is_late(t, np.arange(31)[:, None]), b, a)
        return stats.poisson.logpmf(y, rates).sum(axis=1) - np.log(31)

    fit = pmmle.fit(model)
    assert_is_maximum(fit, lambda a, b: special.logsumexp(joint(a, b)), "ab")
    posterior = special.softmax(joint(float(fit.params["a"]), float(fit.params["b"])))
    assert fit.latent["tau"].values == approx(posterior)


def test_a_change_point_among_many_rows():
    t = np.arange(20_000)
    y = np.where(t < 7_000, 0.0, 9.0)
    with pm.Model() as model:
        after = pm.DiscreteUniform("tau", 0, len(t)) <= t
        pm.Normal("y", pt.switch(after, pm.Normal("b"), 0), 1, observed=y)
    fit = pmmle.fit(model, starts=1)
    assert (fit.params["b"], fit.latent["tau"].idxmax()) == (approx(9), 7_000)


def test_states_by_group_and_two_variables_that_share_rows():
    rng = np.random.default_rng(2)
    group, x = rng.integers(12, size=60), rng.integers(2, size=60)
    y = rng.normal(3 * (group % 2) + 2 * x * (group % 3))
    with pm.Model() as model:
        w, a, b = pm.Beta("w", 1, 1), pm.Normal("a", 1), pm.Normal("b", 1)
        on = pm.Bernoulli("on", w, shape=14)
        level = pm.DiscreteUniform("level", 0, 2, shape=13)
        pm.Normal("y", a * on[group] + b * x * level[group], 1, observed=y)

    def loglik(w, a, b):
        terms = [
            np.bincount(group, stats.norm.logpdf(y, a * on + b * x * level))
            + stats.bernoulli.logpmf(on, w)
            for on, level in itertools.product(range(2), range(3))
        ]
        return (special.logsumexp(terms, axis=0) - np.log(3)).sum()

    assert_is_maximum(pmmle.fit(model, starts=1), loglik, "wab")


def test_a_few_indicators_that_every_row_sees():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(20, 3))
    y = rng.normal(x[:, 0])
    with pm.Model() as model:
        chosen = pm.Bernoulli("chosen", 0.5, shape=3)
        pm.Normal("y", pm.Normal("b", 1) * (x @ chosen), 1, observed=y)
    means = np.array(list(itertools.product([0, 1], repeat=3))) @ x.T

    def loglik(b):
        return special.logsumexp(stats.norm.logpdf(y, b * means).sum(axis=1)) - np.log(8)

    assert_is_maximum(pmmle.fit(model, starts=1), loglik, "b")


def intercepts(y):
    return declared(hard_cases.intercepts, y)


def test_random_intercepts():
    model = intercepts([1, 3, 4, 6, 7, 9, 10, 12])
    fit = pmmle.fit(model)
    assert fit.summary()["estimate"].tolist() == approx([6.5, 10.25**0.5, 2**0.5])
    assert (fit.loglik, fit.n_params, fit.hidden) == (approx(-18.9648, abs=1e-4), 3, ("u",))
    assert fit.latent["u"].values == approx(6.5 + np.array([-4.5, -1.5, 1.5, 4.5]) * 10.25 / 11.25)
    flat = pmmle.flat(model)
    assert [rv.owner.op.name == "normal" for rv in flat.free_RVs] == [False, False, True, False]

    null = pmmle.fit(model, fixed={"between": 0}, starts=1)
    assert null.loglik == approx(stats.norm.logpdf([1, 3, 4, 6, 7, 9, 10, 12], 6.5, 3.5).sum())
    assert pmmle.lr_test(null, fit).method == "chi2_mixture"


def test_many_groups_have_a_closed_form():
    rng = np.random.default_rng(7)
    y = rng.normal(rng.normal(50, 3, (600, 1)), 1, (600, 2))
    fit, within = pmmle.fit(intercepts(y.ravel())), y.var(axis=1, ddof=1).mean()
    variances = [y.mean(axis=1).var() - within / 2, within]
    assert fit.summary()["estimate"].tolist() == approx([y.mean(), *np.sqrt(variances)])


def test_a_group_variance_of_zero():
    with pytest.warns(pmmle.FitWarning, match="Boundary: between"):
        fit = pmmle.fit(intercepts([1, 12, 4, 10, 7, 9, 3, 6]), starts=1)
    assert (fit.params["between"], fit.converged, fit.n_params) == (0, True, 3)
    assert fit.se["mu"] == approx(3.5 / 8**0.5)


def same(labels):
    return labels[:, None] == labels


@pytest.mark.parametrize("design", ["nested", "crossed", "zero-sum"])
def test_linear_gaussian_models_are_exact(design):
    rng = np.random.default_rng(4)
    inner = rng.integers(12, size=60)
    outer = inner // 3 if design == "nested" else rng.integers(4, size=60)
    y = rng.normal(np.array([-3, 0, 2, 5])[outer] + 2 * rng.normal(size=12)[inner])
    pattern = same(outer) - 1 / 4 * (design == "zero-sum")
    with pm.Model() as model:
        a, b, s = map(pm.HalfNormal, "abs")
        if design == "zero-sum":
            first = pm.ZeroSumNormal("first", a, shape=4)
        else:
            first = pm.Normal("first", 0, a, shape=4)
        if design == "nested":
            mean = pm.Normal("second", first[np.arange(12) // 3], b)[inner]
        else:
            mean = first[outer] + pm.Normal("second", 0, b, shape=12)[inner]
        pm.Normal("y", mean, s, observed=y)

    def loglik(a, b, s):
        own = a**2 * pattern
        return stats.multivariate_normal.logpdf(y, cov=own + b**2 * same(inner) + s**2 * np.eye(60))

    fit = pmmle.fit(model, starts=1)
    assert_is_maximum(fit, loglik, "abs")
    assert "exactly" in repr(fit)


def slopes(y, x, group):
    with pm.Model() as model:
        chol, corr, sds = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.Exponential.dist(1))
        for name, value in ("a", sds[0]), ("b", sds[1]), ("r", corr[0, 1]):
            pm.Deterministic(name, value)
        u = pm.MvNormal("u", [0, 0], chol=chol, shape=(group.max() + 1, 2))
        pm.Normal("y", u[group, 0] + u[group, 1] * x, 1, observed=y)
    return model


@pytest.mark.slow
def test_correlated_slopes():
    rng = np.random.default_rng(5)
    group, x = np.repeat(np.arange(10), 5), rng.normal(size=50)
    u = rng.multivariate_normal([0, 0], [[4, 2], [2, 4]], 10)
    y = rng.normal(u[group, 0] + u[group, 1] * x)

    def loglik(a, b, r):
        within = a**2 + r * a * b * (x[:, None] + x) + b**2 * np.outer(x, x)
        return stats.multivariate_normal.logpdf(y, cov=same(group) * within + np.eye(50))

    assert_is_maximum(pmmle.fit(slopes(y, x, group), starts=1), loglik, "abr")
    with pytest.warns(pmmle.FitWarning, match=r"Boundary: chol\[2\]"):
        fit = pmmle.fit(slopes(u[group, 0] * (1 + x), x, group), starts=1)
    assert (fit.params["r"], fit.status["r"], fit.converged) == (approx(1), "boundary", True)


def test_an_effect_that_is_not_normal():
    y = np.random.default_rng(6).negative_binomial(3, 0.1, 40)
    with pm.Model() as model:
        pm.Poisson(
            "y", pm.Gamma("rate", pm.HalfNormal("a"), pm.HalfNormal("b"), shape=40), observed=y
        )

    def loglik(a, b):
        # On the log scale, Laplace's method is Stirling's formula for the gamma integral.
        k = y + a
        stirling = (k - 0.5) * np.log(k) - k + np.log(2 * np.pi) / 2 - special.gammaln(k)
        return np.sum(stats.nbinom.logpmf(y, a, b / (1 + b)) + stirling)

    fit = pmmle.fit(model, starts=1, integration="laplace")
    assert_is_maximum(fit, loglik, "ab")
    assert "approximate" in repr(fit)


def test_what_cannot_be_held_or_integrated_is_refused():
    with pytest.raises(pmmle.InputError, match="only part of the hidden variable 'u'"):
        pmmle.fit(intercepts([1, 3, 4, 6]), fixed={"u[0]": 0})
    with pm.Model() as lasso:
        pm.Normal("y", pm.Laplace("b", 0, pm.HalfNormal("t"), shape=2), 1, observed=[1, 2])
    with pytest.raises(pmmle.InputError, match="'b' has a corner"):
        pmmle.fit(lasso)


def test_a_model_with_nothing_but_a_hidden_count():
    with pm.Model() as model:
        pm.DiscreteUniform("serials", 1, pm.DiscreteUniform("tanks", 1, 99), observed=[19, 60])
    fit = pmmle.fit(model, latent=["tanks"])
    assert (fit.n_params, fit.latent["tanks"].idxmax()) == (0, 60)
    assert fit.loglik == approx(np.log(np.sum(1 / np.arange(60, 100) ** 2) / 99))
    assert pmmle.fit(model, fixed={"tanks": 70}).loglik == approx(-2 * np.log(70))
    with pytest.raises(pmmle.InputError, match="does not allow"):
        pmmle.fit(model, fixed={"tanks": 100})


def test_a_prediction_is_no_parameter_and_an_indicator_has_no_error():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Deterministic("is_positive", mu > 0)
        pm.Normal("y", mu, 1, observed=[1, 2])
        pm.Normal("next", mu, 1)
    fit = pmmle.fit(model)
    assert (fit.hidden, fit.n_params) == (("next",), 1)
    assert np.isnan([fit.se["is_positive"], *fit.confint().loc["is_positive"]]).all()


def markov_chain():
    state = pm.Bernoulli("z", 0.5)
    for step in range(40):
        state = pm.Bernoulli(f"z{step}", 0.2 + 0.6 * state)
    return state


def neighbours():
    z = pm.Bernoulli("z", 0.5, shape=50)
    return z[1:] + z[:-1]


@pytest.mark.parametrize("hidden", [markov_chain, neighbours, lambda: pm.Poisson("z", 3)])
def test_what_cannot_be_summed_is_refused_by_name(hidden):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * hidden(), 1, observed=np.ones(49))
    with pytest.raises(pmmle.InputError, match=r"'z'.* cannot be summed out"):
        pmmle.fit(model)
