"""One likelihood has one answer, whether it is written as a family or as a PyMC model."""

import warnings
from itertools import product

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pmmle
from pmmle import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Exponential,
    Gamma,
    Independent,
    Mixture,
    Multinomial,
    MvNormal,
    MvStudentT,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
)

# Each draws two or more columns, given a column of hidden groups.
DRAWS = {
    Normal(): lambda rng, z: rng.normal(5 * z, 1 + z, (len(z), 2)),
    MvNormal(): lambda rng, z: rng.normal(5 * z, 1, (len(z), 2)) @ [[1, 0.5], [0, 1]],
    MvNormal(covariance="diag"): lambda rng, z: rng.normal(5 * z, 1 + z, (len(z), 2)),
    MvNormal(covariance="spherical"): lambda rng, z: rng.normal(5 * z, 1 + z, (len(z), 2)),
    StudentT(): lambda rng, z: rng.standard_t(2, (len(z), 2)) + 12 * z,
    MvStudentT(): lambda rng, z: (
        rng.normal(size=(len(z), 2)) / np.sqrt(rng.gamma(1, 1, z.shape)) + 12 * z
    ),
    Exponential(): lambda rng, z: rng.exponential(1 + 30 * z, (len(z), 2)),
    Gamma(): lambda rng, z: rng.gamma(2 + 15 * z, [1, 2]),
    Beta(): lambda rng, z: rng.beta(2 + 15 * z, [4, 6]),
    Poisson(): lambda rng, z: rng.poisson(2 + 9 * z, (len(z), 2)),
    NegativeBinomial(): lambda rng, z: rng.negative_binomial([2, 3], 0.5 - 0.47 * z),
    Bernoulli(): lambda rng, z: rng.binomial(1, 0.15 + 0.7 * z, (len(z), 4)),
    Binomial(8): lambda rng, z: rng.binomial(8, 0.2 + 0.6 * z, (len(z), 2)),
    Categorical(): lambda rng, z: rng.binomial(2, 0.2 + 0.6 * z, (len(z), 3)),
    Multinomial(): lambda rng, z: (
        rng.poisson(np.where(z, [1, 2, 6], [5, 3, 1])) + np.array([0, 1, 0])
    ),
    Independent({0: Gamma(), 1: Poisson()}): lambda rng, z: np.hstack(
        [rng.gamma(2 + 15 * z), rng.poisson(2 + 9 * z)]
    ),
}
SPOILERS = {
    "whole": lambda x, rng: x,
    "gaps": lambda x, rng: np.where(rng.random(x.shape) < 0.15, np.nan, x),
    "a constant column": lambda x, rng: np.column_stack([np.full(len(x), x[0, 0]), x[:, 1:]]),
    "equal columns": lambda x, rng: np.column_stack([x[:, 1], x[:, 1:]]),
    "one row": lambda x, rng: x[:1],
    "equal rows": lambda x, rng: x[[0] * 5],
}


# A row of counts with a gap has no total, and is refused.
SPOILED = [pair for pair in product(DRAWS, SPOILERS) if pair != (Multinomial(), "gaps")]


def fitted(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=pmmle.FitWarning):
        return pmmle.fit(*arguments, progressbar=False, **options)


def assert_routes_agree(family, data, weights=None):
    ours = fitted(family, data, weights=weights)
    model = fitted(pmmle.to_pymc(family, data, weights=weights))
    # A model stops a runaway shape early, before its gamma functions cancel.
    slack = 1e-6 if ours.converged else 0.02
    assert model.loglik == pytest.approx(ours.loglik, abs=slack)
    assert (model.n_obs, model.n_params, model.converged) == (
        ours.n_obs,
        ours.n_params,
        ours.converged,
    )
    assert model.bic == pytest.approx(ours.bic, abs=1e-5, nan_ok=True)
    order = {"component": np.argsort(-model.params["w"].values)} if "w" in ours.params else {}
    for name in ours.params:
        status, se = (
            each[name].isel(order, missing_dims="ignore") for each in (model.status, model.se)
        )
        assert status.values.tolist() == ours.status[name].values.tolist(), name
        assert_allclose(se, ours.se[name], rtol=slack + 1e-3, err_msg=name)


def table(family, seed, rows, share=0.0):
    rng = np.random.default_rng(seed)
    return DRAWS[family](rng, (np.arange(rows)[:, None] < share * rows).astype(int)), rng


@pytest.mark.slow
@pytest.mark.parametrize(("family", "spoiler"), SPOILED, ids=str)
@given(seed=st.integers(0, 2**32))
@settings(max_examples=2, phases=[Phase.generate])
def test_a_family_and_its_model_agree(family, spoiler, seed):

    x, rng = table(family, seed, 40)
    if isinstance(family, Independent) and spoiler == "equal columns":
        x[:, 1] += 1
    assert_routes_agree(family, SPOILERS[spoiler](x, rng))


@pytest.mark.slow
@pytest.mark.parametrize("family", DRAWS, ids=repr)
@given(seed=st.integers(0, 2**32))
@settings(max_examples=2, phases=[Phase.generate])
def test_a_mixture_and_its_model_agree(family, seed):
    assert_routes_agree(Mixture(family, 2), table(family, seed, 90, share=0.35)[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mixture", "data"),
    [
        (Mixture(Normal(), 2), [*range(1, 10), 40]),
        (Mixture(Normal(), 2), [1, 1, 1, 2, 2]),
        (Mixture(Poisson(), 2), [3, 4, 4, 5, 4, 3, 5, 4]),
        (Mixture(Poisson(), 2), [0] * 12 + [7, 8, 9, 9, 11]),
        (Mixture(Binomial(6), 3), [1] * 9 + [5] * 5 + [0, 2, 4, 6]),
        (Mixture(Bernoulli(), 2), [[0, 0]] * 9 + [[1, 1]] * 6 + [[0, 1], [1, 0]] * 2),
        (Mixture(Categorical(), 2), list("aabbbcccc")),
        (Mixture(Normal(), 2, shared=["sigma"]), [0, 1, 2, 3, 10, 11, 12, 13, 14, 15]),
    ],
    ids=lambda value: repr(value)[:45],
)
def test_they_agree_on_a_degenerate_mixture(mixture, data):
    assert_routes_agree(mixture, data)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 6))]
)
def test_neither_takes_a_spike_on_two_rows_for_the_peak(seed):
    assert_routes_agree(Mixture(Normal(), 2), np.random.default_rng(seed).normal(size=30))


@pytest.mark.parametrize(
    ("family", "data"),
    [
        (Normal(), np.random.default_rng(0).normal(size=(20, 3))),
        (Normal(), [2, 2, 2, 2]),
        (MvNormal(), np.outer(np.random.default_rng(0).normal(size=10), [1, 2])),
        (NegativeBinomial(), [3, 4, 4, 5, 4]),
    ],
    ids=["20 by 3", "constant", "x and 2x", "underdispersed"],
)
def test_small_tables(family, data):
    assert_routes_agree(family, data)


def test_weights_count_on_both_routes():
    assert_routes_agree(Poisson(), [0, 1, 2, 5], weights=[4, 3, 2, 0.5])
