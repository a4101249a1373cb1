import itertools
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import pmmle
from pmmle import Categorical, Independent, Mixture, MvNormal, Normal, Poisson

LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
}
START = {"mu": [[0.5, 0.5], [3.0, 2.0]]}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as c,
    ):
        yield c


@pytest.fixture
def on_cluster(client):
    with dask.config.set(scheduler=client):
        yield client


def people(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.random(n) < 0.35
    table = pd.DataFrame(
        {
            "x": rng.normal(4 * group, 1),
            "y": rng.normal(3 * group, 1 + group),
            "visits": rng.poisson(2 + 3 * group),
            "pet": np.where(rng.random(n) < 0.3 + 0.4 * group, "dog", "cat"),
            "count": rng.integers(0, 4, n),
        }
    )
    table.loc[n - 40 :, "pet"] = "axolotl"  # Only the last partition holds it.
    table.loc[::17, "y"] = np.nan
    return table


def with_empty_partitions(table):
    cuts = [0, 0, 700, 700, 1900, len(table), len(table)]
    parts = [table.iloc[a:b] for a, b in itertools.pairwise(cuts)]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=table.iloc[:0])


def assert_same(fit, expected, rtol=1e-9):
    assert fit.n_obs == expected.n_obs
    assert fit.loglik == pytest.approx(expected.loglik, rel=1e-12)
    for name, value in expected.params.items():
        assert fit.params[name].coords.equals(value.coords)
        assert_allclose(fit.params[name], value, rtol=rtol, atol=rtol)


MIXED = Independent({("x", "y"): Normal(), "visits": Poisson(), "pet": Categorical()})


@pytest.mark.filterwarnings("ignore:Boundary")
@pytest.mark.parametrize(
    ("family", "options"),
    [
        (MIXED, {"weights": "count"}),
        (Independent({("x", "y"): MvNormal()}), {}),
        (Mixture(MIXED, 2), {"initvals": {"mu_x": START["mu"]}, "starts": 1}),
        (Mixture(MIXED, 2), {"weights": "count"}),
    ],
)
@pytest.mark.slow
def test_a_data_frame_gives_the_fit_in_memory(on_cluster, family, options):
    table = people()
    fit = pmmle.fit(family, with_empty_partitions(table), **options)
    assert_same(fit, pmmle.fit(family, table, **options))


@pytest.mark.slow
def test_an_array_gives_the_fit_in_memory_with_errors_and_predictions(on_cluster):
    x = people(12_000)[["x", "y"]].dropna().to_numpy() + 1e6
    array = da.from_array(x, chunks=((5000, 0, len(x) - 5000), (1, 1)))
    fit, expected = (pmmle.fit(Mixture(MvNormal(), 2), data, starts=3) for data in (array, x))
    assert_same(fit, expected)
    assert_allclose(fit.se["cov"], expected.se["cov"], rtol=1e-6)
    assert isinstance(fit.logpdf(array), da.Array)
    assert_allclose(fit.logpdf(array).compute(), expected.logpdf(x), rtol=1e-8)
    assert (np.asarray(fit.predict(array)) == expected.predict(x)).all()


@pytest.mark.slow
def test_a_slow_run_ends_at_the_same_point():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(20_000, 2)) + rng.choice([-1, 0, 1.5], (20_000, 1))
    options = {"initvals": {"mu": [[-1, -1], [0, 0.1], [2, 2]]}, "starts": 1}
    with dask.config.set(scheduler="sync"):
        fit = pmmle.fit(Mixture(MvNormal(), 3), da.from_array(x, chunks=(7000, 2)), **options)
    assert fit.starts["iterations"].item() > 100
    assert_same(fit, pmmle.fit(Mixture(MvNormal(), 3), x, **options))


@pytest.mark.parametrize("form", ["numpy", "pandas", "dask array", "dask series"])
def test_weights_are_split_as_the_data_is(form):
    table = people()
    frame = dd.from_pandas(table, npartitions=3)
    weights = {
        "numpy": table["count"].to_numpy(),
        "pandas": table["count"],
        "dask array": da.from_array(table["count"].to_numpy(), chunks=1100),
        "dask series": frame["count"],
    }[form]
    expected = pmmle.fit(MIXED, table, weights="count")
    assert_same(pmmle.fit(MIXED, frame, weights=weights), expected)


def test_a_series_gives_scalar_parameters():
    x = people()["x"]
    series = dd.from_pandas(x, npartitions=3)
    fit, expected = (pmmle.fit(Mixture(Normal(), 2), data, starts=2) for data in (series, x))
    assert_same(fit, expected)
    assert (fit.predict(series).compute() == expected.predict(x)).all()


def test_weights_in_a_series_are_never_paired_against_their_index():
    table = pd.DataFrame({"x": [1.0, 2, 3, 10]})
    frame, weights = dd.from_pandas(table, 2), pd.Series([10, 1, 1, 1], index=[3, 2, 1, 0])
    reversed_ = dd.from_pandas(weights, 1, sort=False)
    elsewhere = dd.from_pandas(weights, 2).repartition(divisions=[0, 1, 3])
    for data, own in (table, reversed_), (frame, elsewhere):
        assert pmmle.fit(Normal(), data, weights=own).params["mu"].item() == pytest.approx(106 / 13)
    with pytest.raises(pmmle.InputError, match="index"):
        pmmle.fit(Normal(), frame, weights=reversed_)


def test_latent_classes_keep_the_order_of_categories_and_their_goodness_of_fit():
    rng = np.random.default_rng(1)
    group = rng.random(6000) < 0.4
    answers = rng.binomial(2, np.where(group, 0.8, 0.25)[:, None], (6000, 4))
    scale = pd.CategoricalDtype(["low", "mid", "high"])
    table = pd.DataFrame(np.array(scale.categories)[answers], columns=list("abcd")).astype(scale)
    table = table.sort_values("a", ignore_index=True)
    family = Mixture(Categorical(), 2)
    fit, expected = pmmle.fit(family, dd.from_pandas(table, 5)), pmmle.fit(family, table)
    assert_same(fit, expected)
    assert list(fit.params["level"].values) == ["low", "mid", "high"]
    assert fit.g2 == pytest.approx(expected.g2)


def test_the_first_bad_row_is_numbered_across_partitions():
    x = np.ones((100, 2))
    x[[57, 90], 1] = -2
    with pytest.raises(pmmle.InputError, match=r"Column 1 has -2 in row 57"):
        pmmle.fit(Poisson(), da.from_array(x, chunks=(20, 2)))


def test_a_fit_does_not_answer_for_files_that_were_rewritten(tmp_path):
    people(200)[["x"]].to_parquet(tmp_path / "a.parquet")
    frame = dd.from_map(pd.read_parquet, [tmp_path / "a.parquet"])
    fit = pmmle.fit(Normal(), frame)
    people(200, seed=1)[["x"]].to_parquet(tmp_path / "a.parquet")
    with pytest.raises(pmmle.InputError, match="no longer holds"):
        fit.simulate()


def test_each_em_step_reads_each_partition_once():
    reads, x = [], people()[["x", "y"]].dropna()

    def load(part):
        reads.append(part)
        return x.iloc[part::3]

    frame = dd.from_map(load, range(3), meta=x.iloc[:0])
    steps = pmmle.em_steps(Mixture(MvNormal(), 2), frame, START)
    with dask.config.set(scheduler="sync"):
        next(steps)
        reads.clear()
        next(steps), next(steps)
    assert sorted(reads) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("kind", ["threads", "processes", "dask"])
def test_an_executor_changes_nothing(client, kind):
    x = people()[["x", "y"]]
    executor = {
        "threads": lambda: ThreadPoolExecutor(2),
        "processes": lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
        "dask": client.get_executor,
    }[kind]()
    with executor:
        fit = pmmle.fit(Mixture(Normal(), 2), x, starts=100, executor=executor)
    expected = pmmle.fit(Mixture(Normal(), 2), x, starts=100)
    assert fit.params.equals(expected.params)
    assert fit.starts.equals(expected.starts)


@pytest.mark.slow
def test_a_worker_that_stops_midway_changes_nothing(tmp_path):
    x = people(20_000)[["x", "y"]].dropna()
    dd.from_pandas(x, npartitions=6).to_parquet(tmp_path)
    options = {"initvals": START, "starts": 1}
    with (
        LocalCluster(n_workers=2, processes=False, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        stopped_at = []

        def stop_a_worker():
            while cluster.scheduler.n_tasks < 100:
                time.sleep(0.005)
            client.sync(cluster.workers[0].close)
            stopped_at.append(cluster.scheduler.n_tasks)

        saboteur = threading.Thread(target=stop_a_worker, daemon=True)
        saboteur.start()
        fit = pmmle.fit(Mixture(MvNormal(), 2), dd.read_parquet(tmp_path), **options)
        saboteur.join(10)
        assert stopped_at[0] < cluster.scheduler.n_tasks
        assert len(cluster.scheduler.workers) == 1
    assert_same(fit, pmmle.fit(Mixture(MvNormal(), 2), x, **options))
