"""Bayes' rule: from each component's density of a row to each class's probability."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from pmmle.classifier.diagnosis import refuse_if_degenerate
from pmmle.classifier.training import Training
from pmmle.data import Block
from pmmle.errors import InputError
from pmmle.families.conjugate.law import shared_kinds
from pmmle.families.conjugate.prior import Prior, choose_prior
from pmmle.families.conjugate.smoothing import Tally
from pmmle.families.discriminants import Quadratic
from pmmle.families.family import Scorer
from pmmle.families.independent import IndependentDensity
from pmmle.families.passes import quietly
from pmmle.likelihood import Array, Values

# Two amounts of smoothing that change nothing but the zeros. Each zero costs a row one power of
# the amount, so the two log densities tell how many zeros it meets, and what is left without them.
TINY, TINIER = 1e-100, 1e-200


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
        shares = shares * (training.summary.n_obs > 0)
        if not shares.any():
            raise InputError("class_prior is 0 for every class that has rows. Raise it for one.")
        return np.asarray(shares / shares.sum())

    @cached_property
    def prior(self) -> Prior:
        """The conjugate prior, which is the same for every class."""
        training = self.training
        parts = [(tally.part, tally.stats) for tally in training.tallies]
        prior = choose_prior(parts, training.settings.prior, training.shared)
        if not prior.conjugate:
            cause = (
                "a PyMC distribution as a prior" if prior.custom else "a mean that is shared alone"
            )
            raise InputError(f"method='bayes' needs a conjugate posterior, and {cause} gives none.")
        return prior

    @cached_property
    def posterior(self) -> Prior:
        amount = self.training.settings.smoothing
        return self.prior.updated([tally.smoothed(amount) for tally in self.training.tallies])

    @cached_property
    def decider(self) -> Decider:
        return self.prepare(relative=True)

    @quietly
    def prepare(self, relative: bool) -> Decider:
        """Prepare to score rows, or say which class has no density. See `Tally.scorer`."""
        training, settings = self.training, self.training.settings
        weights = training.counts / training.counts.sum(axis=1, keepdims=True)
        log_w = np.log(weights * self.class_prior[training.present, None]).reshape(-1, 1)
        if settings.method == "bayes":
            scorers, limits = self.posterior.predictive(len(log_w)), None
        else:
            scorers = [
                self._plug_in(tally, settings.smoothing, relative) for tally in training.tallies
            ]
            zeros = not settings.smoothing and training.density.discrete
            limits = [self._nearly(scorers, tiny) for tiny in (TINY, TINIER)] if zeros else None
        screen = None
        if len(scorers) == 1 == settings.n_components and isinstance(scorers[0], Quadratic):
            screen = self._joined([scorers[0].roughly])  # type: ignore[list-item]
        scorer = self._joined(scorers)
        return Decider(scorer, limits, screen, log_w, training.present, self.class_prior)

    @quietly
    def estimates(self) -> Values:
        """Return the smoothed estimates, or the posterior means, by component."""
        training, settings = self.training, self.training.settings
        count = training.counts.size
        values = self.posterior.expected() if settings.method == "bayes" else {}
        for tally in training.tallies:
            if settings.method == "bayes":
                own = {p.kind: values[p.name] for p in tally.part.parameters if p.known is None}
                own = tally.part.density.with_known((count,), **own)
            else:
                own = self._estimate(tally, settings.smoothing)
            values |= tally.part.outer(own)
        return values

    def _by_class(self, tally: Tally) -> list[Tally] | None:
        """Split a tally by class, if the components within each share a parameter."""
        if not shared_kinds(tally.part, self.training.tied):
            return None
        spans = np.arange(self.training.counts.size).reshape(self.training.counts.shape)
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
            density, labels = IndependentDensity((tally.part,)), training.labels
            refuse_if_degenerate(density, params, labels, training.schema, training.settings)
        return scorer

    def _nearly(self, scorers: Sequence[Scorer], amount: float) -> Scorer:
        """Smooth the discrete parts only."""
        pairs = zip(self.training.tallies, scorers, strict=True)
        return self._joined(
            [self._plug_in(t, amount) if t.part.density.discrete else s for t, s in pairs]
        )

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


@dataclass(frozen=True, eq=False)
class Decider:
    """What goes to the rows, wherever they are.

    Attributes
    ----------
    limits : pair of scorers, optional
        The densities under `TINY` and `TINIER` smoothing, where some may be 0 without.
    screen : callable, optional
        Gives rough log densities of complete rows more quickly, with bounds on their errors.
    log_w : array
        The log probability of each component of each class that is `present` (components × 1).
    """

    scorer: Scorer
    limits: Sequence[Scorer] | None
    screen: Any
    log_w: Array
    present: Array
    class_prior: Array

    @quietly
    def log_joint(self, block: Block) -> Array:
        """Return each class's log prior times density, up to a constant (classes × rows)."""
        logs = self.scorer(block) + self.log_w
        if self.limits and len(lost := np.flatnonzero(logs.max(axis=0) == -np.inf)):
            logs[:, lost] = self._limit(Block(block.values[lost]))
        if len(logs) > len(self.present):
            each = logs.reshape(len(self.present), len(logs) // len(self.present), len(block))
            logs = np.logaddexp.reduce(each, axis=1)
        if len(logs) < len(self.class_prior):
            logs, own = np.full((len(self.class_prior), len(block)), -np.inf), logs
            logs[self.present] = own
        if not np.isfinite(top := logs.max(axis=0)).all():
            # Known zeros forbid the row everywhere, or it is so far out that distances overflow.
            logs[:, ~np.isfinite(top)] = np.log(self.class_prior)[:, None]
        return np.asarray(logs)

    def _limit(self, block: Block) -> Array:
        """Keep the components in which a row meets the fewest zeros, as smoothing goes to 0."""
        assert self.limits
        near, nearer = (scorer(block) + self.log_w for scorer in self.limits)
        zeros = np.where(near > -np.inf, np.rint((near - nearer) / np.log(TINY / TINIER)), np.inf)
        return np.where(zeros == zeros.min(axis=0), near - zeros * np.log(TINY), -np.inf)

    @quietly
    def log_probabilities(self, block: Block) -> Array:
        logs = self.log_joint(block)
        logs -= logs.max(axis=0)
        return np.asarray((logs - np.log(np.exp(logs).sum(axis=0))).T)

    @quietly
    def probabilities(self, block: Block) -> Array:
        return np.asarray(np.exp(self.log_probabilities(block)))

    def choose(self, loss: Array | None, labels: Array, block: Block) -> Array:
        """Return the label of least expected loss: by default, the most probable."""
        if loss is not None:
            return np.asarray(labels[(self.probabilities(block) @ loss).argmin(axis=1)])
        if self.screen is None or block.seen is not None:
            return np.asarray(labels[self.log_joint(block).argmax(axis=0)])
        return np.asarray(labels[self._screened(block)])

    @quietly
    def _screened(self, block: Block) -> Array:
        """Find the most probable class roughly, and exactly for the rows that leave any doubt."""
        logs, errors = self.screen(block)
        logs += self.log_w
        best = self.present[logs.argmax(axis=0)]
        beaten = (logs + errors < (logs - errors).max(axis=0)).sum(axis=0)
        if len(doubtful := np.flatnonzero(beaten != len(logs) - 1)):
            best[doubtful] = self.log_joint(Block(block.values[doubtful])).argmax(axis=0)
        return np.asarray(best)


def _stacked(scorers: Sequence[Scorer], block: Block) -> Array:
    return np.concatenate([scorer(block) for scorer in scorers])


def _on(columns: Array, scorer: Scorer, block: Block) -> Array:
    return scorer(block.select(columns))


def _summed(columns: Sequence[Array], scorers: Sequence[Scorer], block: Block) -> Array:
    each = (scorer(block.select(own)) for own, scorer in zip(columns, scorers, strict=True))
    return np.asarray(sum(each, np.zeros((1, len(block)))))
