"""Where derivatives are rounding error, the verdict must not follow the noise."""

import numpy as np
import pytest
from pytest import approx

import pmmle


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("family", "data"),
    [
        (pmmle.Normal(sigma=2), np.random.default_rng(1).normal(size=200)),
        (pmmle.Exponential(), np.random.default_rng(3).uniform(1, 2, 200)),
        (pmmle.Poisson(), [2, 3, 4] * 20),
    ],
)
def test_coinciding_components_are_unidentified(family, data, seed):
    with pytest.warns(pmmle.FitWarning, match="Unidentified"):
        fit = pmmle.fit(pmmle.Mixture(family, 3), data, random_seed=seed)
    assert set(fit.summary()["status"]) <= {"unidentified", "fixed"}
    assert (fit.converged, fit.loglik) == (True, approx(pmmle.fit(family, data).loglik))
    assert np.isfinite(fit.bic)


@pytest.mark.parametrize("seed", range(4))
def test_a_column_that_one_cluster_never_answers(seed):
    rows = np.random.default_rng(seed).normal(size=(200, 2))
    rows[120:] += [30, np.nan]
    with pytest.warns(pmmle.FitWarning, match=r"Unidentified: mu\[1, 1\], cov\[1, 0, 1\]"):
        se = pmmle.fit(pmmle.Mixture(pmmle.MvNormal(), 2), rows).se
    assert se["w"].values == approx(np.sqrt(0.6 * 0.4 / 200))
    assert se["mu"][1, 0] == approx(rows[120:, 0].std() / 80**0.5)
