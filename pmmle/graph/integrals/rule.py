"""The marginal log-likelihood as a weighted sum over nodes, which follow the mode and its spread.

With û the mode and L L' its information, a normal score z stands for the node û + L'⁻¹ z. A group's
integral is the sum of its weights times the joint density at its nodes, over det L.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.objective import Space
from pmmle.graph.backend.derivatives import Marginal
from pmmle.graph.integrals import louis
from pmmle.graph.integrals.by_rows import ByRows, GivenRows
from pmmle.graph.integrals.joint import JointDensity
from pmmle.graph.integrals.mode import Mode, Modes
from pmmle.optimise.differences import difference_gradient

# Nodes are taken in stacks of about this many cells.
_CELLS_AT_ONCE = 4_000_000
# Past this pivot, rounding in the mode begins to show in the gradient.
_STIFF = 100.0
# Differences give the information up to this work. Louis's formula needs an array for the scores.
_DEAR_HESSIAN, _MOST_SCORES = 1_000_000, 50_000_000


@dataclass(frozen=True)
class Rule:
    """Nodes as normal scores, with the logs of their weights under the standard normal.

    On a grid, `scores` has a column for each position within a group and `log_weights` one for all
    groups. Drawn nodes have a column for each effect, and a weight in each group.
    """

    scores: Array
    log_weights: Array
    is_grid: bool = True

    def __len__(self) -> int:
        return len(self.scores)

    def scores_of(self, density: JointDensity, few: slice) -> Array:
        return self.scores[few].take(density.ranks, axis=1) if self.is_grid else self.scores[few]


def log_ratios(density: JointDensity, mode: Mode, scores: Array, values: Array) -> Array:
    """Return how far the log densities at some nodes lie above the normal approximation."""
    ratios = values - mode.values + density.by_group(scores**2 / 2)
    return np.where(np.isnan(ratios), -np.inf, ratios)


def log_total(logs: Array) -> Array:
    """Return the log of the sum of the exponentials of each column."""
    top = logs.max(axis=0)
    return np.asarray(top + np.log(np.exp(logs - top).sum(axis=0)))


class Integral(Marginal):
    """The log-likelihood of the parameters. Without a `rule` it is Laplace's approximation."""

    def __init__(self, modes: Modes, space: Space, rule: Rule | None = None) -> None:
        self.modes, self.density, self.space, self.rule = modes, modes.density, space, rule
        density, nodes = self.density, len(rule) if rule else 0
        self.work = density.cells * (density.passes + nodes) + 3 * density.layout.work + 12_000
        self.gradient_error = density.gradient_error
        step = max(_CELLS_AT_ONCE // len(density.groups), 1)
        self._stacks = [slice(first, first + step) for first in range(0, nodes, step)]
        self._last: tuple[Mode, Array, Array] | None = None
        self._gradient: tuple[Array, float, Array] | None = None

    def under(self, rule: Rule | None) -> Integral:
        return Integral(self.modes, self.space, rule)

    def point(self, x: Array) -> Array | None:
        mode = self.modes.at(x)
        return None if mode is None else np.append(x, mode.node[0, self.density.copies])

    def largest_log_gamma(self, x: Array) -> float:
        mode = self.modes.at(x)
        return np.inf if mode is None else mode.conditional.largest_log_gamma(mode.node)

    def weigh(self, mode: Mode) -> tuple[Array, Array]:
        """Return what the rule adds to each group's log integral, and each node's share in it."""
        if self.rule is None:
            return np.zeros(len(self.density.counts)), np.ones_like(mode.values)
        if (last := self._last) is None or last[0] is not mode:
            logs = np.empty((len(self.rule), len(self.density.counts)))
            for few in self._stacks:
                scores = self.rule.scores_of(self.density, few)
                values = mode.conditional.values(mode.node + mode.factor.colour(scores))
                logs[few] = log_ratios(self.density, mode, scores, values)
            logs[:, -1] = 0.0
            gains = log_total(logs := logs + self.rule.log_weights)
            self._last = last = mode, gains, np.exp(logs - gains)
        return last[1:]

    def value(self, x: Array) -> float:
        if (mode := self.modes.at(x)) is None:
            return -np.inf
        widths = self.density.by_group(np.log(np.sqrt(2 * np.pi) / mode.factor.pivots)[None])
        return float(np.sum((mode.values + widths + self.weigh(mode)[0]) * self.density.counts))

    def gradient(self, x: Array) -> tuple[float, Array]:
        if (known := self._gradient) and np.array_equal(known[0], x):
            return known[1:]
        if (mode := self.modes.at(x)) is None or not np.isfinite(value := self.value(x)):
            return -np.inf, np.full(len(x), np.nan)
        if np.isfinite(slopes := self.slopes(mode, self.weigh(mode)[1])).all():
            self._gradient = mode.x, value, slopes
            return value, slopes
        return difference_gradient(self.value, x, self.space.bounded)

    def information(self, x: Array, directions: Array) -> Array | None:
        density, rule = self.density, self.rule
        is_dear = self.work * len(x) > _DEAR_HESSIAN and directions.shape[1] > 1
        if not (is_dear and rule and rule.is_grid and isinstance(density, ByRows)):
            return None
        if len(x) * max(density.cells, len(rule) * len(density.groups)) > _MOST_SCORES:
            return None
        if (mode := self.modes.at(x)) is None or not isinstance(mode.conditional, GivenRows):
            return None
        nodes = mode.node + mode.factor.colour(rule.scores_of(density, slice(None)))
        return louis.information(density, mode.conditional, nodes, self.weigh(mode)[1]) @ directions

    def slopes(self, mode: Mode, shares: Array) -> Array:
        """Differentiate at fixed nodes, and then follow them back through L and the mode."""
        density, conditional, factor = self.density, mode.conditional, mode.factor
        weights, counts = shares * density.counts, density.counts[density.groups]
        if self.rule is None:
            pulled, in_mode = conditional.pull_values(mode.node, weights)
            is_merged = counts.max() > 1
            in_matrix = (
                factor.pull(counts, in_mode[:0], in_mode[:0])
                if is_merged
                else factor.determinant_slopes
            )
        else:
            pulled, in_mode, in_matrix = np.zeros(1), np.zeros_like(mode.node), np.zeros(1)
            for few in self._stacks:
                used = np.flatnonzero(weights[few].any(axis=1))
                offsets = factor.colour(self.rule.scores_of(density, few)[used])
                own, in_nodes = conditional.pull_values(mode.node + offsets, weights[few][used])
                pulled, in_mode = pulled + own, in_mode + in_nodes.sum(axis=0)
                in_matrix = in_matrix + factor.pull(counts * (few.start == 0), offsets, in_nodes)
        own, further = conditional.pull_information(mode.node, in_matrix, 1 / factor.pivots)
        # Where Laplace's method is exact, this still cancels what rounding left in the mode.
        if not density.is_quadratic or factor.pivots.max() > _STIFF:
            own = own + conditional.pull_ascent(mode.node, factor.solve(in_mode + further))
        return conditional.in_x(pulled + own)
