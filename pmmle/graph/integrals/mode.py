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
        self.density = density
        self._last: Mode | None = None

    def at(self, x: Array) -> Mode | None:
        """Return the mode; None where there is none."""
        last = self._last
        if last is not None and np.array_equal(last.x, x):
            return last
        conditional = self.density.given(x := x.copy())
        mode = self._climb(x, conditional, last.node, last.factor) if last else None
        mode = mode or self._climb(x, conditional, self.density.start[None], None)
        self._last = mode or last
        return mode

    def _climb(
        self, x: Array, conditional: Conditional, node: Array, factor: Factor | None
    ) -> Mode | None:
        """Climb. Where factoring is dear, a `factor` serves for as long as it converges quickly."""
        density, previous = self.density, np.inf
        is_dear = density.layout.work > 3 * density.cells and not density.is_quadratic
        values, slopes, matrix = conditional.newton(node)
        for _ in range(100):
            if not np.isfinite(values.sum() + slopes.sum()):
                return None
            is_fresh = factor is not None and (
                matrix is factor.matrix or np.array_equal(matrix, factor.matrix)
            )
            stale = np.vdot(slopes, factor.solve(slopes)) if factor and is_dear else np.inf
            if not is_fresh and not _ARRIVED < stale < min(previous / 30, 1e-1):
                factor, is_fresh = Factor.of(density.layout, matrix), True
            if factor is None:
                return None
            step = factor.solve(slopes)
            distance = float(np.vdot(slopes, step))
            if is_fresh and (distance < _ARRIVED or previous / 4 < distance < _NEAR):
                return Mode(x, conditional, node, values, factor) if factor.is_proper else None
            floor = values - 1e-10 - 1e4 * EPS * np.abs(values) - _NEAR * (distance < _NEAR)
            for _ in range(25):
                if density.is_quadratic:
                    (values, slopes), matrix = conditional.ascent(node + step), factor.matrix
                else:
                    values, slopes, matrix = conditional.newton(node + step)
                if (rose := (values >= floor)[0, :-1]).all():
                    break
                step = step * np.where(rose, 1.0, 0.3)[density.groups]
            else:
                return None
            node, previous = node + step, distance
        return None
