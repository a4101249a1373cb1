"""From the statistics of each class to its parameters, and to the density that predicts."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import InputError
from pmmle.core.variables import Variable
from pmmle.data import Block
from pmmle.estimators.decider import TINIER, TINY, Decider
from pmmle.estimators.diagnosis import refuse_if_degenerate
from pmmle.estimators.smoothing import Tally
from pmmle.estimators.training import Training
from pmmle.families.base.density import Scorer
from pmmle.families.independent import IndependentDensity
from pmmle.families.kernels.discriminants import Quadratic
from pmmle.families.parts import shared_kinds
from pmmle.families.priors.choice import FamilyPrior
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
        return self.training.prior_of(self.training.tallies)

    @cached_property
    def posterior(self) -> FamilyPrior:
        amount = self.training.settings.smoothing
        return self.prior.updated([tally.smoothed(amount) for tally in self.training.tallies])

    @cached_property
    def decider(self) -> Decider:
        return self.prepare(relative=True)

    @quietly
    def prepare(self, relative: bool) -> Decider:
        """Prepare to score rows, or say which class has no density. See `Tally.scorer`."""
        training, settings = self.training, self.training.settings
        log_w = np.log(training.weights * self.class_prior[training.present, None]).reshape(-1, 1)
        if settings.method == "bayes":
            scorers = self.posterior.predictive(len(log_w))
        else:
            scorers = [self._plug_in(t, settings.smoothing, relative) for t in training.tallies]
        screen = None
        if len(scorers) == 1 == settings.n_components and isinstance(scorers[0], Quadratic):
            screen = self._joined([scorers[0].roughly])  # type: ignore[list-item]
        zeros = settings.method == "ml" and not settings.smoothing and training.density.discrete
        scorer = self._joined(scorers)
        return Decider(
            scorer, self if zeros else None, screen, log_w, training.present, self.class_prior
        )

    @quietly
    def estimates(self) -> Values:
        """Return the smoothed estimates, or the posterior means, by component."""
        training, settings = self.training, self.training.settings
        count = training.weights.size
        values = self.posterior.expected() if settings.method == "bayes" else {}
        for tally in training.tallies:
            if settings.method == "bayes":
                own = {p.kind: values[p.name] for p in tally.part.parameters if p.known is None}
                own = tally.part.density.with_known((count,), **own)
            else:
                own = self._estimate(tally, settings.smoothing)
            values |= tally.part.outer(own)
        return values

    def dataset(self) -> xr.Dataset:
        """Label the `estimates` by class, with NaN for the columns that are ignored."""
        training, values = self.training, self.estimates()
        lead: dict[str, Any] = {"class": training.labels}
        pairs = []
        if training.weights.shape[1] > 1:
            lead["component"] = range(training.weights.shape[1])
            pairs.append((Variable("w", lead), training.weights))
        used = {each.name: each for tally in training.tallies for each in tally.part.parameters}
        for whole in training.density.parameters:
            variable = Variable(whole.name, lead | dict(whole.coords))
            cells = np.full((training.weights.size, *whole.shape), np.nan)
            if (each := used.get(whole.name)) is not None:
                places = (_places(whole.coords[dim], labels) for dim, labels in each.coords.items())
                cells[np.ix_(range(len(cells)), *places)] = each.publish(values[each.name])
            pairs.append((variable, cells.reshape(variable.shape)))
        return labelled(pairs)

    def _by_class(self, tally: Tally) -> list[Tally] | None:
        """Split a tally by class, if the components within each share a parameter."""
        if not shared_kinds(tally.part, self.training.tied):
            return None
        spans = np.arange(self.training.weights.size).reshape(len(self.training.present), -1)
        return [tally._replace(stats=tally.stats[span]) for span in spans]

    def _estimate(self, tally: Tally, amount: float) -> Values:
        shared = shared_kinds(tally.part, self.training.shared | self.training.tied)
        each = [own.estimate(amount, shared) for own in self._by_class(tally) or [tally]]
        return {name: np.concatenate([params[name] for params in each]) for name in each[0]}

    def _plug_in(self, tally: Tally, amount: float, relative: bool = False) -> Scorer:
        training = self.training
        shared = shared_kinds(tally.part, training.shared | training.tied)
        if each := self._by_class(tally):
            scorer: Scorer = partial(_stacked, [own.scorer(amount, shared) for own in each])
        else:
            scorer = tally.scorer(amount, shared, relative)
        # Trying one row is cheaper than examining every covariance.
        trial = scorer(Block(np.zeros((1, len(tally.part.columns)))))
        if not np.isfinite(trial).all() or not tally.stats.count.all():
            params = tally.part.outer(self._estimate(tally, amount))
            refuse_if_degenerate(IndependentDensity((tally.part,)), params, training)
        return scorer

    @cached_property
    @quietly
    def limits(self) -> list[Scorer]:
        """The densities with the discrete parts smoothed by `TINY`, and by `TINIER`."""
        return [
            self._joined(
                [self._plug_in(t, tiny * t.part.density.discrete) for t in self.training.tallies]
            )
            for tiny in (TINY, TINIER)
        ]

    def _joined(self, scorers: Sequence[Scorer]) -> Scorer:
        columns = [tally.part.columns for tally in self.training.tallies]
        whole = np.arange(len(self.training.schema.names))
        if len(columns) != 1:
            return partial(_summed, columns, scorers)
        return (
            scorers[0]
            if np.array_equal(columns[0], whole)
            else partial(_on, columns[0], scorers[0])
        )


def _places(labels: Sequence[Hashable], some: Sequence[Hashable]) -> list[int]:
    kept = set(some)
    return [place for place, label in enumerate(labels) if label in kept]


def _stacked(scorers: Sequence[Scorer], block: Block) -> Array:
    return np.concatenate([scorer(block) for scorer in scorers])


def _on(columns: Array, scorer: Scorer, block: Block) -> Array:
    return scorer(block.select(columns))


def _summed(columns: Sequence[Array], scorers: Sequence[Scorer], block: Block) -> Array:
    each = (scorer(block.select(own)) for own, scorer in zip(columns, scorers, strict=True))
    return np.asarray(sum(each, np.zeros((1, len(block)))))
