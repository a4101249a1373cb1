"""Cholesky factors of stacks of covariances, some of which may be singular."""

import numpy as np

from pmmle.core.arrays import Array
from pmmle.data.compiled import kernel

# A column is taken to depend on the others if they leave less than this share of its variance,
# which is what rounding leaves.
SINGULAR = 1e-12

# From this many columns on, BLAS beats the fused kernels, and triangles are worth exploiting.
WIDE = 20


def diagonal(matrices: Array) -> Array:
    """Return the diagonal of each matrix."""
    return matrices.diagonal(axis1=-2, axis2=-1)


def factorise(cov: Array) -> Array:
    """Return each lower Cholesky factor, and all zeros for a singular matrix."""
    return _narrow(cov)[0] if cov.shape[-1] < WIDE else _wide(cov)


def whiten(cov: Array) -> tuple[Array, Array]:
    """Return the inverse of each Cholesky factor, and half the log determinant; NaN if singular."""
    if cov.shape[-1] < WIDE:
        return _narrow(cov)[1:]
    from scipy.linalg.lapack import dtrtri

    lower = _wide(cov)
    singular = lower[..., 0, 0] == 0
    lower[singular] = np.eye(cov.shape[-1])
    half_logdet = np.where(singular, np.nan, np.log(diagonal(lower)).sum(axis=-1))
    for index in np.ndindex(lower.shape[:-2]):
        lower[index] = dtrtri(lower[index].T, overwrite_c=True)[0].T
    return lower, half_logdet


def _wide(cov: Array) -> Array:
    try:
        lower = np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        return np.stack([_wide(each) for each in cov]) if cov.ndim > 2 else np.zeros_like(cov)
    lower[~(diagonal(lower) ** 2 > SINGULAR * diagonal(cov)).all(axis=-1)] = 0.0
    return lower


def _narrow(cov: Array) -> tuple[Array, Array, Array]:
    stacked = np.ascontiguousarray(cov, dtype=float).reshape(-1, *cov.shape[-2:])
    factors, half_logdet = np.zeros((2, *stacked.shape)), np.zeros(len(stacked))
    _cholesky(stacked, factors[0], factors[1], half_logdet)
    lower, inverse = factors.reshape(2, *cov.shape)
    return lower, inverse, half_logdet.reshape(cov.shape[:-2])


@kernel("f8[3], f8[3]!, f8[3]!, f8[1]!")
def _cholesky(cov: Array, lower: Array, inverse: Array, half_logdet: Array) -> None:
    """Factorise and invert many small matrices, where LAPACK's calls would cost more."""
    size = cov.shape[1]
    for c in range(len(cov)):
        for a in range(size):
            for b in range(a + 1):
                rest = cov[c, a, b]
                for j in range(b):
                    rest -= lower[c, a, j] * lower[c, b, j]
                regular = rest > SINGULAR * cov[c, a, a]
                lower[c, a, b] = (
                    rest / lower[c, b, b] if b < a else np.sqrt(rest if regular else np.nan)
                )
            half_logdet[c] += np.log(lower[c, a, a])
            for b in range(a + 1):
                rest = 1.0 * (a == b)
                for j in range(b, a):
                    rest -= lower[c, a, j] * inverse[c, j, b]
                inverse[c, a, b] = rest / lower[c, a, a]
        if np.isnan(half_logdet[c]):
            for a in range(size):
                for b in range(size):
                    lower[c, a, b], inverse[c, a, b] = 0.0, 1.0 * (a == b)


def times_lower(rows: Array, lower: Array) -> Array:
    """Return ``rows @ lower.T``, in panels that skip most of the zeros."""
    out = np.empty(rows.shape, np.result_type(rows, lower))
    panel = min(128, 8 * -(-len(lower) // 24))
    for start in range(0, len(lower), panel):
        stop = start + panel
        np.matmul(rows[:, :stop], lower[start:stop, :stop].T, out=out[:, start:stop])
    return out


def dependent_columns(cov: Array) -> Array:
    """Mark the columns of one covariance that are constant, or enter an exact linear relation."""
    spread = np.sqrt(diagonal(cov))
    unit = np.where(spread > 0, spread, 1.0)
    sizes, axes = np.linalg.eigh(cov / unit / unit[:, None])
    null = axes[:, sizes <= max(SINGULAR, sizes[0])]
    return np.asarray((spread == 0) | ((null**2).sum(axis=1) > 1e-8))
