"""The classifier's settings and labels, checked. Some messages use scikit-learn's set phrases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing, unknown_name
from pmmle.core.labels import by_label, one_spelling, spelled_as
from pmmle.data.columns import plain
from pmmle.data.order import has_index, is_lazy
from pmmle.data.schema import Schema, warn_of_lookalikes
from pmmle.families import Family
from pmmle.families.base.domains import Domain, Simplexes
from pmmle.families.base.parameter import Parameter
from pmmle.families.priors.choice import Choice
from pmmle.mixtures.mixture import Mixture, require_family


@dataclass(frozen=True)
class Settings:
    """The arguments of a `Classifier` as they were when it was fitted."""

    family: Family
    shared: tuple[str, ...]
    class_prior: Array | None
    loss: Array | None
    smoothing: float
    method: str
    prior: Choice
    unknown: str
    starts: int | None
    random_seed: int | None

    @classmethod
    def of(cls, arguments: Mapping[str, Any], classes: Array) -> Settings:
        _check_options(**arguments)
        shared, labels, seed = (
            () if arguments["shared"] is None else arguments["shared"],
            classes.tolist(),
            arguments["random_seed"],
        )
        if not np.iterable(shared) or not all(isinstance(name, str) for name in shared):
            raise InputError(f"shared must list parameters by name, as in ['cov'], not {shared!r}.")
        if seed is not None and (not isinstance(seed, Integral) or int(seed) < 0):
            raise InputError(f"random_seed must be a whole number of at least 0, not {seed!r}.")
        checked = {
            "shared": (shared,) if isinstance(shared, str) else tuple(shared),
            "class_prior": _class_prior(arguments["class_prior"], labels),
            "loss": _loss(arguments["loss"], labels),
        }
        return cls(**{**arguments, **checked})

    @property
    def component_family(self) -> Family:
        """The family of one component."""
        return self.family.family if isinstance(self.family, Mixture) else self.family

    @property
    def n_components(self) -> int:
        """The number of components in each class."""
        return self.family.n_components if isinstance(self.family, Mixture) else 1


def _check_options(
    family: Any, smoothing: Any, method: Any, prior: Any, unknown: Any, starts: Any, **_: Any
) -> None:
    require_family(family, "Classifier")
    if method not in ("ml", "bayes"):
        raise unknown_name("method", method, ["ml", "bayes"])
    if unknown not in ("error", "missing"):
        raise unknown_name("unknown", unknown, ["error", "missing"])
    if not isinstance(smoothing, Real) or not 0 <= float(smoothing) < np.inf:
        raise InputError(f"smoothing must be a number of at least 0, not {smoothing!r}.")
    if starts is not None and (not isinstance(starts, Integral) or int(starts) < 1):
        raise InputError(f"starts must be a whole number of at least 1, not {starts!r}.")
    if method == "ml" and prior is not None:
        raise InputError("prior= needs method='bayes'. For the classes' shares, use class_prior=.")
    if method == "bayes" and isinstance(family, Mixture) and family.n_components > 1:
        raise InputError(
            "method='bayes' needs a conjugate posterior, and a Mixture has none. Use method='ml' "
            "with smoothing=, or a single family for each class."
        )


def _class_prior(given: Any, labels: list[Any]) -> Array | None:
    if given is None:
        return None
    shares = Parameter("class_prior", "", Simplexes([len(labels)]), {"class": labels})
    return shares.accept(_in_order(given, labels, "class_prior"))


def _loss(given: Any, labels: list[Any]) -> Array | None:
    if given is None:
        return None
    rows = _in_order(given, labels, "loss")
    if not np.iterable(rows) or not all(np.iterable(row) for row in rows):
        raise InputError(
            "loss must be a matrix, with a row for each true class and a column for each "
            f"prediction, in the order {listing(labels)}."
        )
    matrix = Parameter("loss", "", Domain(len(labels) ** 2), {"true": labels, "predicted": labels})
    ordered = [_in_order(row, labels, "a row of loss") for row in rows]
    return matrix.accept(ordered).reshape(len(labels), -1)


def _in_order(given: Any, labels: list[Any], name: str) -> Any:
    """Return one entry for each class, in order. Labels are used wherever there are any."""
    if hasattr(given, "iloc"):
        given = given.to_dict("index") if given.ndim == 2 else given.to_dict()
    if isinstance(given, Mapping) and (values := by_label(given, labels)) is not None:
        return values
    if (
        isinstance(given, Mapping)
        or np.ndim(np.array(given, dtype=object)) < 1
        or len(given) != len(labels)
    ):
        raise InputError(
            f"{name} must have one entry for each of the classes {listing(map(repr, labels))}, "
            f"in that order or by label, but is {given!r:.200}."
        )
    return given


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
