"""Quick ways to compare normal components with full covariances, where densities are not needed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmmle.data import Block
from pmmle.families.family import Scorer
from pmmle.families.linalg import diagonal, whiten
from pmmle.families.mvnormal import _times_lower as times_lower
from pmmle.likelihood import Array, Values

# A linear discriminant errs by the squared distance between the means, in standard deviations,
# times 1e-16. Past this, the distances are computed one by one.
MOST_SEPARATION = 1e6

SINGLE = float(np.finfo(np.float32).eps)


@dataclass(frozen=True, eq=False)
class Linear:
    """Log densities under a shared covariance, less a term that is the same for all components."""

    origin: Array
    slopes: Array
    offsets: Array
    exact: Scorer

    @classmethod
    def of(cls, params: Values, exact: Scorer) -> Scorer:
        whitener, origin = whiten(params["cov"][0])[0], params["mu"].mean(axis=0)
        centres = (params["mu"] - origin) @ whitener.T
        squares = (centres**2).sum(axis=1, keepdims=True)
        far = not squares.max() < MOST_SEPARATION
        return exact if far else cls(origin, centres @ whitener, -squares / 2, exact)

    def __call__(self, block: Block) -> Array:
        if block.seen is not None or block.sparse:
            return self.exact(block)
        return np.asarray(self.slopes @ (block.values - self.origin).T + self.offsets)


@dataclass(frozen=True, eq=False)
class Screen:
    """Log densities in single precision, which is twice as fast, with a bound on their error.

    Columns are standardised first, so that neither units nor offsets cost accuracy.

    Attributes
    ----------
    gains : array
        How much each whitener can magnify an error: its Frobenius norm.
    """

    origin: Array
    units: Array
    centres: Array
    whiteners: Array
    offsets: Array
    gains: Array

    @classmethod
    def of(cls, params: Values) -> Screen:
        whiteners, half_logdets = whiten(params["cov"])
        origin, units = params["mu"].mean(axis=0), np.sqrt(diagonal(params["cov"]).mean(axis=0))
        whiteners *= units
        gains = np.sqrt(np.einsum("kij,kij->k", whiteners, whiteners))
        centres = ((params["mu"] - origin) / units).astype(np.float32)
        return cls(origin, units, centres, whiteners.astype(np.float32), -half_logdets, gains)

    def __call__(self, block: Block) -> tuple[Array, Array]:
        """Return the log densities less a common constant, and their bounds (components × rows)."""
        rows = ((block.floats - self.origin) / self.units).astype(np.float32)
        squares = np.empty((len(self.centres), len(rows)))
        for k, (centre, whitener) in enumerate(zip(self.centres, self.whiteners, strict=True)):
            z = times_lower(rows - centre, whitener)
            squares[k] = np.vecdot(z, z)
        # Rounding errors in a sum of n terms grow as √n; the norms then overstate them many times.
        growth = SINGLE * np.sqrt(rows.shape[1])
        lengths = np.linalg.norm(rows, axis=1) + np.linalg.norm(self.centres, axis=1)[:, None]
        slip = growth * self.gains[:, None] * lengths
        bounds = slip * (np.sqrt(squares) + slip) + growth * squares
        return self.offsets[:, None] - squares / 2, bounds
