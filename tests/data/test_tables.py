"""Tables as people load them: each gives the clean table's result, or names the cause."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import pmmle
from pmmle import (
    Bernoulli,
    Binomial,
    Categorical,
    Exponential,
    Independent,
    InputError,
    Mixture,
    Multinomial,
    MvNormal,
    Normal,
    Poisson,
)
from pmmle.data import read, read_new

CSV = """height,kids,smokes,pet
1.5,0,True,cat
1.75,2,False,dog
,1,False,cat
1.25,,True,
2.0,3,,fish
1.5,1,False,cat
"""
CLEAN = pd.read_csv(io.StringIO(CSV))
FAMILY = Independent(
    {"height": Normal(), "kids": Poisson(), "smokes": Bernoulli(), "pet": Categorical()}
)
NUMBERS = np.array([[1, 2], [2, np.nan], [4, 3], [8, 9], [3, 3]])


def loaded(**options):
    return pd.read_csv(io.StringIO(CSV), **options)


TABLES = {
    "pandas": lambda: CLEAN,
    "nullable": lambda: loaded(dtype_backend="numpy_nullable"),
    "arrow types": lambda: loaded(dtype_backend="pyarrow"),
    "categories": lambda: CLEAN.astype("category"),
    "unused category": lambda: CLEAN.astype(
        {"pet": pd.CategoricalDtype(["cat", "cow", "dog", "fish"])}
    ),
    "objects": lambda: CLEAN.astype(object),
    "all text": lambda: loaded(dtype=str),
    "text with blanks": lambda: loaded(dtype=str, keep_default_na=False),
    "decimals": lambda: CLEAN.assign(height=CLEAN["height"].map(Decimal)),
    "pandas sparse": lambda: CLEAN.astype({"kids": pd.SparseDtype(float)}),
    "empty rows": lambda: CLEAN.reindex([0, 9, 1, 2, 8, 3, 4, 5, 7]),
    "other columns": lambda: CLEAN.iloc[:, ::-1].assign(note="x", empty=np.nan),
    "polars": lambda: pl.read_csv(io.StringIO(CSV)),
    "polars lazy": lambda: pl.read_csv(io.StringIO(CSV)).lazy(),
    "polars categories": lambda: pl.read_csv(io.StringIO(CSV)).cast({"pet": pl.Categorical}),
    "polars enum": lambda: pl.read_csv(io.StringIO(CSV)).cast(
        {"pet": pl.Enum(["cat", "dog", "fish"])}
    ),
    "polars text": lambda: pl.read_csv(io.StringIO(CSV), infer_schema=False),
    "arrow table": lambda: pa.Table.from_pandas(CLEAN),
    "dict": lambda: CLEAN.to_dict("list"),
    "dict of shuffled series": lambda: {**CLEAN, "kids": CLEAN["kids"][::-1]},
    "list of dicts": lambda: CLEAN.to_dict("records"),
    "records": lambda: CLEAN.to_records(index=False),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_gives_the_clean_result(form):
    fit = pmmle.fit(FAMILY, TABLES[form]())
    assert fit.n_obs == 6
    numbers = [fit.params[name] for name in ("mu_height", "mu_kids", "p_smokes")]
    assert_allclose(numbers, [1.6, 1.4, 0.4])
    assert fit.params["p_pet"].to_series().to_dict() == {"cat": 0.6, "dog": 0.2, "fish": 0.2}
    clean = pmmle.fit(FAMILY, CLEAN)
    assert np.sort(clean.logpdf(TABLES[form]()))[:6] == pytest.approx(np.sort(clean.logpdf(CLEAN)))


ARRAYS = {
    "lists": lambda: [[None if np.isnan(x) else x for x in row] for row in NUMBERS],
    "generator": lambda: (tuple(row) for row in NUMBERS),
    "masked": lambda: np.ma.masked_equal(np.nan_to_num(NUMBERS, nan=-99).astype(int), -99),
    "masked infinity": lambda: np.ma.masked_invalid(np.nan_to_num(NUMBERS, nan=np.inf)),
    "fortran": lambda: np.asfortranarray(NUMBERS),
    "read-only view": lambda: np.broadcast_to(NUMBERS.repeat(2, axis=1)[:, ::2], (5, 2)),
    "float16": lambda: NUMBERS.astype(np.float16),
    "long double": lambda: NUMBERS.astype(np.longdouble),
    "big-endian": lambda: NUMBERS.astype(">f8"),
    "text": lambda: NUMBERS.astype(str),
    "xarray": lambda: xr.DataArray(NUMBERS),
    "numbered columns": lambda: pd.DataFrame(NUMBERS, columns=[2020, 2021.5]),
    "dated columns": lambda: pd.DataFrame(NUMBERS, columns=pd.date_range("2020", periods=2)),
    "tuple columns": lambda: pd.DataFrame(
        NUMBERS, columns=pd.MultiIndex.from_product([["a"], [1, 2]])
    ),
}


@pytest.mark.parametrize("form", ARRAYS)
def test_an_array_gives_the_clean_result(form):
    fit, clean = pmmle.fit(MvNormal(), ARRAYS[form]()), pmmle.fit(MvNormal(), NUMBERS)
    assert_allclose(fit.params["cov"], clean.params["cov"], rtol=1e-8)
    assert_allclose(fit.logpdf(fit.simulate()).shape, 5)
    assert len(fit.summary()) >= 5


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.uint64, np.float16])
def test_small_types_do_not_overflow(dtype):
    x = (np.arange(300_000) % 3 > 0).astype(dtype)
    for family, name in (Bernoulli(), "p"), (Normal(), "mu"), (Poisson(), "mu"):
        assert float(pmmle.fit(family, x).params[name]) == pytest.approx(2 / 3, rel=1e-13)
    assert_allclose(pmmle.fit(Categorical(), x).params["p"], [1 / 3, 2 / 3])


DATES = pd.DataFrame({"day": pd.date_range("2020", periods=3)})


@pytest.mark.parametrize(
    ("family", "data", "message"),
    [
        (Bernoulli(), [0.9, 0.8, 0.7, 1, 0], "has 0.9 in row 0: Bernoulli takes only 0 and 1"),
        (
            Normal(),
            {"a": [1, 2, 3], "b": [4, "n/a", "?"]},
            "Column 'b' has 'n/a' in row 1: this is text",
        ),
        (Normal(), pd.Series(["1", "1,5"], name="kg"), "'kg' has '1,5' in row 1.*decimal=','"),
        (Normal(), pd.Series([1, np.inf], index=["p", "q"]), r"inf in row 1 \(index 'q'\)"),
        (Normal(), np.float32([1, -np.inf]), "-inf in row 1"),
        (Normal(), [1, 1e200], "Rescale"),
        (Normal(), np.array([0, 300, 600]) + 17 * 10**17, "Subtract an offset"),
        (Normal(), [1 + 2j, 3], "complex is not a real number"),
        (Normal(), DATES, "'day'.*not a real number"),
        (Normal(), DATES["day"].to_numpy(), "not a real number"),
        (Normal(), pl.from_pandas(DATES), "not a real number"),
        (Poisson(), [[1, 2], [3, 2.5]], "Column 1 has 2.5 in row 1"),
        (Exponential(), [1, np.nan, -1], "-1 in row 2"),
        (Binomial([2, 5]), [[2, 5], [3, 1]], "Column 0 has 3 in row 1"),
        (Categorical(), [1, np.inf], "infinity is not a label"),
        (Multinomial(), [[1, 2], [np.nan, 3]], "nan in row 1.*fill in 0"),
        (Multinomial(), [3, 5, 2], r"\[\[3, 5, 2\]\]"),
        (Bernoulli(), sparse.csr_array([[0, 0], [0, 0], [1, 2]]), "Column 1 has 2 in row 2"),
        (Normal(), [], "no rows"),
        (Categorical(), [None, ""], "no rows"),
        (Normal(), np.empty((0, 3)), "no rows"),
        (Normal(), pd.DataFrame(), "no rows"),
        (Normal(), {"a": [1, 2], "b": [None, None]}, "Column 'b' is empty"),
        (Normal(), pd.DataFrame([[1, 2]], columns=["a", "a"]), "More than one column is named 'a'"),
        (Normal(), [[1, 2], [3]], "differ in length"),
        (Normal(), {"a": [1, 2], "b": [3]}, "of one length"),
        (Normal(), pd.Series([[1], [2]]), "compound values"),
        (Normal(), np.zeros((2, 2, 2)), "reshape"),
        (Normal(), 3.0, "in a list"),
        (Normal(), "data.csv", "reads no files"),
        (Categorical(), {"red": 3, "blue": 2}, "weights="),
    ],
)
def test_bad_data_is_refused_with_its_place(family, data, message):
    with pytest.raises(InputError, match=message):
        pmmle.fit(family, data)


@given(row=st.integers(0, 299_999), column=st.integers(0, 1))
def test_the_first_bad_row_of_many_blocks_is_named(row, column):
    x = np.ones((300_000, 2))
    x[row:, column] = -1
    with pytest.raises(InputError, match=f"Column {column} has -1 in row {row}:"):
        pmmle.fit(Poisson(), x)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "-1 in row 1"),
        ([1, 1, np.nan], "nan in row 2"),
        ([1, np.inf, 1], "inf in row 1"),
        ([1, "x", 1], "weights has 'x' in row 1"),
        ([1, 2], "2 weights for 3 rows"),
        ([0, 0, 0], "no rows"),
        (2, "one number for each row"),
        ("cuont", "Did you mean 'count'"),
        (pd.Series([1, 1, 1], index=[5, 6, 7]), "index of weights"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        pmmle.fit(Normal(), pd.DataFrame({"x": [1, 2, 4], "count": [1, 2, 3]}), weights=weights)


def test_weights_follow_the_index_or_are_a_column():
    table = pd.DataFrame({"x": [1.0, 2.0, 4.0], "count": [1, 2, 5]})
    shuffled = table.iloc[[2, 0, 1]]
    for data, weights in (shuffled[["x"]], table["count"]), (shuffled, "count"):
        fit = pmmle.fit(Normal(), data, weights=weights)
        assert (fit.params["mu"].values.tolist(), fit.n_obs) == ([25 / 8], 8)


def test_a_row_of_weight_zero_adds_no_level():
    fit = pmmle.fit(Categorical(), ["a", "b", "c"], weights=[1, 3, 0])
    assert (fit.params["p"].to_series().to_dict(), fit.n_params) == ({"a": 0.25, "b": 0.75}, 1)


def test_categories_keep_their_order_and_gaps_leave_integers_whole():
    scale = pd.Series(pd.Categorical(["high", "low", "mid"], ["low", "mid", "high"]))
    assert list(pmmle.fit(Categorical(), scale).params["level"].values) == ["low", "mid", "high"]
    assert list(pmmle.fit(Categorical(), [1, np.nan, 2]).summary().index) == ["p[1]", "p[2]"]


@pytest.mark.parametrize(
    ("labels", "named"),
    [(["Yes", "yes ", "no"], "'Yes' and 'yes '"), ([1, "1", 2], "1 and '1'")],
)
def test_labels_that_look_alike_get_a_warning(labels, named):
    with pytest.warns(pmmle.FitWarning, match=f"{named} in column 'q'"):
        assert pmmle.fit(Categorical(), {"q": labels}).n_params == 2


def test_new_rows_are_matched_by_name():
    table = pd.DataFrame({"a": [1, 2, 4], "b": [10, 30, 20]})
    fit = pmmle.fit(Normal(), table)
    expected = fit.logpdf(table.to_numpy())
    assert_allclose(fit.logpdf(table[["b", "a"]].assign(c="x")), expected)
    assert fit.logpdf(table.iloc[:0]).shape == (0,)
    with pytest.raises(InputError, match="lack the column 'b'"):
        fit.logpdf(table.rename(columns={"b": "B"}))
    with pytest.raises(InputError, match=r"has 2 columns.*single row"):
        fit.logpdf([1, 10])


def test_a_level_that_the_fit_never_saw_is_named():
    with pytest.raises(InputError, match=r"Column 'pet' has 'cow' in row 1.*never saw"):
        pmmle.fit(FAMILY, CLEAN).logpdf(CLEAN.replace({"dog": "cow"}))


def test_a_small_fit_keeps_its_own_copy():
    x = np.array([0.0, 1, 3, 10, 11, 12, 14])
    weights = np.ones(7)
    fit, expected = (pmmle.fit(Mixture(Normal(), 2), x, weights=weights) for _ in range(2))
    errors = expected.cov(method="sandwich")
    x[0], weights[1] = 5, 9
    assert fit.cov(method="sandwich").equals(errors)


@pytest.mark.parametrize("edit", ["change", "swap", "flip two signs"])
def test_a_large_fit_notices_an_edit(edit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1_100_000) + 9 * (rng.random(1_100_000) < 0.3)
    mixture, single = pmmle.fit(Mixture(Normal(), 2), x, starts=1), pmmle.fit(Normal(), x)
    sigma = x.std()
    x[[3, 515]] = {"change": [x[3], 0], "swap": x[[515, 3]], "flip two signs": -x[[3, 515]]}[edit]
    assert float(single.se["mu"]) == pytest.approx(sigma / len(x) ** 0.5)
    for answer in lambda: mixture.se, lambda: mixture.icl, single.simulate:
        with pytest.raises(InputError, match="changed after it was fitted"):
            answer()


@pytest.mark.parametrize("strict", [True, False])
def test_a_known_level_in_another_type_is_never_taken_as_missing(strict):
    schema = read(Categorical(), ["1", "2", "other"]).schema
    with pytest.raises(InputError, match="has 2 in row 0: the fit knows this level as '2'"):
        read_new(schema, [2, 1], strict=strict)


def test_long_integer_labels_beside_a_null_stay_apart():
    assert pmmle.fit(Categorical(), pl.Series([1, None, 2**60, 2**60 + 1])).n_params == 2


def test_the_coordinates_of_a_dataset_are_not_columns():
    dataset = xr.Dataset({"x": ("row", [1, 2, 6])}, {"id": ("row", [7, 8, 9]), "year": 2020})
    stacked = xr.Dataset({"x": (("a", "b"), [[1, 2, 6]])}).stack(row=["a", "b"])
    for data in dataset, stacked, dataset.assign_coords(other=[1, 2]):
        assert pmmle.fit(Normal(), data).params["mu"].to_series().to_dict() == {"x": 3}
    with pytest.raises(InputError, match="along one dim"):
        pmmle.fit(Normal(), stacked.unstack())


LONG = [2**53, 2**53 + 1, 2**53 + 1, 2**53 + 1, None]
LONG_LABELS = {
    "arrow array": lambda: pa.array(LONG),
    "arrow unsigned": lambda: pa.chunked_array([LONG], pa.uint64()),
    "arrow table": lambda: pa.table({"id": LONG}),
    "arrow dictionary": lambda: pa.array(LONG).dictionary_encode(),
    "pandas nullable": lambda: pd.Series(LONG, dtype="Int64"),
    "pandas arrow": lambda: pd.Series(LONG, dtype="int64[pyarrow]"),
    "polars": lambda: pl.Series(LONG),
    "list with None": lambda: LONG,
    "list with NaN": lambda: [*LONG[:-1], np.nan],
    "masked": lambda: np.ma.masked_equal([*LONG[:-1], 0], 0),
    "beside a series": lambda: {"id": LONG, "x": pd.Series([1, 2, 3, 4, 5])},
}


@pytest.mark.parametrize("form", LONG_LABELS)
def test_long_integer_labels_beside_a_gap_stay_distinct(form):
    data = LONG_LABELS[form]()
    family = Independent({"id": Categorical()}) if isinstance(data, dict) else Categorical()
    fit = pmmle.fit(family, data)
    assert fit.params["level"].values.tolist() == LONG[:2]
    assert_allclose(np.exp(fit.logpdf(data)), [0.25, 0.75, 0.75, 0.75, 1])


def test_long_integer_labels_stay_distinct_in_simulated_rows():
    family = Independent({"id": Categorical(), "x": Normal()})
    fit = pmmle.fit(family, {"id": LONG * 10, "x": range(50)})
    assert set(fit.simulate()["id"]) == set(LONG)


@pytest.mark.parametrize(
    "column",
    [
        pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int64, 2)),
        pl.Series([{"u": 1, "v": 2}, {"u": 3, "v": 5}]),
        pl.Series([[1], [2, 3]]),
        pd.Series([[1], [2, 3]], dtype=pd.ArrowDtype(pa.list_(pa.int64()))),
    ],
    ids=["array", "struct", "list", "arrow list"],
)
def test_compound_cells_are_refused_by_column(column):
    for family in Normal(), Categorical():
        with pytest.raises(InputError, match=r"Column 'a' holds lists .* unnest"):
            pmmle.fit(family, column.to_frame("a"))
    with pytest.raises(InputError, match="weights holds lists"):
        pmmle.fit(Normal(), [1, 2], weights=column)
    with pytest.raises(InputError, match=r"^y "):
        pmmle.Classifier(Normal()).fit([[1], [2]], column)
