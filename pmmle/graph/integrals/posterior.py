"""What the data say of the random effects: normal around their mode, given the parameters."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from pmmle.core.arrays import Array
from pmmle.graph.integrals.cholesky import Factor
from pmmle.graph.integrals.sparsity import sparse_jacobian

# Rows with more entries than this are solved for, and probes stop at so many cells.
_FEW_ENTRIES, _MOST_CELLS = 16, 1_000_000_000


def variances(
    factor: Factor, times: Callable[[Array], Array], blocks: list[Array], size: int
) -> Array:
    """Return the variance of each of `size` functions of the effects, by the delta method.

    `times` multiplies their Jacobian by columns. They are NaN if that would take too many.
    """
    effects = len(factor.pivots)
    jacobian = sparse_jacobian(times, blocks, size, _MOST_CELLS // (3 * (size + effects)))
    if jacobian is None:
        return np.full(size, np.nan)
    lengths, result = np.diff(jacobian.indptr), np.full(size, np.nan)
    for length in np.unique(lengths[lengths <= _FEW_ENTRIES]):
        result[lengths == length] = _from_inverse(factor, jacobian[lengths == length], length)
    rest = np.flatnonzero(np.isnan(result))
    for few in np.array_split(rest, 1 + len(rest) * effects // 4_000_000):
        result[few] = np.square(factor.whiten(jacobian[few].toarray())).sum(axis=1)
    return result


def _from_inverse(factor: Factor, rows: csr_array, length: int) -> Array:
    """Use the entries of the inverse that the factor has; NaN for a row that needs another."""
    shape = (rows.shape[0], length)
    effects, slopes = rows.indices.reshape(shape).T, rows.data.reshape(shape).T
    total, inverse = np.zeros(shape[0]), np.append(-factor.determinant_slopes, np.nan)
    for one in range(length):
        for other in range(one + 1):
            entries = inverse[factor.layout.locate(effects[one], effects[other])]
            total += 2 * slopes[one] * slopes[other] * entries
    return total
