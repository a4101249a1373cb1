"""The heavy work of a full covariance: fused kernels for narrow rows, and BLAS for wide ones."""

import numpy as np

from pmmle.core.arrays import Array, flat_stack
from pmmle.data import Block, Scorer
from pmmle.families.kernels import loops
from pmmle.families.kernels.cholesky import WIDE, times_lower

# Products of this many centred bytes sum to at most 2²⁴, which float32 holds exactly.
EXACT_ROWS = 1024

# Whitening about a point this many spreads from a mean loses three digits of its distances.
FAR = 1e3


def moments(block: Block, weights: Array, count: Array) -> tuple[Array, Array]:
    """Return each component's mean and scatter of complete rows."""
    width, divisor = block.values.shape[1], np.where(count > 0, count, 1.0)
    bytewise = width >= WIDE and not block.sparse and block.values.itemsize == 1
    if bytewise and weights.shape == (1, len(block) or 1) and (weights == 1).all():
        return _byte_moments(block.values)
    drift, scatter = np.zeros((len(weights), width)), np.zeros((len(weights), width, width))
    if width < WIDE:
        mean = np.dot(weights, block.columns.T) / divisor
        work = np.empty((width + 1, loops.TILE))
        loops.mvnormal_scatter(block.columns, weights, mean, drift, scatter, work)
    else:
        rows = np.ascontiguousarray(block.floats)
        mean, work = np.dot(weights, rows) / divisor, np.empty(rows.shape)
        for c, weight in enumerate(weights):
            scaled = work[: loops.deviations(rows, weight, mean[c], work, drift[c])]
            np.matmul(scaled.T, scaled, out=scatter[c])
    # The second pass also measures the first one's rounding error.
    error = drift / np.sqrt(divisor)
    scatter -= error[:, :, None] * error[:, None, :]
    return mean + drift / divisor, scatter


def _byte_moments(cells: Array) -> tuple[Array, Array]:
    """Sum bytes, such as pixels, with no rounding at all, and at float32's speed."""
    count, width = cells.shape
    centre = np.float32(128 * (cells.dtype.kind == "u"))
    total, products = np.zeros(width), np.zeros((width, width))
    for start in range(0, count, EXACT_ROWS):
        centred = np.subtract(cells[start : start + EXACT_ROWS], centre, dtype=np.float32)
        total += np.ones(len(centred), np.float32) @ centred
        products += centred.T @ centred
    products *= count
    products -= np.outer(total, total)
    products /= count
    return ((total + count * float(centre)) / count)[None], products[None]


def fill(block: Block, mu: Array, precision: Array, weights: Array) -> tuple[Block, Array, Array]:
    """Return the deviations from `mu` with their gaps filled; see `loops.fill_gaps`."""
    gaps = np.subtract(block.floats, mu, order="C")
    logs, spread = np.empty(len(gaps)), np.zeros_like(precision)
    work, at = np.empty((2, *precision.shape)), np.empty(len(mu), dtype=np.int64)
    loops.fill_gaps(gaps, precision, weights, logs, spread, work, at)
    return Block(gaps, block.weights, missing=False), logs, spread


def observed_precisions(block: Block, mu: Array, cov: Array) -> tuple[Array, Array]:
    """Return the precision of each row's observed cells, 0 elsewhere, and that times row − mu."""
    assert block.seen is not None
    spread = np.sqrt(cov.diagonal())
    units = np.outer(spread, spread)
    both = block.seen[:, :, None] * block.seen[:, None, :]
    precision = np.linalg.inv(np.where(both, cov / units, np.eye(len(mu)))) * (both / units)
    return precision, (precision @ np.where(block.seen, block.floats - mu, 0.0)[..., None])[..., 0]


def log_densities(means: Array, whiteners: Array, offsets: Array, block: Block) -> Array:
    """Return ``offset − ½ |whitener (row − mean)|²``, with missing cells integrated out.

    Each of `whiteners`, and of `offsets`, serves an equal run of the means.
    """
    mu = flat_stack(means)
    out, run = np.empty((len(mu), len(block))), len(mu) // len(whiteners)
    if block.seen is not None:
        for c in range(len(mu)):
            own = slice(c // run, c // run + 1)
            each = whiteners[c // run]
            filled, logs, _ = fill(block, mu[c], each.T @ each, block.weights)
            out[c] = logs + log_densities(0 * mu[c], whiteners[own], offsets[own], filled)
    elif mu.shape[1] < WIDE:
        work = np.empty((mu.shape[1] + 1, loops.TILE))
        loops.mvnormal_densities(block.columns, mu, whiteners, offsets, out, work)
    else:
        _wide_log_densities(block.floats, mu, whiteners, offsets, out)
    return out.reshape(*means.shape[:-1], len(block))


def _wide_log_densities(
    rows: Array, mu: Array, whiteners: Array, offsets: Array, out: Array
) -> None:
    """Whiten the rows once for each covariance, and centre them only as often as precision asks."""
    run, origin, centred = len(mu) // len(whiteners), mu[0], rows - mu[0]
    for number, each in enumerate(whiteners):
        own = slice(number * run, (number + 1) * run)
        centres = (mu[own] - origin) @ each.T
        if not np.abs(centres).min(axis=0).max() < FAR:
            origin, centred = mu[own.start], rows - mu[own.start]
            centres = (mu[own] - origin) @ each.T
        loops.distances(times_lower(centred, each), centres, offsets[number], out[own])


def mahalanobis(normal: Scorer, centred: Scorer, block: Block) -> tuple[Array, Array, Array]:
    """Return the rows' squared Mahalanobis distances, their cells, and the log density at the mean.

    `centred` is the same normal with its mean at 0. Only the observed cells of a row count.
    """
    if block.seen is None:
        width = block.values.shape[1]
        cells, origin = np.array([width]), np.zeros((1, width))
    else:
        cells, origin = block.seen.sum(axis=1), 0 * block.floats
    top = centred(Block(origin))
    return (2 * (top - normal(block))).clip(0), cells, top
