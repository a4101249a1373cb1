"""Whatever holds the user's table, opened as named columns. Nothing is copied or judged yet."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing
from pmmle.core.labels import composed
from pmmle.data.columns import Coded, factorise, library_of
from pmmle.data.order import has_order, no_order

NUMERIC = "biuf"


@dataclass
class Table:
    """Columns by position.

    Attributes
    ----------
    named : bool
        Whether `names` came with the data, rather than being 0, 1, 2, ...
    flat : bool
        Whether the data was a single sequence, with no column axis.
    matrix : array or CSR matrix, optional
        All the columns at once, where they are numbers that lie together in memory.
    index : pandas.Index, optional
    """

    names: Sequence[Hashable]
    n_rows: int
    column: Callable[[int], Any]
    named: bool = False
    flat: bool = False
    matrix: Any = None
    index: Any = None
    first_row: int = 0
    subject: str = "The data"
    _coded: dict[int, Coded] = field(default_factory=dict)

    def coded(self, position: int) -> Coded:
        """Return a column as labels."""
        if position not in self._coded:
            try:
                self._coded[position] = factorise(self.column(position))
            except (TypeError, NotImplementedError) as error:  # Arrow raises the second.
                raise InputError(
                    f"{self.title(position)} holds lists or other compound values. Give a table "
                    "with one number or label in each cell, and rows of equal length: unnest such "
                    "a column, or leave it out."
                ) from error
        return self._coded[position]

    def title(self, position: int) -> str:
        """Name a column for a message."""
        return self.subject if self.flat and not self.named else f"Column {self.names[position]!r}"

    def row_name(self, row: int) -> str:
        """Name a row for a message, by its position and, if that differs, its index."""
        position = self.first_row + row
        label = position if self.index is None else self.index[row : row + 1].tolist()[0]
        return f"row {position}" + ("" if str(label) == str(position) else f" (index {label!r})")

    def bad_cell(self, position: int, row: int, value: object, reason: str) -> InputError:
        """Build the error for one cell."""
        return InputError(f"{self.title(position)} has {value!r} in {self.row_name(row)}: {reason}")


def open_table(data: Any) -> Table:
    """Open a list, array, sparse matrix, mapping of columns, or pandas, Polars or Arrow table."""
    if data is None or isinstance(data, str | bytes | os.PathLike):
        raise InputError(
            f"The data must be a table or a sequence of values, not {data!r:.60}. pmmle reads no "
            "files: load yours first, for example with pandas.read_csv."
        )
    library = library_of(data)
    if library == "pyarrow":
        return _arrow(data)
    if library == "xarray" and hasattr(data, "data_vars"):
        return _dataset(data)
    if library == "polars" and hasattr(data, "collect"):
        return open_table(data.collect())
    if library == "scipy":
        return _sparse(data)
    if library in ("pandas", "polars"):
        return _frame(data, library) if hasattr(data, "columns") else _series(data, library)
    if isinstance(data, Mapping):
        return _mapping(data)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return _mapping({name: [row.get(name) for row in data] for name in names})
    return _array(_as_array(data))


def _arrow(data: Any) -> Table:
    import pandas as pd

    # With a null, NumPy's integers would become floats, and long ones would merge.
    nullable = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}
    gaps = any(column.null_count for column in getattr(data, "columns", [data]))
    return open_table(data.to_pandas(types_mapper=lambda x: nullable.get(str(x)) if gaps else None))


def _dataset(dataset: Any) -> Table:
    """Open the variables of an xarray Dataset. Its coordinates only name the rows."""
    names = list(dataset.data_vars)
    if len(dims := dataset[names].sizes) != 1:
        raise InputError(
            f"The variables of a Dataset must lie along one dim, the rows, but have {list(dims)}. "
            "Select one with sel(), or join them with stack()."
        )
    return open_table(dataset[names].to_pandas()[names])


def _frame(frame: Any, library: str) -> Table:
    names = _distinct(frame.columns if library == "polars" else frame.columns.tolist())
    if library == "polars":
        return Table(names, len(frame), frame.to_series, named=True)
    table = Table(names, len(frame), lambda j: frame.iloc[:, j], named=True, index=frame.index)
    dtypes = set(frame.dtypes.tolist())
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in NUMERIC:
        # A large frame is taken whole only if that is a view: two copies never overlap.
        head = frame.iloc[:1] if frame.size > 1 << 20 else None
        if head is None or np.may_share_memory(head.to_numpy(), head.to_numpy()):
            table.matrix = frame.to_numpy()
    return table


def _series(series: Any, library: str) -> Table:
    name = getattr(series, "name", None)
    named = name not in (None, "")
    index = getattr(series, "index", None) if library == "pandas" else None
    return Table([name if named else 0], len(series), lambda _: series, named, True, index=index)


def _mapping(mapping: Mapping[Hashable, Any]) -> Table:
    if any(np.isscalar(values) for values in mapping.values()):
        raise InputError(
            "A mapping must hold one sequence per column. For a table of frequencies, pass its "
            "keys as the data and its values as weights=."
        )
    if not all(map(has_order, mapping.values())):
        raise no_order("pair the columns", "Pass the Dask data frame that holds them.")
    tables = [open_table(values) for values in mapping.values()]
    if len({table.n_rows for table in tables}) > 1 or not all(table.flat for table in tables):
        lengths = listing(f"{name!r}: {len(values)}" for name, values in mapping.items())
        raise InputError(f"The columns must be flat and of one length, but have {lengths} rows.")
    names, columns = _distinct(list(mapping)), [table.column(0) for table in tables]
    indexes = [table.index for table in tables if table.index is not None]
    if not all(index.equals(indexes[0]) for index in indexes):
        import pandas as pd

        return open_table(pd.DataFrame(mapping))  # Pairs the rows by their index.
    n_rows, index = tables[0].n_rows if tables else 0, indexes[0] if indexes else None
    return Table(names, n_rows, columns.__getitem__, named=True, index=index)


def _sparse(matrix: Any) -> Table:
    if matrix.ndim != 2 or matrix.dtype.kind not in NUMERIC:
        return _array(matrix.toarray())
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    n_rows, width = rows.shape
    return Table(range(width), n_rows, lambda j: rows[:, [j]].toarray().ravel(), matrix=rows)


def _as_array(data: Any) -> Array:
    if isinstance(data, np.ma.MaskedArray) and not data.dtype.names:
        if not np.ma.is_masked(data):
            return np.asarray(data)
        gap: Any = np.nan if data.dtype.kind in NUMERIC and not _too_long(data) else None
        return np.where(np.ma.getmaskarray(data), gap, np.asarray(data))
    if hasattr(data, "__array__"):
        return np.asarray(data)
    values = list(data) if isinstance(data, Iterable) else data
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(
            "The rows differ in length. Give every row a cell for each column, with None or NaN "
            "where a value is missing."
        ) from error
    # NumPy would turn the numbers beside a string into text, and integers beside a NaN into floats.
    altered = array.dtype.kind in "US" or (array.dtype.kind == "f" and _too_long(array))
    return np.asarray(values, dtype=object) if altered else array


def _too_long(numbers: Array) -> bool:
    """Say whether any is as large as the 64-bit integers that float64 cannot tell apart."""
    sizes = abs(numbers.astype(float, copy=False))
    return bool(((sizes >= 2.0**53) & (sizes <= 2.0**64)).any())


def _array(array: Array) -> Table:
    if array.dtype.names:
        return _mapping({name: array[name] for name in array.dtype.names})
    if array.ndim not in (1, 2):
        raise InputError(
            f"The data must be a sequence, or a table of rows and columns, but has shape "
            f"{array.shape}. Put a single value in a list; flatten images with reshape(n, -1)."
        )
    cells = array[:, None] if array.ndim == 1 else array
    matrix = cells if cells.dtype.kind in NUMERIC else None
    names = range(cells.shape[1])
    return Table(names, len(cells), lambda j: cells[:, j], flat=array.ndim == 1, matrix=matrix)


def _distinct(names: list[Hashable]) -> list[Hashable]:
    counts = Counter(str(composed(name)) for name in names)
    if repeated := [repr(name) for name, count in counts.items() if count > 1]:
        raise InputError(
            f"More than one column is named {listing(repeated)}. Columns are told apart by name: "
            "rename or drop the repeats."
        )
    return names
