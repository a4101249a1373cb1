import numpy as np
import pymc as pm
import pytest
from pytest import approx
from scipy import stats

import pmmle

COUNTS = np.random.default_rng(0).negative_binomial(3, 0.5, 40)


def poisson(y):
    with pm.Model():
        pm.Poisson("y", pm.HalfNormal("mu"), observed=y)
        return pmmle.fit()


def test_a_regular_test_uses_chi_squared():
    with pm.Model():
        pm.Poisson("first", pm.HalfNormal("a"), observed=COUNTS[:15])
        pm.Poisson("second", pm.HalfNormal("b"), observed=COUNTS[15:])
        full = pmmle.fit()
    totals = [COUNTS[:15].sum(), COUNTS[15:].sum()]
    g_test = stats.power_divergence(totals, COUNTS.mean() * np.array([15, 25]), lambda_=0)
    test = pmmle.lr_test(poisson(COUNTS), full)
    assert (test.statistic, test.p_value) == approx(tuple(g_test))
    assert (test.df, test.method) == (1, "chi2")


def test_no_overdispersion_is_a_variance_of_zero():
    with pm.Model():
        pm.NegativeBinomial("y", mu=pm.HalfNormal("mu"), alpha=pm.HalfNormal("a"), observed=COUNTS)
        full = pmmle.fit()
    test = pmmle.lr_test(poisson(COUNTS), full)
    assert test.p_value == approx(stats.chi2.sf(test.statistic, 1) / 2)
    assert pmmle.lr_test(poisson(COUNTS), full, method="bootstrap", draws=4).p_value == 1 / 5


def test_a_null_on_a_boundary_has_half_the_chi_squared_tail():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("mu"), 1, observed=[0.6])
    fits = pmmle.fit(model, fixed={"mu": 0}), pmmle.fit(model)
    assert pmmle.lr_test(*fits).p_value == approx(stats.norm.sf(0.6))
    assert pmmle.lr_test(*fits, method="bootstrap").p_value == approx(stats.norm.sf(0.6), abs=0.08)
    assert pmmle.lr_test(pmmle.fit(model, fixed={"mu": 1}), pmmle.fit(model)).method == "chi2"


@pytest.mark.parametrize("other", [COUNTS[1:], COUNTS + 1, COUNTS[::-1]])
def test_different_data_are_refused(other):
    fits = poisson(COUNTS), poisson(other)
    for call in lambda: pmmle.lr_test(*fits), lambda: pmmle.compare(dict(enumerate(fits))):
        with pytest.raises(pmmle.InputError, match="different data"):
            call()


def test_a_family_and_a_model_must_share_their_data_too():
    model = poisson(COUNTS)
    table = pmmle.compare({"model": model, "family": pmmle.fit(pmmle.Poisson(), COUNTS)})
    assert table["d_bic"].tolist() == approx([0, 0], abs=1e-9)
    with pytest.raises(pmmle.InputError, match="different data"):
        pmmle.compare({"model": model, "family": pmmle.fit(pmmle.Poisson(), COUNTS + 1)})


def test_the_smaller_model_goes_first():
    null, full = (pmmle.fit(family, COUNTS) for family in (pmmle.Normal(mu=3), pmmle.Normal()))
    with pytest.raises(pmmle.InputError, match="smaller model first"):
        pmmle.lr_test(full, null)
    with pytest.raises(pmmle.InputError, match="not nested"):
        pmmle.lr_test(
            pmmle.fit(pmmle.Exponential(), COUNTS + 0.1), pmmle.fit(pmmle.Normal(), COUNTS + 0.1)
        )


def test_compare_ranks_by_bic_and_leaves_an_unbounded_fit_unranked():
    y = [1.0, 1.0, 1.0]
    with pytest.warns(pmmle.FitWarning):
        fits = {"spike": pmmle.fit(pmmle.Normal(), y)}
    fits |= {
        "wide": pmmle.fit(pmmle.Normal(sigma=9), y),
        "narrow": pmmle.fit(pmmle.Normal(sigma=1), y),
    }
    table = pmmle.compare(fits)
    assert list(table.index) == ["narrow", "wide", "spike"]
    assert table["d_bic"].tolist() == approx([0, 6 * np.log(9), np.nan], nan_ok=True)
    assert table.loc["narrow", "bic"] == approx(3 * np.log(2 * np.pi) + np.log(3))
