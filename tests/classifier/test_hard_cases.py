"""Zeros, singular classes, constant columns, units, and input that must be refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris

import pmmle
from pmmle import (
    Bernoulli,
    Categorical,
    Classifier,
    Exponential,
    InputError,
    Mixture,
    Multinomial,
    MvNormal,
    Normal,
)

IRIS, SPECIES = load_iris(return_X_y=True)
GREY, DIGIT = load_digits(return_X_y=True)

GAUSSIAN = [
    Classifier(family, shared=shared, **options)
    for family, shared in [(MvNormal(), []), (MvNormal(), ["cov"]), (Normal(), [])]
    for options in [{}, {"smoothing": 0.2}, {"method": "bayes"}]
]


def test_a_row_impossible_in_every_class_gets_the_limit():
    classifier = Classifier(Bernoulli()).fit([[1, 0], [1, 1], [0, 1], [0, 1]], list("AABB"))
    probabilities = classifier.predict_proba([[1, 0], [0, 1], [0, 0]])
    assert probabilities[:2].tolist() == [[1, 0], [0, 1]]
    assert_allclose(probabilities[2], [1 / 3, 2 / 3], rtol=1e-12)


@pytest.mark.parametrize(
    "family",
    [Bernoulli(), pmmle.Binomial(2), Categorical(), Multinomial(), pmmle.Poisson()],
    ids=repr,
)
@given(seed=st.integers(0, 1000))
def test_no_smoothing_is_the_limit_of_a_little(family, seed):
    rng = np.random.default_rng(seed)
    X, y = (rng.random((9, 8)) < 0.3).astype(int), [0, 0, 1, 1, 1, 2, 2, 2, 2]
    new, weights = rng.integers(2, size=(20, 8)), rng.uniform(0.5, 2, 9)
    exact, smoothed = (
        Classifier(family, smoothing=amount, unknown="missing")
        .fit(X, y, weights)
        .predict_proba(new)
        for amount in (0, 1e-13)
    )
    assert_allclose(exact, smoothed, atol=1e-6)


def test_the_limit_counts_zeros_before_it_weighs_anything_else():
    """Class A meets one zero and is otherwise hopeless; class B meets two."""
    table = pd.DataFrame({"x": [0, 1, 1000, 1001], "a": [0, 0, 0, 0], "b": [1, 1, 0, 0]})
    family = pmmle.Independent({"x": Normal(), ("a", "b"): Bernoulli()})
    classifier = Classifier(family).fit(table, list("AABB"))
    assert classifier.predict_proba({"x": [1000], "a": [1], "b": [1]}).tolist() == [[1, 0]]


def test_a_class_that_is_ruled_out_beforehand_does_not_take_part_in_the_limit():
    classifier = Classifier(Bernoulli(), class_prior={"B": 1, "A": 0})
    assert classifier.fit([[1], [0]], list("AB")).predict_proba([[1]]).tolist() == [[0, 1]]


def test_a_singular_class_is_named_with_its_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(14, 3)), columns=["width", "free", "twice"])
    table.loc[:5, "twice"] = 2 * table["width"]
    y = ["A"] * 6 + ["B"] * 8
    with pytest.raises(
        InputError, match=r"class 'A'.*columns 'width', 'twice'.*smoothing.*'bayes'"
    ):
        Classifier(MvNormal()).fit(table, y)
    for remedy in {"smoothing": 0.01}, {"method": "bayes"}:
        assert Classifier(MvNormal(), **remedy).fit(table, y).score(table, y) > 0.8


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (Classifier(Normal()), "class 0.*constant in columns 7, 8"),
        (Classifier(MvNormal()), "class 0.*linearly dependent in columns 7, 8"),
        (Classifier(Exponential()), "class 0.*lam.*columns 7, 8"),
        (Classifier(Mixture(Normal(), 2), starts=2), "a component of class 0.*fewer components"),
    ],
    ids=["Normal", "MvNormal", "Exponential", "Mixture"],
)
def test_a_column_that_is_constant_in_one_class_is_named(classifier, message):
    X, y = GREY[DIGIT < 3], DIGIT[DIGIT < 3]
    X[y > 0, 7:9] += 1
    with pytest.raises(pmmle.FitError, match=message):
        classifier.fit(X, y)
    assert classifier.set_params(smoothing=0.1).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize(
    "classifier",
    [
        *GAUSSIAN,
        Classifier(MvNormal(covariance="spherical")),
        Classifier(MvNormal(covariance="diag"), method="bayes"),
        Classifier(Mixture(Normal(), 2), smoothing=0.01),
    ],
    ids=repr,
)
@pytest.mark.parametrize("gaps", [False, True])
def test_a_constant_column_changes_nothing(classifier, gaps):
    X, y = IRIS[10:].copy(), SPECIES[10:]
    X[:: 7 if gaps else 1000, 2] = np.nan if gaps else X[0, 2]
    expected = classifier.fit(X, y).predict_proba(X)
    wider = np.insert(X, [1, 4], [0.1, 0], axis=1)
    classifier.fit(wider, y)
    wider[::2, [1, 5]] = 1e9
    assert_allclose(classifier.predict_proba(wider), expected, atol=1e-6)
    assert classifier.params_["mu"].isel(column=1).isnull().all()


def test_columns_that_are_all_constant_leave_the_class_prior():
    classifier = Classifier(MvNormal()).fit(np.ones((4, 2)), [0, 1, 1, 1])
    assert_allclose(classifier.predict_proba([[1, 1], [2, 5]]), [[0.25, 0.75]] * 2)


@pytest.mark.parametrize(
    "classifier", [*GAUSSIAN, Classifier(Exponential(), method="bayes")], ids=repr
)
@given(powers=st.lists(st.integers(-9, 9), min_size=4, max_size=4), shift=st.sampled_from([0, 1e6]))
def test_units_and_offsets_change_nothing(classifier, powers, shift):
    expected = classifier.fit(IRIS, SPECIES).predict_proba(IRIS)
    X = (IRIS + shift * (classifier.family != Exponential())) * 10.0 ** np.array(powers)
    assert_allclose(classifier.fit(X, SPECIES).predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("classifier", GAUSSIAN, ids=repr)
def test_a_far_class_or_row_spoils_nothing(classifier):
    X = IRIS + 1e9 * (SPECIES == 0)[:, None]
    assert classifier.fit(X, SPECIES).score(X, SPECIES) > 0.94
    far = classifier.fit(IRIS * 1e-100, SPECIES).predict_proba([[1e140, 0, -1e140, 0]])
    assert_allclose(far.sum(), 1)
    logs = classifier.fit(IRIS, SPECIES).predict_log_proba([[1e3, 0, -1e3, 0]])
    assert np.isfinite(logs).all()


def test_bayes_needs_only_one_row_of_a_class():
    first = [np.flatnonzero(digit == DIGIT)[0] for digit in range(10)]
    classifier = Classifier(MvNormal(), method="bayes").fit(GREY[first], DIGIT[first])
    assert classifier.score(GREY, DIGIT) > 0.4


def test_a_class_without_any_value_in_a_column():
    X, y = np.array([[np.nan, 1], [np.nan, 0], [1, 1], [0, 0], [1, 0]]), list("AABBB")
    for family in Normal(), MvNormal(), pmmle.Poisson():
        with pytest.raises(InputError, match="Class 'A' has no value in column 0"):
            Classifier(family).fit(X, y)
    assert np.isfinite(Classifier(Normal(), method="bayes").fit(X, y).predict_proba(X)).all()
    joint = np.array([2 / 5 * 1 / 2 * 1 / 2, 3 / 5 * 2 / 3 * 1 / 3])
    assert_allclose(
        Classifier(Bernoulli()).fit(X, y).predict_proba([[1, 1]])[0], joint / joint.sum()
    )


def test_a_row_with_only_a_label_counts_towards_the_class_prior():
    x, y = [[1], [2], [np.nan], [5], [7]], list("AAABB")
    classifier = Classifier(Normal()).fit(x, y, [1, 1, 4, 1, 1])
    assert_allclose(classifier.class_prior_, [0.75, 0.25])
    assert classifier.fits_["A"].n_obs == 2


def test_a_class_of_such_rows_alone_needs_bayes():
    x, y = [[1], [2], [np.nan], [np.nan]], list("AABB")
    assert_allclose(Classifier(Normal(), method="bayes").fit(x, y).class_prior_, [0.5, 0.5])
    with pytest.raises(InputError, match="Class 'B' has no value"):
        Classifier(Normal()).fit(x, y)


@pytest.mark.parametrize("family", [Normal(), MvNormal(), pmmle.Poisson(), Categorical()], ids=repr)
def test_an_empty_column_changes_nothing(family):
    X = (10 * IRIS).round()
    wider = np.insert(X, 1, np.nan, axis=1)
    expected = Classifier(family).fit(X, SPECIES).predict_proba(X)
    assert_allclose(
        Classifier(family).fit(wider, SPECIES).predict_proba(wider), expected, atol=1e-8
    )


@pytest.mark.parametrize("family", [Normal(), MvNormal()], ids=repr)
def test_a_given_prior_does_not_bring_a_constant_column_back(family):
    X, y = IRIS[40:], SPECIES[40:]
    wider, prior = np.insert(X, 1, 0, axis=1), {"mu": {"mean": [5, 3, 4, 1], "kappa": 2}}
    expected = Classifier(family, method="bayes", prior=prior).fit(X, y).predict_proba(X)
    prior["mu"]["mean"].insert(1, 99)
    given = Classifier(family, method="bayes", prior=prior).fit(wider, y)
    again = Classifier(family, method="bayes", prior=given.prior_).fit(wider, y)
    assert_allclose(given.predict_proba(wider), expected)
    assert_allclose(again.predict_proba(wider), expected)


@pytest.mark.slow
def test_bayes_takes_missing_cells_with_fewer_rows_than_columns():
    X, y = GREY[:100].copy(), DIGIT[:100]
    complete = Classifier(MvNormal(), method="bayes").fit(X, y).predict(GREY)
    X[0, 20] = X[1, 9] = np.nan
    classifier = Classifier(MvNormal(), method="bayes").fit(X, y)
    assert np.mean(classifier.predict(GREY) == complete) > 0.97
    rescaled = Classifier(MvNormal(), method="bayes").fit(1e-9 * X, y)
    assert_allclose(rescaled.predict_proba(1e-9 * X), classifier.predict_proba(X), atol=1e-6)


def test_an_index_in_another_order_is_refused_and_any_other_goes_by_position():
    X, y, weights = (
        pd.DataFrame({"x": [0, 1, 10, 11]}),
        pd.Series(list("AABB")),
        pd.Series([9, 9, 1, 1]),
    )
    with pytest.raises(InputError, match="y has the index of X in another order"):
        Classifier(Normal()).fit(X[::-1], y, weights)
    with pytest.raises(InputError, match="sample_weight has the index"):
        Classifier(Normal()).fit(X, y, weights[::-1])
    assert Classifier(Normal()).fit(X.set_index(X.index + 2), y, weights).class_count_.tolist() == [
        18,
        2,
    ]


def test_labels_that_look_alike_get_a_warning():
    with pytest.warns(pmmle.FitWarning, match="'Yes ' and 'yes' in column 'y'"):
        Classifier(Bernoulli()).fit([[0], [1], [0]], ["yes", "Yes ", "no"])


def test_an_unseen_level_is_refused_or_taken_as_missing():
    table, y = pd.DataFrame({"colour": list("rrgb"), "size": list("sssl")}), [0, 0, 1, 1]
    new = pd.DataFrame({"size": ["s"], "colour": ["mauve"]})
    with pytest.raises(InputError, match=r"'colour' has 'mauve'.*unknown='missing'"):
        Classifier(Categorical()).fit(table, y).predict(new)
    lenient = Classifier(Categorical(), unknown="missing").fit(table, y)
    assert_allclose(lenient.predict_proba(new), [[2 / 3, 1 / 3]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": MvNormal}, r"Write MvNormal\(\)"),
        ({"method": "Bayes"}, "Did you mean 'bayes'"),
        ({"shared": ["sigma"]}, "shared does not know 'sigma'"),
        ({"shared": True}, "shared must list"),
        ({"random_seed": -1}, "random_seed must be"),
        ({"smoothing": -1}, "smoothing must be"),
        ({"smoothing": np.nan}, "smoothing must be"),
        ({"class_prior": [0.5, 0.5]}, "one entry for each of the classes 0, 1, 2"),
        ({"class_prior": [0.5, 0.5, 0.5]}, "sum to 1"),
        ({"loss": [1, 2, 3]}, "loss must be a matrix"),
        ({"loss": np.full((3, 3), np.nan)}, "loss must be finite"),
        ({"prior": "flat"}, "needs method='bayes'"),
        ({"method": "bayes", "shared": ["mu"]}, "shared alone"),
        ({"method": "bayes", "family": Mixture(Normal(), 2)}, "a Mixture has none"),
        ({"family": Mixture(Normal(), 2, shared=["mu"]), "shared": ["sigma"]}, "List both"),
    ],
    ids=str,
)
def test_bad_settings_are_refused_and_change_nothing(options, message):
    classifier = Classifier(MvNormal()).fit(IRIS, SPECIES)
    before = classifier.predict_proba(IRIS)
    with pytest.raises(InputError, match=message):
        classifier.set_params(**options).fit(IRIS + 1, SPECIES)
    assert_array_equal(classifier.predict_proba(IRIS), before)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "a", np.nan, "b"], "no label in row 2"),
        (pd.Series([1, None, 2, 2], dtype="Int64"), "no label in row 1"),
        (pd.Series(["a", "a", "b", None], dtype="category"), "no label in row 3"),
        (np.ma.masked_equal([0, 1, -9, 1], -9), "no label in row 2"),
        ([0.5, 1, 1, 2], "0.5 in row 0.*continuous"),
        ([1, "1", 2, 2], "mixes labels"),
        ([0, 1, 1], "3 labels for 4 rows"),
        (np.eye(4), "1d array"),
    ],
    ids=range(8),
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        Classifier(Bernoulli()).fit([[0], [1], [0], [1]], y)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(["b", "a"], dtype="category"),
        pd.Series(["b", "a"], dtype="string[pyarrow]"),
        pd.Series([7, -3], dtype="Int64"),
        pd.Series([True, False], dtype="boolean"),
        pd.Series([2.0, 1.0]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_as_they_were_given(labels):
    classifier = Classifier(Bernoulli()).fit([[0], [1]], labels)
    assert classifier.predict([[0], [1]]).tolist() == labels.tolist()
    assert classifier.score([[0], [1]], labels) == 1
