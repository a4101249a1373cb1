"""Every file in models/ against its own formula, on several data sets."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp
from sklearn import datasets

import pmmle

MODELS = Path(__file__).parents[2] / "models"
IDENTIFIED = {
    "coins": 3,
    "coins_one_toss": 1,
    "dice": 17,
    "dice_explicit_z": 17,
    "dice_one_roll": 5,
}
MIXTURES = list(IDENTIFIED)
SLOW = ["character_recognition", "gaussian_classifier"]
CLOSED_FORMS = sorted({path.stem for path in MODELS.glob("*.py")} - {*MIXTURES})

pytestmark = pytest.mark.filterwarnings("ignore::pmmle.FitWarning")


def run(name, seed, monkeypatch=None):
    """Run a model file on other data: another seed, or a random part of the real rows."""
    for loader in ("load_iris", "load_digits") if seed != 1 else ():
        bunch = getattr(datasets, loader)()
        keep = np.random.default_rng(seed).random(len(bunch.target)) < 0.7
        bunch.data, bunch.target = bunch.data[keep], bunch.target[keep]
        monkeypatch.setattr(datasets, loader, lambda bunch=bunch: bunch)
    source = (MODELS / f"{name}.py").read_text(encoding="utf-8")
    names = {}
    exec(source.replace("default_rng(1)", f"default_rng({seed})"), names)
    return names


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=[pytest.mark.slow] * (seed > 1 or name in SLOW))
        for name in CLOSED_FORMS
        for seed in ((1, 2) if name in SLOW else (1, 2, 3))
    ],
)
def test_both_routes_reach_the_closed_form(name, seed, monkeypatch):
    file = run(name, seed, monkeypatch)
    table = pmmle.verify(file["model"], file["formula"])
    assert len(table) == sum(np.size(value) for value in file["formula"].values())
    np.testing.assert_allclose(table["find_MAP"], table["formula"], rtol=0, atol=1e-4)
    np.testing.assert_allclose(table["fit"], table["formula"], rtol=0, atol=1e-8)
    assert table["fit_agrees"].all()
    assert table["find_MAP_agrees"].all()


def loglik_of_em(name, file):
    end = file.get("end", file["formula"])
    if name.startswith("coins"):
        rows = stats.binom.logpmf(file["x"][:, None], 10 if name == "coins" else 1, end["p"])
    else:
        x = file["x"]
        rows = np.transpose([stats.multinomial.logpmf(x, x[0].sum(), p) for p in end["p"]])
    return logsumexp(rows, b=end["pi"], axis=1).sum()


@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.slow
def test_mixtures_reach_the_height_of_em(name, monkeypatch):
    file = run(name, 2, monkeypatch)
    fit = pmmle.fit(file["model"])
    assert fit.loglik >= loglik_of_em(name, file) - 1e-6
    assert fit.n_params == IDENTIFIED[name]
    assert (fit.status["p"] == "unidentified").any() == ("_one_" in name)


@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.slow
def test_mixtures_agree_with_em_up_to_the_order_of_components(name):
    file = run(name, 1)
    assert pmmle.verify(file["model"], file["formula"])["fit_agrees"].all()


def conjugate_means(name, file):
    x = file["x"]
    if name == "normal_known_variance":
        return x.sum() / 4 / (len(x) / 4 + 1 / 100)
    if name == "mvnormal_known_covariance":
        precision = np.linalg.inv(file["cov"])
        return np.linalg.solve(len(x) * precision + np.eye(2) / 100, precision @ x.sum(axis=0))
    if name == "exponential":
        return (1 + len(x)) / (0.1 + x.sum())
    if name == "binary_features":
        return (1 + x.sum(axis=0)) / (2 + len(x))
    if name == "categorical":
        return (1 + np.bincount(x)) / (6 + len(x))
    prior = (1 + file["images"]) / (10 + len(x))
    return np.append(prior, (1 + file["pixels_on"]) / (2 + file["images"][:, None]))


@pytest.mark.parametrize(
    "name",
    [
        "normal_known_variance",
        "mvnormal_known_covariance",
        "exponential",
        "binary_features",
        "categorical",
        "character_recognition",
    ],
)
@pytest.mark.slow
def test_posterior_means_match_the_conjugate_formulas(name, sample):
    file = run(name, 1)
    fit = pmmle.fit(file["model"], progressbar=False)
    # Only the largest model repays compiling.
    # Its 650 skewed posteriors also need more draws before their errors are near normal.
    options = {"compile_kwargs": None, "draws": 2000} if name in SLOW else {"draws": 300}
    table = sample(fit, chains=1, **options).table
    errors = (table["mean"] - conjugate_means(name, file)) / table["mcse"]
    assert errors.abs().max() < (4 if len(table) < 10 else 5)
    assert abs(errors.mean()) < 4 / np.sqrt(len(table))
