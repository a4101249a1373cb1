"""compare_bayes and verify on models with hidden variables."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pmmle

# Sampling compiles each model, which takes seconds.
pytestmark = pytest.mark.slow

GROUPS = np.array([[1.0, 3.0], [4.0, 6.0], [7.0, 9.0], [10.0, 12.0]])


def intercepts(rows=GROUPS, centred=True):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 20), pm.HalfNormal("tau", 5)
        if centred:
            a = pm.Normal("a", mu, tau, shape=len(rows))
        else:
            a = mu + tau * pm.Normal("z", shape=len(rows))
        pm.Normal("y", a[:, None], 1, observed=rows)
    return model


@pytest.mark.parametrize("centred", [True, False])
def test_verify_integrates_random_effects_out_where_find_map_does_not(centred):
    formula = {"mu": 6.5, "tau": np.sqrt(11.25 - 1 / 2)}
    table = pmmle.verify(intercepts(centred=centred), formula)
    assert table["fit_agrees"].all()
    assert not table.loc["tau", "find_MAP_agrees"]


def test_random_effects_are_sampled_and_the_table_holds_the_parameters(sample):
    comparison = sample(pmmle.fit(intercepts()), draws=400, chains=1)
    tau = np.linspace(0.01, 25, 1000)
    covariances = 400 + (tau[:, None, None] ** 2 + 1 / 2) * np.eye(4)
    evidence = [stats.multivariate_normal.pdf(GROUPS.mean(axis=1), cov=c) for c in covariances]
    row = comparison.table.loc["tau"]
    exact = np.average(tau, weights=evidence * stats.norm.pdf(tau, 0, 5))
    assert row["mean"] == pytest.approx(exact, abs=4 * row["mcse"])
    assert list(comparison.table.index) == ["mu", "tau"]
    assert comparison.idata["posterior"]["a"].shape == (1, 400, 4)


@pytest.mark.parametrize("centred", [True, False])
def test_a_flat_prior_on_the_spread_of_groups_needs_three(centred, monkeypatch):
    fit = pmmle.fit(intercepts(GROUPS[::3], centred=centred))
    with pytest.raises(pmmle.InputError, match="no proper posterior for tau"):
        pmmle.compare_bayes(fit, prior="flat")
    monkeypatch.setattr(pm, "sample", lambda **_: 1 / 0)
    fit = pmmle.fit(intercepts(GROUPS[:3], centred=centred))
    with pytest.raises(ZeroDivisionError):
        pmmle.compare_bayes(fit, prior="flat", init="adapt_diag")


def test_class_labels_are_summed_out_and_their_components_relabelled(sample):
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 1, 1), shape=7)
        pm.Binomial("k", 50, pm.Beta("p", 1, 1, shape=2)[z], observed=[4, 5, 6, 5, 5, 44, 46])
    fit = pmmle.fit(model)
    comparison = sample(fit, prior="flat", chains=1, draws=200, tune=60)
    low = int(fit.params["p"].to_numpy().argmin())
    rows = comparison.table.loc[["w", f"p[{low}]", f"p[{1 - low}]"]]
    expected = [6 / 9 if low else 3 / 9, 26 / 252, 91 / 102]
    np.testing.assert_array_less(np.abs(rows["mean"] - expected), 4 * rows["mcse"])
    assert "z" not in comparison.idata["posterior"]
    assert "relabelled to match" in repr(comparison)
    assert comparison.loo["elpd"] == pytest.approx(-fit.aic / 2, abs=2)
