"""What counts as a row, and as the same data, however the likelihood is written."""

import runpy
import warnings
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pmmle

rng = np.random.default_rng(0)
TABLE = rng.normal(size=(20, 3))
X, Y, _ = TABLE.T
COUNTS = rng.poisson(3, 20)


def fit_of(build, **options):
    with pm.Model():
        build(pm.Normal("mu"))
        return pmmle.fit(starts=1, **options)


def plain(mu):
    pm.Normal("y", mu, observed=Y)


def summed_potential(mu):
    pm.Potential("y", pm.logp(pm.Normal.dist(mu), Y).sum())


def test_a_table_has_the_same_rows_on_both_routes():
    bic = 6 * np.log(20) - 2 * stats.norm(TABLE.mean(0), TABLE.std(0)).logpdf(TABLE).sum()
    for fit in pmmle.fit(pmmle.Normal(), TABLE), pmmle.fit(pmmle.to_pymc(pmmle.Normal(), TABLE)):
        assert (fit.n_obs, fit.bic) == (20, pytest.approx(bic))


@pytest.mark.slow
def test_irises_divided_by_species_are_counted_once():
    model = runpy.run_path(Path(__file__).parents[1] / "models/gaussian_classifier.py")["model"]
    assert pmmle.fit(model, starts=1).n_obs == 150


MODELS = {
    "a table": (20, lambda mu: pm.Normal("y", mu, observed=TABLE)),
    "multivariate rows": (
        20,
        lambda mu: pm.MvNormal("y", mu * np.ones(3), np.eye(3), observed=TABLE),
    ),
    "one value": (1, lambda mu: pm.Normal("y", mu, observed=1.5)),
    "one vector of counts": (
        1,
        lambda mu: pm.Multinomial("y", 9, pm.math.softmax(mu * np.arange(3)), observed=[2, 3, 4]),
    ),
    "two samples": (
        28,
        lambda mu: (pm.Normal("a", mu, observed=X[:8]), pm.Normal("b", mu, observed=Y)),
    ),
    "two samples of one size": (
        40,
        lambda mu: (pm.Normal("a", mu, observed=X), pm.Normal("b", mu, observed=Y)),
    ),
    "two outcomes": (
        20,
        lambda mu: (plain(mu), pm.Poisson("k", pm.math.exp(mu), observed=COUNTS)),
    ),
    "a chain": (20, lambda mu: pm.Normal("y", mu * pm.Normal("x", mu, observed=X), observed=Y)),
    "censored rows as a potential": (
        20,
        lambda mu: (
            pm.Normal("y", mu, observed=Y[:15]),
            pm.Potential("below", pm.logcdf(pm.Normal.dist(mu), Y[15:])),
        ),
    ),
    "a potential by row": (20, lambda mu: pm.Potential("y", pm.logp(pm.Normal.dist(mu), Y))),
}


@pytest.mark.parametrize("name", MODELS)
def test_rows_of_models_as_users_write_them(name):
    rows, build = MODELS[name]
    assert fit_of(build).n_obs == rows


@pytest.mark.parametrize(("dims", "rows"), [(("person", "person"), 20), (("left", "right"), 40)])
def test_dims_tell_columns_from_samples(dims, rows):
    with pm.Model(coords=dict.fromkeys(dims, range(20))):
        mu = pm.Normal("mu")
        pm.Normal("x", mu, observed=X, dims=dims[0])
        pm.Normal("y", mu, observed=Y, dims=dims[1])
        assert pmmle.fit(starts=1).n_obs == rows


def test_a_given_number_of_rows_changes_only_bic():
    fit = fit_of(plain, n_obs=5)
    assert (fit.n_obs, fit.se["mu"].item()) == (5, pytest.approx(20**-0.5))
    assert fit.bic == pytest.approx(np.log(5) - 2 * stats.norm(Y.mean()).logpdf(Y).sum())


@pytest.mark.parametrize("bad", [0, -3, np.nan, np.inf, "20", [20]], ids=repr)
def test_a_bad_number_of_rows_is_refused(bad):
    with pytest.raises(pmmle.InputError, match="n_obs"):
        fit_of(plain, n_obs=bad)


def test_a_family_counts_its_own_rows():
    with pytest.raises(pmmle.InputError, match="n_obs= does not apply"):
        pmmle.fit(pmmle.Normal(), Y, n_obs=20)


def test_a_summed_potential_has_no_bic_until_its_rows_are_given(tmp_path):
    deviance = -2 * stats.norm(Y.mean()).logpdf(Y).sum()
    fit = fit_of(summed_potential)
    fit.save(tmp_path / "fit.nc")
    for each in fit, pmmle.load(tmp_path / "fit.nc"):
        assert np.isnan([each.n_obs, each.bic]).all()
        assert each.aic == pytest.approx(deviance + 2)
        assert "n_obs=" in repr(each)
    assert fit_of(summed_potential, n_obs=20).bic == pytest.approx(deviance + np.log(20))


def test_zeros_are_data_too():
    with pm.Model():
        pm.Poisson("y", pm.Exponential("mu", 1), observed=[1])
        single = pmmle.fit(starts=1)
    with pytest.raises(pmmle.InputError, match="different data"):
        pmmle.lr_test(pmmle.fit(pmmle.Poisson(mu=1), [1, 0, 0]), single)


@pytest.mark.slow
@pytest.mark.parametrize("by_item", [False, True])
def test_latent_classes_with_an_explicit_z_are_the_mixture(by_item):
    answers = np.random.default_rng(0).binomial(1, np.repeat([[0.25], [0.75]], 60, 0), (120, 4))
    with pm.Model():
        z = pm.Categorical("z", pm.Dirichlet("w", np.ones(2)), shape=120)
        p = pm.Beta("p", 1, 1, shape=(2, 4))
        if by_item:
            for j in range(4):
                pm.Bernoulli(f"item_{j}", p[z, j], observed=answers[:, j])
        else:
            pm.Bernoulli("items", p[z], observed=answers)
        explicit = pmmle.fit(starts=3)
    mixture = pmmle.fit(pmmle.Mixture(pmmle.Bernoulli(), 2), answers)
    table = pmmle.compare({"z": explicit, "mixture": mixture})
    assert (explicit.n_obs, table["d_bic"].max()) == (120, pytest.approx(0, abs=1e-6))


@pytest.mark.parametrize(("rows", "gaps"), [(200_000, False), (2_000, True)])
def test_a_mixtures_warning_comes_with_the_fit_and_never_later(rows, gaps):
    rng = np.random.default_rng(0)
    group = rng.random((rows, 1)) < 0.4
    x = rng.poisson(np.where(group, 30, [0, *[3] * 9])).astype(float)
    if gaps:
        x[rng.random(x.shape) < 0.1] = np.nan
    with pytest.warns(pmmle.FitWarning, match="Boundary"):
        fit = pmmle.fit(pmmle.Mixture(pmmle.Poisson(), 2), x, starts=1)
    with warnings.catch_warnings(action="error"):
        assert fit.summary()["status"].tolist().count("boundary") == 1


def gap_in_a_predictor(mu, y, z):
    x = pm.Normal("x", mu, observed=np.where(np.arange(20) == 3, np.nan, y))
    pm.Normal("y", mu * x, observed=z)


def half_censored(mu, y, z):
    pm.Normal("y", mu, observed=y[:10])
    pm.Censored("c", pm.Normal.dist(mu), lower=None, upper=y[10:], observed=y[10:])


def hurdle(mu, y, z):
    pm.Bernoulli("any", pm.Beta("p", 1, 1), observed=y > 0)
    pm.LogNormal("amount", mu, observed=y[y > 0])


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("declare", [gap_in_a_predictor, half_censored, hurdle])
def test_twenty_rows_in_several_variables(declare):
    with pm.Model():
        declare(pm.Normal("mu"), *np.random.default_rng(0).normal(size=(2, 20)))
        assert pmmle.fit(starts=1).n_obs == 20


def test_compare_gives_one_likelihood_one_bic_however_its_rows_were_counted():
    table = np.random.default_rng(0).normal(size=(20, 3))
    with pm.Model() as whole:
        pm.Normal("y", pm.Normal("mu"), observed=table)
    with pm.Model() as by_column:
        mu = pm.Normal("mu")
        for j in range(3):
            pm.Normal(f"y{j}", mu, observed=table[:, j])
    with pytest.warns(pmmle.FitWarning, match="n_obs="):
        ranked = pmmle.compare({"whole": pmmle.fit(whole), "by column": pmmle.fit(by_column)})
    assert ranked["d_bic"].max() < 1e-9
