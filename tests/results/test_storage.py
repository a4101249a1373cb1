"""Saving and loading."""

import datetime

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import pmmle


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def reloaded(fit, path):
    fit.save(path)
    return pmmle.load(path)


def assert_same(loaded, fit):
    for name in "params", "se", "status", "latent":
        xr.testing.assert_identical(getattr(loaded, name), getattr(fit, name))
    for name in "loglik", "n_params", "n_obs", "aic", "bic", "icl", "g2", "converged", "hidden":
        np.testing.assert_equal(getattr(loaded, name), getattr(fit, name))
    for name in "summary", "cov":
        assert_frame_equal(getattr(loaded, name)(), getattr(fit, name)())
    assert_frame_equal(loaded.starts, fit.starts)
    assert repr(loaded) == repr(fit)


def test_a_mixture_keeps_its_tables_and_still_predicts(mixture, table, path):
    loaded = reloaded(reloaded(mixture, path), path)
    assert_same(loaded, mixture)
    assert_array_equal(loaded.predict_proba(table.iloc[:, ::-1]), mixture.predict_proba(table))
    assert_array_equal(loaded.logpdf(table), mixture.logpdf(table))
    assert_frame_equal(
        pmmle.compare({"a": loaded, "b": mixture}), pmmle.compare({"a": mixture, "b": mixture})
    )


def test_a_model_keeps_what_was_computed_and_refuses_the_rest(regression, path):
    fit = regression[1]
    intervals, profile = fit.confint(), fit.profile("sigma", points=5)
    sandwich = fit.summary(method="sandwich")
    loaded = reloaded(fit, path)
    assert_same(loaded, fit)
    assert_frame_equal(loaded.confint("sigma"), intervals.loc[["sigma"]])
    assert_frame_equal(loaded.profile("sigma", points=5), profile)
    assert_frame_equal(loaded.summary(method="sandwich"), sandwich)
    assert_frame_equal(
        loaded.confint(prob=0.5, method="wald"), fit.confint(prob=0.5, method="wald")
    )
    for call in lambda: loaded.confint(prob=0.5), loaded.simulate, loaded.plot:
        with pytest.raises(pmmle.InputError, match="needs the data"):
            call()


@pytest.mark.parametrize(
    ("family", "data"),
    [
        (pmmle.Normal(), [2, 2, 2]),
        (pmmle.Bernoulli(), [0, 0]),
        (pmmle.Mixture(pmmle.Bernoulli(), 2), [0, 1, 1]),
        (pmmle.MvNormal(mu={"a": 0, "b": 1}), {"b": [1, 2, 4], "a": [0, 3, 1]}),
        (pmmle.Independent({(0, 2): pmmle.Poisson()}), np.arange(6).reshape(2, 3)),
    ],
    ids=["unbounded", "boundary", "unidentified", "known", "some columns"],
)
def test_unusual_fits_load_without_a_second_warning(quiet_fit, family, data, path):
    fit = quiet_fit(family, data)
    assert_same(reloaded(fit, path), fit)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([1, "one", 2.5, ("a", 1), "é\n/"]),
        pd.Series([True, False]),
        pd.Series([10**30, 1]),
        pd.Series(pd.cut([1, 5, 9], 3)),
        pd.Series(pd.to_datetime(["2020-01-01", "2021-06-01"], utc=True)),
        pd.Series(pd.period_range("2020Q1", periods=2, freq="Q")),
        pd.Series([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        np.array(["2020-01-01", "2021-06-01"], dtype="M8[D]"),
    ],
    ids=range(8),
)
def test_labels_keep_their_types(labels, path):
    fit = pmmle.fit(pmmle.Categorical(), labels)
    loaded = reloaded(fit, path)
    assert_same(loaded, fit)
    assert_array_equal(loaded.logpdf(labels), fit.logpdf(labels))


def test_other_programs_can_read_the_file_and_find_no_rows_in_it(mixture, table, path):
    mixture.save(path)
    with xr.open_datatree(path) as tree:
        assert tree.attrs["pmmle_format"] == 1
        assert tree["params"]["p"].sel(level="<b>cat</b>").equals(mixture.params["p"][:, 1])
    assert not any(cell.tobytes() in path.read_bytes() for cell in table.iloc[:, 0].to_numpy())


def test_load_reads_the_new_file_while_the_old_one_is_still_open(path):
    pmmle.fit(pmmle.Normal(), [1, 2, 3]).save(path)
    with xr.open_datatree(path):
        assert reloaded(pmmle.fit(pmmle.Normal(), [10, 20]), path).params["mu"].item() == 15


def test_bad_paths_and_files_are_explained(mixture, path):
    with pytest.raises(pmmle.InputError, match="no folder"):
        mixture.save(path / "fit.nc")
    with pytest.raises(pmmle.InputError, match="no file"):
        pmmle.load(path)

    mixture.save(path)
    whole = path.read_bytes()
    with h5py.File(path, "r+") as file:
        file.attrs["pmmle_format"] = 2
    with pytest.raises(pmmle.InputError, match="has format 2"):
        pmmle.load(path)

    foreign = bytes(xr.Dataset({"a": 1}).to_netcdf(engine="h5netcdf"))
    for content in b"", b"a,b\n1,2\n", whole[: len(whole) // 2], foreign:
        path.write_bytes(content)
        with pytest.raises(pmmle.InputError, match=r"not a fit that fit\.save wrote"):
            pmmle.load(path)


def test_editing_a_table_does_not_edit_the_fit(mixture):
    before = mixture.cov().copy()
    edited = mixture.cov()
    edited.iloc[0, 0] = mixture.params["w"][0] = 99
    assert_frame_equal(mixture.cov(), before)
    assert mixture.params["w"].sum() == pytest.approx(1)
