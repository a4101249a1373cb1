"""From the components' probabilities to those of the classes, and to a decision."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.data import Block
from pmmle.mixtures.bayes_rule import BayesRule
from pmmle.mixtures.structures import bayes_in_place


@dataclass(frozen=True, eq=False)
class Decider:
    """Decides the class of new rows. It is small, so it can be sent to Dask workers.

    Attributes
    ----------
    screen : callable, optional
        Gives rough log densities of complete rows more quickly, with bounds on their errors.
    present : array
        The positions of the classes that have components.
    """

    rule: BayesRule
    screen: Any
    present: Array
    n_classes: int

    @quietly
    def log_joint(self, block: Block) -> Array:
        """Return each class's log prior times density, up to a constant (classes × rows)."""
        logs, count = self.rule.log_joint(block), len(self.present)
        if len(logs) > count:
            logs = np.logaddexp.reduce(logs.reshape(count, len(logs) // count, len(block)), axis=1)
        if count < self.n_classes:
            logs, own = np.full((self.n_classes, len(block)), -np.inf), logs
            logs[self.present] = own
        return logs

    @quietly
    def log_probabilities(self, block: Block) -> Array:
        logs = self.log_joint(block)
        logs -= logs.max(axis=0)
        return np.asarray(
            (logs - bayes_in_place(logs.copy(), np.zeros(len(logs)), block.weights)).T
        )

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
        logs += self.rule.log_w[:, None]
        best = self.present[logs.argmax(axis=0)]
        beaten = (logs + errors < (logs - errors).max(axis=0)).sum(axis=0)
        if len(doubtful := np.flatnonzero(beaten != len(logs) - 1)):
            best[doubtful] = self.log_joint(Block(block.values[doubtful])).argmax(axis=0)
        return np.asarray(best)
