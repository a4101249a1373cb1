"""Why a class has no density, in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import FitError, InputError, listing
from pmmle.data import Schema
from pmmle.estimators.settings import Settings
from pmmle.estimators.training import Training
from pmmle.families.base.density import Density
from pmmle.families.base.domains import Covariance, Simplexes
from pmmle.families.independent import Part
from pmmle.families.kernels.cholesky import dependent_columns
from pmmle.families.parts import split
from pmmle.report.numbers import counted


class DegenerateClassError(InputError, FitError):
    """A class has no density. That is the data's doing, and it leaves nothing to fit."""


def refuse_if_empty(
    density: Density[Any], params: Values, labels: Sequence[Any], schema: Schema
) -> None:
    """Name the first class that has no estimate for a column."""
    for part in split(density, len(schema.names)):
        first = part.parameters[0]
        values = params[first.name]
        empty = np.isnan(values) | (np.isinf(values) & first.domain.attainable)
        if isinstance(first.domain, Simplexes):
            empty = empty[:, first.domain.starts]
        refuse_empty_cells(part, empty, labels, schema)


def refuse_empty_cells(part: Part, empty: Array, labels: Sequence[Any], schema: Schema) -> None:
    """Do so given where values are lacking (classes or their components × the part's columns)."""
    for k in np.flatnonzero(empty.any(axis=1))[:1]:
        raise DegenerateClassError(
            f"Class {labels[k * len(labels) // len(empty)]!r} has no value in "
            f"{_columns(part, empty[k], schema)}, so maximum likelihood has no estimate there. "
            "Drop the column, or use method='bayes'."
        )


def refuse_if_degenerate(density: Density[Any], params: Values, training: Training) -> None:
    """Name the first class, and its columns, for which the estimates give no density."""
    labels, schema, settings = training.labels, training.schema, training.settings
    refuse_if_empty(density, params, labels, schema)
    for part in split(density, len(schema.names)):
        spread = part.parameters[-1]
        for k, value in enumerate(() if spread.domain.attainable else params[spread.name]):
            if not (marks := spread.domain.on_edge(value)).any():
                continue
            flaw = "constant"
            if isinstance(spread.domain, Covariance):
                marks, flaw = dependent_columns(value), "constant or linearly dependent"
            own = k // settings.n_components
            where, rows = f"class {labels[own]!r}", training.seen.n_obs[own]
            if spread.name in training.shared:
                where, rows = "every class", training.seen.n_obs.sum()
            elif settings.n_components > 1:
                where = f"a component of {where}"
            raise DegenerateClassError(
                f"In {where} ({counted(rows, 'sample')}) there is no density, as {spread.name} is "
                f"singular: the values are {flaw} in {_columns(part, marks, schema)}. "
                f"{_remedy(settings)}"
            )


def _columns(part: Part, marks: Array, schema: Schema) -> str:
    named = part.columns[np.broadcast_to(marks, len(part.columns))]
    return f"column{'s' * (len(named) > 1)} {listing(repr(schema.names[j]) for j in named)}"


def _remedy(settings: Settings) -> str:
    more = "Raise smoothing" if settings.smoothing else "Set smoothing, to 0.01 say"
    if settings.n_components > 1:
        return f"{more}, or use fewer components."
    return f"{more}, or use method='bayes'."
