"""From the statistics of each class to its parameters, and to the rule that predicts."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import InputError
from pmmle.core.variables import Variable
from pmmle.data import Block, Scorer
from pmmle.estimators.decider import Decider
from pmmle.estimators.refusals import refuse_if_degenerate
from pmmle.estimators.smoothing import ByClass
from pmmle.estimators.training import Training
from pmmle.families.independent import IndependentDensity, sum_of_parts
from pmmle.families.kernels.discriminants import Quadratic
from pmmle.mixtures.bayes_rule import BayesRule
from pmmle.mixtures.prior import FamilyPrior
from pmmle.report.datatree import labelled

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Rule:
    """The classifier that follows from some training. Its parts are computed on first use."""

    training: Training

    def __reduce__(self) -> tuple[type, tuple[Training]]:
        return type(self), (self.training,)

    @cached_property
    def class_prior(self) -> Array:
        """The probability of each class before a row is seen. A class without rows has none."""
        training, settings = self.training, self.training.settings
        shares = training.label_counts + (settings.method == "bayes")
        shares = shares if settings.class_prior is None else settings.class_prior
        shares = shares * (training.label_counts > 0)
        if not shares.any():
            raise InputError("class_prior is 0 for every class that has rows. Raise it for one.")
        return np.asarray(shares / shares.sum())

    @cached_property
    def prior(self) -> FamilyPrior:
        """The conjugate prior, which is the same for every class."""
        return self.training.prior_of(self.training.parts)

    @cached_property
    def posterior(self) -> FamilyPrior:
        return self.training.posterior_of(self.training.parts)

    @cached_property
    def decider(self) -> Decider:
        return self.prepare(relative=True)

    @quietly
    def prepare(self, relative: bool) -> Decider:
        """Prepare to score rows, up to a shared term if `relative`, or say which class cannot."""
        training, settings = self.training, self.training.settings
        log_w = np.log(training.weights * self.class_prior[training.present, None]).ravel()
        if settings.method == "bayes":
            scorers = self.posterior.predictive(len(log_w))
        else:
            scorers = [self._plug_in(own, settings.smoothing, relative) for own in training.parts]
        has_zeros = settings.method == "ml" and not settings.smoothing and training.density.discrete
        rule = BayesRule(self._joined(scorers), log_w, self._off_edges if has_zeros else None)
        screen = None
        if len(scorers) == 1 == settings.mixture.n_components and isinstance(scorers[0], Quadratic):
            screen = self._joined([scorers[0].roughly])  # type: ignore[list-item]
        return Decider(rule, screen, training.present, len(training.classes))

    @quietly
    def estimates(self) -> Values:
        """Return the smoothed estimates, or the posterior means, by component."""
        training = self.training
        if training.settings.method == "bayes":
            density = IndependentDensity([own.part for own in training.parts])
            return density.with_known((training.weights.size,), **self.posterior.expected())
        values: Values = {}
        for own in training.parts:
            each = [
                some.estimate(training.settings.smoothing, training.shared | training.tied)
                for some in self._split(own)
            ]
            values |= own.part.outer(
                {name: np.concatenate([p[name] for p in each]) for name in each[0]}
            )
        return values

    def dataset(self) -> xr.Dataset:
        """Label the `estimates` by class, with NaN for the columns that are ignored."""
        training, values = self.training, self.estimates()
        lead: dict[str, Any] = {"class": training.labels}
        pairs = []
        if training.weights.shape[1] > 1:
            lead["component"] = range(training.weights.shape[1])
            pairs.append((Variable("w", lead), training.weights))
        used = {each.name: each for own in training.parts for each in own.part.parameters}
        for whole in training.density.parameters:
            variable = Variable(whole.name, lead | dict(whole.coords))
            cells = np.full((training.weights.size, *whole.shape), np.nan)
            if (each := used.get(whole.name)) is not None:
                places = (_places(whole.coords[dim], labels) for dim, labels in each.coords.items())
                cells[np.ix_(range(len(cells)), *places)] = each.publish(values[each.name])
            pairs.append((variable, cells.reshape(variable.shape)))
        return labelled(pairs)

    def _split(self, own: ByClass) -> list[ByClass]:
        """Split a part by class, if the components within each share a parameter."""
        if not own.part.kinds(self.training.tied):
            return [own]
        classes, each = self.training.weights.shape
        return [own.of_components(slice(k * each, (k + 1) * each)) for k in range(classes)]

    def _plug_in(self, own: ByClass, amount: float, relative: bool) -> Scorer:
        training, part, scorers = self.training, own.part, []
        shared, pieces = training.shared | training.tied, self._split(own)
        for some in pieces:
            params = some.estimate(amount, shared)
            # A term that the components of one class share is not one that all classes do.
            if part.density.discrete or (relative and len(pieces) == 1):
                scorers.append(
                    part.density.discriminant(params, some.stats, amount, part.kinds(shared))
                )
            else:
                scorers.append(part.density.scorer(params))
        scorer = scorers[0] if len(scorers) == 1 else partial(_stacked, scorers)
        # Trying one row is cheaper than examining every covariance.
        if (
            not np.isfinite(scorer(Block(np.full((1, len(part.columns)), 0.5)))).all()
            or not np.isfinite(params[part.parameters[0].kind]).all()
        ):
            refuse_if_degenerate(IndependentDensity([part]), self.estimates(), training)
        return scorer

    @quietly
    def _off_edges(self, amount: float) -> Scorer:
        return self._joined(
            [
                self._plug_in(own, amount * own.part.density.discrete, False)
                for own in self.training.parts
            ]
        )

    def _joined(self, scorers: Sequence[Scorer]) -> Scorer:
        columns = (own.part.columns for own in self.training.parts)
        return partial(sum_of_parts, list(zip(columns, scorers, strict=True)))


def _places(labels: Sequence[Hashable], some: Sequence[Hashable]) -> list[int]:
    kept = set(some)
    return [place for place, label in enumerate(labels) if label in kept]


def _stacked(scorers: Sequence[Scorer], block: Block) -> Array:
    return np.concatenate([scorer(block) for scorer in scorers])
