"""The classifier as scikit-learn's tools, batches and Dask use it, and its pictures."""

import pickle

import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import pmmle
from pmmle import Bernoulli, Categorical, Classifier, InputError, Mixture, MvNormal, Normal

TABLE, SPECIES = load_iris(return_X_y=True, as_frame=True)
IRIS, SPECIES = TABLE.to_numpy(), SPECIES.to_numpy()
GREY, DIGIT = load_digits(return_X_y=True)

MERGEABLE = [
    (Classifier(MvNormal()), IRIS),
    (Classifier(MvNormal(), shared=["cov"], smoothing=0.1), IRIS),
    (Classifier(Normal(), method="bayes"), np.where(IRIS == 3, np.nan, IRIS)),
    (Classifier(Categorical()), IRIS.round()),
    (Classifier(pmmle.Multinomial(), method="bayes"), IRIS.round()),
    (Classifier(pmmle.Independent({0: Categorical(), (2, 3): MvNormal()})), IRIS.round(1)),
]
IDS = [repr(classifier.family) for classifier, _ in MERGEABLE]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "classifier",
    [
        Classifier(MvNormal(), smoothing=0.01),
        Classifier(MvNormal(), shared=["cov"], smoothing=0.01),
        Classifier(MvNormal(), method="bayes"),
        Classifier(Normal(), smoothing=0.01),
        Classifier(Categorical(), smoothing=1, unknown="missing"),
    ],
    ids=repr,
)
def test_scikit_learns_checks(classifier):
    results = check_estimator(classifier)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_grid_search_over_the_family_in_a_pipeline():
    pipeline = make_pipeline(PCA(20, random_state=0), Classifier(Normal()))
    search = GridSearchCV(pipeline, {"classifier__family": [Normal(), MvNormal()]}, cv=3)
    assert search.fit(GREY, DIGIT).best_params_ == {"classifier__family": MvNormal()}
    assert search.best_score_ > 0.93


@pytest.mark.parametrize("family", [MvNormal(), Mixture(Normal(), 2)], ids=repr)
def test_a_pickle_predicts_alike_and_holds_no_rows(family):
    X = np.random.default_rng(0).normal(IRIS, 0.1)
    classifier = Classifier(family).fit(X, SPECIES)
    _ = classifier.fits_[0].params
    saved = pickle.dumps(classifier)
    assert not any(cell.tobytes() in saved for cell in X.flat)
    assert_array_equal(pickle.loads(saved).predict_proba(X), classifier.predict_proba(X))


@pytest.mark.parametrize(("classifier", "X"), MERGEABLE, ids=IDS)
def test_batches_equal_the_whole(classifier, X):
    """The batches are in class order, so most lack some classes and some levels."""
    weights = np.arange(150) % 3 + 0.5
    batches = clone(classifier)
    for rows in np.split(np.arange(150), [1, 40, 110]):
        batches.partial_fit(X[rows], SPECIES[rows], [0, 1, 2], weights[rows])
    whole = clone(classifier).fit(X, SPECIES, weights)
    assert_allclose(batches.predict_proba(X), whole.predict_proba(X), atol=1e-10)
    assert batches.fits_[1].loglik == pytest.approx(whole.fits_[1].loglik)


def test_batches_are_matched_by_name_or_else_by_position():
    batches = Classifier(MvNormal()).partial_fit(TABLE[::3], SPECIES[::3])
    batches.partial_fit(TABLE.iloc[1::3, ::-1], SPECIES[1::3]).partial_fit(
        IRIS[2::3], SPECIES[2::3]
    )
    expected = Classifier(MvNormal()).fit(TABLE, SPECIES).predict_proba(TABLE)
    assert_allclose(batches.predict_proba(pl.from_pandas(TABLE)), expected, atol=1e-10)
    assert batches.feature_names_in_.tolist() == list(TABLE)


def test_batches_with_little_in_them():
    family = pmmle.Independent({(0, 1): MvNormal(), 2: Normal()})
    X, y = np.vstack([IRIS[:, :3], [[5, 3, np.nan], [np.nan] * 3]]), [*SPECIES, 0, 0]
    batches = Classifier(family).partial_fit(X[:150], y[:150])
    for rows in slice(150, 151), slice(151, 152), slice(0):
        batches.partial_fit(X[rows], y[rows])
    batches.partial_fit(X[:2], y[:2], sample_weight=[0, 0])
    assert batches.class_count_.tolist() == [52, 50, 50]
    assert_allclose(batches.predict_proba(X), Classifier(family).fit(X, y).predict_proba(X))


def test_a_batch_whose_numbers_were_read_as_text_is_refused():
    classifier = Classifier(Categorical()).partial_fit({"t": [1, 2]}, ["a", "b"])
    with pytest.raises(InputError, match="Column 't' has '1' in this batch, but had 1 before"):
        classifier.partial_fit({"t": ["1", "3+"]}, ["a", "b"])
    with pytest.raises(InputError, match="The fit has 4 columns"):
        Classifier(Normal()).partial_fit(IRIS, SPECIES).partial_fit({"a": [1]}, [0])


@pytest.mark.parametrize("family", [pmmle.Poisson(), pmmle.Binomial(16)], ids=repr)
def test_sparse_rows_equal_dense_ones_under_bayes(family):
    classifier = Classifier(family, method="bayes").fit(sparse.csr_array(GREY), DIGIT)
    dense = classifier.predict_log_proba(GREY[:50])
    assert_allclose(classifier.predict_log_proba(sparse.csr_array(GREY[:50])), dense, atol=1e-9)


def test_a_refused_batch_changes_nothing():
    classifier = Classifier(MvNormal()).partial_fit(IRIS[:100], SPECIES[:100])
    before = classifier.predict_proba(IRIS)
    with pytest.raises(InputError, match=r"label 2.*List every class"):
        classifier.partial_fit(IRIS, SPECIES)
    with pytest.raises(InputError, match="missing cells under a full covariance"):
        classifier.partial_fit([[1, 2, 3, np.nan]], [0])
    with pytest.raises(InputError, match="a Mixture"):
        Classifier(Mixture(Normal(), 2)).partial_fit(IRIS, SPECIES)
    assert_array_equal(classifier.predict_proba(IRIS), before)


@pytest.mark.parametrize(("classifier", "X"), MERGEABLE, ids=IDS)
def test_weights_equal_repeated_rows(classifier, X):
    weights = 1 + np.arange(150) % 3
    repeated = clone(classifier).fit(X.repeat(weights, axis=0), SPECIES.repeat(weights))
    weighted = clone(classifier).fit(X, SPECIES, weights)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-10)


@pytest.mark.parametrize(
    ("classifier", "X"),
    [*MERGEABLE[1:4], (Classifier(Mixture(Normal(), 2), smoothing=0.1, starts=3), IRIS[:, :2])],
    ids=[*IDS[1:4], "Mixture"],
)
@pytest.mark.slow
def test_dask_arrays_equal_memory(classifier, X):
    lazy = da.from_array(X, chunks=((60, 0, 90), -1))
    fitted = clone(classifier).fit(lazy, da.from_array(SPECIES, chunks=70))
    expected = clone(classifier).fit(X, SPECIES).predict_proba(X)
    assert_allclose(fitted.predict_proba(lazy).compute(), expected, atol=1e-7)


def test_dask_frames_with_text_labels():
    table = TABLE.assign(kind=np.array(["x", "y", "z"])[SPECIES])
    lazy = dd.from_pandas(table, npartitions=4)
    classifier = Classifier(MvNormal()).fit(lazy[list(TABLE)], lazy["kind"])
    expected = Classifier(MvNormal()).fit(TABLE, table["kind"]).predict(TABLE)
    assert_array_equal(classifier.predict(lazy).compute(), expected)


def test_a_class_fit_is_a_whole_fit(tmp_path):
    for shared in [], ["cov"]:
        fit = Classifier(MvNormal(), shared=shared).fit(TABLE, SPECIES).fits_[2]
        assert "MvNormal() in class 2" in repr(fit)
        fit.save(tmp_path / "class.nc")
        assert_array_equal(pmmle.load(tmp_path / "class.nc").logpdf(TABLE), fit.logpdf(TABLE))
        with pytest.raises(InputError, match=r"pmmle.fit\(family, X\[y == label\]\)"):
            fit.simulate()


def test_regions_show_the_decisions_and_the_ellipses():
    table = pd.DataFrame(IRIS, columns=["a", "$b_$", "c", "d"])
    classifier = Classifier(MvNormal(), shared=["cov"]).fit(table, SPECIES)
    figure = classifier.plot_regions(table, SPECIES, columns=["c", "$b_$"])
    figure.canvas.draw()
    [ax] = figure.axes
    pair = Classifier(MvNormal(), shared=["cov"]).fit(IRIS[:, [2, 1]], SPECIES)
    regions = ax.images[0].get_array()
    grid = np.meshgrid(
        *(np.linspace(*span, len(regions)) for span in (ax.get_xlim(), ax.get_ylim()))
    )
    assert_array_equal(regions.ravel(), pair.predict(np.reshape(grid, (2, -1)).T))

    for shown in ax, pair.plot_regions().axes[0]:
        gaps = shown.collections[1].get_paths()[0].vertices - pair.params_["mu"][1].to_numpy()
        distances = np.sum(gaps @ np.linalg.inv(pair.params_["cov"][1].to_numpy()) * gaps, axis=1)
        assert_allclose(distances, 5.991, rtol=0.01)


def test_images_show_the_pixel_probabilities():
    classifier = Classifier(Bernoulli(), method="bayes").fit(GREY > 7, DIGIT)
    own = GREY[DIGIT == 3] > 7
    image = classifier.plot_images().axes[3].images[0].get_array()
    assert_allclose(image, ((own.sum(axis=0) + 1) / (len(own) + 2)).reshape(8, 8))
    with pytest.raises(InputError, match="no image of shape"):
        classifier.plot_images((5, 5))
    with pytest.raises(InputError, match="plot_images"):
        classifier.plot_regions()
