"""REML: the likelihood of a linear normal model with its fixed effects integrated out too.

The log-likelihood is quadratic in the fixed effects, with an information I that they do not change.
So REML's is the same plus ``(p log 2π - log det I) / 2``, at their best values.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert, qr, solve_triangular

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing
from pmmle.core.objective import Space
from pmmle.graph.backend.derivatives import Marginal


def not_linear(reason: str) -> InputError:
    """Build the refusal of a model for which REML is not defined."""
    return InputError(
        f"reml=True is for linear models with normal rows and normal effects, but {reason}. Leave "
        "it out to fit by maximum likelihood."
    )


@dataclass(frozen=True)
class FixedPart:
    """The design matrix X of the fixed effects.

    Attributes
    ----------
    is_fixed : boolean array
        Which coordinates are fixed effects.
    directions : array (size, p)
        Changes of the coordinates that move the mean in orthonormal ways.
    signature : tuple
        The rank, log det X'X, and two numbers that tell the span and offset from others. Two
        restricted likelihoods can be compared if these are equal.
    """

    is_fixed: Array
    directions: Array
    signature: tuple[float, ...]

    @classmethod
    def of(
        cls,
        mean: Callable[[Array], Array],
        x: Array,
        space: Space,
        names: Callable[[Array], list[str]],
    ) -> FixedPart:
        """Read the `mean` of the rows near `x`, which is in general position."""
        units, here = np.eye(space.size), mean(x)
        is_fixed = np.array(
            [not np.allclose(mean(x + unit), here, 1e-13, 0) for unit in units], bool
        )
        if (bounded := is_fixed & space.bounded).any():
            raise not_linear(
                f"the mean depends on {listing(names(bounded))}, whose prior has bounds"
            )
        origin = np.where(is_fixed, 0.0, x)
        offset = mean(origin)
        design = np.array([mean(origin + unit) - offset for unit in units[is_fixed]])
        design = design.reshape(-1, len(offset)).T
        trial = np.random.default_rng(0).uniform(1, 2, is_fixed.sum())
        slack = 1e-8 * (np.abs(offset) + np.abs(design) @ trial)
        if not (
            np.abs(mean(origin + trial @ units[is_fixed]) - offset - design @ trial) <= slack
        ).all():
            raise not_linear(f"the mean is not linear in {listing(names(is_fixed))}")

        lengths = np.linalg.norm(design, axis=0)
        span, upper, order = qr(design / lengths, mode="economic", pivoting=True)
        rank = int(np.sum(np.abs(upper.diagonal()) > 1e-11))
        span, kept, upper = (
            span[:, :rank],
            order[:rank],
            upper[:rank, :rank] * lengths[order[:rank]],
        )
        directions = units[is_fixed][kept].T @ solve_triangular(upper, np.eye(rank))
        probe = np.random.default_rng(0).normal(size=len(offset))
        within = probe @ span
        signature = (
            rank,
            2 * np.log(np.abs(upper.diagonal())).sum(),
            within @ within,
            offset @ (probe - span @ within),
        )
        return cls(is_fixed, directions, tuple(map(float, signature)))


class Restricted(Marginal):
    """The restricted log-likelihood. `spread` is that of the data, and sets the length of steps."""

    def __init__(self, whole: Marginal, fixed: FixedPart, spread: float) -> None:
        self.whole, self.fixed, self.space = whole, fixed, whole.space
        self.steps, self.rank = fixed.directions * spread, fixed.directions.shape[1]
        self.gradient_error, self.work = 1e-7, whole.work * (2 + 2 * self.rank)
        self.constant = self.rank * np.log(np.sqrt(2 * np.pi) * spread) - fixed.signature[1] / 2
        self._last: tuple[Array, Array, Array | None] | None = None

    def point(self, x: Array) -> Array | None:
        return self.whole.point(x)

    def largest_log_gamma(self, x: Array) -> float:
        return 0.0

    def is_quadratic(self, x: Array) -> bool:
        """Say whether the likelihood near `x` is quadratic: not if the mean sets a variance."""
        way = self.steps.sum(axis=1)
        behind, here, ahead = (self.whole.gradient(x + k * way)[1] @ way for k in (-1, 0, 1))
        return bool(abs(behind - 2 * here + ahead) <= 1e-7 * (abs(behind) + abs(ahead)))

    def _root(self, x: Array) -> Array:
        """Return the Cholesky factor of the information along `steps`; NaN if it has none."""
        others = x[~self.fixed.is_fixed]
        if (last := self._last) and np.array_equal(last[0], others):
            return last[1]
        slopes = self.whole.gradient(x)[1]
        changes = np.array([slopes - self.whole.gradient(x + step)[1] for step in self.steps.T])
        information = changes.reshape(self.rank, len(x)) @ self.steps
        try:
            root = np.linalg.cholesky((information + information.T) / 2)
        except np.linalg.LinAlgError:
            root = information * np.nan
        self._last = others, root, None
        return root

    def value(self, x: Array) -> float:
        return float(self.whole.value(x) + self.constant - np.log(self._root(x).diagonal()).sum())

    def gradient(self, x: Array) -> tuple[float, Array]:
        slopes, root, value = self.whole.gradient(x)[1], self._root(x), self.value(x)
        if not np.isfinite(value):
            return -np.inf, np.full(len(x), np.nan)
        if not ((last := self._last) and last[1] is root and (change := last[2]) is not None):
            # The corners of this simplex have the inverse of I as covariance. So over them, the
            # mean gradient changes by that of -log det I / 2.
            corners = solve_triangular(root.T, helmert(self.rank + 1)) * np.sqrt(self.rank + 1)
            around = [self.whole.gradient(x + way)[1] for way in (self.steps @ corners).T]
            change = np.where(self.fixed.is_fixed, 0.0, np.mean(around, axis=0) - slopes)
            self._last = x[~self.fixed.is_fixed], root, change
        return value, slopes + change
