"""What an integral needs of the joint density of the data and the random effects.

Nodes are the rows of arrays, each with a value for every effect. The effects fall into independent
groups, and log densities come by group, followed by that of the rows which no effect reaches.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from pmmle.core.arrays import Array
from pmmle.data.compiled import kernel
from pmmle.graph.integrals.elimination import Elimination


class JointDensity(ABC):
    """The joint density on one data set.

    Attributes
    ----------
    start, groups : arrays
        For each effect, where the search for the mode begins, and its group.
    counts : array
        How many groups with the same data each stands for, and then 1.
    whole, copies
        If groups were merged, the density of them all, and for each of its effects the one here
        that stands for it.
    is_quadratic : bool
        Whether the log density is quadratic in the effects, so that Laplace's method is exact.
    cells, passes : numbers
        The work of one node's log density, and how many times that a gradient takes.
    """

    start: Array
    groups: Array
    counts: Array
    copies: Array | slice = slice(None)
    whole: JointDensity | None = None
    layout: Elimination
    is_quadratic: bool
    cells: float
    passes: float
    gradient_error: float

    @abstractmethod
    def given(self, x: Array) -> Conditional:
        """Hold the parameters at `x`."""

    def distinct(self, x: Array) -> JointDensity:
        """Keep one of each set of groups with the same data; `x` is in general position."""
        return self

    def holds_at(self, x: Array, u: Array) -> bool:
        """Say whether the structure, found elsewhere, is that at this point too."""
        return True

    @cached_property
    def sizes(self) -> Array:
        """The number of effects in each group."""
        return np.bincount(self.groups)

    @cached_property
    def ranks(self) -> Array:
        """Each effect's position within its group."""
        order, ranks = np.argsort(self.groups, kind="stable"), np.empty_like(self.groups)
        ranks[order] = np.arange(len(order)) - (self.sizes.cumsum() - self.sizes).repeat(self.sizes)
        return ranks

    def by_group(self, values: Array) -> Array:
        """Add up values for the effects of each group."""
        totals = np.zeros((len(values), len(self.counts)))
        add_by_group(self.groups, np.ascontiguousarray(values), totals)
        return totals


class Conditional(ABC):
    """The log density as a function of the effects alone.

    The methods that pull a slope back to the parameters give it in coordinates of their own, which
    may be added up, and which `in_x` converts.
    """

    @abstractmethod
    def values(self, nodes: Array) -> Array:
        """Return the log densities (nodes × groups + 1)."""

    @abstractmethod
    def ascent(self, nodes: Array) -> tuple[Array, Array]:
        """Return the log densities, and their slopes in the effects."""

    @abstractmethod
    def newton(self, node: Array) -> tuple[Array, Array, Array]:
        """Return the `ascent` of a single node, and the lower triangle of its information."""

    @abstractmethod
    def pull_values(self, nodes: Array, weights: Array) -> tuple[Array, Array]:
        """Differentiate the weighted sum of `values` in the parameters, and in the nodes."""

    @abstractmethod
    def pull_information(self, node: Array, weights: Array, units: Array) -> tuple[Array, Array]:
        """Do the same for the information's entries. `units` are short steps for the effects."""

    @abstractmethod
    def pull_ascent(self, node: Array, weights: Array) -> Array:
        """Differentiate the weighted sum of the slopes in the parameters."""

    @abstractmethod
    def largest_log_gamma(self, node: Array) -> float:
        """See `Marginal`."""

    def in_x(self, pulled: Array) -> Array:
        return pulled


@kernel("i8[1], f8[2], f8[2]!")
def add_by_group(groups: Array, values: Array, totals: Array) -> None:
    """Add each node's `values` to its `totals`."""
    for node in range(len(values)):
        for place in range(len(groups)):
            totals[node, groups[place]] += values[node, place]
