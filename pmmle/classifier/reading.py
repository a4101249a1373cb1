"""The rows of X, read by the family. Some messages use scikit-learn's set phrases."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pmmle.data import Claim, Data, Schema, read
from pmmle.data.columns import library_of
from pmmle.data.reading import read_weights
from pmmle.data.tables import open_table
from pmmle.errors import InputError, listing
from pmmle.families import Family
from pmmle.likelihood import Array


class Batch(NamedTuple):
    """Checked rows, and each label's weight if that includes rows that were left out as empty."""

    data: Data
    label_counts: Array | None


def read_batch(reader: Family | Schema, X: Any, weights: Any, codes: Any, n_classes: int) -> Batch:
    """Read training rows for a family, or with the columns of an earlier batch."""
    if isinstance(reader, Schema):
        check_width(X, reader)
    try:
        claimant = _SameColumns(reader) if isinstance(reader, Schema) else reader
        data = read(claimant, X, weights, codes, whole=False)
    except InputError as error:
        if weights is not None and "no rows to fit" in str(error):
            raise InputError(f"{error} Is every sample_weight zero?") from error
        raise
    lazy = library_of(X) == "dask"
    given = sum(survey.length for survey in data.surveys) if lazy else len(codes)  # type: ignore[attr-defined]
    if given == data.n_rows:
        return Batch(data, None)
    # A row with no cell says nothing of its class's density, but it does show how common that is.
    if not lazy:
        weights = read_weights(open_table(X), weights)
    elif weights is not None:
        weights = np.asarray(X[weights] if isinstance(weights, str) else weights, dtype=float)
    return Batch(data, np.bincount(np.asarray(codes), weights, n_classes).astype(float))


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
            return schema.names, schema.claims
        source = schema.names if len(names) == len(schema.names) else schema.source
        position = {name: j for j, name in enumerate(source)}
        return [names[position[name]] for name in schema.names], schema.claims
