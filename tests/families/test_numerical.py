"""The families without a closed form, used as a user would, against SciPy's own searches."""

import warnings
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import pmmle
from pmmle import Beta, Classifier, Gamma, Mixture, MvStudentT, NegativeBinomial, StudentT


class Case(NamedTuple):
    family: object
    frozen: object  # SciPy's distribution, given the parameters by name.
    truths: tuple  # The parameters of two groups.


def negative_binomial(mu, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mu))


SCALE = np.array([[1.0, 0.5], [0.5, 2.0]])
CASES = {
    "gamma": Case(
        Gamma(),
        lambda alpha, beta: stats.gamma(alpha, scale=1 / beta),
        ({"alpha": 3, "beta": 2}, {"alpha": 20, "beta": 2}),
    ),
    "beta": Case(
        Beta(),
        lambda alpha, beta: stats.beta(alpha, beta),
        ({"alpha": 2, "beta": 9}, {"alpha": 12, "beta": 4}),
    ),
    "negative binomial": Case(
        NegativeBinomial(), negative_binomial, ({"mu": 3, "alpha": 2}, {"mu": 60, "alpha": 8})
    ),
    "t": Case(
        StudentT(),
        lambda nu, mu, sigma: stats.t(nu, mu, sigma),
        ({"nu": 2, "mu": 1, "sigma": 1}, {"nu": 2, "mu": 15, "sigma": 2}),
    ),
    "multivariate t": Case(
        MvStudentT(),
        lambda nu, mu, scale: stats.multivariate_t(mu, scale, nu),
        ({"nu": 2, "mu": [1, 1], "scale": SCALE}, {"nu": 2, "mu": [15, 9], "scale": 2 * SCALE}),
    ),
}
every_family = pytest.mark.parametrize("name", CASES)
univariate = pytest.mark.parametrize("name", list(CASES)[:-1])


def draw(name, n=200, group=0, seed=0):
    case = CASES[name]
    return case.frozen(**case.truths[group]).rvs(size=n, random_state=seed).astype(float)


def two_groups(name, columns=1):
    """Return a table of 200 and 120 rows, and their groups."""
    groups = [
        np.column_stack([draw(name, n, group, seed=2 * j + group) for j in range(columns)])
        for group, n in enumerate([200, 120])
    ]
    return np.vstack(groups)[:, :2], np.repeat([0, 1], [200, 120])


def with_gaps(x):
    x = x.copy()
    x[::7, 0] = x[3::7, 1] = np.nan
    return x


def log_densities(name, x, params):
    """Return SciPy's log density of the cells that each row has."""
    x = x.reshape(len(x), -1)
    if name != "multivariate t":
        frozen = CASES[name].frozen(**params)
        return np.nansum(frozen.logpmf(x) if is_discrete(name) else frozen.logpdf(x), axis=1)
    nu, mu, scale = (np.asarray(params[key]) for key in ("nu", "mu", "scale"))
    out = np.nansum(stats.t(nu, mu, np.sqrt(np.diag(scale))).logpdf(x), axis=1)
    whole = ~np.isnan(x).any(axis=1)
    out[whole] = stats.multivariate_t(mu, scale, float(nu)).logpdf(x[whole])
    return out


def is_discrete(name):
    return name == "negative binomial"


def packed(params):
    """Write parameters as a vector that may take any values."""
    if "scale" not in params:
        return np.log(list(params.values()))
    lower = np.linalg.cholesky(params["scale"])[np.tril_indices(2)]
    return np.r_[np.log(params["nu"]), params["mu"], lower]


def unpacked(name, vector):
    if name != "multivariate t":
        return dict(zip(CASES[name].truths[0], np.exp(vector), strict=True))
    lower = np.array([[vector[3], 0], vector[4:]])
    return {"nu": np.exp(vector[0]), "mu": vector[1:3], "scale": lower @ lower.T}


def maximise(loglik, start):
    found = optimize.minimize(lambda at: -loglik(at), start, options={"gtol": 1e-4})
    return found.x, -found.fun


def scipys_maximum(name, x):
    best, loglik = maximise(
        lambda at: log_densities(name, x, unpacked(name, at)).sum(), packed(CASES[name].truths[0])
    )
    return unpacked(name, best), loglik


def values(dataset):
    return {key: array.values for key, array in dataset.items()}


def assert_close(got, expected, rtol):
    for key, value in expected.items():
        assert_allclose(np.squeeze(got[key]), np.squeeze(value), rtol=rtol, err_msg=key)


@every_family
def test_the_maximum_is_scipys(name):
    x = draw(name)
    fit, (params, loglik) = pmmle.fit(CASES[name].family, x), scipys_maximum(name, x)
    assert fit.loglik == pytest.approx(loglik, abs=1e-7)
    assert_close(fit.params, params, rtol=1e-4)
    assert (fit.n_obs, fit.n_params) == (200, len(packed(params)))


@pytest.mark.parametrize(
    ("family", "name", "key", "scipys"),
    [
        (Gamma(beta=2), "gamma", "alpha", lambda x: stats.gamma.fit(x, floc=0, fscale=0.5)[0]),
        (Beta(beta=9), "beta", "alpha", lambda x: stats.beta.fit(x, fb=9, floc=0, fscale=1)[0]),
        (NegativeBinomial(alpha=7), "negative binomial", "mu", np.mean),
        (StudentT(nu=4), "t", "sigma", lambda x: stats.t.fit(x, fdf=4)[2]),
    ],
    ids=list(CASES)[:-1],
)
def test_with_a_known_parameter(family, name, key, scipys):
    x = draw(name)
    assert pmmle.fit(family, x).params[key].item() == pytest.approx(scipys(x), rel=1e-4)


def test_the_gammas_errors_follow_their_formula():
    fit = pmmle.fit(Gamma(), draw("gamma"))
    alpha, beta = (fit.params[key].item() for key in ("alpha", "beta"))
    information = [[special.polygamma(1, alpha), -1 / beta], [-1 / beta, alpha / beta**2]]
    assert_allclose(fit.cov(), np.linalg.inv(information) / 200, rtol=1e-7)


@pytest.mark.slow
@every_family
def test_a_mixture_has_scipys_maximum(name):
    x, _ = two_groups(name)

    def loglik(at):
        w = special.expit([at[0], -at[0]])
        each = [log_densities(name, x, unpacked(name, own)) for own in at[1:].reshape(2, -1)]
        return special.logsumexp(each, axis=0, b=w[:, None]).sum()

    best, expected = maximise(loglik, np.r_[0.5, *map(packed, CASES[name].truths)])
    fit = pmmle.fit(Mixture(CASES[name].family, 2), x)
    assert fit.loglik == pytest.approx(expected, abs=1e-6)
    assert fit.params["w"].values[0] == pytest.approx(special.expit(best[0]), abs=1e-4)


@univariate
def test_a_column_with_gaps_is_fitted_on_the_cells_it_has(name):
    x = with_gaps(np.column_stack([draw(name), draw(name, seed=1)]))
    fit = pmmle.fit(CASES[name].family, x)
    each = [scipys_maximum(name, column[~np.isnan(column)]) for column in x.T]
    assert fit.loglik == pytest.approx(sum(loglik for _, loglik in each), abs=1e-7)
    assert_close(fit.params, {key: [own[key] for own, _ in each] for key in fit.params}, rtol=1e-4)


def test_a_multivariate_row_with_a_gap_counts_by_its_marginal():
    x = with_gaps(draw("multivariate t"))
    fit, (params, loglik) = pmmle.fit(MvStudentT(), x), scipys_maximum("multivariate t", x)
    assert fit.loglik == pytest.approx(loglik, abs=1e-7)
    assert_close(fit.params, params, rtol=1e-4)


@every_family
@pytest.mark.parametrize("gaps", [False, True])
def test_a_classifier_is_bayes_rule_on_the_fit_of_each_class(name, gaps):
    x, y = two_groups(name, columns=2)
    x, family = with_gaps(x) if gaps else x, CASES[name].family
    own = [values(pmmle.fit(family, x[y == k]).params) for k in (0, 1)]
    joint = np.log([200, 120]) + np.column_stack([log_densities(name, x, each) for each in own])
    found = Classifier(family).fit(x, y).predict_log_proba(x)
    assert_allclose(found, special.log_softmax(joint, axis=1), rtol=1e-4, atol=1e-4)


@every_family
def test_a_classifiers_weights_equal_repeated_rows(name):
    x, y = two_groups(name, columns=2)
    x, weights = with_gaps(x), np.arange(len(x)) % 3
    weighted, repeated = (Classifier(CASES[name].family, smoothing=0.1) for _ in range(2))
    weighted.fit(x, y, sample_weight=weights)
    repeated.fit(x.repeat(weights, axis=0), y.repeat(weights))
    assert_close(weighted.params_, values(repeated.params_), rtol=1e-4)


@every_family
def test_smoothing_gives_a_density_to_a_class_with_a_constant_column(name):
    x, y = two_groups(name, columns=2)
    x[y == 0, 0] = 0 if is_discrete(name) else x[0, 0]
    classifier = Classifier(CASES[name].family, smoothing=0.1).fit(x, y)
    assert np.isfinite(classifier.predict_log_proba(x)).all()
    assert classifier.score(x, y) > 0.9


@every_family
def test_dask_equals_memory(name):
    x, y = two_groups(name, columns=2)
    x, family = with_gaps(x)[y == 0], CASES[name].family
    lazy, plain = pmmle.fit(family, da.from_array(x, chunks=(70, 2))), pmmle.fit(family, x)
    assert lazy.bic == pytest.approx(plain.bic, rel=1e-10)
    assert_close(lazy.params, values(plain.params), rtol=1e-6)
    assert_close(lazy.se, values(plain.se), rtol=1e-5)


@every_family
def test_a_loaded_mixture_predicts_as_before(name, tmp_path):
    x, _ = two_groups(name, columns=2)
    fit = pmmle.fit(Mixture(CASES[name].family, 2), x, starts=2)
    fit.save(tmp_path / "fit.nc")
    loaded = pmmle.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert_allclose(loaded.logpdf(with_gaps(x)), fit.logpdf(with_gaps(x)), rtol=1e-13)


@univariate
def test_the_plotted_density_is_scipys(name):
    fit = pmmle.fit(CASES[name].family, draw(name))
    figure = fit.plot()
    figure.canvas.draw()
    at, height = max(figure.axes[0].lines, key=lambda line: len(line.get_xdata())).get_data()
    assert_allclose(height, np.exp(log_densities(name, at, values(fit.params))), atol=1e-9)


@pytest.mark.slow
@every_family
def test_mixtures_classifiers_and_profiles_are_drawn(name):
    (x, y), family = two_groups(name, columns=2), CASES[name].family
    figures = [
        pmmle.fit(Mixture(family, 2), with_gaps(x), starts=2).plot(),
        (fit := pmmle.fit(family, draw(name))).plot_profile(fit.summary().index[0], points=7),
        fit.plot_profile(*fit.summary().index[:2], points=5),
    ]
    if not is_discrete(name):
        figures.append(Classifier(family).fit(x, y).plot_regions(x, y))
    for figure in figures:
        figure.canvas.draw()
        assert any(axes.lines or axes.collections for axes in figure.axes)


@every_family
def test_a_profile_limit_lies_where_scipys_deviance_meets_the_cut_off(name):
    x = draw(name, n=80)
    fit = pmmle.fit(CASES[name].family, x)
    first, rest = next(iter(fit.params)), packed(values(fit.params))[1:]
    lower, upper = fit.confint(first).iloc[0]
    assert lower < fit.params[first] < upper
    for limit in np.log([lower, upper]):
        _, loglik = maximise(
            lambda at, limit=limit: log_densities(name, x, unpacked(name, np.r_[limit, at])).sum(),
            rest,
        )
        assert 2 * (fit.loglik - loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


@pytest.mark.slow
@every_family
def test_the_posterior_of_many_rows_lies_around_the_fit(name):
    fit = pmmle.fit(CASES[name].family, draw(name))
    quick = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "cores": 1, "progressbar": False}
    # So few draws may be called too few.
    with (
        pytensor.config.change_flags(cxx=""),
        warnings.catch_warnings(action="ignore", category=pmmle.FitWarning),
    ):
        table = pmmle.compare_bayes(fit, chains=1, draws=150, tune=80, **quick).table
    se = fit.summary()["se"][table.index]
    assert (abs(table["mean"] - table["estimate"]) < se).all()
    assert_allclose(table["sd"], se, rtol=0.5)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.parametrize(
    ("name", "powers"),
    [
        ("gamma", {"alpha": 0, "beta": -1}),
        ("t", {"nu": 0, "mu": 1, "sigma": 1}),
        ("multivariate t", {"nu": 0, "mu": 1, "scale": 2}),
    ],
)
def test_units_change_nothing(name, powers, unit):
    x = draw(name)
    plain, scaled = (pmmle.fit(CASES[name].family, rows) for rows in (x, x * unit))
    assert scaled.loglik + x.size * np.log(unit) == pytest.approx(plain.loglik)
    for got, expected in (scaled.params, plain.params), (scaled.se, plain.se):
        assert_close(got, {key: expected[key] * unit**k for key, k in powers.items()}, rtol=1e-5)


@pytest.mark.parametrize("shape", [0.02, 1e6])
def test_extreme_shapes(shape):
    x = stats.gamma(shape).rvs(200, random_state=0)
    found = pmmle.fit(Gamma(), x).params["alpha"].item()
    assert found == pytest.approx(stats.gamma.fit(x, floc=0)[0], rel=1e-6)
    x = stats.beta(shape, 5).rvs(200, random_state=0)
    found = pmmle.fit(Beta(), x).params["alpha"].item()
    assert found == pytest.approx(stats.beta.fit(x, floc=0, fscale=1)[0], rel=1e-5)


def test_huge_counts_have_the_shape_of_a_gamma():
    x = np.rint(1e9 * draw("gamma"))
    found = pmmle.fit(NegativeBinomial(), x).params["alpha"].item()
    assert found == pytest.approx(stats.gamma.fit(x, floc=0)[0], rel=1e-4)


EVEN = np.array([3.0, 4, 4, 5, 4, 3, 5, 4, 5, 3])
SQUARE = np.column_stack([EVEN, np.roll(EVEN, 1)])


@pytest.mark.parametrize(
    ("family", "x", "key", "limit"),
    [
        (NegativeBinomial(), EVEN, "alpha", stats.poisson(4).logpmf),
        (StudentT(), EVEN, "nu", stats.norm(4, EVEN.std()).logpdf),
        (
            MvStudentT(),
            SQUARE,
            "nu",
            stats.multivariate_normal([4, 4], np.cov(SQUARE.T, ddof=0)).logpdf,
        ),
    ],
    ids=list(CASES)[2:],
)
def test_light_tails_give_the_limiting_family_also_once_saved(family, x, key, limit, tmp_path):
    with pytest.warns(pmmle.FitWarning, match=f"{key} is infinite"):
        fit = pmmle.fit(family, x)
    assert fit.status[key] == "unbounded"
    fit.save(tmp_path / "fit.nc")
    assert_allclose(pmmle.load(tmp_path / "fit.nc").logpdf(x), limit(x), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "bad", "rule"),
    [
        *(("gamma", bad, "above 0") for bad in (0, -1, np.inf)),
        *(("beta", bad, "strictly between") for bad in (0, 1, -0.1, 50)),
        *(("negative binomial", bad, "counts") for bad in (-1, 1.5)),
        *((name, np.inf, "finite") for name in ("t", "multivariate t")),
    ],
)
def test_a_value_outside_the_support_is_refused_by_its_row(name, bad, rule):
    x = draw(name, n=20)
    x[13] = bad
    with pytest.raises(pmmle.InputError, match=rule) as refusal:
        pmmle.fit(CASES[name].family, x)
    assert "13" in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "key", "bad"),
    [
        (Gamma, "alpha", 0),
        (Beta, "beta", -1),
        (NegativeBinomial, "mu", -1),
        (StudentT, "nu", 0),
        (MvStudentT, "scale", [[1, 2], [2, 1]]),
    ],
)
def test_an_impossible_known_parameter_is_refused(kind, key, bad):
    name = next(name for name, case in CASES.items() if case.family == kind())
    with pytest.raises(pmmle.InputError, match=key):
        pmmle.fit(kind(**{key: bad}), draw(name))


@pytest.mark.parametrize("far", [1e9, 1e20])
def test_one_gross_outlier_leaves_a_multivariate_t_near_the_other_rows(far):
    x = stats.multivariate_t([1, 1], [[1, 0.5], [0.5, 2]], 2).rvs(200, random_state=0)
    x[0] = far
    fit = pmmle.fit(pmmle.MvStudentT(), x)
    nu, mu, scale = (fit.params[name].values for name in ("nu", "mu", "scale"))
    assert fit.converged
    assert fit.loglik == pytest.approx(stats.multivariate_t(mu, scale, nu).logpdf(x).sum())
    assert np.abs(mu - 1).max() < 0.3


def test_a_beta_of_tiny_values_is_a_gamma():
    x = stats.gamma(2).rvs(200, random_state=0)
    beta, gamma = pmmle.fit(pmmle.Beta(), x * 1e-16), pmmle.fit(pmmle.Gamma(), x)
    assert float(beta.params["alpha"]) == pytest.approx(stats.gamma.fit(x, floc=0)[0])
    assert float(beta.se["alpha"]) == pytest.approx(float(gamma.se["alpha"]))


@pytest.mark.parametrize("family", [pmmle.Gamma(), pmmle.Beta()], ids=repr)
def test_a_class_without_a_value_in_a_column_is_refused(family):
    x = np.random.default_rng(0).beta(2, 3, (20, 2))
    x[:10, 1] = np.nan
    with pytest.raises(pmmle.InputError, match="Class 0 has no value in column 1"):
        pmmle.Classifier(family).fit(x, [0] * 10 + [1] * 10)


def test_a_spread_out_of_range_has_no_error_rather_than_one_of_zero():
    x = stats.multivariate_t([1, 1], df=2).rvs(200, random_state=0) * 1e60
    with pytest.warns(pmmle.FitWarning, match="Rescale"):
        assert pmmle.fit(pmmle.MvStudentT(), x).se["nu"].isnull()
