"""Why a class has no density, in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import FitError, InputError, listing
from pmmle.data import Schema
from pmmle.estimators.training import Training
from pmmle.families.base.domains import NonNegative, Simplexes
from pmmle.families.densities.density import Density, Part
from pmmle.mixtures.degeneracy import collapses
from pmmle.report.numbers import counted


class DegenerateClassError(InputError, FitError):
    """A class has no density. That is the data's doing, and it leaves nothing to fit."""


def refuse_if_empty(part: Part, empty: Array, labels: Sequence[Any], schema: Schema) -> None:
    """Name the first class without a value in a column, given a mask (components × columns)."""
    for k in np.flatnonzero(empty.any(axis=1))[:1]:
        named = part.columns[np.broadcast_to(empty[k], len(part.columns))]
        raise DegenerateClassError(
            f"Class {labels[k * len(labels) // len(empty)]!r} has no value in column"
            f"{'s' * (len(named) > 1)} {listing(repr(schema.names[j]) for j in named)}, so maximum "
            "likelihood has no estimate there. Drop the column, or use method='bayes' if the "
            "family has a conjugate prior."
        )


def refuse_if_unknown(
    density: Density[Any], params: Values, labels: Sequence[Any], schema: Schema
) -> None:
    """Do so given estimates, which are NaN where no row has weight."""
    for part in density.parts:
        first = next(each for each in part.parameters if each.domain.shape[0] >= len(part.columns))
        values = params[first.name]
        empty = np.isnan(values) | (np.isinf(values) & (type(first.domain) is NonNegative))
        refuse_if_empty(
            part,
            empty[:, first.domain.starts] if isinstance(first.domain, Simplexes) else empty,
            labels,
            schema,
        )


def refuse_if_degenerate(density: Density[Any], params: Values, training: Training) -> None:
    """Name the first class, and its columns, for which the estimates give no density."""
    settings, count = training.settings, training.settings.mixture.n_components
    refuse_if_unknown(density, params, training.labels, training.schema)
    for collapse in collapses(density, params):
        own, name = collapse.component // count, collapse.parameter.name
        where, rows = f"class {training.labels[own]!r}", training.seen.n_obs[own]
        if name in training.shared:
            where, rows = "every class", training.seen.n_obs.sum()
        elif count > 1:
            where = f"a component of {where}"
        more = "Raise smoothing" if settings.smoothing else "Set smoothing, to 0.01 say"
        other = "use fewer components" if count > 1 else "use method='bayes'"
        several = np.broadcast_to(collapse.blamed, len(collapse.part.columns)).sum() > 1
        raise DegenerateClassError(
            f"In {where} ({counted(rows, 'sample')}) there is no density, as {name} is singular: "
            f"the values are {collapse.flaw} in column{'s' * int(several)} "
            f"{collapse.columns(training.schema.names)}. {more}, or {other}."
        )
