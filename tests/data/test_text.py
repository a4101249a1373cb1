"""Text is one label, whichever way Unicode writes it."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import pmmle
from pmmle import Categorical, Classifier, Independent, InputError, Normal

ONE, TWO = "Zo\u00eb", "Zoe\u0308"
NAMES = [TWO, "Al", ONE, TWO]
either_way = pytest.mark.parametrize(("fitted", "typed"), [(ONE, TWO), (TWO, ONE)])


def shares(fit):
    return fit.params["p"].to_series().to_dict()


def in_partitions(values):
    return dd.from_pandas(pd.Series(values), npartitions=2)


@pytest.mark.parametrize(
    "container",
    [
        list,
        np.array,
        pd.Series,
        pd.Categorical,
        pl.Series,
        pa.array,
        in_partitions,
        lambda names: in_partitions(pd.Categorical(names)),
        lambda names: [name.encode() for name in names],
    ],
)
def test_two_spellings_are_one_level(container):
    fit = pmmle.fit(Categorical(), container(NAMES))
    assert shares(fit) == {"Al": 0.25, ONE: 0.75}
    assert_allclose(np.exp(fit.logpdf([ONE, TWO])), 0.75)


def test_columns_share_a_level_that_they_spell_differently():
    fit = pmmle.fit(Categorical(), {"a": [ONE, "Al"], "b": [TWO, "Al"]})
    assert fit.params["level"].values.tolist() == ["Al", ONE]


@either_way
def test_a_level_keeps_its_spelling_and_answers_to_the_other(fitted, typed):
    data = [fitted, fitted, fitted, "Al"]
    fit = pmmle.fit(Categorical(), data)
    assert shares(fit) == {"Al": 0.25, fitted: 0.75}
    assert_allclose(np.exp(fit.logpdf([typed])), 0.75)
    known = pmmle.fit(Categorical(p={typed: 0.9, "Al": 0.1}), [typed, fitted, fitted, "Al"])
    assert known.loglik == pytest.approx(np.log(0.9**3 * 0.1))
    assert len(pmmle.compare({"free": fit, "known": known})) == 2


def test_one_label_cannot_be_given_twice():
    with pytest.raises(InputError, match="must have shape"):
        pmmle.fit(Categorical(p={ONE: 0.1, TWO: 0.5, "Al": 0.5}), NAMES)
    with pytest.raises(InputError, match="More than one column"):
        pmmle.fit(Normal(), {ONE: [1, 2], TWO: [3, 5]})


@either_way
@pytest.mark.parametrize("container", [pd.DataFrame, dd.from_pandas])
def test_column_names(fitted, typed, container):
    table = container(pd.DataFrame({fitted: [1, 3], "x": [0.0, 4.0]}))
    assert pmmle.fit(Normal(), table, weights=typed).params["mu"].item() == 3
    for key in typed, (typed,):
        fit = pmmle.fit(Independent({key: Normal()}), table)
        assert fit.params["mu"].item() == 2
    fit = pmmle.fit(Normal(mu={"x": 2, typed: 2}), table)
    assert_allclose(fit.params["sigma"], [1, 2])
    assert_allclose(fit.logpdf({"x": [2], typed: [2]}), -np.log(4 * np.pi))


@pytest.mark.parametrize("container", [list, pd.Series])
def test_two_spellings_are_one_class(container):
    X, y = [[0], [2], [10], [12]], container([ONE, TWO, "Al", "Al"])
    classifier = Classifier(Normal(), class_prior={TWO: 0.9, "Al": 0.1}).fit(X, y)
    assert classifier.classes_.tolist() == ["Al", ONE]
    assert_allclose(classifier.class_prior_, [0.1, 0.9])
    assert classifier.score(X, container([TWO, TWO, TWO, "Al"])) == 0.75
    assert classifier.fits_[TWO].params["mu"].item() == 1


@either_way
def test_batches_may_spell_classes_columns_and_levels_differently(fitted, typed):
    classifier = Classifier(Categorical())
    for name, cells in (fitted, [fitted, "Al", "Al"]), (typed, [typed, typed, "Al"]):
        classifier.partial_fit(pd.DataFrame({name: cells}), [name, name, "Al"], [name, "Al"])
    assert_allclose(classifier.params_["p"].squeeze(), [[1, 0], [0.25, 0.75]])
    assert classifier.predict(pd.DataFrame({typed: [typed]})).tolist() == [fitted]
