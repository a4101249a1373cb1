"""Quick ways to compare normal components with full covariances."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Block
from pmmle.data.threads import in_threads
from pmmle.families.base.density import Density, Scorer
from pmmle.families.kernels.cholesky import diagonal, times_lower, whiten
from pmmle.families.mv_normal import MvNormalDensity

# A linear discriminant errs by 1e-16 times the squared distance between the means, in standard
# deviations. Past this, each distance is computed by itself.
MOST_SEPARATION = 1e6

# From this many columns on, the matrix products are nearly all of the work.
SCREENED = 100

SINGLE = float(np.finfo(np.float32).eps)


def comparer(density: Density[Any], params: Values, tied: bool) -> Scorer:
    """Return a scorer that may leave out, for each row, a term that all components share."""
    if not isinstance(density, MvNormalDensity):
        return density.scorer(params)
    if tied:
        whitener, half_logdet = whiten(params["cov"][0])
        origin = params["mu"].mean(axis=0)
        centres = (params["mu"] - origin) @ whitener.T
        squares = (centres**2).sum(axis=1, keepdims=True)
        if np.isfinite(half_logdet) and squares.max() < MOST_SEPARATION:
            return Linear(density, params, origin, centres @ whitener, -squares / 2)
    elif density.width >= SCREENED:
        whiteners, half_logdets = zip(*in_threads(whiten, list(params["cov"])), strict=True)
        return Quadratic(density, params, whiteners, -np.array(half_logdets)[:, None])
    return density.scorer(params)


@dataclass(frozen=True, eq=False)
class _Shortcut:
    density: MvNormalDensity
    params: Values

    @cached_property
    def _with_gaps(self) -> Scorer:
        return self.density.scorer(self.params)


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

    whiteners: tuple[Array, ...]
    offsets: Array

    def __call__(self, block: Block) -> Array:
        if block.seen is not None:
            return self._with_gaps(block)
        return self.offsets - _squares(block.floats, self.params["mu"], self.whiteners) / 2

    @cached_property
    def _single(self) -> tuple[Array, Array, Array, list[Array]]:
        """Standardise first, so that neither units nor offsets cost accuracy."""
        mu, units = self.params["mu"], np.sqrt(diagonal(self.params["cov"]).mean(axis=0))
        whiteners = [(whitener * units).astype(np.float32) for whitener in self.whiteners]
        return mu.mean(axis=0), units, ((mu - mu.mean(axis=0)) / units).astype("f"), whiteners

    @cached_property
    def _gains(self) -> Array:
        """The most by which each whitener can magnify errors: its Frobenius norm."""
        return np.array([[np.linalg.norm(whitener)] for whitener in self._single[3]])

    def roughly(self, block: Block) -> tuple[Array, Array]:
        """Score complete rows in single precision, with a margin of error (components × rows)."""
        origin, units, centres, whiteners = self._single
        rows = ((block.floats - origin) / units).astype(np.float32)
        squares = _squares(rows, centres, whiteners)
        lengths = np.sqrt(np.vecdot(rows, rows)) + np.linalg.norm(centres, axis=1)[:, None]
        # Rounding errors in a sum of n terms grow about as √n, and the norms overstate them again.
        growth = SINGLE * np.sqrt(len(units))
        slip = growth * self._gains * lengths
        return self.offsets - squares / 2, slip * (np.sqrt(squares) + slip) + growth * squares


def _squares(rows: Array, centres: Array, whiteners: tuple[Array, ...] | list[Array]) -> Array:
    whitened = (times_lower(rows - c, each) for c, each in zip(centres, whiteners, strict=True))
    return np.array([np.vecdot(z, z) for z in whitened], dtype=float)
