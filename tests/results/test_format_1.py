"""Fits that pmmle 0.1.0 saved, from simulated data. Every later release must open them whole.

Beside each file are the tables that its fit gave before it was saved. Never write them anew.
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
