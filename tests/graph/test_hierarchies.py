"""Hierarchical models with no hints, against R's answers and closed forms."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import optimize, special, stats

import pmmle
from corpus.hierarchies import expected, hierarchy


@pytest.mark.reference("random_effects")
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.slow
def test_reference(case, centred):
    model, options, read = hierarchy(case, centred)
    fit = pmmle.fit(model, **options)
    assert (fit.loglik, fit.n_params) == approx((case["loglik"], case["n_params"]), abs=5e-4)
    assert read(fit) == approx(expected(case), rel=5e-4)
    assert ("approximate" in repr(fit)) == (case["integral"] == "laplace")


def test_plain_laplace_is_lme4s_and_quadrature_has_its_errors(load_case):
    case = load_case("toenail")
    model, _, read = hierarchy(case, centred=False)
    plain, exact = pmmle.fit(model, integration="laplace"), pmmle.fit(model)
    assert plain.loglik == approx(case["laplace"]["loglik"], abs=1e-4)
    assert read(plain) == approx(expected(case["laplace"]), rel=1e-3)
    assert [exact.se["a"], *exact.se["b"]] == approx(list(case["se"].values()), rel=2e-3)
    assert "quadrature" in repr(exact)


def maximum(loglik, start):
    found = optimize.minimize(
        lambda logs: -loglik(*np.exp(logs)), np.log(start), method="Nelder-Mead", tol=1e-9
    )
    return -found.fun, np.exp(found.x)


def check(fit, loglik, names):
    """Compare with the maximum of an independent likelihood of positive parameters."""
    estimates = [fit.params[name].item() for name in names]
    height, place = maximum(loglik, estimates)
    assert (fit.converged, fit.n_params) == (True, len(names))
    assert fit.loglik == approx(height, abs=1e-3)
    assert estimates == approx(place, rel=1e-3)


@pytest.mark.parametrize("shape", [0.15, 2.0])
@pytest.mark.parametrize("centred", [True, False])
def test_poisson_gamma_is_the_negative_binomial(shape, centred):
    y = np.random.default_rng(0).negative_binomial(shape, shape / (shape + 3), 400)
    with pm.Model() as model:
        mu, a = pm.HalfNormal("mu", 5), pm.Exponential("a", 1)
        rate = (
            pm.Gamma("g", a, a / mu, shape=400) if centred else mu * pm.Gamma("g", a, a, shape=400)
        )
        pm.Poisson("y", rate, observed=y)
    check(
        pmmle.fit(model), lambda mu, a: stats.nbinom.logpmf(y, a, a / (a + mu)).sum(), ["mu", "a"]
    )


@pytest.mark.parametrize("shapes", [(0.3, 0.5), (3, 7)])
def test_binomial_beta_is_the_beta_binomial(shapes):
    rng = np.random.default_rng(1)
    n = rng.integers(5, 20, 150)
    y = rng.binomial(n, rng.beta(*shapes, 150))
    with pm.Model() as model:
        p = pm.Beta("p", pm.HalfNormal("a", 5), pm.HalfNormal("b", 5), shape=150)
        pm.Binomial("y", n, p, observed=y)
    check(pmmle.fit(model), lambda a, b: stats.betabinom.logpmf(y, n, a, b).sum(), "ab")


GROUP = np.repeat(np.arange(25), 4)
X = np.random.default_rng(2).normal(size=100)
COUNTS = np.random.default_rng(3).poisson(np.exp(0.5 + np.sin(3.0 * GROUP) + np.cos(GROUP) * X))


def test_student_t_effects():
    with pm.Model() as model:
        effect = pm.HalfNormal("sd") * pm.StudentT("z", 3, shape=25)
        pm.Poisson("y", pm.HalfNormal("rate") * pt.exp(effect[GROUP]), observed=COUNTS)
    grid = np.linspace(-40, 12, 2601)

    def loglik(sd, rate):
        rows = stats.poisson.logpmf(COUNTS[:, None], rate * np.exp(grid))
        joint = rows.reshape(25, 4, -1).sum(axis=1) + stats.t.logpdf(grid, 3, scale=sd)
        return np.sum(special.logsumexp(joint, axis=1) + np.log(0.02))

    check(pmmle.fit(model), loglik, ["sd", "rate"])


def test_two_effects_in_a_group():
    with pm.Model() as model:
        level, slope = (pm.Normal(f"u{n}", 0, pm.HalfNormal(n), shape=25)[GROUP] for n in "ab")
        pm.Poisson("y", pm.HalfNormal("rate") * pt.exp(level + slope * X), observed=COUNTS)
    one, other = np.indices((49, 49)).reshape(2, -1) / 5 - 4.8

    def loglik(a, b, rate):
        logs = np.log(rate) + a * one + b * other * X[:, None]
        rows = COUNTS[:, None] * logs - np.exp(logs) - special.gammaln(COUNTS[:, None] + 1)
        joint = rows.reshape(25, 4, -1).sum(axis=1) + stats.norm.logpdf([one, other]).sum(axis=0)
        return np.sum(special.logsumexp(joint, axis=1) + np.log(0.04))

    fit = pmmle.fit(model)
    check(fit, loglik, ["a", "b", "rate"])
    again = pickle.loads(pickle.dumps(fit))
    assert again.confint("a").to_numpy() == approx(fit.confint("a").to_numpy())


@pytest.fixture(scope="module")
def crossed():
    """A 12 × 2 × 3 table of yes and no, with its exact likelihood: a grid within a grid."""
    rng = np.random.default_rng(5)
    person, item, _ = np.indices((12, 3, 2)).reshape(3, -1)
    y = rng.random(72) < special.expit(0.5 + 2.5 * rng.normal(size=12)[person] + 1.5 * (item - 1))
    with pm.Model() as model:
        odds = pm.Normal("a") + pm.HalfNormal("person") * pm.Normal("z", shape=12)[person]
        odds += pm.Normal("v", 0, pm.HalfNormal("item"), shape=3)[item]
        pm.Bernoulli("y", logit_p=odds, observed=y)
    (inner, near), (outer, far) = (special.roots_hermitenorm(n) for n in (61, 17))
    successes = y.reshape(12, 3, 2).sum(axis=2)

    def loglik(a, person, item):
        odds = a + person * inner + item * outer[:, None]
        cells = np.exp(successes[..., None, None] * odds - 2 * np.logaddexp(0, odds))
        people = np.einsum("paq,pbq,pcq,q->pabc", *np.moveaxis(cells, 1, 0), near / near.sum())
        return np.log(np.einsum("abc,a,b,c", people.prod(axis=0), *[far / far.sum()] * 3))

    found = optimize.minimize(lambda p: -loglik(*p), [0.5, 2, 1], method="Nelder-Mead", tol=1e-6)
    return model, -found.fun, found.x


@pytest.mark.parametrize("seed", range(3))
def test_the_corrected_fit_is_nearer_than_laplaces_and_states_its_error(crossed, seed):
    model, height, place = crossed
    fit, plain = pmmle.fit(model, random_seed=seed), pmmle.fit(model, integration="laplace")
    shift, gap = (
        (f.summary()["estimate"] - place).abs() / fit.summary()["se"] for f in (fit, plain)
    )
    assert shift.max() < gap.max() / 3
    assert abs(fit.loglik - height) < abs(plain.loglik - height) / 3
    words = " ".join(repr(fit).split()).partition("The correction is within ")[2].split()
    assert shift.max() < 1.5 * float(words[0]) < 0.1
    assert abs(fit.loglik - height) < 1.5 * float(words[7]) < 0.1


def test_laplaces_method_stands_where_it_is_accurate():
    rng = np.random.default_rng(6)
    one, other = np.indices((8, 6)).reshape(2, -1)
    y = rng.poisson(np.exp(5 + rng.normal(0, 0.5, 8)[one] + rng.normal(0, 0.5, 6)[other]))
    with pm.Model() as model:
        rows, columns = (pm.Normal(f"u{k}", 0, pm.HalfNormal(f"sd{k}"), shape=k) for k in (8, 6))
        pm.Poisson("y", pt.exp(pm.Normal("a") + rows[one] + columns[other]), observed=y)
    fit = pmmle.fit(model)
    assert fit.loglik == approx(pmmle.fit(model, integration="laplace").loglik, abs=1e-9)
    assert "its error is at most" in " ".join(repr(fit).split())


def test_an_integral_that_cannot_be_corrected_is_not_converged(crossed, monkeypatch):
    monkeypatch.setattr("pmmle.graph.search.refining._DRAWS", (16, 16))
    with pytest.warns(pmmle.FitWarning, match=r"may be off by [\d.]+ standard errors"):
        fit = pmmle.fit(crossed[0])
    assert not fit.converged
    assert set(fit.summary()["status"]) == {"unconverged"}


RING = np.roll(np.eye(30, dtype=int), 1, axis=0) + np.roll(np.eye(30, dtype=int), -1, axis=0)
FIELD = 2 + np.sin(np.arange(30) / 4.8) + np.random.default_rng(7).normal(0, 0.4, 30)
FIELD += (-1) ** np.arange(30) * 0.4


@pytest.mark.parametrize("kind", ["CAR", "ICAR", "scaled ICAR"])
def test_a_spatial_field_has_the_multivariate_normals_likelihood(kind):
    with pm.Model() as model:
        sd = pm.HalfNormal("sd")
        if kind == "CAR":
            field = pm.CAR("phi", np.zeros(30), RING, alpha=0.9, tau=sd**-2)
        else:
            field = pm.ICAR("phi", RING, sigma=sd) if kind == "ICAR" else sd * pm.ICAR("phi", RING)
        pm.Normal("y", pm.Normal("mu") + field, pm.HalfNormal("noise"), observed=FIELD)
    shape = np.linalg.pinv(2 * np.eye(30) - (0.9 if kind == "CAR" else 1) * RING, 1e-10)

    def loglik(sd, mu, noise):
        cov = sd**2 * shape + noise**2 * np.eye(30)
        return stats.multivariate_normal.logpdf(FIELD, np.full(30, mu), cov)

    check(pmmle.fit(model), loglik, ["sd", "mu", "noise"])


def test_an_icar_in_separate_parts_is_refused():
    with pm.Model() as model:
        field = pm.ICAR("phi", np.kron(np.eye(2, dtype=int), RING), sigma=pm.HalfNormal("sd"))
        pm.Normal("y", field, 1, observed=np.tile(FIELD, 2))
    with pytest.raises(pmmle.InputError, match="2 parts"):
        pmmle.fit(model)


def walk(step):
    return pm.GaussianRandomWalk("level", sigma=step, init_dist=pm.Normal.dist(0, 0.1), shape=30)


def autoregression(step):
    return pm.AR("level", [0.95], sigma=step, init_dist=pm.Normal.dist(0, 0.1), shape=30)


def summed(step):
    totals = pt.concatenate([[0], pm.Normal("z", shape=29).cumsum()])
    return pm.Deterministic("level", pm.Normal("level_init") + step * totals)


@pytest.mark.parametrize(("level", "rho"), [(walk, 1), (summed, 1), (autoregression, 0.95)])
def test_the_first_value_of_a_walk_is_a_parameter(level, rho):
    with pm.Model() as model:
        pm.Normal("y", level(pm.HalfNormal("step")), 0.4, observed=FIELD)
    response = np.tril(float(rho) ** np.subtract.outer(np.arange(30), np.arange(30)))

    def loglik(step, first):
        cov = step**2 * response[:, 1:] @ response[:, 1:].T + 0.16 * np.eye(30)
        return stats.multivariate_normal.logpdf(FIELD, first * response[:, 0], cov)

    fit = pmmle.fit(model)
    check(fit, loglik, ["step", "level_init"])
    assert fit.hidden == ("z" if level is summed else "level",)
    assert fit.latent["level"][0] == approx(fit.params["level_init"].item())
    assert fit.simulate()["y"].shape == (30,)
    for draws in None, 3:
        tree = pm.compute_log_likelihood(fit.to_datatree(draws), model=model, progressbar=False)
        assert tree.log_likelihood["y"].values == approx(
            stats.norm.logpdf(FIELD, tree.posterior["level"], 0.4)
        )


@pytest.mark.parametrize("level", [walk, autoregression])
def test_flat_drops_the_prior_of_a_first_value(level):
    with pm.Model() as model:
        pm.Normal("y", level(pm.HalfNormal("step")), 0.4, observed=FIELD)
    flat = pmmle.flat(model)
    logp = flat.compile_logp(flat["level"], mode="FAST_COMPILE")
    series = [np.zeros(30), 9 * (1 if level is walk else 0.95) ** np.arange(30)]
    low, high = (logp({"level": values, "step_log__": 0.0}) for values in series)
    assert high == approx(low)


def test_a_long_walk_written_with_cumsum():
    rng = np.random.default_rng(8)
    y = rng.normal(rng.normal(0, 0.5, 20_000).cumsum())
    with pm.Model() as model:
        level = pt.cumsum(pm.HalfNormal("step") * pm.Normal("z", shape=len(y)))
        pm.Normal("y", level, pm.HalfNormal("noise"), observed=y)
    fit = pmmle.fit(model, starts=1)
    step, noise = (float(fit.params[name]) ** 2 for name in ("step", "noise"))
    level, variance, loglik = 0.0, step, 0.0
    for value in y:
        total = variance + noise
        loglik -= (np.log(2 * np.pi * total) + (value - level) ** 2 / total) / 2
        level, variance = (
            level + variance / total * (value - level),
            variance * noise / total + step,
        )
    assert fit.loglik == approx(loglik, abs=1e-6)
    assert [step, noise] == approx([0.25, 1], rel=0.1)


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_the_spike_on_a_walks_first_row_yields_to_the_proper_peak(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(rng.normal(0, 0.7, 30).cumsum())
    with pm.Model() as model:
        pm.Normal("y", walk(pm.HalfNormal("step")), pm.HalfNormal("noise"), observed=y + 10)
    totals = np.minimum.outer(np.arange(30), np.arange(30))

    def loglik(step, noise, first):
        cov = step**2 * totals + noise**2 * np.eye(30)
        return stats.multivariate_normal.logpdf(y + 10 - first, cov=cov)

    check(pmmle.fit(model), loglik, ["step", "noise", "level_init"])


def test_what_may_not_be_meant_as_a_parameter_is_explained():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + walk(pm.HalfNormal("step")), 0.4, observed=FIELD)
    with pytest.warns(pmmle.FitWarning, match=r"fixed=\{'level_init': 0\}"):
        pmmle.fit(model, starts=1)
    person, item = np.indices((60, 3)).reshape(2, -1)
    with pm.Model() as rasch:
        odds = pm.Normal("ability", shape=60)[person] - pm.Normal("b", shape=3)[item]
        pm.Bernoulli("y", logit_p=odds, observed=np.random.default_rng(0).random(180) < 0.5)
    with pytest.warns(pmmle.FitWarning, match=r"latent=\['ability'\]"):
        pmmle.fit(rasch)
