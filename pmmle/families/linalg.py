"""Cholesky factors of stacks of covariances, some of which may be singular."""

import numpy as np

from pmmle.likelihood import Array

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
    try:
        lower = np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        return np.stack([factorise(each) for each in cov]) if cov.ndim > 2 else np.zeros_like(cov)
    regular = diagonal(lower) ** 2 > SINGULAR * diagonal(cov)
    if not regular.all():
        lower[~regular.all(axis=-1)] = 0.0
    return lower


def whiten(cov: Array) -> tuple[Array, Array]:
    """Return the inverse of each Cholesky factor, and half the log determinant; NaN if singular."""
    lower = factorise(cov)
    singular = lower[..., 0, 0] == 0
    size = cov.shape[-1]
    if singular.any():
        lower[singular] = np.eye(size)
    half_logdet = np.where(singular, np.nan, np.log(diagonal(lower)).sum(axis=-1))
    if size < WIDE:
        # Pivoting would mix columns whose units differ, so invert the correlations' factor.
        spread = np.sqrt(np.where(singular[..., None], 1.0, diagonal(cov)))
        return np.linalg.inv(lower / spread[..., None]) / spread[..., None, :], half_logdet
    from scipy.linalg.lapack import dtrtri

    for index in np.ndindex(lower.shape[:-2]):
        lower[index] = dtrtri(lower[index].T, overwrite_c=True)[0].T
    return lower, half_logdet


def dependent_columns(cov: Array) -> Array:
    """Mark the columns of one covariance that are constant, or enter an exact linear relation."""
    spread = np.sqrt(diagonal(cov))
    unit = np.where(spread > 0, spread, 1.0)
    sizes, axes = np.linalg.eigh(cov / unit / unit[:, None])
    null = axes[:, sizes <= max(SINGULAR, sizes[0])]
    return np.asarray((spread == 0) | ((null**2).sum(axis=1) > 1e-8))
