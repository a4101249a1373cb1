"""The Laplace approximation to the integral over continuous hidden variables, with its gradient.

With f the joint log density, u its mode and A = -f'' there, the log-likelihood is
``f + (m log 2π - log det A) / 2``. It is exact when f is quadratic in u.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import diags_array

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing
from pmmle.graph.backend.derivatives import Joint, Marginal
from pmmle.graph.marginal.sparse_factor import Factor
from pmmle.graph.marginal.sparsity import Pattern, find_pattern
from pmmle.optimise.differences import difference_gradient
from pmmle.optimise.steps import rounding

# Seeds times cells: what one inner Hessian may cost. At the limit it takes several seconds.
MOST_CELLS = 300_000_000


@dataclass(frozen=True)
class InnerProblem:
    """What stays the same about the inner problem, whatever the parameters and data."""

    pattern: Pattern
    start: Array
    quadratic: bool


@dataclass(frozen=True)
class InnerMode:
    """The joint density at its inner maximum. `point` holds the parameters, then the mode."""

    point: Array
    value: float
    gradient: Array
    factor: Factor


def probe_inner_problem(
    joint: Joint, x: Array, start: Array, blocks: list[Array], names: list[str]
) -> InnerProblem:
    """Probe the inner problem at parameters `x`, which must be in general position."""
    if joint.derivatives.information is None:
        raise InputError(
            f"{listing(map(repr, names))} cannot be integrated out: Laplace's method needs second "
            "derivatives, and PyTensor has none for this model. Use distributions that have them, "
            "or pass latent=[] to treat these as parameters."
        )
    rng, outer = np.random.default_rng(0), np.zeros(len(x))
    u, step = start + 0.1 * rng.normal(size=len(start)), rng.normal(size=len(start))
    here = np.concatenate([x, u])
    most = MOST_CELLS // (joint.cells + len(u))
    pattern = find_pattern(lambda seeds: _inner_products(joint, here, seeds), blocks, most)
    if pattern is None:
        raise InputError(
            f"{listing(map(repr, names))} cannot be integrated out: over {most} of their elements "
            "are coupled with one another, which is past the limit for this many rows. Fit fewer "
            "rows, or drop one of the crossed factors."
        )
    before, after = (joint.gradient(here + k * np.concatenate([outer, step]))[1] for k in (0, 1))
    expected = _inner_products(joint, here, step[:, None])[:, 0]
    slack = 1e-9 * np.abs(expected).max() + 1e-13 * np.abs(before[len(x) :]).max()
    quadratic = np.allclose((before - after)[len(x) :], expected, rtol=0, atol=slack)
    return InnerProblem(pattern, start, bool(quadratic))


def _padded(point: Array, inner: Array) -> Array:
    return np.vstack([np.zeros((len(point) - len(inner), inner.shape[1])), inner])


def _products(joint: Joint, point: Array, inner: Array) -> Array:
    assert joint.derivatives.information is not None
    return joint.run_stacked(joint.derivatives.information, point, _padded(point, inner))[0]


def _inner_products(joint: Joint, point: Array, inner: Array) -> Array:
    return _products(joint, point, inner)[-len(inner) :]


class LaplaceMarginal(Marginal):
    """The marginal log-likelihood of the parameters."""

    def __init__(self, joint: Joint, problem: InnerProblem) -> None:
        self.joint, self.problem, self.space = joint, problem, joint.space
        self.passes, self.gradient_error = 6 + 3 * problem.pattern.seeds.shape[1], 1e-6
        self._last: InnerMode | None = None

    def point(self, x: Array) -> Array | None:
        return None if (mode := self.mode(x)) is None else mode.point

    def mode(self, x: Array) -> InnerMode | None:
        """Find the inner maximum, from the last one found; None where there is none."""
        last, size = self._last, len(x)
        if last is not None and np.array_equal(last.point[:size], x):
            return last
        mode = self._climb(np.concatenate([x, last.point[size:]]), last.factor) if last else None
        mode = mode or self._climb(np.concatenate([x, self.problem.start]), None)
        self._last = mode or last
        return mode

    def _climb(self, point: Array, factor: Factor | None) -> InnerMode | None:
        """Take Newton steps. A `factor` from nearby serves for as long as it converges quickly."""
        joint, size, quadratic = self.joint, self.space.size, self.problem.quadratic
        value, gradient = joint.exact_gradient(point) or (-np.inf, point)
        fresh, proper, previous = False, False, np.inf
        for _ in range(100):
            if not np.isfinite(value + gradient.sum()):
                return None
            slope = gradient[size:]
            stale = slope @ factor.solve(slope) if factor else np.inf
            if not fresh and (quadratic or not 1e-20 < stale < min(previous / 100, 1e-2)):
                (factor, proper), fresh = self._factor(point), True
            if factor is None:
                return None
            step = factor.solve(slope)
            distance = float(slope @ step)
            # The determinant feels an error in the mode to first order, so go on to rounding.
            if fresh and (distance < 2e-20 or previous / 4 < distance < 1e-6):
                return InnerMode(point, value, gradient, factor) if proper else None
            for share in 0.3 ** np.arange(25):
                trial = np.concatenate([point[:size], point[size:] + share * step])
                found = joint.exact_gradient(trial) or (-np.inf, point)
                if found[0] > value - 100 * rounding(value) - 1e-6 * (distance < 1e-6):
                    break
            else:
                return None
            point, (value, gradient), previous, fresh = trial, found, distance, quadratic
        return None

    def _factor(self, point: Array) -> tuple[Factor | None, bool]:
        """Decompose the inner Hessian, damped if need be, and say whether it was not."""
        pattern = self.problem.pattern
        matrix = pattern.matrix(_inner_products(self.joint, point, pattern.seeds))
        if factor := Factor.of(matrix):
            return factor, True
        sizes = np.abs(matrix).sum(axis=0) + 1e-300
        for damping in 1e-3, 0.1, 2.0:
            if factor := Factor.of((matrix + diags_array(damping * sizes)).tocsc()):
                break
        return factor, False

    def value(self, x: Array) -> float:
        mode = self.mode(x)
        return -np.inf if mode is None else self._value_at(mode)

    def _value_at(self, mode: InnerMode) -> float:
        size = len(self.problem.start)
        return float(mode.value + (size * np.log(2 * np.pi) - mode.factor.log_determinant()) / 2)

    def gradient(self, x: Array) -> tuple[float, Array]:
        mode = self.mode(x)
        if mode is None:
            return -np.inf, np.full(len(x), np.nan)
        direct = mode.gradient - self._determinant_slope(mode) / 2
        # The mode moves with the parameters, too.
        shift = mode.factor.solve(direct[len(x) :])
        slopes = (direct - _products(self.joint, mode.point, shift[:, None])[:, 0])[: len(x)]
        if not np.isfinite(slopes).all():
            return difference_gradient(self.value, x, self.space.bounded)
        return self._value_at(mode), slopes

    def _determinant_slope(self, mode: InnerMode) -> Array:
        """Differentiate log det A: the trace of the inverse of A times the slope of A.

        For each seed v that is a third derivative along v and some w. It is the change in the
        Hessian's product with v over a short step along w, which needs no further graph.
        """
        pattern, point = self.problem.pattern, mode.point
        inverse = mode.factor.inverse_at(pattern.rows, pattern.columns)
        spreads = np.sqrt(inverse[pattern.rows == pattern.columns])
        slope = np.zeros(len(point))
        for seed, way in zip(pattern.seeds.T, pattern.weights(inverse).T, strict=True):
            length = (1.0 if self.problem.quadratic else 3e-4) / np.abs(way / spreads).max()
            step = length * _padded(point, way[:, None])[:, 0]
            ahead, behind = (
                _products(self.joint, point + k * step, seed[:, None]) for k in (1, -1)
            )
            slope += (ahead - behind)[:, 0] / (2 * length)
        return slope

    def has_pattern(self, x: Array) -> bool:
        """Say whether the pattern, found elsewhere, is that of the Hessian at `x` too."""
        mode, pattern = self.mode(x), self.problem.pattern
        assert mode is not None
        probe = np.random.default_rng(0).normal(size=(len(pattern.seeds), 1))
        products = _inner_products(self.joint, mode.point, np.hstack([pattern.seeds, probe]))
        matrix = pattern.matrix(products)
        return not (
            np.abs(matrix @ probe - products[:, -1:]) > 1e-6 * (abs(matrix) @ np.abs(probe))
        ).any()
