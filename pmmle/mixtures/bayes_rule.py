"""Bayes' rule for new rows: from each component's density to its probability."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.data import Block, Scorer
from pmmle.mixtures.structures import bayes_in_place

# Two amounts that change nothing but the zeros among the parameters. Each zero costs a row one
# power of the amount, so its two log densities tell how many it meets, and what is left without.
TINY, TINIER = 2.0**-40, 2.0**-50


@dataclass(frozen=True, eq=False)
class BayesRule:
    """Fitted components that score new rows. It is small, so it can be sent to Dask workers.

    Attributes
    ----------
    log_w : array
        The log probability of each component before a row is seen.
    off_edges : callable, optional
        Gives the scorer with every zero among the parameters raised in proportion to an amount.
    """

    scorer: Scorer
    log_w: Array
    off_edges: Callable[[float], Scorer] | None

    @quietly
    def log_joint(self, block: Block) -> Array:
        """Return the logs of weight times density, up to a constant (components × rows)."""
        logs = self.scorer(block) + self.log_w[:, None]
        if len(lost := np.flatnonzero(~np.isfinite(logs.max(axis=0)))):
            limit = self._limit(Block(block.values[lost]))
            # Known zeros may forbid a row everywhere, or it is so far out that distances overflow.
            logs[:, lost] = np.where(np.isfinite(limit.max(axis=0)), limit, self.log_w[:, None])
        return np.asarray(logs)

    def responsibilities(self, block: Block) -> Array:
        """Return each row's probability of each component (rows × components)."""
        logs = np.ascontiguousarray(self.log_joint(block))
        bayes_in_place(logs, np.zeros(len(logs)), np.ones(len(block)))
        return logs.T

    @cached_property
    def _near_edges(self) -> list[Scorer]:
        return [
            self.off_edges(amount) if self.off_edges else self.scorer for amount in (TINY, TINIER)
        ]

    def _limit(self, block: Block) -> Array:
        """Keep the components in which a row meets the fewest zeros, as the amount goes to 0."""
        near, nearer = (scorer(block) + self.log_w[:, None] for scorer in self._near_edges)
        zeros = np.where(near > -np.inf, np.rint((near - nearer) / np.log(TINY / TINIER)), np.inf)
        return np.where(zeros == zeros.min(axis=0), near - zeros * np.log(TINY), -np.inf)
