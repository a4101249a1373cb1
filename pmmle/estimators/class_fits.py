"""Each class's maximum-likelihood `Fit`, whatever the classifier adds to it to predict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pmmle.core.arrays import Values, quietly
from pmmle.core.errors import InputError, listing
from pmmle.core.executors import Runner
from pmmle.core.labels import spelled_as
from pmmle.estimators.diagnosis import refuse_if_empty
from pmmle.estimators.iterating import run_em
from pmmle.estimators.training import Training
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import Likelihood
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.em.step import maximise
from pmmle.mixtures.labelled import Forgotten, LabelledLikelihood, all_components
from pmmle.mixtures.likelihood import FamilyLikelihood
from pmmle.result import Fit


class ClassFits(Mapping[Any, Fit]):
    """The fits by label. Each is made when first asked for."""

    def __init__(self, training: Training) -> None:
        self._training, self._fits = training, dict[int, Fit]()

    def __reduce__(self) -> tuple[type, tuple[Training]]:
        return type(self), (self._training,)

    def __repr__(self) -> str:
        return f"<the fit of each class: {listing(map(repr, self), 12)}>"

    def __iter__(self) -> Iterator[Any]:
        return iter(self._training.labels)

    def __len__(self) -> int:
        return len(self._training.labels)

    def __contains__(self, label: object) -> bool:
        return spelled_as([label], self)[0] in self._training.labels

    def __getitem__(self, label: Any) -> Fit:
        if label not in self:
            raise KeyError(
                f"{label!r} is not among the classes with rows: {listing(map(repr, self))}"
            )
        position = self._training.labels.index(spelled_as([label], self)[0])
        if position not in self._fits:
            self._fits[position] = Fit(self._estimate(position))
        return self._fits[position]

    @quietly
    def _estimate(self, position: int) -> Estimate:
        training, settings = self._training, self._training.settings
        if training.expected is not None and training.groups is None:
            raise InputError(
                "These fits need the training rows, which a pickle does not keep. Fit the "
                "classifier again, or use its params_."
            )
        bound, label = BoundFamily(settings.family, training.schema), training.labels[position]
        rng, summary = np.random.default_rng(settings.random_seed), training.seen[position]
        likelihood: Likelihood
        if training.shared and len(self) > 1:
            likelihood = LabelledLikelihood(
                bound, *self._joint, position, label, training.seen, training.groups
            )
            peak = likelihood.solve(rng)
        else:
            rows = Forgotten(training.schema, 0, float(summary.n_obs), missing=False)
            data = rows if training.groups is None else training.groups[position]
            likelihood = FamilyLikelihood(bound, data, summary)
            likelihood.title += f" in class {label!r}"
            estimates = training.density.estimate(summary.statistics[None])
            refuse_if_empty(training.density, estimates, [label], training.schema)
            peak = likelihood.search(None, settings.starts, rng, Runner())
        return Estimate(likelihood, peak)

    @cached_property
    def _joint(self) -> tuple[BoundFamily, Values]:
        """The model of all the classes together, and its maximum."""
        training = self._training
        if training.groups is not None:
            return run_em(training, training.density)
        density, family, seen = training.density, training.settings.component_family, training.seen
        joint = all_components(density, family, training.schema, len(self), training.shared)
        params = maximise(joint, seen.n_obs, seen.statistics, None)
        refuse_if_empty(density, params, training.labels, training.schema)
        return joint, params
