import warnings

import pymc as pm
import pytensor
import pytest
from pymc.testing import mock_sample

import pmmle

# Small models sample faster on the Python back end than Numba compiles them.
QUICK = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "cores": 1, "progressbar": False}


def quiet_fit(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pmmle.FitWarning)
        fit = pmmle.fit(*arguments, progressbar=False, **options)
        _ = fit.status
    return fit


@pytest.fixture(scope="session")
def fit_quietly():
    """Return `pmmle.fit` without its warning, for fits that are meant to need attention."""
    return quiet_fit


@pytest.fixture(scope="session")
def sample():
    """Return `pmmle.compare_bayes` with short chains."""

    def compare(fit, **options):
        options = {"chains": 2, "draws": 250, "tune": 100, **QUICK} | options
        with pytensor.config.change_flags(cxx=""):
            return pmmle.compare_bayes(fit, **options)

    return compare


@pytest.fixture
def sample_calls(monkeypatch):
    """Replace ``pm.sample`` by draws from the prior, and list the arguments of its calls."""
    calls = []

    def record(**arguments):
        calls.append(arguments)
        return mock_sample(**arguments)

    monkeypatch.setattr(pm, "sample", record)
    return calls
