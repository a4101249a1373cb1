"""Fits that pmmle 0.1.0 saved, from simulated data. Every later release must open them whole.

The tables beside them are what the fits gave before they were saved. Never write any anew.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pmmle

FOLDER = Path(__file__).parent / "format_1"


def table(name):
    return pd.read_csv(FOLDER / name, index_col=0)


@pytest.mark.parametrize("name", ["boundary", "mixture", "model", "tied"])
def test_a_saved_fit_has_its_summary_and_intervals(name):
    fit, summary = pmmle.load(FOLDER / f"{name}.nc"), table(f"{name}.summary.csv")
    assert_frame_equal(fit.summary(), summary, rtol=1e-12, atol=0)
    intervals = fit.confint(summary.index[0])
    assert_frame_equal(intervals, table(f"{name}.confint.csv"), rtol=1e-12, atol=0)


def test_a_saved_mixture_predicts():
    people = pd.read_csv(FOLDER / "people.csv")
    expected = np.loadtxt(FOLDER / "mixture.proba.csv", delimiter=",")
    assert_allclose(pmmle.load(FOLDER / "mixture.nc").predict_proba(people), expected, rtol=1e-9)


def test_saved_levels_and_columns_in_decomposed_text_still_predict():
    names = ["Zo\u00eb", "Zoe\u0308", "Zof"]
    fit = pmmle.load(FOLDER / "decomposed.nc")  # Fitted to three of the second and one "Zof".
    for column in "pr\u00e9nom", "pre\u0301nom":
        assert_allclose(np.exp(fit.logpdf({column: names})), [3 / 4, 3 / 4, 1 / 4])
    fit = pmmle.load(FOLDER / "two_spellings.nc")  # With one of the first, as a level of its own.
    assert_allclose(np.exp(fit.logpdf(names)), [1 / 5, 3 / 5, 1 / 5])
