"""A classifier's labels, checked and numbered. Some messages use scikit-learn's set phrases."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing
from pmmle.core.labels import one_spelling, spelled_as
from pmmle.data import Schema
from pmmle.data.columns import plain
from pmmle.data.order import has_index, is_lazy
from pmmle.data.schema import warn_of_lookalikes


def encode_labels(y: Any, classes: Any = None) -> tuple[Array, Any]:
    """Return the sorted classes, and each row's position among them. Dask labels stay lazy."""
    if y is None:
        raise InputError("Classifier requires y to be passed, but the target y is None.")
    lazy = is_lazy(y)
    if lazy and y.ndim != 1:
        raise InputError(f"y must be one column of labels, but has {y.ndim} dimensions.")
    labels = _labels(_distinct(y) if lazy else y)
    known = _sorted(labels if classes is None else _labels(classes))
    if known.dtype.kind in "OU":
        warn_of_lookalikes(Schema(["y"], (), True, True, ["y"], {0: tuple(known.tolist())}))
    if not lazy:
        return known, _positions(labels, known)
    _positions(labels, known)
    if has_index(y):
        return known, y.map_partitions(partial(_indexed, classes=known), meta=(None, np.intp))
    return known, y.map_blocks(partial(_positions, classes=known), meta=np.empty(0, dtype=np.intp))


def _indexed(y: Any, classes: Array) -> Any:
    import pandas as pd

    return pd.Series(_positions(y, classes), y.index)


def _distinct(y: Any) -> Any:
    import dask.array as da

    return (y.unique() if has_index(y) else da.unique(y)).compute()


def _labels(y: Any) -> Array:
    """Return labels as a flat array, and refuse gaps and measurements."""
    labels = np.array(y.tolist(), dtype=object) if np.ma.is_masked(y) else np.asarray(y)
    if labels.dtype.kind in "US" and isinstance(y, list | tuple):
        # NumPy turns a NaN or a number beside a string into text.
        objects = np.asarray(y, dtype=object)
        labels = labels if len(set(map(type, objects.flat))) == 1 else objects
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = column_or_1d(labels, warn=True)
    if labels.ndim != 1:
        raise InputError(f"y should be a 1d array of labels, but has shape {labels.shape}.")
    if labels.dtype.kind in "biu":
        return labels
    cells = labels.tolist()
    try:
        distinct = dict.fromkeys(cells)
    except TypeError as error:
        raise InputError("y holds lists or other compound values. Give one label a row.") from error
    for label in distinct:
        if (value := plain(label)) is None:
            row = next(i for i, cell in enumerate(cells) if plain(cell) is None)
            raise InputError(f"y has no label in row {row} ({label!r}, as NaN). Drop such rows.")
        if isinstance(value, float | complex):
            raise InputError(
                f"Unknown label type: y has {label!r} in row {cells.index(label)}, which looks "
                "continuous. Classes are text or whole numbers."
            )
    return labels


def _sorted(labels: Array) -> Array:
    if labels.dtype.kind in "iu" and len(labels) and labels.min() >= 0 and labels.max() < 1 << 16:
        return np.flatnonzero(np.bincount(labels.astype(np.intp))).astype(labels.dtype)
    if labels.dtype.kind == "U":
        return np.sort(np.array(one_spelling([np.unique(labels).tolist()])[0], dtype=str))
    if labels.dtype != object:
        return np.unique(labels)
    try:
        distinct = sorted(one_spelling([set(labels.tolist())])[0])  # type: ignore[type-var]
    except TypeError as error:
        kinds = listing(sorted({type(label).__name__ for label in labels.tolist()}))
        raise InputError(f"y mixes labels of the types {kinds}. Convert them to one.") from error
    whole = all(isinstance(label, Real) for label in distinct)
    return np.array(distinct) if whole else np.fromiter(distinct, dtype=object)


def _positions(y: Any, classes: Array) -> Array:
    labels = np.asarray(y)
    if labels.dtype.kind in "biuf" and classes.dtype.kind in "biuf":
        codes = np.searchsorted(classes, labels).clip(max=max(len(classes) - 1, 0))
        codes[classes[codes] != labels] = -1
    else:
        known = {label: code for code, label in enumerate(classes.tolist())}
        distinct = set(cells := labels.tolist())
        found = zip(distinct, spelled_as(distinct, known), strict=True)
        lookup = {label: known.get(spelled, -1) for label, spelled in found}
        codes = np.fromiter(map(lookup.__getitem__, cells), np.intp, len(cells))
    if codes.min(initial=0) < 0:
        raise InputError(
            f"y has the label {plain(labels[codes.argmin()])!r}, which is not among the classes "
            f"{listing(map(repr, classes.tolist()))}. List every class in the first partial_fit."
        )
    return codes
