import json
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--reference", type=Path, help="folder with answers.json and its data sets")


def reference_cases(config):
    folder = config.getoption("--reference")
    return json.loads((folder / "answers.json").read_text()) if folder else {}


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

    def load(name):
        case = reference_cases(pytestconfig)[name]
        data = pd.read_csv(folder / case["file"])
        return case | {"name": name, "data": data}

    return load


@pytest.fixture
def case(request, load_case):
    return load_case(request.param)
