"""The highest of several peaks, against grids and brute force."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import stats

import pmmle
from corpus import differential, pitfalls
from corpus.pitfalls import declared


def least_squares(designs, y):
    """Return the normal log-likelihood of the best of several designs, and its position."""
    errors = [np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2) for x in designs]
    return -len(y) / 2 * (np.log(2 * np.pi * min(errors) / len(y)) + 1), int(np.argmin(errors))


def first_line(fit):
    return repr(fit).splitlines()[1]


def test_a_variance_of_zero_beats_the_peak_inside():
    with pytest.warns(pmmle.FitWarning, match="Boundary: tau"):
        fit = pmmle.fit(declared(pitfalls.meta_analysis))
    y, errors = pitfalls.STUDIES, pitfalls.STUDY_ERRORS
    mu = np.average(y, weights=errors**-2)
    assert (fit.params["tau"], fit.params["mu"]) == (0, approx(mu))
    assert fit.loglik == approx(stats.norm.logpdf(y, mu, errors).sum()) == approx(-5.895, abs=1e-3)


@pytest.mark.filterwarnings("ignore:Boundary")
def test_an_interval_follows_whichever_peak_is_higher():
    y, errors, taus = pitfalls.STUDIES, pitfalls.STUDY_ERRORS, np.linspace(0, 6, 6001)[:, None]
    fit = pmmle.fit(declared(pitfalls.meta_analysis))
    for mu in fit.confint("mu").loc["mu"]:
        profile = stats.norm.logpdf(y, mu, np.hypot(taus, errors)).sum(axis=1).max()
        assert 2 * (fit.loglik - profile) == approx(3.841459, abs=1e-3)


@pytest.mark.slow
def test_many_groups_are_no_proof_of_one_peak():
    model = declared(pitfalls.sine_in_groups, 500)
    fit = pmmle.fit(model)
    assert fit.params["omega"] == approx(2.5, abs=0.01)
    assert fit.loglik == approx(pmmle.fit(model, initvals={"omega": 2.5}, starts=1).loglik)


def best_sine(seed, highest):
    t, y = pitfalls.sine_data(seed)

    def fitted(frequencies):
        return least_squares((np.c_[np.sin(f * t), np.cos(f * t)] for f in frequencies), y)

    grid = np.arange(0.1, highest, 0.01)
    return fitted(grid[fitted(grid)[1]] + np.linspace(-0.01, 0.01, 201))[0]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]
)
def test_a_frequency_is_the_best_of_a_fine_grid(seed):
    assert pmmle.fit(declared(pitfalls.sine, seed)).loglik == approx(best_sine(seed, 5), abs=1e-3)


@pytest.mark.parametrize("seed", [1, *(pytest.param(k, marks=pytest.mark.slow) for k in (0, 2, 3))])
def test_a_period_is_found_where_its_peaks_crowd_together(seed):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 40, 40))
    y = rng.normal(2 * np.sin(2 * np.pi / 2.7 * t + 1), 0.4)
    with pm.Model() as model:
        angle = 2 * np.pi / pm.Uniform("period", 1, 50) * t + pm.Uniform("phase", 0, 2 * np.pi)
        pm.Normal("y", pm.HalfNormal("height", 5) * pt.sin(angle), pm.HalfNormal("s"), observed=y)
    assert pmmle.fit(model).params["period"] == approx(2.7, abs=0.02)


def test_a_search_that_ends_while_peaks_still_appear_says_so_first(tmp_path):
    with pytest.warns(pmmle.FitWarning, match="^A higher peak may exist: after 12 starts"):
        fit = pmmle.fit(declared(pitfalls.sine, 0, highest=50_000), starts=12)
    assert "A higher peak may exist" in first_line(fit)
    fit.save(tmp_path / "fit.nc")
    assert repr(pmmle.load(tmp_path / "fit.nc")) == repr(fit)


@pytest.mark.parametrize("seed", range(3))
def test_a_robust_line_ignores_its_outliers(seed):
    fit = pmmle.fit(declared(pitfalls.robust_line), random_seed=seed)
    assert (fit.params["slope"], fit.loglik) == approx((2.00, -27.932), abs=5e-3)


@pytest.mark.parametrize(
    ("seed", "rows", "order"),
    [(0, 80, "cads"), (0, 80, "sdac"), (1, 30, "adcs"), (2, 200, "dsca"), (3, 3000, "cads")],
)
def test_a_jump_lies_in_the_best_gap(seed, rows, order):
    x, y = pitfalls.jump_data(seed, rows)
    cuts = np.sort(x)
    loglik, gap = least_squares((np.c_[np.ones(rows), x > cut] for cut in cuts[:-1]), y)
    with pytest.warns(pmmle.FitWarning, match="any value of c between") as caught:
        fit = pmmle.fit(declared(pitfalls.jump, seed, rows, order))
    assert (fit.loglik, fit.n_params, fit.converged) == (approx(loglik), 4, True)
    assert fit.params["c"] == approx(cuts[gap : gap + 2].mean(), abs=1e-5)
    assert "redundant" not in str(caught[0].message)


@pytest.mark.filterwarnings("ignore:Unidentified")
@pytest.mark.parametrize(
    ("seed", "rows"), [(5, 100), pytest.param(1, 1000, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_a_jumps_interval_spans_every_gap_within_the_cutoff(seed, rows):
    x, y = pitfalls.jump_data(seed, rows)
    cuts = np.sort(x)
    profile = np.array([least_squares([np.c_[np.ones(rows), x > c]], y)[0] for c in cuts[:-1]])
    inside = np.flatnonzero(2 * (profile.max() - profile) < 3.841459)
    limits = pmmle.fit(declared(pitfalls.jump, seed, rows)).confint("c").loc["c"]
    assert limits.tolist() == approx(cuts[[inside[0], inside[-1] + 1]], abs=1e-4)


@pytest.mark.filterwarnings("ignore:Unidentified")
def test_two_jumps():
    t = np.arange(40.0)
    y = np.random.default_rng(3).normal(1.5 * (t > 9) - 2 * (t > 27))
    with pm.Model() as model:
        order = pm.distributions.transforms.ordered
        c = pm.Uniform("c", 0, 39, shape=2, transform=order, initval=[15, 20])
        d = pm.Normal("d", shape=3)
        pm.Normal("y", d[0] + d[1] * (t > c[0]) + d[2] * (t > c[1]), pm.HalfNormal("s"), observed=y)
    pairs = itertools.combinations(t[:-1], 2)
    loglik, _ = least_squares((np.c_[np.ones(40), t > a, t > b] for a, b in pairs), y)
    fit = pmmle.fit(model)
    assert (fit.loglik, fit.n_params) == (approx(loglik), 6)


@pytest.mark.filterwarnings("ignore:Boundary")
@pytest.mark.parametrize("seed", [5, 6])
def test_a_broken_stick(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 40)
    y = rng.normal(0.4 * np.maximum(x - 7, 0))
    with pm.Model() as model:
        bend = pm.Normal("b") * pt.maximum(x - pm.Uniform("knot", 1, 9), 0)
        pm.Normal("y", pm.Normal("a") + bend, pm.HalfNormal("sigma"), observed=y)
    knots = np.concatenate([np.linspace(1, 9, 4001), x.clip(1, 9)])
    loglik, _ = least_squares((np.c_[np.ones(40), np.maximum(x - k, 0)] for k in knots), y)
    assert pmmle.fit(model).loglik == approx(loglik, abs=1e-5)


def test_an_equal_peak_is_mentioned():
    fit = pmmle.fit(declared(pitfalls.square))
    assert fit.params["a"] == approx(2)
    assert "An equally high peak lies at a = -2." in repr(fit)


def test_a_proper_peak_is_preferred_to_a_spike_on_one_row():
    fit = pmmle.fit(
        declared(pitfalls.shifted_gamma), initvals={"loc": 53.099, "shape": 0.4, "rate": 0.04}
    )
    assert fit.starts["outcome"][0] == "unbounded"
    assert (fit.params["loc"], fit.loglik) == (approx(51.6071, abs=1e-4), approx(-68.490303))
    assert "infinite spike" in repr(fit)


@pytest.mark.parametrize("prior", [lambda: pm.Normal("loc"), lambda: pm.Uniform("loc", -5, 1)])
@pytest.mark.slow
def test_with_no_proper_peak_the_location_is_unbounded(prior):
    y = np.array([1, 1.1, 1.5, 3, 9])
    with pm.Model() as model:
        gamma = pm.Gamma.dist(pm.HalfNormal("shape"), pm.HalfNormal("rate"))
        pm.Potential("y", pm.logp(gamma, y - prior()))
    with pytest.warns(pmmle.FitWarning, match=r"Unbounded: loc\."):
        fit = pmmle.fit(model)
    assert np.isnan(fit.aic)
    assert "ok" not in set(fit.summary()["status"])


def test_a_perfect_fit_is_preferred_to_a_wrong_peak():
    t = np.linspace(0, 10, 30)
    with pm.Model() as model:
        curve = pt.sin(pm.Uniform("frequency", 0, 5) * t)
        pm.Normal("y", curve, pm.HalfNormal("sigma"), observed=np.sin(0.7 * t))
    with pytest.warns(pmmle.FitWarning, match="Unbounded: sigma"):
        assert pmmle.fit(model).params["frequency"] == approx(0.7)


@pytest.mark.parametrize(
    ("spread", "proved"),
    [
        (lambda s, x: s, True),
        (lambda s, x: pt.sqrt(s) / (1 + x**2), True),
        (lambda s, x: pt.sqrt(s**2 + x**2), False),
        (lambda s, x: pt.exp(s * x), False),
    ],
)
@pytest.mark.filterwarnings("ignore:Boundary")
def test_only_proof_of_one_peak_spares_further_starts(spread, proved):
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    with pm.Model() as model:
        line = pm.Normal("a") + pm.Normal("b") * x
        pm.Normal("y", line, spread(pm.HalfNormal("s"), x), observed=y)
    assert (len(pmmle.fit(model).starts) == 1) == proved


def bump_statistic(y):
    t = pitfalls.BUMP_TIMES
    shapes = np.exp(-((t - np.linspace(0, 20, 2001)[:, None]) ** 2) / 2)
    explained = ((shapes @ y) ** 2 / (shapes**2).sum(axis=1)).max()
    return -len(y) * np.log1p(-explained / (y @ y))


@pytest.mark.filterwarnings("ignore::pmmle.FitWarning")
@pytest.mark.slow
def test_replicates_of_a_test_get_the_search_that_the_data_got():
    from pmmle.core.arguments import generator
    from pmmle.inference.bootstrap import replicate_ratios
    from pmmle.result import estimate_of

    model = declared(pitfalls.bump)
    null, full = estimate_of(pmmle.fit(model, fixed={"h": 0})), estimate_of(pmmle.fit(model))
    replicates = [null.likelihood.simulate(null.peak.params, rng) for rng in generator(1).spawn(8)]
    expected = [bump_statistic(replicate["y"]) for replicate in replicates]
    assert replicate_ratios(null, full, 8, 1) == approx(expected, abs=1e-3)


@pytest.mark.filterwarnings("ignore::pmmle.FitWarning")
@pytest.mark.slow
def test_a_parameter_that_the_null_loses_rules_out_chi_squared():
    model = declared(pitfalls.bump)
    with pm.Model() as noise:
        pm.Normal("y", 0, pm.HalfNormal("sigma"), observed=np.random.default_rng(0).normal(size=40))
    full = pmmle.fit(model)
    for null in pmmle.fit(model, fixed={"h": 0}), pmmle.fit(noise):
        assert pmmle.lr_test(null, full, draws=2).method == "bootstrap"
    assert pmmle.lr_test(pmmle.fit(model, fixed={"h": -1}), full).method == "chi2"


@pytest.mark.filterwarnings("ignore::pmmle.FitWarning")
@pytest.mark.parametrize(
    ("mean", "method"),
    [
        (lambda x, n: pt.switch(x > pm.Uniform("c", 0, 10), n("a1"), n("a2")), "bootstrap"),
        (lambda x, n: n("m") + n("b") * pt.sin(pm.Uniform("w", 0.5, 3) * x), "bootstrap"),
        (lambda x, n: n("m") + n("b") * x + n("c") * x**2, "chi2"),
    ],
)
@pytest.mark.slow
def test_that_holds_however_the_larger_model_is_written(mean, method):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 10, 30), rng.normal(size=30)

    def fitted(mean):
        with pm.Model():
            pm.Normal("y", mean(x, pm.Normal), pm.HalfNormal("s"), observed=y)
            return pmmle.fit()

    assert pmmle.lr_test(fitted(lambda x, n: n("a")), fitted(mean), draws=2).method == method


def slice_of_cases():
    """Take one setting of each likelihood, in turn. The quickest few run by default."""
    for place, case in enumerate(differential.cases()):
        if place % 4 == (place // 4 + 3) % 4:
            marks = [] if place // 4 % 6 == 1 else [pytest.mark.slow]
            yield pytest.param(case, marks=marks, id="-".join(map(str, case)))
    # Countless peaks, of which the highest is not seen from the next.
    yield pytest.param(differential.Case("VonMises", 50, True, True, 4), marks=pytest.mark.slow)


@pytest.mark.parametrize("setting", list(slice_of_cases()))
def test_no_fit_that_is_ok_lies_below_scipys(setting):
    outcome, details = differential.judge(setting)
    assert not outcome.startswith(("FAULT", "refused")), details
