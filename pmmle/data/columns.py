"""One column, of any library's type, as numbers or as labels."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pmmle.core.arrays import Array


class Coded(NamedTuple):
    """A column as positions in `labels`. Code −1, like the label None, is a missing cell."""

    codes: Array
    labels: list[Any]
    ordered: bool = False

    def through(self, lookup: Iterable[Any], missing: Any, dtype: Any) -> Array:
        """Replace each cell by the entry of `lookup` for its label."""
        return np.array([*lookup, missing], dtype=dtype).take(self.codes)

    def first_row(self, flagged: Iterable[bool]) -> int | None:
        """Return the first row whose label is flagged."""
        flags = list(flagged)
        rows = np.flatnonzero(self.through(flags, False, bool) if any(flags) else [])
        return int(rows[0]) if len(rows) else None


def library_of(value: object) -> str:
    """Name the library that a value, or the class it extends, comes from, without importing it."""
    for ancestor in type(value).__mro__:
        library = ancestor.__module__.partition(".")[0]
        if library in ("pandas", "polars", "pyarrow", "scipy", "xarray", "dask"):
            return library
    return ""


def as_numbers(column: Any) -> Array | None:
    """Return a column that has a numeric type as an array, with NaN where it is missing."""
    array: Array
    if library_of(column) == "polars":
        if not column.dtype.is_numeric():
            return None
        array = (column.cast(float) if column.dtype.is_decimal() else column).to_numpy()
    elif getattr(column.dtype, "kind", "O") not in "biuf":
        return None
    elif isinstance(column.dtype, np.dtype):
        array = np.asarray(column)
    else:
        array = column.to_numpy(dtype=float, na_value=np.nan)
    return array


def factorise(column: Any) -> Coded:
    """Return a column as codes and plain Python labels."""
    library = library_of(column)
    if library == "pandas":
        coded = _factorise_pandas(column)
    elif library == "polars":
        coded = _factorise_polars(column)
    else:
        coded = _factorise_array(column)
    return coded._replace(labels=[plain(label) for label in coded.labels])


def _factorise_pandas(column: Any) -> Coded:
    if column.dtype.name == "category":
        values = getattr(column, "array", column)
        return Coded(values.codes, values.categories.tolist(), ordered=True)
    codes, labels = column.factorize()
    return Coded(_compact(codes, len(labels)), labels.tolist())


def _factorise_polars(column: Any) -> Coded:
    import polars as pl

    if column.dtype.is_nested():
        raise TypeError(f"{column.dtype} holds several values in a cell")
    ordered = isinstance(column.dtype, pl.Enum)
    if column.dtype in (pl.String, pl.Categorical):
        text = column.cast(pl.String)
        column = text.cast(pl.Enum(text.drop_nulls().unique()))
    if not isinstance(column.dtype, pl.Enum):
        # With a null, integers would become floats, and long ones would merge.
        exact = column.dtype.is_integer() and column.null_count()
        return _factorise_array(np.array(column.to_list(), object) if exact else column.to_numpy())
    codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    return Coded(codes, column.dtype.categories.to_list(), ordered)


def _factorise_array(column: Array) -> Coded:
    if column.dtype.kind in "iu" and len(column):
        column = np.ascontiguousarray(column)
        low, high = int(column.min()), int(column.max())
        if high - low < 128 and high < 1 << 62:
            return Coded((column.astype(np.int64) - low).astype(np.int8), [*range(low, high + 1)])
    if column.dtype.kind in "biufmM":
        labels = np.unique(column)
        return Coded(_compact(np.searchsorted(labels, column), len(labels)), list(labels))
    cells = column.tolist()
    positions = {label: code for code, label in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(positions.__getitem__, cells), np.int64, len(cells))
    return Coded(_compact(codes, len(positions)), list(positions))


def _compact(codes: Array, count: int) -> Array:
    return codes.astype(np.min_scalar_type(-count - 1))


def plain(label: Any) -> Hashable:
    """Return a label as Python's own type, or None for every way to write a missing cell."""
    if isinstance(label, np.generic) and label.dtype.kind not in "mM":
        label = label.item()
    if isinstance(label, bytes):
        label = label.decode()
    if isinstance(label, str):
        return label if label.strip() else None
    if label is None or type(label).__name__ == "NAType" or label != label:
        return None
    # One gap turns a column of integers into floats; its labels stay integers.
    whole: Hashable = int(label) if isinstance(label, float) and label.is_integer() else label
    return whole


def parse_number(label: object) -> float | None:
    """Return the number that a label stands for, NaN if it is missing, or None if it is none."""
    if label is None:
        return np.nan
    if isinstance(label, np.timedelta64) or not isinstance(label, str | Real | Decimal):
        return None
    if isinstance(label, str) and label.strip().lower() in ("true", "false"):
        return float(label.strip().lower() == "true")
    try:
        return float(label.replace("−", "-") if isinstance(label, str) else label)
    except (ValueError, OverflowError):
        return None


def why_not_a_number(label: object) -> str:
    """Give the cause and remedy for a label that `parse_number` refused."""
    if not isinstance(label, str):
        return (
            f"a {type(label).__name__} is not a real number. Convert the column (dates, for "
            "example, to days since a start), or leave it out."
        )
    if re.fullmatch(r"\s*[-+−]?[\d. ']*\d,[\d,.]*\d\s*", label):
        return (
            "this is text, and its comma may be a decimal comma or separate thousands. Read the "
            "file again with decimal=',' or thousands=','."
        )
    return (
        "this is text, where a number is needed. Use NaN for a missing value (na_values= in "
        "pandas.read_csv). For labels, use Categorical(), alone or inside Independent."
    )
