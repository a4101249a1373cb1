"""What pmmle needs of the place where it is installed."""

import ast
import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def sources(folder):
    for path in (ROOT / folder).rglob("*.py"):
        yield path.read_text(encoding="utf-8")
    for path in (ROOT / folder).glob("*.ipynb"):
        cells = json.loads(path.read_bytes())["cells"]
        yield from ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def imported(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


@pytest.mark.parametrize(
    ("folders", "extras"),
    [
        (["pmmle"], ["dask", "polars"]),
        (["tests", "benchmarks", "corpus", "notebooks", "models"], ["dask", "dev"]),
    ],
    ids=["package", "development"],
)
def test_every_imported_package_is_declared(folders, extras):
    lists = [PROJECT["dependencies"], *(PROJECT["optional-dependencies"][x] for x in extras)]
    declared = {canonicalize_name(Requirement(line).name) for lines in lists for line in lines}
    provided = {
        module
        for module, packages in packages_distributions().items()
        if declared.intersection(map(canonicalize_name, packages))
    }
    used = {
        module.partition(".")[0]
        for folder in folders
        for source in sources(folder)
        for module in imported(source)
    }
    assert used - provided - sys.stdlib_module_names - {"pmmle", *folders} == set()


FITS = """
import pmmle
import pymc as pm
import pytensor

print(pmmle.__file__)
print(pmmle.fit(pmmle.Categorical(), list("abbb")).params["p"].values[0])
with pm.Model():
    pm.Normal("x", pm.Normal("mu", 0, 10), 1, observed=[9, 10, 11])
    fit = pmmle.fit()
print(fit.params["mu"].item(), fit.confint()["upper"].item(), sep="\\n")
with pm.Model():
    start, rate = pytensor.tensor.ones((), "float64"), pm.HalfNormal("rate")
    path = pytensor.scan(
        lambda y, r: y * r, outputs_info=start, non_sequences=rate, n_steps=2, return_updates=False
    )
    pm.Normal("x", path, 1, observed=[2, 4])
    print(pmmle.fit(starts=1).params["rate"].item())
"""


@pytest.mark.slow
def test_fits_need_no_folder_for_a_cache(tmp_path):
    # A file in a folder's place stops even root from writing there.
    package, home = tmp_path / "pmmle", tmp_path / "home"
    shutil.copytree(ROOT / "pmmle", package, ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in home, *(path.with_name("__pycache__") for path in package.rglob("__init__.py")):
        blocked.touch()
    settings = ("NUMBA", "PYTENSOR", "XDG")
    env = {name: x for name, x in os.environ.items() if not name.startswith(settings)}
    env["HOME"] = str(home)
    command = [sys.executable, "-c", FITS]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    file, *estimates = done.stdout.splitlines()
    assert Path(file).parent.samefile(package)
    assert [*map(float, estimates)] == pytest.approx([0.25, 10, 10 + 1.959964 / 3**0.5, 2])
