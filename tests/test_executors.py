"""A fit outlives the executor that made it."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pymc as pm
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from scipy import stats

import pmmle

X = np.array([1.0, 2, 4, 9])


def local_client():
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=1, processes=False, set_as_default=False, **loopback)


@contextmanager
def dask_executor():
    with local_client() as client, client.get_executor() as executor:
        yield executor


@contextmanager
def executor_of_a_client():
    """Only the client closes: the executor is never told."""
    with local_client() as client:
        yield client.get_executor()


EXECUTORS = {
    "threads": lambda: ThreadPoolExecutor(2),
    "processes": lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
    "dask": dask_executor,
    "dask client": executor_of_a_client,
}


def copies(fit):
    return [pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)]


@pytest.mark.parametrize("kind", EXECUTORS)
@pytest.mark.parametrize("route", ["family", "model"])
def test_intervals_and_copies_need_no_living_executor(route, kind):
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("mu", 0, 10), 1, observed=X)
    arguments = (model,) if route == "model" else (pmmle.Normal(sigma=1), X)
    with EXECUTORS[kind]() as executor:
        fit = pmmle.fit(*arguments, starts=1, executor=executor)
        early = copies(fit)
    expected = stats.norm.interval(0.95, X.mean(), 1 / np.sqrt(len(X)))
    for each in *early, *copies(fit), fit:
        assert_allclose(each.confint("mu").iloc[0], expected, rtol=1e-5)


def test_a_fit_keeps_its_executor_when_it_is_copied():
    jobs = []

    class Counting(ThreadPoolExecutor):
        def submit(self, job, item):
            jobs.append(item)
            return super().submit(job, item)

    with Counting(1) as executor:
        fit = pmmle.fit(pmmle.Gamma(), np.exp(X), executor=executor)
        copies(fit)
        fit.confint()
    assert len(jobs) == 2
