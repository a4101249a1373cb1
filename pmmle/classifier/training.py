"""What a classifier keeps of its rows: each class's statistics, from the family's own passes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pmmle.classifier.diagnosis import refuse_empty_cells, refuse_if_degenerate
from pmmle.classifier.inputs import Settings
from pmmle.classifier.reading import Batch
from pmmle.data import Data, Schema
from pmmle.errors import InputError
from pmmle.families import Mixture, Normal
from pmmle.families.bound import BoundFamily, resolve_shared
from pmmle.families.conjugate.law import parts_of
from pmmle.families.conjugate.smoothing import Blurred, Tally, joined
from pmmle.families.em import maximise
from pmmle.families.family import Density
from pmmle.families.labelled import all_components, climb, expect_labelled
from pmmle.families.likelihood import FamilyLikelihood
from pmmle.families.parameter import refuse_if_huge
from pmmle.families.passes import Summary, quietly, summarise, summarise_groups
from pmmle.families.statistics import Moments, stack
from pmmle.likelihood import Array, Values
from pmmle.parallel import Runner


@dataclass(frozen=True, eq=False)
class Training:
    """The statistics of every class.

    Attributes
    ----------
    summary : Summary
        By class. It is sufficient unless EM was needed, for a mixture or to fill gaps.
    label_counts : array
        The weight of each label, with the rows that have nothing else.
    groups : list of Data, optional
        Where EM was needed, the rows of each class that has any.
    expected : pair, optional
        Then also its last E step: the weight of each component, and the tallies.
    """

    settings: Settings
    classes: Array
    schema: Schema
    density: Density[Any]
    summary: Summary
    label_counts: Array
    groups: list[Data] | None = None
    expected: tuple[Array, list[Tally]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A pickle is passed around, so it holds no training rows; nor what can be computed again.
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"groups": None}

    @cached_property
    def present(self) -> Array:
        """The positions of the classes that have rows. Only these have components."""
        return np.flatnonzero(self.summary.n_obs)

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
        own = getattr(self.settings.family, "shared", ()) if self.settings.n_components > 1 else ()
        return resolve_shared(self.density, own) - self.shared

    @cached_property
    def columns(self) -> Moments | None:
        """The moments of each column's observed cells by class, where EM fills in the others."""
        if self.groups is None or not any(rows.missing for rows in self.groups):
            return None
        each = Normal().bind(self.schema)
        moments: Moments = stack([summarise(each, rows).statistics for rows in self.groups])
        return moments

    @cached_property
    def tallies(self) -> list[Tally]:
        """Each part's statistics by component, without the columns that never vary."""
        if self.expected is not None:
            return self.expected[1]
        # A prior that the user wrote is for all the columns, and gives each a density.
        named = self.settings.prior if isinstance(self.settings.prior, dict) else {}
        parts = parts_of(self.density, self.seen.statistics, len(self.schema.names))
        whole = (Tally.of(part, stats, self.columns) for part, stats in parts)
        kept = (
            tally if any(each.name in named for each in tally.part.parameters) else tally.narrowed()
            for tally in whole
        )
        return [tally for tally in kept if tally is not None]

    @property
    def counts(self) -> Array:
        """The weight of the rows in each component (classes × components)."""
        counts = self.seen.n_obs if self.expected is None else self.expected[0]
        return counts.reshape(len(self.present), -1)


@quietly
def train(settings: Settings, classes: Array, batch: Batch) -> Training:
    """Summarise the rows by class, and run EM where the statistics depend on the parameters."""
    training, data = _summarised(settings, classes, batch), batch.data
    if not _needs_em(training, data):
        return training
    if training.tied and training.shared:
        raise InputError(
            f"The Mixture shares {', '.join(training.tied)} within each class, and the "
            f"Classifier {', '.join(training.shared)} across them. List both in the Classifier."
        )
    data = data.guarded()
    training = replace(training, groups=[data.group(int(k)) for k in training.present])
    if not (tallies := training.tallies):
        return replace(training, expected=(training.seen.n_obs, []))
    if training.columns is not None:
        for part in (tally.part for tally in tallies if not tally.part.density.discrete):
            empty = training.columns.count[:, part.columns] == 0
            refuse_empty_cells(part, empty, training.labels, data.schema)
    plain = joined([tally.part for tally in tallies], len(data.schema.names))
    blurred = Blurred(tallies, settings.smoothing) if settings.smoothing else plain
    joint, params = run_em(training, blurred)
    refuse_if_degenerate(joint.density, params, training.labels, data.schema, settings)
    assert training.groups is not None
    step = expect_labelled(blurred, training.groups, params)
    stats = blurred.averaged(step.statistics) if isinstance(blurred, Blurred) else step.statistics
    parts = parts_of(blurred, stats, len(data.schema.names))
    # EM has smoothed the spreads already, so these tallies have no sizes to do it again.
    expected = [
        Tally(old.part, stats, None) for old, (_, stats) in zip(tallies, parts, strict=True)
    ]
    return replace(training, expected=(step.counts, expected))


@quietly
def extend(old: Training | None, settings: Settings, classes: Array, batch: Batch) -> Training:
    """Merge the statistics of one more batch, which may bring new levels."""
    new = _summarised(settings, classes, batch)
    if _needs_em(new, batch.data) or (old is not None and old.expected is not None):
        mixed = settings.n_components > 1
        cause = "a Mixture" if mixed else "missing cells under a full covariance"
        raise InputError(
            f"partial_fit cannot equal fit with {cause}, as EM returns to every row at each step. "
            "Use fit, with Dask data if the rows do not fit in memory."
        )
    if old is None:
        return new
    schema = old.schema.widened(new.schema)
    density = settings.family.bind(schema)
    first, second = (
        replace(each.summary, statistics=density.carried(each.summary.statistics, each.density))
        for each in (old, new)
    )
    counts = old.label_counts + new.label_counts
    return Training(settings, classes, schema, density, first + second, counts)


def _summarised(settings: Settings, classes: Array, batch: Batch) -> Training:
    data, counts = batch
    density = settings.family.bind(data.schema)
    resolve_shared(density, settings.shared)
    size = max(int(np.prod(each.domain.shape)) for each in density.parameters)
    what = f"The parameters of {len(classes):,} classes"
    refuse_if_huge(len(classes) * settings.n_components * size, what, "Is y a column of classes?")
    summary = summarise_groups(density, data, len(classes))
    counts = summary.n_obs if counts is None else counts
    return Training(settings, classes, data.schema, density, summary, counts)


def _needs_em(training: Training, data: Data) -> bool:
    return training.settings.n_components > 1 or (training.density.fills_gaps and data.missing)


@quietly
def run_em(training: Training, density: Density[Any]) -> tuple[BoundFamily, Values]:
    """Fit `density` to each class, then to all together if they share a parameter."""
    settings, schema, groups = training.settings, training.schema, training.groups
    assert groups is not None
    family = settings.family.family if isinstance(settings.family, Mixture) else settings.family
    count = settings.n_components
    joint = all_components(density, family, schema, count * len(groups), training.shared)
    if count == 1:
        stats = stack([summarise(density, rows).statistics for rows in groups])
        start = maximise(joint, training.seen.n_obs, stats, None)
    else:
        own = all_components(density, family, schema, count, training.shared | training.tied)
        each = [_search(own, *pair, settings) for pair in zip(groups, training.labels, strict=True)]
        start = {name: np.concatenate([params[name] for params in each]) for name in each[0]}
        start["w"] *= (training.seen.n_obs / training.seen.n_obs.sum()).repeat(count)
        if not training.shared or joint.is_degenerate(start):
            return joint, start
        start = maximise(joint, *expect_labelled(density, groups, start)[1:], None)
    return joint, climb(joint, groups, start)


def _search(bound: BoundFamily, rows: Data, label: Any, settings: Settings) -> Values:
    """Find the best mixture for one class."""
    likelihood = FamilyLikelihood(bound, rows)
    try:
        likelihood.require_distinct_rows()
    except InputError as error:
        raise InputError(f"In class {label!r}: {error}") from error
    rng = np.random.default_rng(settings.random_seed)
    return bound.adopt(likelihood.search(None, settings.starts, rng, Runner()).params)
