import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmmle


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def quiet_fit():
    def fit(*args, **kwargs):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pmmle.FitWarning)
            result = pmmle.fit(*args, **kwargs)
            _ = result.status
        return result

    return fit


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    kind = np.arange(200) % 5 < 2
    pet = np.where(rng.random(200) < 0.2 + 0.6 * kind, "<b>cat</b>", "$\\dog_$")
    return pd.DataFrame(
        {"a/$x_$": rng.normal(5 * kind), "n": rng.poisson(2 + 3 * kind), "pet": pet}
    )


@pytest.fixture(scope="session")
def mixture(table):
    parts = {"a/$x_$": pmmle.Normal(), "n": pmmle.Poisson(), "pet": pmmle.Categorical()}
    return pmmle.fit(pmmle.Mixture(pmmle.Independent(parts), 2), table)


@pytest.fixture(scope="session")
def regression():
    """Return a model with two groups, and its fit."""
    group = np.arange(60) % 2
    with pm.Model(coords={"group": ["<i>", "$a_$"]}) as model:
        mu, sigma = pm.Normal("mu", dims="group"), pm.HalfNormal("sigma")
        rows = pm.Deterministic("rows", mu[group])
        pm.Normal("y", rows, sigma, observed=np.random.default_rng(0).normal(4 * group))
    return model, pmmle.fit(model)
