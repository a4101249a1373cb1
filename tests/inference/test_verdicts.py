"""``ok`` means a checked maximum with a valid standard error, and a limit lies at its cut-off."""

import numpy as np
import pymc as pm
import pytest
from pytest import approx
from scipy import optimize, stats

import pmmle
from corpus import pitfalls
from corpus.pitfalls import declared
from pmmle.inference.profile import Profiler
from pmmle.optimise.maximiser import _Ascent

CUTOFF = stats.chi2.ppf(0.95, 1)


def fit_warning(declare, match):
    with pytest.warns(pmmle.FitWarning, match=match):
        return pmmle.fit(declared(declare))


def test_a_search_that_stops_short_is_unconverged(monkeypatch, tmp_path):
    monkeypatch.setattr(_Ascent, "hopeless", lambda climb: True)
    with pytest.warns(pmmle.FitWarning, match="^Not converged"):
        fit = pmmle.fit(declared(pitfalls.robust_line), fixed={"intercept": 1}, starts=1)
    assert fit.summary()["status"].tolist() == ["fixed", "unconverged", "unconverged"]
    assert np.isnan([fit.aic, fit.bic, *fit.summary()["se"]]).all()
    fit.save(tmp_path / "fit.nc")
    assert pmmle.load(tmp_path / "fit.nc").summary().equals(fit.summary())


def test_occupancy_with_every_site_occupied():
    fit = fit_warning(pitfalls.occupancy, "Boundary: psi")
    assert (fit.params["psi"], fit.converged) == (1, True)
    assert (fit.params["p"], fit.se["p"]) == approx((0.138889, 0.057638), abs=1e-6)
    assert fit.confint("psi").loc["psi"].tolist() == approx([0.37379, 1], abs=1e-5)


@pytest.mark.slow
def test_a_hurdle_keeps_its_error_when_the_counts_run_off():
    fit = fit_warning(pitfalls.hurdle_counts, r"Unbounded: alpha\.")
    assert fit.summary().loc["psi"].tolist() == [approx(3 / 8), approx((15 / 512) ** 0.5), "ok"]
    for psi in fit.confint("psi").loc["psi"]:
        fall = stats.binom.logpmf(3, 8, 3 / 8) - stats.binom.logpmf(3, 8, psi)
        assert 2 * fall == approx(CUTOFF, abs=2e-3)


@pytest.mark.slow
def test_a_tail_that_becomes_a_wall_leaves_no_standard_error():
    fit, y = fit_warning(pitfalls.ex_gaussian, "Boundary: mu, sigma"), pitfalls.REACTION_TIMES
    nu = np.mean(y) - min(y)
    assert (fit.params["mu"], fit.params["sigma"]) == (approx(min(y)), 0)
    assert np.isnan(fit.se["mu"])
    assert fit.summary().loc["nu"].tolist() == [approx(nu), approx(nu / 8**0.5, rel=1e-4), "ok"]


def gamma_by_moments(name, mu, sigma, observed):
    return pm.Gamma(name, mu=mu, sigma=sigma, observed=observed)


@pytest.mark.parametrize("law", [pm.Gamma, pm.Beta, pm.Weibull, gamma_by_moments])
def test_a_value_of_infinite_density_is_refused_by_row(law):
    with pm.Model() as model:
        law("y", pm.HalfNormal("alpha"), pm.HalfNormal("beta"), observed=[0.2, 0, 0.5, 0.3])
    with pytest.raises(pmmle.InputError, match=r"y\[1\] = 0"):
        pmmle.fit(model)


def test_a_median_of_an_even_number():
    fit = fit_warning(pitfalls.even_laplace, r"any value of mu between 3\.5 and 7 is a maximum")
    assert (fit.params["mu"], fit.n_params, fit.converged) == (approx(5.25), 2, True)
    assert "redundant" not in repr(fit)
    with pytest.warns(pmmle.FitWarning):
        tables = [pmmle.verify(declared(pitfalls.even_laplace), {"mu": m}) for m in (5.25, 3.5, 8)]
    assert [table["fit_agrees"].item() for table in tables] == [True, True, False]


def test_a_flat_top_across_two_coefficients():
    treated, y = np.arange(7) >= 4, [1, 2, 6, 9, 11, 12, 20]
    with pm.Model() as model:
        mean = pm.Deterministic("treated", pm.Normal("a") + pm.Normal("b"))
        pm.Laplace("y", pm.math.where(treated, mean, model["a"]), pm.HalfNormal("s"), observed=y)
    with pytest.warns(pmmle.FitWarning, match="a between 2 and 6, b between 6 and 10"):
        fit = pmmle.fit(model)
    assert fit.summary()["status"].tolist() == ["unidentified", "unidentified", "ok", "ok"]
    assert (fit.params["a"], fit.params["treated"], fit.n_params) == approx((4, 12, 3))


def test_the_whole_range_of_a_flat_top_in_two_directions():
    treated, y = np.arange(8) >= 4, [1, 2, 6, 9, 11, 12, 15, 20]
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("a") + pm.Normal("b") * treated, pm.HalfNormal("s"), observed=y)
    with pytest.warns(pmmle.FitWarning, match="a between 2 and 6, b between 6 and 13"):
        fit = pmmle.fit(model)
    assert (fit.params["a"], fit.params["b"], fit.n_params) == approx((4, 9.5, 3), abs=1e-4)


@pytest.mark.parametrize("rows", [5, 21])
def test_a_median_of_an_odd_number(rows):
    y = np.random.default_rng(rows).laplace(size=rows)
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("mu"), pm.HalfNormal("b"), observed=y)
    fit, b = pmmle.fit(model), np.abs(y - np.median(y)).mean()
    assert fit.se["b"] == approx(b / rows**0.5, rel=0.03)
    limits = fit.confint()
    for ratio in limits.loc["b"] / b:
        assert 2 * rows * (np.log(ratio) + 1 / ratio - 1) == approx(CUTOFF, abs=2e-3)
    for mu in limits.loc["mu"]:
        assert 2 * rows * np.log(np.abs(y - mu).mean() / b) == approx(CUTOFF, abs=2e-3)


@pytest.mark.filterwarnings("ignore:Boundary")
@pytest.mark.slow
def test_a_test_at_an_edge_set_by_the_data_is_simulated():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("top"), observed=[1, 2, 3, 2.5, 0.3])
    null, full = pmmle.fit(model, fixed={"top": 3.3}), pmmle.fit(model, starts=1)
    test = pmmle.lr_test(null, full, draws=99)
    assert (test.method, test.p_value) == ("bootstrap", approx((3 / 3.3) ** 5, abs=0.15))


def test_an_edge_set_by_the_data_has_two_degrees_of_freedom():
    fit, top = fit_warning(pitfalls.uniform_top, "Boundary: theta"), pitfalls.UNIFORM.max()
    # The largest of n values lies above 0.05 ** (1 / n) of the range with probability 0.95.
    assert fit.confint().loc["theta"].tolist() == approx([top, 1.1616 * top], rel=1e-4)


def test_a_ridge_through_zero_still_has_limits():
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("centre"), pm.HalfNormal("scale"), observed=[-5, 5])
    with pytest.warns(pmmle.FitWarning, match="Unidentified: centre"):
        fit = pmmle.fit(model)
    # Beyond the data, the best scale is the root of centre² − 25.
    for centre in fit.confint("centre").loc["centre"]:
        profile = stats.cauchy.logpdf([-5, 5], centre, np.sqrt(centre**2 - 25)).sum()
        assert 2 * (fit.loglik - profile) == approx(CUTOFF, abs=1e-3)


def test_a_limit_of_the_likelihoods_own_has_one():
    with pm.Model() as model:
        pm.Poisson("y", pm.Normal("mu", 1), observed=[0, 0, 0, 0])
    with pytest.warns(pmmle.FitWarning, match="Boundary: mu"):
        assert pmmle.fit(model).confint().loc["mu"].tolist() == approx([0, CUTOFF / 8], abs=1e-4)


def deviance(fit, loglik, name, value, starts):
    """Maximise over the other parameters with SciPy, from several starts."""
    names = list(fit.summary().index)
    others = [other for other in names if other != name]

    def loss(free):
        with np.errstate(all="ignore"):
            total = loglik(**dict(zip(others, free, strict=True)), **{name: value})
        return -total if np.isfinite(total) else np.inf

    rng, centre = np.random.default_rng(0), fit.summary().loc[others, "estimate"].to_numpy()
    options = {"method": "Nelder-Mead", "options": {"xatol": 1e-7, "fatol": 1e-9}}
    ends = (
        optimize.minimize(loss, centre * rng.lognormal(0, 0.3, len(centre)), **options).fun
        for _ in range(starts)
    )
    return 2 * (fit.loglik + min(ends))


@pytest.mark.slow
def test_limits_along_kinks():
    x, y = pitfalls.quantile_data(0)
    fit = pmmle.fit(declared(pitfalls.quantile_line, 0))

    def loglik(a, slope, kappa, rate):
        return stats.laplace_asymmetric.logpdf(y, kappa, a + slope * x, 1 / rate).sum()

    for (name, _), limit in fit.confint().stack().items():
        assert deviance(fit, loglik, name, limit, 6) == approx(CUTOFF, abs=0.02)


@pytest.mark.parametrize("seed", [0, pytest.param(4, marks=pytest.mark.slow)])
def test_limits_lie_at_the_cutoff_or_at_infinity(seed):
    x, y = pitfalls.rice_data(seed)
    fit = pmmle.fit(declared(pitfalls.rice_line, seed))

    def loglik(a, slope, sigma):
        return stats.rice.logpdf(y, np.exp(a + slope * x) / sigma, scale=sigma).sum()

    for (name, _), limit in fit.confint().stack().items():
        if np.isfinite(limit):
            assert deviance(fit, loglik, name, limit, 3) == approx(CUTOFF, abs=1e-2)
        else:
            # Far out, only the row at one end of x keeps a signal, of any size.
            signals = np.linspace(0, 6, 61)[:, None] * (x == x.max())
            sigmas = np.linspace(0.3, 3, 100)[:, None, None]
            far = stats.rice.logpdf(y, signals / sigmas, scale=sigmas).sum(axis=-1).max()
            assert 2 * (fit.loglik - far) < CUTOFF


def test_a_limit_that_cannot_be_found_is_nan_with_its_cause(monkeypatch):
    fit = pmmle.fit(declared(pitfalls.square), starts=1)
    monkeypatch.setattr(Profiler, "pull", lambda *arguments: None)
    with pytest.warns(pmmle.FitWarning, match="A limit of a is NaN: .* became infinite"):
        assert fit.confint().isna().all(axis=None)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.confint(0.95),
        lambda fit: fit.summary([["mu"]]),
        lambda fit: fit.simulate(-1),
        lambda fit: fit.simulate("seed"),
        lambda fit: fit.to_datatree(10, random_seed=1.5),
    ],
)
def test_arguments_in_the_wrong_place(call):
    with pytest.raises(pmmle.InputError, match=r"var_names|random_seed"):
        call(pmmle.fit(pmmle.Normal(), [1.0, 2.0, 4.0]))
