from functools import partial
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

from corpus import references

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--reference", type=Path, help="folder with answers.json and its data sets")


def reference_cases(config):
    folder = config.getoption("--reference")
    return references.answers(folder) if folder else {}


def pytest_configure(config):
    config.addinivalue_line("markers", "reference(*kinds): run once per `case` of these kinds")
    config.addinivalue_line("markers", "slow: left out of the README's test command; CI runs it")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("reference"):
        cases = reference_cases(metafunc.config)
        names = [name for name, case in cases.items() if case["kind"] in marker.args]
        metafunc.parametrize("case", names, indirect=True)


@pytest.fixture
def load_case(pytestconfig):
    """Return a function from a case's name to its answers, with its table under "data"."""
    folder = pytestconfig.getoption("--reference")
    if folder is None:
        pytest.skip("needs --reference=FOLDER")

    return partial(references.load, folder)


@pytest.fixture
def case(request, load_case):
    return load_case(request.param)
