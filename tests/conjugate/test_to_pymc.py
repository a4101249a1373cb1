"""Every family as a PyMC model, and its exact posterior beside that model's density."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import sparse, stats

import pmmle
from pmmle import (
    Bernoulli,
    Binomial,
    Categorical,
    Exponential,
    Independent,
    InputError,
    Mixture,
    Multinomial,
    MvNormal,
    Normal,
    Poisson,
)
from pmmle.graph.from_family import start_of
from pmmle.result import estimate_of

pytestmark = pytest.mark.filterwarnings("ignore::pmmle.FitWarning")

RNG = np.random.default_rng(0)
REAL = RNG.normal(size=(40, 2)) @ [[1, 0.5], [0, 2]] + 6 * (np.arange(40) % 2)[:, None]
GAPS = np.where(np.arange(80).reshape(40, 2) % 7 == 0, np.nan, REAL)
COUNTS = RNG.multinomial(9, [0.2, 0.3, 0.5], 40)
LABELS = pd.DataFrame({"a": RNG.choice(["x", "y"], 40), "b": RNG.choice(["x", "y", "z", None], 40)})
MIXED = LABELS.assign(u=GAPS[:, 0], v=GAPS[:, 1], n=COUNTS[:, 0])
PARTS = Independent(
    {"a": Categorical(), "b": Categorical(), ("u", "v"): MvNormal(), "n": Poisson()}
)

CASES = [
    (Normal(), REAL[:, 0]),
    (Normal(sigma=2), GAPS),
    (MvNormal(), REAL),
    (MvNormal(mu=[3, 3]), GAPS),
    (MvNormal(covariance="diag"), REAL),
    (Exponential(), abs(GAPS)),
    (Poisson(), COUNTS),
    (Bernoulli(), COUNTS > 2),
    (Binomial(9), COUNTS[:, 0]),
    (Categorical(), LABELS["a"]),
    (Categorical(), LABELS.assign(c="always")),
    (Multinomial(), sparse.csr_array(COUNTS)),
    (PARTS, MIXED),
    (Mixture(Normal(), 2), REAL[:, 0]),
    (Mixture(Normal(), 2, shared=["mu"]), REAL),
    (Mixture(MvNormal(), 2), REAL),
    (Mixture(MvNormal(), 2, shared=["cov"]), GAPS),
    (Mixture(MvNormal(covariance="spherical"), 2), GAPS),
    (Mixture(Binomial(9), 2), COUNTS),
    (Mixture(Multinomial(), 2), COUNTS),
    (Mixture(PARTS, 2), MIXED),
]


@pytest.fixture(autouse=True)
def without_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def evaluate(model, outputs, point):
    """Evaluate graphs of a model with no transforms, at values on their natural scale."""
    return model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")(point)


@pytest.mark.parametrize(("family", "data"), CASES, ids=[repr(f)[:50] for f, _ in CASES])
@pytest.mark.parametrize("weights", [None, np.arange(40) % 3 + 0.5], ids=["plain", "weighted"])
def test_the_model_has_the_fits_likelihood_and_variables(family, data, weights):
    fit = pmmle.fit(family, data, weights=weights)
    model = remove_value_transforms(pmmle.to_pymc(family, data, weights=weights))
    estimate = estimate_of(fit)
    point = start_of(estimate.likelihood.bound, estimate.peak.params)
    shown = model.replace_rvs_by_values([model[name] for name in fit.params])
    loglik, *values = evaluate(model, [model.datalogp, *shown], point)

    assert loglik == pytest.approx(fit.loglik, rel=1e-10)
    for value, (name, expected) in zip(values, fit.params.items(), strict=True):
        assert_allclose(value, expected, strict=True)
        assert model.named_vars_to_dims.get(name, ()) == expected.dims
        assert all(list(model.coords[dim]) == list(expected[dim].data) for dim in expected.dims)


def test_the_normal_priors_are_the_documented_ones():
    prior = {"mu": {"mean": [1, 2], "kappa": 3}, "cov": {"nu": 5, "psi": [[2, 1], [1, 3]]}}
    model = remove_value_transforms(pmmle.to_pymc(MvNormal(), REAL, prior))
    mu, cov = np.array([0.5, 1.0]), np.array([[1.0, 0.2], [0.2, 2.0]])
    expected = stats.invwishart.logpdf(cov, 5, prior["cov"]["psi"])
    expected += stats.multivariate_normal.logpdf(mu, [1, 2], cov / 3)
    assert evaluate(model, model.varlogp, {"mu": mu, "cov": cov}) == pytest.approx(expected)
    assert_allclose(
        pm.draw(model["cov"], 500, random_seed=0).mean(0), [[1, 0.5], [0.5, 1.5]], rtol=0.3
    )

    x = REAL[:, 0]
    model = remove_value_transforms(pmmle.to_pymc(Normal(), x))
    expected = stats.invgamma.logpdf(4, 1.5, scale=x.var() / 2) + np.log(2 * 2)
    expected += stats.norm.logpdf(1, x.mean(), 2 / np.sqrt(0.01))
    assert evaluate(model, model.varlogp, {"mu": 1.0, "sigma": 2.0}) == pytest.approx(expected)


def test_rows_with_gaps_and_labels_can_be_drawn():
    model = pm.do(pmmle.to_pymc(Bernoulli(), np.where(np.isnan(GAPS), np.nan, 1)), {"p": [0, 1.0]})
    assert (pm.draw(model["x"], random_seed=0) == [0, 1] * ~np.isnan(GAPS)).all()


def test_a_pymc_distribution_replaces_a_prior():
    model = remove_value_transforms(pmmle.to_pymc(Poisson(), COUNTS, {"mu": pm.HalfNormal.dist(5)}))
    logp = evaluate(model, model.varlogp, {"mu": np.array([1.0, 2, 3])})
    assert logp == pytest.approx(stats.halfnorm.logpdf([1, 2, 3], scale=5).sum())


def test_the_flat_prior_adds_nothing():
    model = remove_value_transforms(pmmle.to_pymc(Normal(), REAL[:, 0], "flat"))
    assert evaluate(model, model.varlogp, {"mu": 7.0, "sigma": 3.0}) == 0


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("weak", "prior must be None"),
        ({"sigma": {"nu": 2}}, "prior does not know 'sigma'"),
        ({"cov": {"df": 2}}, "Choose from: nu, psi"),
        ({"cov": 3}, "must be a dict with any of the keys nu, psi"),
        ({"cov": {"nu": 0.5}}, "must exceed 1"),
        ({"cov": {"psi": [[1, 2], [2, 1]]}}, "positive definite"),
        ({"mu": {"kappa": 0}}, "kappa in the prior of mu must be positive"),
        ({"mu": {"mean": [1, 2, 3]}}, r"must have shape \(2,\)"),
        ({"mu": pm.Normal.dist([1, 2, 3])}, "does not fit its shape"),
    ],
    ids=range(9),
)
def test_a_bad_prior_is_refused(prior, message):
    with pytest.raises(InputError, match=message):
        pmmle.to_pymc(MvNormal(), REAL, prior)
