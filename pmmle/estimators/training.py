"""What a classifier keeps of its rows: each class's statistics, from the family's own passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pmmle.core.arguments import refuse_if_huge
from pmmle.core.arrays import Array, quietly
from pmmle.core.errors import InputError
from pmmle.core.labels import composed
from pmmle.data import Data, Schema
from pmmle.data.schema import warn_of_lookalikes
from pmmle.estimators.reading import Batch
from pmmle.estimators.settings import Settings
from pmmle.estimators.smoothing import ByClass
from pmmle.families import Normal
from pmmle.families.base.parameter import Parameter, frozen
from pmmle.families.base.statistics import Moments
from pmmle.families.densities.density import Density
from pmmle.families.densities.passes import Summary, summarise_groups
from pmmle.mixtures.bound import resolve_shared
from pmmle.mixtures.prior import FamilyPrior, choose_prior


@dataclass(frozen=True, eq=False)
class Training:
    """The statistics of every class.

    Attributes
    ----------
    summary : Summary
        By class. It is sufficient unless EM was needed, for a mixture or to fill gaps.
    label_counts : array
        The weight of each label, with the rows that have nothing else.
    columns : Moments, optional
        Those of each column's observed cells by class, where EM may have to fill in others.
    rows : pair, optional
        Where EM was needed, all the rows, and those of each class that has any.
    expected : pair, optional
        Then also its last E step: the weight of each component, and the parts.
    """

    settings: Settings
    classes: Array
    schema: Schema
    density: Density[Any]
    summary: Summary
    label_counts: Array
    columns: Moments | None = None
    rows: tuple[Data, list[Data]] | None = None
    expected: tuple[Array, list[ByClass]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A pickle is passed around, so it holds no training rows; nor what can be computed again.
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"rows": None}

    @cached_property
    def present(self) -> Array:
        """The positions of the classes that have rows. Only these have components."""
        return np.flatnonzero(self.label_counts)

    @cached_property
    def labels(self) -> list[Any]:
        """The labels of those classes."""
        return list(self.classes[self.present].tolist())

    @cached_property
    def seen(self) -> Summary:
        """Their part of `summary`."""
        return (
            self.summary if len(self.present) == len(self.classes) else self.summary[self.present]
        )

    @cached_property
    def shared(self) -> frozenset[str]:
        """The parameters that all classes share."""
        return resolve_shared(self.density, self.settings.shared)

    @cached_property
    def tied(self) -> frozenset[str]:
        """The parameters that the components within each class share, beyond `shared`."""
        mixture = self.settings.mixture
        own = mixture.shared if mixture.n_components > 1 else ()
        return resolve_shared(self.density, own) - self.shared

    @property
    def needs_em(self) -> bool:
        """Whether the statistics depend on the parameters: in a mixture, say, or to fill gaps."""
        if self.settings.mixture.n_components > 1 or not self.density.sufficient:
            return True
        if self.columns is None:
            return False
        gaps = (self.columns.count < self.summary.n_obs[:, None] * (1 - 1e-12)).any(axis=0)
        return any(
            part.density.fills_gaps and gaps[part.columns].any() for part in self.density.parts
        )

    @cached_property
    def parts(self) -> list[ByClass]:
        """Each part's statistics by component, without the columns that never vary."""
        if self.expected is not None:
            return self.expected[1]
        pairs = self.density.by_part(self.seen.statistics)
        return [own for part, stats in pairs for own in ByClass.varying(part, stats, self.columns)]

    @property
    def weights(self) -> Array:
        """The share of each component in its class (classes × components)."""
        if self.expected is None or self.settings.mixture.n_components == 1 or not self.parts:
            return np.ones((len(self.present), 1))
        counts = self.expected[0].reshape(len(self.present), -1)
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    def prior_of(self, parts: Sequence[ByClass]) -> FamilyPrior:
        """Return the conjugate prior of some parts, which is the same for every class."""
        choice = self.settings.prior
        if isinstance(choice, Mapping):
            whole = {each.name: each for each in self.density.parameters}
            used = {each.name: each for own in parts for each in own.part.parameters}
            choice = {
                name: _on_columns(given, whole[name], used[name]) if name in used else given
                for name, given in choice.items()
                if name in used or name not in whole
            }
        prior = choose_prior([(own.part, own.stats) for own in parts], choice, self.shared)
        if not prior.conjugate:
            cause = "a mean that is shared alone" if self.shared else repr(self.settings.family)
            cause = "a PyMC distribution as a prior" if prior.custom else cause
            raise InputError(f"method='bayes' needs a conjugate posterior, and {cause} gives none.")
        return prior

    def posterior_of(self, parts: Sequence[ByClass]) -> FamilyPrior:
        return self.prior_of(parts).updated(
            [own.smoothed(self.settings.smoothing) for own in parts]
        )


def _on_columns(given: Any, whole: Parameter, used: Parameter) -> Any:
    """Take the columns that are ignored out of hyperparameters that were given for all."""
    if whole.shape == used.shape or not isinstance(given, Mapping):
        return given
    labels, live = next(iter(whole.coords.values())), set(next(iter(used.coords.values())))
    ignored = {composed(label) for label in labels if label not in live}
    kept = [j for j, label in enumerate(labels) if label in live]

    def trimmed(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {x: trimmed(each) for x, each in value.items() if composed(x) not in ignored}
        if isinstance(value, tuple) and len(value) == len(labels):
            return [trimmed(value[j]) for j in kept]
        return value

    return {key: trimmed(frozen(key, value)) for key, value in given.items()}


@quietly
def summarised(settings: Settings, classes: Array, batch: Batch) -> Training:
    """Summarise the rows by class. Where that is not enough, the result `needs_em`."""
    data, counts = batch
    assert data is not None
    density = settings.family.bind(data.schema)
    resolve_shared(density, settings.shared)
    size = max(int(np.prod(each.domain.shape)) for each in density.parameters)
    what = f"The parameters of {len(classes):,} classes"
    refuse_if_huge(
        len(classes) * settings.mixture.n_components * size, what, "Is y a column of classes?"
    )
    summary, columns = summarise_groups(density, data, len(classes)), None
    fills_gaps = any(part.density.fills_gaps for part in density.parts)
    if data.missing and (fills_gaps or settings.mixture.n_components > 1 or not density.sufficient):
        columns = summarise_groups(Normal().bind(data.schema), data, len(classes)).statistics
    counts = summary.n_obs if counts is None else counts
    return Training(settings, classes, data.schema, density, summary, counts, columns)


@quietly
def extended(old: Training | None, settings: Settings, classes: Array, batch: Batch) -> Training:
    """Merge the statistics of one more batch, which may bring new levels."""
    if old is not None and batch.data is None:
        return replace(old, settings=settings, label_counts=old.label_counts + batch.label_counts)
    new = summarised(settings, classes, batch)
    if new.needs_em or (old is not None and old.needs_em):
        cause = (
            "missing cells under a full covariance"
            if new.density.sufficient
            else repr(settings.family)
        )
        cause = "a Mixture" if settings.mixture.n_components > 1 else cause
        raise InputError(
            f"partial_fit cannot equal fit with {cause}, as EM returns to every row at each step. "
            "Use fit, with Dask data if the rows do not fit in memory."
        )
    if old is None:
        return new
    schema = _widened(old.schema, new.schema)
    density = settings.family.bind(schema)
    first, second = (
        replace(each.summary, statistics=density.carried(each.summary.statistics, each.density))
        for each in (old, new)
    )
    counts = old.label_counts + new.label_counts
    return Training(settings, classes, schema, density, first + second, counts)


def _widened(old: Schema, new: Schema) -> Schema:
    """Unite the levels of two batches, unless one has as text what the other has as numbers."""
    schema = old.widened(new)
    for j, levels in old.levels.items():
        spelled = {str(label): label for label in levels}
        for label in set(new.levels[j]) - set(levels):
            if str(label) in spelled:
                raise InputError(
                    f"Column {old.names[j]!r} has {label!r} in this batch, but had "
                    f"{spelled[str(label)]!r} before. Read it with one type, such as dtype=str."
                )
    if schema.levels != old.levels:
        warn_of_lookalikes(schema)
    return schema
