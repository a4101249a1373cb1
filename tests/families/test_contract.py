"""What must hold for every family, alone and as a mixture's component."""

import itertools
import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import pmmle
from pmmle import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Exponential,
    Gamma,
    Independent,
    Mixture,
    Multinomial,
    MvNormal,
    MvStudentT,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
)
from pmmle.data import read
from pmmle.families.densities.passes import summarise
from pmmle.mixtures.on_rows import likelihood_on
from pmmle.result import estimate_of

COV = np.array([[1.0, 0.4, 0.1], [0.4, 2.0, -0.3], [0.1, -0.3, 0.5]])


class Case(NamedTuple):
    family: object
    draw: object  # From a generator and a column of hidden groups (0 or 1) to a table.
    logpdf: object  # SciPy's log density of the rows, given the parameters.
    gaps: bool = True


def normals(rng, z):
    return rng.multivariate_normal([0, 5, -2], COV, len(z)) * (1 + z / 2) + 4 * z


def mvnormal(x, mu, cov):
    return stats.multivariate_normal(mu, cov).logpdf(x)


def categorical(x, p):
    return np.log(p[np.arange(x.shape[1]), x.astype(int)]).sum(axis=1)


def mixed(rng, z):
    return np.hstack([normals(rng, z), rng.poisson(2 + 5 * z), rng.binomial(2, 0.3 + 0.4 * z)])


CASES = {
    "normal": Case(Normal(), normals, lambda x, mu, sigma: stats.norm(mu, sigma).logpdf(x).sum(1)),
    "known sigma": Case(
        Normal(sigma=2), normals, lambda x, mu, sigma: stats.norm(mu, 2).logpdf(x).sum(1)
    ),
    "full": Case(MvNormal(), normals, mvnormal),
    "known mu": Case(
        MvNormal(mu=[0, 5, -2]),
        lambda rng, z: (normals(rng, 0 * z) - [0, 5, -2]) * (1 + 2 * z) + [0, 5, -2],
        mvnormal,
    ),
    "known cov": Case(MvNormal(cov=COV), normals, mvnormal),
    "diag": Case(MvNormal(covariance="diag"), normals, mvnormal),
    "spherical": Case(MvNormal(covariance="spherical"), normals, mvnormal),
    "exponential": Case(
        Exponential(),
        lambda rng, z: rng.exponential(1 + 8 * z, (len(z), 3)),
        lambda x, lam: stats.expon(scale=1 / lam).logpdf(x).sum(1),
    ),
    "poisson": Case(
        Poisson(),
        lambda rng, z: rng.poisson(2 + 5 * z, (len(z), 2)),
        lambda x, mu: stats.poisson(mu).logpmf(x).sum(1),
    ),
    "bernoulli": Case(
        Bernoulli(),
        lambda rng, z: rng.binomial(1, 0.25 + 0.5 * z, (len(z), 6)),
        lambda x, p: stats.bernoulli(p).logpmf(x).sum(1),
    ),
    "binomial": Case(
        Binomial([4, 9]),
        lambda rng, z: rng.binomial([4, 9], 0.25 + 0.5 * z),
        lambda x, p: stats.binom([4, 9], p).logpmf(x).sum(1),
    ),
    "categorical": Case(
        Categorical(), lambda rng, z: rng.binomial([1, 2, 2, 1, 2], 0.33 + 0.34 * z), categorical
    ),
    "multinomial": Case(
        Multinomial(),
        lambda rng, z: rng.poisson(np.where(z, [1, 2, 5], [4, 3, 1])) + np.eye(3, dtype=int)[1],
        lambda x, p: np.array([stats.multinomial.logpmf(row, row.sum(), p) for row in x]),
        gaps=False,
    ),
    "gamma": Case(
        Gamma(),
        lambda rng, z: rng.gamma(2 + 8 * z, [1, 3]),
        lambda x, alpha, beta: stats.gamma(alpha, scale=1 / beta).logpdf(x).sum(1),
    ),
    "beta": Case(
        Beta(),
        lambda rng, z: rng.beta(2 + 8 * z, [3, 5]),
        lambda x, alpha, beta: stats.beta(alpha, beta).logpdf(x).sum(1),
    ),
    "negative binomial": Case(
        NegativeBinomial(),
        lambda rng, z: rng.negative_binomial([2, 3], 0.5 - 0.43 * z),
        lambda x, mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu)).logpmf(x).sum(1),
    ),
    "t": Case(
        StudentT(),
        lambda rng, z: rng.standard_t(1.5, (len(z), 2)) * (1 + 2 * z) + [8, 3] * z,
        lambda x, nu, mu, sigma: stats.t(nu, mu, sigma).logpdf(x).sum(1),
    ),
    "multivariate t": Case(
        MvStudentT(),
        lambda rng, z: stats.multivariate_t(None, COV, 2).rvs(len(z), rng) + 4 * z,
        lambda x, nu, mu, scale: stats.multivariate_t(mu, scale, nu).logpdf(x),
    ),
    "independent": Case(
        Independent({(0, 1): MvNormal(), 2: Normal(), 3: Poisson(), 4: Categorical()}),
        mixed,
        lambda x, mu_0, cov, mu_2, sigma, mu_3, p: (
            mvnormal(x[:, :2], mu_0, cov)
            + stats.norm(mu_2, sigma).logpdf(x[:, 2])
            + stats.poisson(mu_3).logpmf(x[:, 3])
            + categorical(x[:, 4:], p[None])
        ),
    ),
}
every_family = pytest.mark.parametrize("name", CASES)
alone_and_mixed = pytest.mark.parametrize("count", [None, 2])
with_and_without_gaps = pytest.mark.parametrize("gaps", [False, True])


def setting(name, count=None, gaps=False, n=400, seed=1):
    case, rng = CASES[name], np.random.default_rng(seed)
    x = case.draw(rng, (rng.random((n, 1)) < 0.35).astype(int))
    if gaps and case.gaps:
        x = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    return Mixture(case.family, count) if count else case.family, x


def values(dataset):
    return {name: array.values for name, array in dataset.items()}


def assert_close(got, expected, rtol=1e-7, atol=1e-7):
    assert list(got) == list(expected)
    for name in expected:
        assert_allclose(got[name], expected[name], rtol=rtol, atol=atol, err_msg=name)


@every_family
@alone_and_mixed
def test_densities_are_scipys(name, count):
    family, x = setting(name, count)
    fit = pmmle.fit(family, x)
    params, logpdf = values(fit.params), CASES[name].logpdf
    if count:
        w = params.pop("w")
        each = [logpdf(x, **{key: value[k] for key, value in params.items()}) for k in range(count)]
        joint = w * np.exp(each).T
        expected = np.log(joint.sum(axis=1))
        assert_allclose(fit.predict_proba(x), joint / joint.sum(axis=1)[:, None], rtol=1e-9)
    else:
        expected = logpdf(x, **params)
    assert_allclose(fit.logpdf(x), expected, rtol=1e-11)
    assert fit.loglik == pytest.approx(expected.sum(), rel=1e-12)
    assert fit.converged


@every_family
def test_the_closed_form_is_the_fit_of_the_pymc_model(name):
    family, x = setting(name, n=60)
    closed, generic = pmmle.fit(family, x), pmmle.fit(pmmle.to_pymc(family, x))
    assert generic.loglik == pytest.approx(closed.loglik, abs=1e-8)
    assert generic.n_params == closed.n_params
    for key in closed.params:
        assert_allclose(generic.params[key], closed.params[key], rtol=1e-7, atol=1e-8)
        ok = (closed.status[key] == "ok").values
        assert_allclose(generic.se[key].values[ok], closed.se[key].values[ok], rtol=1e-5)


@every_family
@alone_and_mixed
@with_and_without_gaps
def test_weights_equal_repeated_rows(name, count, gaps):
    family, x = setting(name, count, gaps)
    weights = np.random.default_rng(0).integers(0, 4, len(x))
    weighted = pmmle.fit(family, x, weights=weights, starts=3)
    repeated = pmmle.fit(family, x.repeat(weights, axis=0)[::-1], starts=3)
    assert weighted.n_obs == repeated.n_obs
    assert weighted.bic == pytest.approx(repeated.bic, rel=1e-12)
    assert_close(values(weighted.params), values(repeated.params))
    assert_close(values(weighted.se), values(repeated.se), rtol=1e-5)


@every_family
@given(cuts=st.lists(st.integers(0, 400), min_size=2, max_size=2).map(sorted))
def test_merged_statistics_equal_whole_ones(name, cuts):
    family, x = setting(
        name, gaps=name not in ("full", "known mu", "known cov", "multivariate t", "independent")
    )
    data = read(family, x)
    density = family.bind(data.schema)
    a, b, c = (
        summarise(density, data.take(rows)) for rows in np.split(np.arange(data.n_rows), cuts)
    )
    merged, whole = a + (b + c), summarise(density, data)
    merged.statistics.map(lambda u, v: assert_allclose(u, v, rtol=1e-12), whole.statistics)
    assert (merged.n_obs, merged.constant) == pytest.approx((whole.n_obs, whole.constant))


@every_family
@alone_and_mixed
def test_float32_and_layout_lose_nothing(name, count):
    family, x = setting(name, count, gaps=True)
    single = np.asfortranarray(x, dtype=np.float32)
    single.flags.writeable = False
    fits = [pmmle.fit(family, rows, starts=2) for rows in (single, single.astype(float, order="C"))]
    assert_close(*(values(fit.params) for fit in fits), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", ["normal", "full", "diag"])
@alone_and_mixed
@with_and_without_gaps
@pytest.mark.parametrize(("shift", "scale"), [(2.0**30, 1), (0, [2.0**-30, 1, 2.0**30])])
def test_offsets_and_units_lose_nothing(name, count, gaps, shift, scale):
    family, x = setting(name, count, gaps)
    x, scale = np.round(x * 1024) / 1024, np.broadcast_to(scale, 3)
    plain, moved = (pmmle.fit(family, rows, starts=3) for rows in (x, x * scale + shift))
    spread, unit = ("sigma", scale) if name == "normal" else ("cov", np.outer(scale, scale))
    assert_allclose((moved.params["mu"] - shift) / scale, plain.params["mu"], atol=1e-6)
    assert_allclose(moved.params[spread] / unit, plain.params[spread], atol=1e-6)
    assert_allclose(moved.se["mu"] / scale, plain.se["mu"], rtol=1e-4)
    assert moved.loglik + np.isfinite(x).sum(0) @ np.log(scale) == pytest.approx(plain.loglik)


@every_family
@with_and_without_gaps
def test_em_never_lowers_the_likelihood(name, gaps):
    family, x = setting(name, 3, gaps)
    estimate = estimate_of(quiet_fit(family, x))
    likelihood, peak = estimate.likelihood, estimate.peak
    assert np.diff(peak.path).min() > -1e-9
    point = likelihood.coordinates(peak.params).clip(-3, 3)
    start = likelihood.natural(point + np.random.default_rng(0).normal(0, 0.3, len(point)))
    logliks = [step.loglik for step in itertools.islice(pmmle.em_steps(family, x, start), 25)]
    assert np.diff(logliks).min() > -1e-9
    assert logliks[-1] > logliks[0] + 1


def quiet_fit(family, x):
    with warnings.catch_warnings(action="ignore", category=pmmle.FitWarning):
        return pmmle.fit(family, x, starts=2)


def differences(function, x, step=1e-5):
    return np.array(
        [(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))]
    )


SHARED = [
    ("normal", "sigma"),
    ("normal", "mu"),
    ("full", "cov"),
    ("full", "mu"),
    ("independent", "p"),
    ("gamma", "alpha"),
    ("beta", "beta"),
    ("negative binomial", "alpha"),
    ("t", "nu"),
    ("t", "sigma"),
    ("multivariate t", "scale"),
    ("multivariate t", "nu"),
]


@pytest.mark.parametrize(
    ("name", "count", "shared"),
    [(name, count, ()) for name in CASES for count in (1, 2)] + [(n, 2, s) for n, s in SHARED],
)
@with_and_without_gaps
def test_derivatives_match_differences(name, count, shared, gaps):
    family, x = setting(name, gaps=gaps, n=40)
    weights = np.arange(len(x)) % 3 + 1
    likelihood = estimate_of(quiet_fit(Mixture(family, count, shared=shared), x)).likelihood
    likelihood = likelihood_on(likelihood.bound, read(family, x, weights))
    point = np.random.default_rng(0).normal(0.5, 0.3, likelihood.space.size)
    every, size = np.eye(len(point)), np.abs(likelihood.gradient(point)[1]).max()

    assert_allclose(
        likelihood.gradient(point)[1], differences(likelihood.value, point), atol=1e-7 * size
    )
    hessian = differences(lambda at: likelihood.gradient(at)[1], point)
    assert_allclose(likelihood.information(point, every), -hessian, atol=1e-6 * size)
    scores = differences(lambda at: likelihood.bound.logpdf(likelihood.natural(at), x), point)
    products = scores * weights @ scores.T
    assert_allclose(likelihood.score_products(point, every), products, atol=1e-7 * products.max())
    for key, slopes in likelihood.tangents(point, every).items():
        expected = differences(lambda at, key=key: likelihood.natural(at)[key], point)
        assert_allclose(slopes, np.moveaxis(expected, 0, -1), atol=1e-7)


@pytest.mark.parametrize(("name", "shared"), SHARED)
def test_a_shared_parameter_is_equal_and_at_its_maximum(name, shared):
    family, x = setting(name, gaps=True)
    fit = pmmle.fit(Mixture(family, 2, shared=[shared]), x)
    estimate = estimate_of(fit)
    assert_allclose(*fit.params[shared].values, rtol=1e-14)
    assert np.abs(estimate.likelihood.gradient(estimate.x)[1]).max() < 1e-5
    assert fit.n_params < pmmle.fit(Mixture(family, 2), x).n_params


@every_family
@alone_and_mixed
def test_simulated_rows_come_from_the_fit_and_keep_its_gaps(name, count):
    family, x = setting(name, count, gaps=True, n=1500)
    table = pd.DataFrame(x)
    fit = pmmle.fit(family, table, starts=3)
    drawn = fit.simulate()
    assert drawn.isna().equals(table.dropna(how="all").reset_index(drop=True).isna())
    again = pmmle.fit(family, drawn, initvals=values(fit.params), starts=1)
    for key in fit.params:
        z = ((again.params[key] - fit.params[key]) / fit.se[key]).fillna(0)
        assert abs(z).max() < 4.5


@every_family
def test_a_family_is_a_value(name):
    family = Mixture(CASES[name].family, 2)
    copy = pickle.loads(pickle.dumps(family))
    assert (copy, hash(copy)) == (family, hash(family))
    assert eval(repr(family)) == family
    with pytest.raises(AttributeError):
        family.n_components = 3
