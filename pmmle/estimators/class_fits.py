"""Each class's maximum-likelihood `Fit`, whatever the classifier adds to it to predict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from pmmle.core.arguments import generator
from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import InputError, listing, warn
from pmmle.core.executors import QUIET, Runner
from pmmle.core.labels import spelled_as
from pmmle.core.verdict import Verdict
from pmmle.estimators.iterating import all_classes, with_known_labels
from pmmle.estimators.refusals import refuse_if_unknown
from pmmle.estimators.training import Training
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import Likelihood, Peak
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.likelihood import ClosedForm, FamilyLikelihood
from pmmle.mixtures.on_rows import likelihood_on
from pmmle.result import Fit, fit_of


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
            self._fits[position] = fit_of(self._estimate(position), quiet=True)
        return self._fits[position]

    @quietly
    def _estimate(self, position: int) -> Estimate:
        training, settings = self._training, self._training.settings
        if training.expected is not None and training.rows is None:
            raise InputError(
                "These fits need the training rows, which a pickle does not keep. Fit the "
                "classifier again, or use its params_."
            )
        bound, label = BoundFamily.of(settings.family, training.schema), training.labels[position]
        summary = training.seen[position : position + 1]
        likelihood: Likelihood
        if training.shared and len(self) > 1:
            likelihood = OneClass(bound, *self._joint, position)
            peak = likelihood.peak
        else:
            refuse_if_unknown(
                bound.density, bound.density.estimate(summary.statistics), [label], training.schema
            )
            rows = training.rows and training.rows[1][position]
            own = ClosedForm(bound, summary) if rows is None else likelihood_on(bound, rows)
            likelihood, peak = (
                own,
                own.search(None, settings.starts, generator(settings.random_seed), Runner()),
            )
        likelihood.title = f"{settings.family!r} in class {label!r}"
        return _ClassEstimate(likelihood, peak, Runner())

    @cached_property
    def _joint(self) -> tuple[FamilyLikelihood, Peak]:
        """The likelihood of all the classes together, and its maximum."""
        training = self._training
        if training.rows is not None:
            return all_classes(training, training.density)
        estimates = training.density.estimate(training.seen.statistics, training.shared)
        refuse_if_unknown(training.density, estimates, training.labels, training.schema)
        joint = ClosedForm(with_known_labels(training, training.density), training.seen)
        return joint, joint.search(None, None, generator(None), QUIET)


class _ClassEstimate(Estimate):
    """A fit that nobody asked to be made, and that so warns only when its verdict is read."""

    @cached_property
    def verdict(self) -> Verdict:  # type: ignore[override]
        plain = Estimate(self.likelihood, self.peak)
        if plain.advice:
            warn(plain.advice)
        return plain.verdict


class OneClass(Likelihood):
    """The likelihood of all rows and their labels, showing the parameters of one class."""

    def __init__(
        self, own: BoundFamily, joint: FamilyLikelihood, whole: Peak, position: int
    ) -> None:
        self.joint, self.whole, self.mixed = joint, whole, own.mixed
        self.span = slice(position * own.n_components, (position + 1) * own.n_components)
        self.variables, self.predictor, self.n_obs, self.space = (
            own.variables,
            own,
            joint.n_obs,
            joint.space,
        )
        self.peak = Peak(self._shown(whole.params), whole.loglik)
        self.notes = (
            f"All classes share {', '.join(sorted(joint.bound.shared))}, so the log-likelihood and "
            "the counts are those of all the rows and their labels.",
        )

    def _own(self, values: Values) -> Values:
        at = self.span if self.mixed else self.span.start
        return {v.name: values[v.name][at, ...] for v in self.variables}

    def _shown(self, params: Values) -> Values:
        own = self._own(params)
        return own | {"w": own["w"] / own["w"].sum()} if self.mixed else own

    def value(self, x: Array) -> float:
        return self.joint.value(x)

    def gradient(self, x: Array) -> tuple[float, Array]:
        return self.joint.gradient(x)

    def information(self, x: Array, directions: Array) -> Array | None:
        return self.joint.information(x, directions)

    def natural(self, x: Array) -> Values:
        return self._shown(self.joint.natural(x))

    def coordinates(self, params: Values) -> Array:
        whole = {name: value.copy() for name, value in self.whole.params.items()}
        for name, value in params.items():
            scale = whole["w"][self.span].sum() if name == "w" else 1.0
            whole[name][
                slice(len(whole["w"][self.span])) if name in self.joint.bound.shared else self.span
            ] = value * scale
        return self.joint.coordinates(whole)

    def tangents(self, x: Array, directions: Array) -> Values:
        slopes = self._own(self.joint.tangents(x, directions))
        if self.mixed:
            w = self.joint.natural(x)["w"][self.span, None]
            slopes["w"] = (slopes["w"] - w / w.sum() * slopes["w"].sum(axis=0)) / w.sum()
        return slopes

    def constants(self) -> Values:
        return self._own(self.joint.constants())

    def known_verdict(self, peak: Peak) -> Verdict | None:
        verdict = self.joint.known_verdict(self.whole)
        return verdict and replace(verdict, status=self._own(verdict.status))

    def known_errors(self, peak: Peak) -> Values | None:
        errors = None if self.mixed else self.joint.known_errors(self.whole)
        return errors and self._own(errors)

    def known_dimension(self) -> int:
        return self.joint.bound.dimension
