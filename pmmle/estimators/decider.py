"""Bayes' rule: from each component's density of a row to each class's probability."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.data import Block
from pmmle.families.base.density import Scorer

if TYPE_CHECKING:
    from pmmle.estimators.rule import Rule

# Two amounts of smoothing that change nothing but the zeros. Each zero costs a row one power of
# the amount, so the two log densities tell how many zeros it meets, and what is left without them.
TINY, TINIER = 1e-100, 1e-200


@dataclass(frozen=True, eq=False)
class Decider:
    """What goes to the rows, wherever they are.

    Attributes
    ----------
    zeros : Rule, optional
        The source of `limits`, if some density may be 0.
    screen : callable, optional
        Gives rough log densities of complete rows more quickly, with margins for their errors.
    log_w : array
        The log probability of each component of each class that is `present` (components × 1).
    """

    scorer: Scorer
    zeros: Rule | None
    screen: Any
    log_w: Array
    present: Array
    class_prior: Array

    @quietly
    def log_joint(self, block: Block) -> Array:
        """Return each class's log prior times density, up to a constant (classes × rows)."""
        logs = self.scorer(block) + self.log_w
        if self.zeros and len(lost := np.flatnonzero(logs.max(axis=0) == -np.inf)):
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
        assert self.zeros
        near, nearer = (scorer(block) + self.log_w for scorer in self.zeros.limits)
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

    def choose(self, block: Block, loss: Array | None, labels: Array) -> Array:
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
