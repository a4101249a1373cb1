"""Rows stay with their labels and weights, whatever order Dask gives them."""

import dask
import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import pmmle
from pmmle import Classifier, InputError, MvNormal, Normal

N = 600
ROWS = pd.DataFrame({"id": np.arange(N), "y": np.random.default_rng(0).integers(0, 2, N)})
ROWS["x"] = 8 * ROWS.y + np.random.default_rng(1).uniform(-1, 1, N)
ROWS["z"] = np.random.default_rng(2).normal(size=N)
ROWS["w"] = np.where(ROWS.x > 8 * ROWS.y, 3.0, 1.0) + ROWS.y
MIXED = ROWS.sample(frac=1, random_state=0)


def means(weights=None):
    weights = np.ones(N) if weights is None else weights
    return np.bincount(ROWS.y, weights * ROWS.x) / np.bincount(ROWS.y, weights)


def class_means(*arguments):
    return Classifier(Normal()).fit(*arguments).params_["mu"].values[:, 0]


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with Client(
        n_workers=2, threads_per_worker=1, processes=False, set_as_default=False, **loopback
    ) as client:
        yield client


@pytest.fixture(params=["threads disk", "threads tasks", "cluster p2p"])
def method(request):
    scheduler, method = request.param.split()
    scheduler = request.getfixturevalue("client") if scheduler == "cluster" else scheduler
    with dask.config.set({"scheduler": scheduler, "dataframe.shuffle.method": method}):
        yield method


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    chosen = request.getfixturevalue("client") if request.param == "cluster" else request.param
    with dask.config.set(scheduler=chosen):
        yield


def merged(rows=ROWS, **options):
    left = dd.from_pandas(rows[["id", "x", "z"]], npartitions=3)
    right = dd.from_pandas(MIXED[["id", "y", "w"]].reset_index(drop=True), npartitions=2)
    return left.merge(right, on="id", **options)


REORDERED = {
    "merge": merged,
    "broadcast": lambda: merged(broadcast=True),
    "shuffle": lambda: dd.from_pandas(ROWS, 3).shuffle("id", ignore_index=True),
    "sort with ties": lambda: dd.from_pandas(ROWS, 3).sort_values("w"),
    "index with ties": lambda: dd.from_pandas(ROWS.assign(k=ROWS.id % 7), 3).set_index("k"),
}


@pytest.mark.parametrize("step", REORDERED)
@pytest.mark.slow
def test_columns_of_one_frame_stay_together(method, step):
    t = REORDERED[step]()
    assert_allclose(class_means(t[["x"]], t.y, t.w), means(ROWS.w))
    fit = pmmle.fit(Normal(), t.x, weights=t.w)
    assert fit.params["mu"].item() == pytest.approx(np.average(ROWS.x, weights=ROWS.w))


@pytest.mark.slow
def test_batches_scores_and_pictures_of_a_merge(method):
    t, classifier = merged(), Classifier(Normal())
    for batch in t[t.id < 200], t[t.id >= 200]:
        classifier.partial_fit(batch[["x", "z"]], batch.y, classes=[0, 1])
    assert_allclose(classifier.params_["mu"].sel(column="x"), means())
    assert classifier.score(t[["x", "z"]], t.y) == 1
    right_in_class_1 = ROWS.w[ROWS.y == 1].sum() / ROWS.w.sum()
    assert classifier.score(t[["x", "z"]], t.y * 0 + 1, t.w) == pytest.approx(right_in_class_1)
    [ax] = classifier.plot_regions(t[["x", "z"]], t.y).axes
    x, fills = ax.collections[-1].get_offsets()[:, 0], ax.collections[-1].get_facecolors()
    plt.close(ax.figure)
    assert_array_equal((fills == fills[x.argmax()]).all(axis=1), x > 4)


@pytest.mark.slow
def test_em_and_the_labels_of_empty_rows_after_a_merge(method):
    gaps = ROWS.assign(x=ROWS.x.mask(ROWS.id % 5 == 0), z=ROWS.z.mask(ROWS.id % 10 == 0))
    gaps = gaps.assign(z=gaps.z.mask(gaps.x.isna()))
    t = merged(gaps)
    classifier = Classifier(MvNormal()).fit(t[["x", "z"]], t.y, t.w)
    assert_allclose(classifier.class_count_, np.bincount(ROWS.y, ROWS.w))
    assert_allclose(classifier.params_["mu"].sel(column="x"), means(ROWS.w * gaps.x.notna()))


@pytest.mark.parametrize("step", REORDERED)
@pytest.mark.slow
def test_what_is_computed_apart_from_a_shuffle_is_refused(method, step):
    t, classifier = REORDERED[step](), Classifier(Normal()).fit(ROWS[["x"]], ROWS.y)
    for call in (
        lambda: class_means(t[["x"]].to_dask_array(), t.y.to_dask_array()),
        lambda: class_means(t[["x"]], t.y.to_dask_array()),
        lambda: class_means(t[["x"]], ROWS.y),
        lambda: class_means(t[["x"]], ROWS.y.to_numpy()),
        lambda: class_means(ROWS[["x"]], ROWS.y, t.w),
        lambda: pmmle.fit(Normal(), t.x.values, weights=t.w.values),
        lambda: pmmle.fit(MvNormal(), {"x": t.x, "y": t.y}),
        lambda: classifier.predict(t[["x"]]),
        lambda: classifier.fits_[0].logpdf(t[["x"]].values),
    ):
        with pytest.raises(InputError, match="no fixed order"):
            call()


@pytest.mark.parametrize("step", ["merge", "broadcast", "shuffle"])
def test_a_persisted_frame_has_an_order(method, step):
    t = REORDERED[step]().persist()
    X, y = t[["x"]].to_dask_array(lengths=True), t.y.to_dask_array(lengths=True)
    assert_allclose(class_means(X, y), means())
    classifier = Classifier(Normal()).fit(t[["x"]], t.y.compute())
    assert_array_equal(classifier.predict(t[["x"]]).compute(), t.y.compute())


def test_slices_of_one_array_stay_together(method):
    array = merged()[["x", "y", "w"]].to_dask_array(lengths=True)
    assert_allclose(class_means(array[:, :1], array[:, 1], array[:, 2].rechunk(250)), means(ROWS.w))


@pytest.mark.slow
def test_a_unique_index_gives_an_order(method):
    t = merged().set_index("id")
    classifier = Classifier(Normal()).fit(t[["x"]], MIXED.y)
    assert_array_equal(classifier.predict(t[["x"]]).compute(), ROWS.y)


@pytest.mark.parametrize(
    "index", [MIXED.index, "row " + MIXED.index.astype(str)], ids=["int", "str"]
)
def test_a_series_follows_the_rows_that_from_pandas_sorted(scheduler, index):
    rows = MIXED.set_axis(index)
    X = dd.from_pandas(rows[["x"]], npartitions=3)
    for y in rows.y, dd.from_pandas(rows.y, npartitions=2), dd.from_pandas(rows.y, 4).values:
        assert_allclose(class_means(X, y, rows.w), means(ROWS.w))
    assert Classifier(Normal()).fit(X, rows.y).score(X, rows.y) == 1
    fit = pmmle.fit(Normal(), X, weights=rows.w)
    assert fit.params["mu"].item() == pytest.approx(np.average(ROWS.x, weights=ROWS.w))


def test_positions_from_before_from_pandas_sorted_are_refused():
    y = MIXED.y.to_numpy()
    for labels in y, list(y), da.from_array(y), pd.Series(y, index=range(N, 2 * N)):
        with pytest.raises(InputError, match="from_pandas has sorted"):
            class_means(dd.from_pandas(MIXED[["x"]], npartitions=3), labels)
        assert_allclose(class_means(dd.from_pandas(MIXED[["x"]], 3, sort=False), labels), means())


def test_an_index_in_another_order_is_refused_if_dask_did_not_move_the_rows():
    X = dd.from_pandas(MIXED[["x"]].reset_index(drop=True))
    for y in MIXED.y, dd.from_pandas(MIXED.y, sort=False):
        with pytest.raises(InputError, match="index of"):
            class_means(X, y)


def test_labels_that_change_between_passes_are_noticed():
    y = da.from_array(ROWS.y.to_numpy()).map_blocks(np.random.default_rng(0).permutation)
    with pytest.raises(InputError, match="no longer holds"):
        class_means(da.from_array(ROWS[["x"]].to_numpy()), y)


def test_a_mixture_of_merged_rows_is_fitted_and_saved_but_has_no_memberships(tmp_path):
    fit = pmmle.fit(pmmle.Mixture(Normal(), 2), merged().x, starts=2)
    assert "mu[0]" in repr(fit)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(np.sort(pmmle.load(tmp_path / "fit.nc").params["mu"]), means())
    with pytest.raises(InputError, match="no fixed order"):
        _ = fit.latent


def test_labels_with_an_index_of_their_own_go_by_position():
    X = dd.from_pandas(ROWS[["x"]], npartitions=3).reset_index(drop=True)  # 0 to 199, three times.
    for y in ROWS.y, dd.from_pandas(ROWS.y, npartitions=3), dd.from_pandas(ROWS.y, npartitions=7):
        assert_allclose(class_means(X, y, ROWS.w), means(ROWS.w))


def test_rows_drawn_at_random_are_drawn_once_for_all_columns():
    t = dd.from_pandas(ROWS, 3).map_partitions(lambda part: part.sample(frac=1, ignore_index=True))
    assert_allclose(class_means(t[["x"]], t.y, t.w), means(ROWS.w))


def test_columns_of_parquet_files_are_split_alike(scheduler, tmp_path):
    dd.from_pandas(ROWS, npartitions=12).to_parquet(tmp_path, write_index=False)
    t = dd.read_parquet(tmp_path)
    assert_allclose(class_means(t[["x", "z", "id"]], t.y, t.w), means(ROWS.w))


def test_weights_of_another_length_are_refused():
    t = dd.from_pandas(ROWS, 3)
    for weights in ROWS.w.to_numpy()[1:], da.ones(N + 1), t.w.sum():
        with pytest.raises(InputError, match=r"weights (for 600 rows|must be an array)"):
            pmmle.fit(Normal(), t.x, weights=weights)


@pytest.mark.parametrize("y", [dd.from_pandas(ROWS.y, 2), da.from_array(ROWS.y.to_numpy())])
def test_dask_labels_for_rows_in_memory_are_refused(y):
    classifier = Classifier(Normal()).fit(ROWS[["x"]], ROWS.y)
    for call in classifier.fit, classifier.partial_fit, classifier.score:
        with pytest.raises(InputError, match="y is in Dask, but X is in memory"):
            call(ROWS[["x"]], y)
