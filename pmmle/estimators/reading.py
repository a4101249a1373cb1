"""The rows of X, read by the family. Some messages use scikit-learn's set phrases."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, NoRowsError, listing
from pmmle.core.labels import spelled_as
from pmmle.data import Claim, Data, Schema, read
from pmmle.data.columns import library_of
from pmmle.data.order import has_index, is_lazy, shuffles, sorted_by_from_pandas
from pmmle.data.reading import weigh_groups
from pmmle.data.tables import open_table
from pmmle.families.densities.family import Family


class Batch(NamedTuple):
    """Checked rows, if any count, and each label's weight if rows were left out as empty."""

    data: Data | None
    label_counts: Array | None


def paired(X: Any, y: Any, codes: Any, weights: Any) -> tuple[Any, Any]:
    """Return the weights and the codes of y, which keep an index only to be paired by it."""
    if is_lazy(y) and not is_lazy(X):
        raise InputError(
            "y is in Dask, but X is in memory. Put both in Dask, or compute them together: "
            "table = frame.compute(), and then take X and y from that table."
        )
    indexed = _goes_by_index(X, y, "y")
    if library_of(weights) == "pandas" and not _goes_by_index(X, weights, "sample_weight"):
        weights = weights.to_numpy()
    if not indexed:
        return weights, codes.to_dask_array() if has_index(codes) else codes
    import pandas as pd

    return weights, codes if is_lazy(y) else pd.Series(codes, y.index)


def _goes_by_index(X: Any, vector: Any, name: str) -> bool:
    """Say whether a vector has the index of X; refuse if index and position may both be meant."""
    if not (has_index(X) and has_index(vector)):
        return False
    if is_lazy(vector):
        from pmmle.data.pairing import same_index

        return same_index(X, vector)
    own, wanted = vector.index, X.index.compute() if is_lazy(X) else X.index
    if own.equals(wanted):
        return True
    if len(own) != len(wanted) or not own.isin(wanted).all():
        return False
    if sorted_by_from_pandas(X) or shuffles(X):  # Then it was Dask that moved the rows.
        return True
    raise InputError(
        f"{name} has the index of X in another order, so it is unclear which rows belong "
        f"together. Pass {name}.loc[X.index], or {name}.to_numpy() to go by position."
    )


def read_batch(reader: Family | Schema, X: Any, weights: Any, codes: Any, n_classes: int) -> Batch:
    """Read training rows for a family, or with the columns of an earlier batch."""
    later, lazy = isinstance(reader, Schema), is_lazy(X)
    if isinstance(reader, Schema) and not lazy:
        check_width(X, reader)
        reader.locate(open_table(X))
    try:
        data = read(
            _SameColumns(reader) if isinstance(reader, Schema) else reader,
            X,
            weights,
            codes,
            whole=False,
        )
    except NoRowsError as error:
        if weights is None and not later:
            raise
        if not later:
            raise InputError(f"{error} Is every sample_weight zero?") from error
        data = None
    if data is not None:
        lengths = [survey.length for survey in getattr(data, "surveys", ())]
        if data.n_rows == (sum(lengths) if lazy else len(codes)):
            return Batch(data, None)
    # A row with no cell says nothing of its class's density, but it does show how common that is.
    return Batch(data, weigh_groups(X, weights, codes, n_classes))


def check_table(table: Any) -> Any:
    """Refuse what scikit-learn's conventions do not allow as X. The family checks the cells."""
    if library_of(table) not in ("dask", "pandas", "polars", "pyarrow", "scipy"):
        table = table if isinstance(table, Mapping | np.ndarray) else _as_array(table)
    shape = getattr(table, "shape", None)
    if shape is None or getattr(getattr(table, "dtype", None), "names", None):
        return table
    if len(shape) == 1:
        raise InputError(
            "X must be a table of rows and columns, but is one sequence. Reshape your data: "
            "X.reshape(-1, 1) or to_frame() for one column, [row] for one row."
        )
    if len(shape) == 2 and shape[1] == 0:
        raise InputError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if getattr(getattr(table, "dtype", None), "kind", None) == "c":
        raise InputError("Complex data not supported. Give real and imaginary parts as columns.")
    return table


def _as_array(rows: Any) -> Any:
    table = open_table(rows)
    if table.flat or table.matrix is not None:
        return table.column(0) if table.flat else table.matrix
    return rows


def check_width(X: Any, schema: Schema) -> None:
    """Refuse rows that are matched by position, and have the wrong number of columns."""
    shape: Sequence[int] = () if schema.named and hasattr(X, "columns") else getattr(X, "shape", ())
    if len(shape) == 2 and shape[1] not in (len(schema.names), len(schema.source)):
        raise InputError(
            f"X has {shape[1]} features, but Classifier is expecting {len(schema.source)} "
            f"features as input: {listing(schema.source)}."
        )


@dataclass(frozen=True)
class _SameColumns:
    """Reads a later batch as the first was read: by name if both have names, else by position."""

    schema: Schema

    def claim(self, names: Sequence[Hashable]) -> tuple[Sequence[Hashable], tuple[Claim, ...]]:
        schema = self.schema
        if schema.named and not isinstance(names, range):
            return spelled_as(schema.names, names), schema.claims
        source = schema.names if len(names) == len(schema.names) else schema.source
        position = {name: j for j, name in enumerate(source)}
        return [names[position[name]] for name in schema.names], schema.claims
