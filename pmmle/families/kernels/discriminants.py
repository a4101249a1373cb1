"""Quick ways to compare normal components with full covariances."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmmle.core.arrays import Array
from pmmle.data import Block, Scorer
from pmmle.data.threads import in_threads
from pmmle.families.kernels.cholesky import diagonal, times_lower, whiten

# A linear discriminant errs by 1e-16 times the squared distance between the means, in standard
# deviations. Past this, each distance is computed by itself.
MOST_SEPARATION = 1e6

# From this many columns on, the matrix products are nearly all of the work.
SCREENED = 100

# The unit roundoff of single precision.
SINGLE = 2.0**-24


def normal_discriminant(exact: Callable[[], Scorer], mu: Array, cov: Array, tied: bool) -> Scorer:
    """Return a scorer that may leave out, for each row, a term that all components share."""
    if tied:
        whitener, half_logdet = whiten(cov[0])
        origin = mu.mean(axis=0)
        centres = (mu - origin) @ whitener.T
        squares = (centres**2).sum(axis=1, keepdims=True)
        if np.isfinite(half_logdet) and squares.max() < MOST_SEPARATION:
            return Linear(exact, origin, centres @ whitener, -squares / 2)
    elif mu.shape[-1] >= SCREENED:
        whiteners, half_logdets = zip(*in_threads(whiten, list(cov)), strict=True)
        return Quadratic(
            exact,
            mu,
            np.sqrt(diagonal(cov).mean(axis=0)),
            whiteners,
            -np.array(half_logdets)[:, None],
        )
    return exact()


@dataclass(frozen=True, eq=False)
class _Shortcut:
    exact: Callable[[], Scorer]

    @cached_property
    def _with_gaps(self) -> Scorer:
        return self.exact()


@dataclass(frozen=True, eq=False)
class Linear(_Shortcut):
    """Under a shared covariance, the part of the log density that is quadratic in a row cancels."""

    origin: Array
    slopes: Array
    offsets: Array

    def __call__(self, block: Block) -> Array:
        if block.seen is not None:
            return self._with_gaps(block)
        cells = block.floats if block.sparse else block.values
        return np.asarray(self.slopes @ (cells - self.origin).T + self.offsets)


@dataclass(frozen=True, eq=False)
class Quadratic(_Shortcut):
    """Wide covariances, for which single precision settles most rows in half the time."""

    mu: Array
    units: Array
    whiteners: tuple[Array, ...]
    offsets: Array

    def __call__(self, block: Block) -> Array:
        if block.seen is not None:
            return self._with_gaps(block)
        return self.offsets - _squares(block.floats, self.mu, self.whiteners) / 2

    @cached_property
    def _single(self) -> tuple[Array, Array, Array, list[Array]]:
        """Standardise first, so that neither units nor offsets cost accuracy."""
        mu, units = self.mu, self.units
        whiteners = [(whitener * units).astype(np.float32) for whitener in self.whiteners]
        return mu.mean(axis=0), units, ((mu - mu.mean(axis=0)) / units).astype("f"), whiteners

    @cached_property
    def _gains(self) -> Array:
        """Bounds on the 2-norm of each whitener's absolute values: how it magnifies errors."""
        norm = np.linalg.norm
        return np.array(
            [[min(norm(w), np.sqrt(norm(w, 1) * norm(w, np.inf)))] for w in self._single[3]]
        )

    def roughly(self, block: Block) -> tuple[Array, Array]:
        """Score complete rows in single precision, with bounds on the errors."""
        origin, units, centres, whiteners = self._single
        rows = ((block.floats - origin) / units).astype(np.float32)
        squares = _squares(rows, centres, whiteners)
        lengths = np.sqrt(np.vecdot(rows, rows)) + np.linalg.norm(centres, axis=1)[:, None]
        # In any order, a sum of n products errs by at most n roundoffs of its terms' sizes. The
        # rest allows for rounding the inputs and these very norms.
        growth = 1.01 * SINGLE * (len(units) + 4)
        slip = growth * self._gains * lengths
        return self.offsets - squares / 2, slip * (np.sqrt(squares) + slip) + growth * squares


def _squares(rows: Array, centres: Array, whiteners: tuple[Array, ...] | list[Array]) -> Array:
    whitened = (times_lower(rows - c, each) for c, each in zip(centres, whiteners, strict=True))
    return np.array([np.vecdot(z, z) for z in whitened], dtype=float)
