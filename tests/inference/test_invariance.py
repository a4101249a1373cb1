"""Units, offsets and the order of declarations change only what they should."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import pmmle

RNG = np.random.default_rng(0)
X = RNG.normal(size=30)
Y = 2 * X + RNG.standard_t(4, 30)
SCALES = st.integers(-9, 9).map(lambda power: 10.0**power)


def robust_line(x, y, order="abs"):
    with pm.Model() as model:
        declared = {name: (pm.HalfNormal if name == "s" else pm.Normal)(name) for name in order}
        a, b, s = (declared[name] for name in "abs")
        pm.StudentT("y", nu=4, mu=a + b * x, sigma=s, observed=y)
    return pmmle.fit(model)


BASE = robust_line(X, Y)


@settings(max_examples=6)
@given(SCALES, SCALES, st.permutations("abs"))
@example(1e-9, 1e9, "sba")
@example(1e9, 1e-9, "bas")
@pytest.mark.slow
def test_rescaling_and_reordering(x_unit, y_unit, order):
    fit = robust_line(X * x_unit, Y * y_unit, order)
    for name, unit in ("a", y_unit), ("b", y_unit / x_unit), ("s", y_unit):
        assert fit.params[name] / unit == approx(float(BASE.params[name]), rel=1e-7)
        assert fit.se[name] / unit == approx(float(BASE.se[name]), rel=1e-5)
    assert fit.loglik == approx(BASE.loglik - 30 * np.log(y_unit))


@settings(max_examples=5)
@given(SCALES, st.sampled_from([-1, 1]), st.booleans())
@example(1e9, 1, True)
@example(1e9, -1, False)
@pytest.mark.slow
def test_shifting(offset, sign, of_predictor):
    shift = sign * offset
    fit = robust_line(X + shift * of_predictor, Y + shift * (not of_predictor))
    for name in "bs":
        assert fit.params[name] == approx(float(BASE.params[name]), rel=1e-5)
        assert fit.se[name] == approx(float(BASE.se[name]), rel=1e-4)
    assert fit.loglik == approx(BASE.loglik, abs=1e-4)


@pytest.mark.slow
@settings(max_examples=4)
@given(SCALES)
@example(1e-9)
@example(1e9)
def test_positive_data_in_any_unit(unit):
    y = np.exp(X)
    with pm.Model() as model:
        pm.Gamma("y", pm.HalfNormal("shape"), pm.HalfNormal("rate"), observed=y * unit)
    fit, (shape, _, scale) = pmmle.fit(model), stats.gamma.fit(y, floc=0)
    assert (fit.params["shape"], fit.params["rate"] * unit) == approx((shape, 1 / scale), rel=1e-7)


def test_the_same_call_gives_the_same_answer_and_leaves_global_state_alone():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    assert robust_line(X, Y).starts.equals(BASE.starts)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
