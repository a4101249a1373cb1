"""Proof that EM has stopped at a strict maximum, which takes no Hessian.

Near a fixed point, EM's Jacobian is the share of the information that is hidden. Its eigenvalues
are all below 1 just where the point is a strict maximum. Where they are nearly 0, the labels are as
good as known, and each component has the standard errors of a closed form.
"""

import numpy as np

from pmmle.core.arrays import Values, quietly
from pmmle.data import Data
from pmmle.mixtures.em.finishing import NEAR_EDGE
from pmmle.mixtures.em.step import EM

MOST_PROBES, NUDGE = 60, 1e-6
# Differences measure the Jacobian well enough to tell a rate below this from 1.
SLOWEST = 0.999


@quietly
def convergence_rate(em: EM, params: Values, data: Data) -> float:
    """Return the Jacobian's largest eigenvalue by Arnoldi's method; NaN unless surely below 1.

    The point must be fixed, too. The proof is that a random vector shrinks away under a polynomial
    in the Jacobian, which it could not do if it had any part along an eigenvalue of 1 or more.
    """
    roots, units = em.roots(params)[None], em.units(params)[None]
    image = em.step(data, roots)[1]
    if not np.abs((image - roots) / units).max() < 1e-5:
        return np.nan
    inside = ~(em.edges & (roots < NEAR_EDGE))
    way = np.random.default_rng(0).standard_normal(roots.shape) * inside
    basis, projected = (
        np.zeros((MOST_PROBES + 1, way.size)),
        np.zeros((MOST_PROBES + 1, MOST_PROBES)),
    )
    basis[0], shrinkage = way.ravel() / (np.linalg.norm(way) or 1.0), 1.0
    for probe in range(MOST_PROBES):
        size, known = NUDGE / (np.abs(basis[probe]).max() or 1.0), basis[: probe + 1]
        moved = em.step(data, roots + size * units * basis[probe].reshape(roots.shape))[1]
        way = np.nan_to_num((moved - image) / (size * units) * inside, nan=1e9).ravel()
        projected[: probe + 1, probe] = known @ way
        way -= projected[: probe + 1, probe] @ known
        projected[probe + 1, probe] = length = np.linalg.norm(way)
        shrinkage *= length
        square = projected[: probe + 1, : probe + 1]
        left = shrinkage / abs(np.linalg.det(np.eye(probe + 1) - square))
        if left < 1e-3 / np.sqrt(way.size) or length < 1e-8:
            rate = float(np.linalg.eigvals(square).real.max())
            return rate if rate < SLOWEST else np.nan
        basis[probe + 1] = way / length
    return np.nan
