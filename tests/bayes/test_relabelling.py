"""Mixture draws get the ML fit's labels when, and only when, the labels mean nothing."""

import numpy as np
import pymc as pm
import pytest
from pymc.testing import mock_sample
from scipy import stats

import pmmle

# Sampling compiles each model, which takes seconds.
pytestmark = pytest.mark.slow


def cluster(centre, size):
    return centre + stats.norm.ppf((np.arange(size) + 0.5) / size)


APART = np.append(cluster(0, 30), cluster(8, 20))


def vectors(x=APART, centres=4.0, **mu_options):
    with pm.Model() as model:
        mu = pm.Normal("mu", centres, 5, shape=2, **mu_options)
        pm.Deterministic("gap", mu[1] - mu[0])
        sigma = pm.HalfNormal("sigma", 3, shape=2)
        pm.NormalMixture("x", pm.Dirichlet("w", [1, 1]), mu, sigma, observed=x)
    return model


def scalars():
    with pm.Model() as model:
        w, sigma = pm.Beta("w", 2, 2), pm.HalfNormal("sigma", 3)
        components = [pm.Normal.dist(pm.Normal(name, 4, 5), sigma) for name in ("mu_a", "mu_b")]
        pm.Mixture("x", [w, 1 - w], components, observed=APART)
    return model


def components_last():
    with pm.Model() as model:
        mu = pm.Normal("mu", 4, 5, shape=(2, 2))
        rows = pm.MvNormal.dist(mu.T, np.eye(2))
        pm.Mixture("x", pm.Dirichlet("w", [1, 1]), rows, observed=np.c_[APART, 20 - 2 * APART])
    return model


def switching(monkeypatch, fit, swap):
    """Make ``pm.sample`` return draws near the fit, with the labels swapped in the second chain."""

    def sample(**arguments):
        idata = mock_sample(**arguments)
        posterior, rng = idata["posterior"], np.random.default_rng(0)
        here = {name: fit.params[name].to_numpy() for name in posterior.data_vars}
        for name, there in (here | swap(here)).items():
            noise = rng.normal(0, 0.01, posterior[name].shape)
            posterior[name].values = np.array([here[name], there])[:, None] + noise
        return idata

    monkeypatch.setattr(pm, "sample", sample)


def reverse(values):
    return {name: value[..., ::-1] for name, value in values.items()}


@pytest.mark.parametrize(
    ("declare", "swap"),
    [
        (vectors, reverse),
        (components_last, reverse),
        (scalars, lambda v: {"w": 1 - v["w"], "mu_a": v["mu_b"], "mu_b": v["mu_a"]}),
    ],
)
def test_switched_labels_are_undone_however_the_mixture_is_written(
    declare, swap, sample, monkeypatch
):
    fit = pmmle.fit(declare())
    switching(monkeypatch, fit, swap)
    table = sample(fit, init="adapt_diag").table
    np.testing.assert_allclose(table["mean"], table["estimate"], atol=0.005)
    assert table["r_hat"].max() < 1.01


def test_priors_that_tell_components_apart_prevent_relabelling(sample, monkeypatch):
    fit = pmmle.fit(vectors(centres=[3.0, 5.0]))
    switching(monkeypatch, fit, reverse)
    with pytest.warns(pmmle.FitWarning, match="chains disagree"):
        assert sample(fit, init="adapt_diag").table["r_hat"].max() > 1.5


def test_an_order_constraint_prevents_relabelling(sample, monkeypatch):
    fit = pmmle.fit(vectors(transform=pm.distributions.transforms.ordered, initval=[1.0, 7.0]))
    switching(monkeypatch, fit, lambda values: {})
    assert "relabelled" not in repr(sample(fit, init="adapt_diag"))


def test_the_estimate_takes_the_order_that_the_priors_prefer(sample):
    with pm.Model() as model:
        mu = pm.Normal("mu", [8, 0], 1)
        pm.NormalMixture("x", pm.Dirichlet("w", [1, 1]), mu, 1, observed=APART)
    fit = pmmle.fit(model, initvals={"mu": [0, 8]}, starts=1)
    table = sample(fit, draws=100, chains=1).table
    for column in "estimate", "mean":
        assert table.loc[["mu[0]", "w[0]"], column].tolist() == pytest.approx([8, 0.4], abs=0.1)
    assert table.loc["mu[0]", "se"] == pytest.approx(20**-0.5, rel=0.01)
    assert table["estimate"].between(table["ml_lower"], table["ml_upper"]).all()


def test_peaks_that_differ_in_more_than_labels_still_show(sample, fit_quietly):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10, shape=2)
        x = np.hstack([cluster(centre, 15) for centre in (-6, 0, 6)])
        pm.NormalMixture("x", pm.Dirichlet("w", [1, 1]), mu, 1, observed=x)
    with pytest.warns(pmmle.FitWarning, match="2 separate peaks"):
        assert sample(fit_quietly(model), draws=30, tune=30).table["r_hat"].max() > 1.2


def test_two_normals_three_sd_apart_converge(sample):
    x = np.append(cluster(0, 300), cluster(3, 200))
    fit = pmmle.fit(pmmle.Mixture(pmmle.Normal(), 2), x)
    table = sample(fit, draws=1000, tune=300, compile_kwargs=None).table
    assert table["r_hat"].max() < 1.01
    assert table["distance"].abs().max() < 0.5
