"""The most probable random effects at given parameters, by Newton's method in each group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmmle.core.arrays import EPS, Array
from pmmle.graph.integrals.cholesky import Factor
from pmmle.graph.integrals.joint import Conditional, JointDensity

# Squared distances to the mode, in standard deviations. The determinant feels an error in the mode
# to first order, so the search goes on until rounding stops it.
_ARRIVED, _NEAR = 2e-20, 1e-6
# A mode that takes more steps and halvings than this lies where the data are all but impossible.
_MOST_TRIALS = 60


@dataclass(frozen=True)
class Mode:
    """The mode as a single `node`, with its log densities and the factor of its information."""

    x: Array
    conditional: Conditional
    node: Array
    values: Array
    factor: Factor


class Modes:
    """Finds each mode from the last one."""

    def __init__(self, density: JointDensity) -> None:
        self.density, self._failed = density, np.empty(0)
        self._last: Mode | None = None

    def at(self, x: Array) -> Mode | None:
        """Return the mode; None where there is none."""
        last, start = self._last, self.density.start[None]
        if last is not None and np.array_equal(last.x, x):
            return last
        if len(x) and np.array_equal(self._failed, x):
            return None
        conditional = self.density.given(x := x.copy())
        find = self._solve if self.density.is_quadratic else self._climb
        mode = find(x, conditional, last.node, last.factor) if last else None
        mode = mode or find(x, conditional, start, None)
        self._last, self._failed = mode or last, self._failed if mode else x
        return mode

    def _solve(
        self, x: Array, conditional: Conditional, node: Array, factor: Factor | None
    ) -> Mode | None:
        """Take the one step to the top of a quadratic, and again if rounding left any."""
        values, slopes, matrix = conditional.newton(node)
        if factor is None or not np.array_equal(matrix, factor.matrix):
            factor = Factor.of(self.density.layout, matrix)
        if factor is None or not factor.is_proper:
            return None
        for _ in range(3):
            scores = factor.whiten(slopes)
            if not np.vdot(scores, scores) > _ARRIVED * len(scores.T):
                break
            values, slopes = conditional.ascent(node := node + factor.colour(scores))
        return Mode(x, conditional, node, values, factor) if np.isfinite(values.sum()) else None

    def _climb(
        self, x: Array, conditional: Conditional, node: Array, factor: Factor | None
    ) -> Mode | None:
        """Climb. Where factoring is dear, a `factor` serves for as long as it converges quickly."""
        density, previous, floor, step = (
            self.density,
            np.inf,
            np.array(-np.inf),
            np.zeros_like(node),
        )
        is_dear = density.layout.work > 3 * density.cells
        for _ in range(_MOST_TRIALS):
            values, slopes, matrix = conditional.newton(node + step)
            if not (rose := (values > floor)[0, :-1]).all():
                if not step.any():
                    return None
                step = step * np.where(rose, 1.0, 0.3)[density.groups]
                continue
            node = node + step
            if not np.isfinite(values.sum() + slopes.sum()):
                return None
            stale = np.vdot(slopes, factor.solve(slopes)) if factor and is_dear else np.inf
            if is_fresh := not _ARRIVED < stale < min(previous / 30, 0.1):
                factor = Factor.of(density.layout, matrix)
            if factor is None:
                return None
            step = factor.solve(slopes)
            distance = float(np.vdot(slopes, step))
            if is_fresh and (distance < _ARRIVED or previous / 4 < distance < _NEAR):
                return Mode(x, conditional, node, values, factor) if factor.is_proper else None
            floor = values - 1e-10 - 1e4 * EPS * np.abs(values) - _NEAR * (distance < _NEAR)
            previous = distance
        return None
