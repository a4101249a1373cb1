"""compare_bayes on PyMC models, against posteriors known by formula."""

import os
import signal
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pmmle

# Sampling compiles each model, which takes seconds.
pytestmark = pytest.mark.slow

X = np.array([9.0, 10.0, 11.0])


def normal_mean(prior_sd=1.0):
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("mu", 0, prior_sd, initval=3.0), 1, observed=X)
    return model


def assert_means(table, expected):
    rows = table.loc[list(expected)]
    np.testing.assert_array_less(np.abs(rows["mean"] - list(expected.values())), 4 * rows["mcse"])


def words(comparison):
    return " ".join(repr(comparison).split())


@pytest.fixture(scope="module")
def pulled(sample):
    return sample(pmmle.fit(normal_mean()), prob=0.8, draws=600)


def test_both_intervals_have_the_same_probability(pulled):
    row = pulled.table.loc["mu"]
    assert row[["estimate", "se"]].tolist() == pytest.approx([10, 3**-0.5])
    ml = stats.norm.interval(0.8, 10, 3**-0.5)
    assert row[["ml_lower", "ml_upper"]].tolist() == pytest.approx(ml, abs=1e-4)
    bayes = stats.norm.interval(0.8, 7.5, 0.5)
    assert row[["posterior_lower", "posterior_upper"]].tolist() == pytest.approx(bayes, abs=0.1)
    assert row["distance"] == pytest.approx(-2.5 * 3**0.5, abs=0.15)


def test_the_diagnostics_are_those_of_arviz(pulled):
    theirs = az.summary(pulled.idata, round_to="none").loc["mu"]
    ours = pulled.table.loc["mu"]
    assert ours[["mean", "r_hat", "ess_bulk", "mcse"]].tolist() == pytest.approx(
        theirs[["mean", "r_hat", "ess_bulk", "mcse_mean"]].tolist()
    )


def test_a_strong_prior_is_named_as_the_cause(pulled):
    assert "The prior pulls the posterior mean of mu" in words(pulled)
    assert "mu ~ Normal(0, 1)" in words(pulled)


def test_loo_matches_leaving_each_row_out(pulled):
    exact = stats.norm.logpdf(X, (X.sum() - X) / 3, np.sqrt(1 + 1 / 3)).sum()
    assert pulled.loo["elpd"] == pytest.approx(exact, abs=1.0)


def test_a_flat_prior_says_its_scale_and_a_skew_is_not_blamed_on_it(sample):
    with pm.Model() as model:
        pm.Poisson("k", pm.LogNormal("lam", 5, 0.1), observed=[0, 1, 0, 0])
    comparison = sample(pmmle.fit(model), prior="flat")
    assert_means(comparison.table, {"lam": 2 / 4})
    assert "flat in lam" in words(comparison)
    assert "The shape of the likelihood" in words(comparison)
    assert "The prior pulls" not in words(comparison)


def test_the_same_call_gives_the_same_draws_and_nothing_else_changes(sample):
    with pm.Model() as model:
        x = pm.Data("data", X)
        pm.Normal("x", pm.Normal("mu", 0, 100), 1, observed=x)
    fit = pmmle.fit(model)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first = sample(fit, draws=100)
    pm.set_data({"data": X + 50}, model=model)
    assert sample(fit, draws=100).table.equals(first.table)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert "ML and Bayes agree" in words(first)


def test_units_and_correlation_do_not_slow_the_chains(sample):
    year = np.arange(2000.0, 2020.0)
    y = 1.7e9 + 1e-3 * year + 1e-3 * np.random.default_rng(0).normal(size=20)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * year, 1e-3, observed=y)
    table = sample(pmmle.fit(model)).table
    assert_means(table, {"b": np.polyfit(year, y - 1.7e9, 1)[0]})
    assert table["ess_bulk"].min() > 200


def test_an_estimate_on_a_boundary_still_gives_a_posterior(sample, fit_quietly):
    with pm.Model() as model:
        pm.Binomial("k", 12, pm.Beta("p", 1, 1), observed=0)
    comparison = sample(fit_quietly(model))
    assert_means(comparison.table, {"p": 1 / 14})
    assert "limit of the range for p" in words(comparison)


def test_an_unbounded_estimate_still_gives_a_posterior(sample, fit_quietly):
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, 2)
        pm.Bernoulli("y", logit_p=slope * np.array([-1.0, 1.0]), observed=[0, 1])
    comparison = sample(fit_quietly(model))
    mean = stats.norm(0, 2).expect(lambda b: b * stats.logistic.cdf(b) ** 2)
    mass = stats.norm(0, 2).expect(lambda b: stats.logistic.cdf(b) ** 2)
    assert_means(comparison.table, {"slope": mean / mass})
    assert "no finite answer for slope" in words(comparison)


def test_fixed_values_stay_fixed_and_the_rest_is_conditioned_on_them(sample):
    with pm.Model() as model:
        b = pm.Normal("b", 0, 1, shape=2)
        sigma = pm.HalfNormal("sigma", 1)
        pm.Normal("x", b.sum(), sigma, observed=X)
        pm.Multinomial("counts", 10, pm.Dirichlet("p", np.ones(3)), observed=[1, 2, 7])
        pm.Poisson("k", pm.Gamma("lam", 2, 1, shape=2), observed=[3, 5])
    fit = pmmle.fit(model, fixed={"b[0]": 6, "sigma": 1, "p[0]": 0.5, "lam[1]": 4})
    table = sample(fit, chains=1, draws=400).table
    assert_means(table, {"b[1]": 3, "p[1]": 0.5 * 3 / 11, "lam[0]": 5 / 2})
    held = table.loc[["b[0]", "sigma", "p[0]", "lam[1]"]]
    assert held["mean"].tolist() == [6, 1, 0.5, 4]
    assert (held["sd"] == 0).all()


def test_a_dropped_potential_is_part_of_the_prior(sample):
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Potential("penalty", -(mu**2) / 2)
        pm.Normal("x", mu, 1, observed=X)
    fit = pmmle.fit(model, drop=["penalty"])
    assert_means(sample(fit).table, {"mu": 7.5})
    assert_means(sample(fit, prior="flat").table, {"mu": 10})


@pytest.mark.parametrize("options", [{}, {"chains": 1}, {"var_names": "mu"}])
def test_a_second_peak_shows(sample, fit_quietly, options):
    with normal_mean(prior_sd=100) as model:
        pm.Normal("y", pm.Normal("a", 0, 10) ** 2, 1, observed=[3.0, 4.0, 5.0])
    with pytest.warns(pmmle.FitWarning, match="2 separate peaks"):
        comparison = sample(fit_quietly(model), draws=50, tune=50, **options)
    assert "ML and Bayes" not in words(comparison)


def test_other_arguments_go_to_pymc_and_chains_start_around_the_estimate(sample, sample_calls):
    fit = pmmle.fit(normal_mean(prior_sd=100))
    sample(fit, chains=4, tune=7, target_accept=0.99, blas_cores=1)
    (call,) = sample_calls
    assert (call["tune"], call["blas_cores"], call["step"].target_accept) == (7, 1, 0.99)
    starts = [float(start["mu"]) for start in call["initvals"]]
    assert len(set(starts)) == 4
    assert starts == pytest.approx([10] * 4, abs=2.5)


def test_a_value_for_each_row_is_stored_only_on_request(sample, sample_calls):
    with pm.Model() as model:
        line = pm.Deterministic("line", pm.Normal("b") * np.arange(2000))
        pm.Normal("y", line, 1, observed=np.arange(2000.0))
    fit = pmmle.fit(model)
    assert "line" not in sample(fit).idata["posterior"]
    assert list(sample(fit, var_names=["line[5]"]).table.index) == ["line[5]"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_stops_all_chains_and_returns_nothing(sample, cores):
    seen = []

    def interrupt(trace, draw):
        seen.append(draw)
        if len(seen) == 20:
            os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sample(pmmle.fit(normal_mean()), cores=cores, callback=interrupt)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(seen) == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "flatt"}, "Did you mean 'flat'"),
        ({"prior": {"mu": {}}}, "write them into the model"),
        ({"prob": 95}, "between 0 and 1"),
        ({"draws": 0}, "at least 4"),
        ({"drwas": 5}, "Did you mean 'draws'"),
        ({"random_seed": "a"}, "random_seed"),
        ({"draws": 10**9}, "past the limit"),
        ({"method": "gibbs"}, "does not know 'gibbs'"),
        ({"var_names": "nu"}, "does not know 'nu'"),
        ({"step": None}, "step= does not apply"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(pmmle.InputError, match=message):
        pmmle.compare_bayes(pmmle.fit(normal_mean()), **options)
