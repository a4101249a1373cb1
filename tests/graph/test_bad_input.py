import numpy as np
import pymc as pm
import pytest

import pmmle


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        p = pm.Dirichlet("p", np.ones(3))
        sigma = pm.HalfNormal("sigma")
        pm.Deterministic("variance", sigma**2)
        pm.Normal("y", p + pm.ZeroSumNormal("z", shape=3), sigma, observed=[1.0, 2.0, 4.0])
    return model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"sigam": 1}}, "Did you mean 'sigma'"),
        ({"fixed": {"sigma": -1}}, "outside the range from 0 to inf"),
        ({"fixed": {"sigma": "one"}}, "must be numbers"),
        ({"fixed": {"sigma": np.nan}}, "must be finite"),
        ({"fixed": {"p": [0.5, 0.5]}}, r"shape \(3,\)"),
        ({"fixed": {"p": [0.5, 0.5, 0.5]}}, "sum to 1"),
        ({"fixed": {"p[3]": 0.5}}, r"Choose from: p\[0\]"),
        ({"fixed": {"z": [1, 1, 1]}}, "zerosum"),
        ({"fixed": {"z[0]": 1}}, "only part of 'z'"),
        ({"fixed": {"variance": 1}}, "Deterministic"),
        ({"fixed": ["sigma"]}, "must be a dict"),
        ({"initvals": {"sigma": -1}}, "prior does not allow"),
        ({"initvals": {"sigma_log__": 0}}, "does not know"),
        ({"latent": ["y"]}, "latent does not know 'y'"),
        ({"drop": ["y"]}, "none to choose from"),
        ({"starts": 0}, "at least 1"),
        ({"backend": "fortran"}, "python, numba, c"),
        ({"weights": [1, 2, 3]}, "does not apply to a PyMC model"),
    ],
)
def test_arguments(model, options, message):
    with pytest.raises(pmmle.InputError, match=message):
        pmmle.fit(model, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "no model"),
        (([1, 2],), "data goes second"),
        ((pmmle.Normal, [1, 2]), "instance"),
        ((pmmle.Normal(),), "needs data"),
        ((pm.Model(),), "no likelihood"),
    ],
)
def test_what_is_not_a_model(arguments, message):
    with pytest.raises(pmmle.InputError, match=message):
        pmmle.fit(*arguments)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [([1, 1, 1], [1, -2, 3], r"y\[1\] = -2"), ([1, 1, np.nan], [1, 2, 3], r"'y' is NaN at \[2\]")],
)
def test_an_impossible_row_is_named(x, y, message):
    with pm.Model(), pytest.raises(pmmle.InputError, match=message):  # noqa: PT012
        pm.Exponential("y", pm.HalfNormal("rate") * np.array(x), observed=y)
        pmmle.fit()


def test_too_many_parameters():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=10_001), 1, observed=np.zeros(10_001))
    with pytest.raises(pmmle.InputError, match="limit of 10,000"):
        pmmle.fit(model)
