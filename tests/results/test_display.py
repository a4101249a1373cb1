"""A fit as text, as HTML, as plots and as a DataTree."""

from xml.etree import ElementTree

import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import pmmle
from pmmle.report.numbers import rounded


@pytest.mark.parametrize(
    ("value", "se", "texts"),
    [
        (3.14159, 0.0271, ("3.142", "0.027")),
        (0.15, 0.0998, ("0.15", "0.10")),
        (1.7e9 + 3, 0.632, ("1700000003.00", "0.63")),
        (50_123.4, 1234, ("50100", "1200")),
        (1.2341e-9, 3e-11, ("1.234e-09", "3.0e-11")),
        (-1e-5, 0.3, ("0.00", "0.30")),
        (np.inf, np.nan, ("inf", "–")),
    ],
)
def test_rounding(value, se, texts):
    assert (rounded(value, se), rounded(se, se)) == texts


@given(st.floats(-1e6, 1e6), st.integers(-200, 200), st.floats(1, 10))
def test_rounding_loses_little_of_a_standard_error(z, power, digits):
    se = digits * 10.0**power
    assert abs(float(rounded(z * se, se)) - z * se) <= 0.051 * se


def test_a_sound_fit_as_text():
    assert repr(pmmle.fit(pmmle.Normal(), [9, 10, 11])) == (
        "Maximum likelihood: Normal()\n"
        "Converged: the estimates were checked to be a maximum.\n"
        "3 observations, 2 parameters\n"
        "log-likelihood -3.65, AIC 11.30, BIC 9.49\n"
        "\n"
        "       estimate    se  status\n"
        "mu        10.00  0.47  ok\n"
        "sigma      0.82  0.33  ok"
    )


@pytest.mark.parametrize(
    ("family", "data", "verdict", "tone"),
    [
        (pmmle.Bernoulli(), [0, 0, 0], "Converged, but needs attention. Boundary: p.", "caution"),
        (pmmle.Normal(), [2, 2, 2], "Not converged. Unbounded:", "bad"),
    ],
)
def test_a_doubtful_fit_says_so_first(quiet_fit, family, data, verdict, tone):
    fit = quiet_fit(family, data)
    assert repr(fit).splitlines()[1].startswith(verdict)
    assert f'<p class="banner {tone}">{verdict}' in fit._repr_html_()


def test_html_has_the_same_rows_and_keeps_labels_as_text(mixture):
    page = ElementTree.fromstring(mixture._repr_html_())
    rows = [["".join(cell.itertext()) for cell in row] for row in page.findall(".//tbody/tr")]
    assert [row[0] for row in rows] == mixture.summary().index.tolist()
    assert page.find(".//b") is None
    lines = [line.split() for line in repr(mixture).splitlines()]
    assert all(" ".join(row).split() in lines for row in rows)


def test_control_characters_are_spelled_out():
    text = repr(pmmle.fit(pmmle.Categorical(), ["a\nb", "\x1b[31m"]))
    assert "p[a\\nb]" in text
    assert "\x1b" not in text


def test_many_parameters_stay_short_and_hide_no_trouble(quiet_fit):
    pixels = np.random.default_rng(0).random((60, 640)) < 0.5
    pixels[:, 600] = False
    text = repr(quiet_fit(pmmle.Bernoulli(), pixels))
    assert len(text.splitlines()) < 40
    assert ["p[600]", "0", "–", "boundary"] in [line.split() for line in text.splitlines()]
    assert "all 640 values: 639 ok, 1 boundary" in text


def fitted_line(ax):
    return next(line for line in ax.lines if line.get_label() == "fit").get_data()


def test_a_mixtures_plot_shows_its_marginals(mixture):
    figure = mixture.plot()
    figure.canvas.draw()
    real, count, label = figure.axes
    w, mu, sigma, rate, p = (values.to_numpy() for values in mixture.params.values())
    x, density = fitted_line(real)
    assert_allclose(density, stats.norm.pdf(x[:, None], mu, sigma) @ w)
    n, mass = fitted_line(count)
    assert_allclose(mass, stats.poisson.pmf(n[:, None], rate) @ w)
    assert_allclose(fitted_line(label)[1], w @ p)
    with pytest.raises(pmmle.InputError, match="Did you mean 'pet'"):
        mixture.plot("pets")


def test_wide_and_paired_columns_can_be_plotted():
    X = np.random.default_rng(0).normal(size=(100, 20))
    X[0, 0] = np.nan
    fit = pmmle.fit(pmmle.MvNormal(), X)
    assert_allclose(fitted_line(fit.plot().axes[0])[1], fit.params["mu"])
    first, _, joint = fit.plot([0, 7]).axes
    x, density = fitted_line(first)
    assert_allclose(density, stats.norm.pdf(x, fit.params["mu"][0], fit.params["cov"][0, 0] ** 0.5))
    assert (joint.get_xlabel(), joint.get_ylabel()) == ("0", "7")


def test_a_far_value_is_counted_rather_than_drawn():
    [ax] = pmmle.fit(pmmle.Normal(), [*np.linspace(-1, 1, 500), 1e4]).plot().axes
    assert ax.get_xlim()[1] < 2
    assert ax.get_title("right") == "1 far value not shown"


def test_a_models_plot_pools_the_rows(regression):
    fit = regression[1]
    x, density = fitted_line(fit.plot().axes[0])
    expected = stats.norm.pdf(x[:, None], fit.params["mu"], fit.params["sigma"]).mean(axis=1)
    assert_allclose(density, expected, atol=0.015)


def test_profile_plots(regression):
    fit = regression[1]
    figure = fit.plot_profile("mu[$a_$]")
    figure.canvas.draw()
    x, deviance = figure.axes[0].lines[0].get_data()
    z = (x - fit.params["mu"].item(1)) / fit.params["sigma"].item()
    assert_allclose(deviance, 60 * np.log1p(z**2 / 2), atol=1e-5)

    figure = fit.plot_profile("mu[<i>]", "mu[$a_$]", points=11)
    figure.canvas.draw()
    outline = figure.axes[0].collections[1].get_paths()[2].vertices
    z = (outline - fit.params["mu"].to_numpy()) / fit.params["sigma"].item()
    assert_allclose(60 * np.log1p((z**2).sum(axis=1) / 2), stats.chi2.ppf(0.95, 2), rtol=0.05)


def test_the_datatree_works_with_arviz_and_pymc(regression):
    model, fit = regression
    tree, summary = fit.to_datatree(), fit.summary()
    options = {"var_names": ["mu", "sigma"], "kind": "stats", "round_to": "none"}
    assert_allclose(az.summary(tree, **options)["mean"], summary["estimate"])
    with model:
        pm.compute_log_likelihood(tree, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"})
    assert tree["log_likelihood"]["y"].sum() == pytest.approx(fit.loglik)
    spread = az.summary(fit.to_datatree(3000), **options)["sd"]
    assert_allclose(spread, summary["se"], rtol=0.06)


def test_a_name_that_arviz_needs_is_refused():
    with pm.Model() as model:
        pm.Binomial("games", 10, pm.Beta("draw", 1, 1), observed=3)
    with pytest.raises(pmmle.InputError, match=r"'draw'.*Rename"):
        pmmle.fit(model).to_datatree()


def test_long_labels_leave_the_bars_their_height():
    heights = []
    for label in "b", "a rather long answer to the question":
        figure = pmmle.fit(pmmle.Categorical(), {"p": ["a", label], "q": ["a", "b"]}).plot()
        figure.canvas.draw()
        heights.append(figure.axes[0].bbox.height)
    assert heights[1] > 0.9 * heights[0]


def test_approximate_draws_keep_the_constraints(quiet_fit):
    draws = quiet_fit(pmmle.Multinomial(), [[3, 0, 1]]).to_datatree(50)["posterior"]["p"]
    assert (draws.sel(column=1) == 0).all()
    assert_allclose(draws.sum("column"), 1)
