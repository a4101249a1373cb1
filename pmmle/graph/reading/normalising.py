"""What PyMC leaves out of some log densities, and a likelihood needs."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.sparse import csc_array
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import splu

from pmmle.core.errors import InputError
from pmmle.graph.backend.compiling import evaluate
from pmmle.graph.backend.tensors import Tensor


def normalised(rv: Tensor, term: Tensor) -> Tensor:
    """Complete `term`, which is PyMC's log density of `rv`."""
    if isinstance(rv.owner.op, pm.ICAR):
        return term + _intrinsic_constant(rv)
    if not isinstance(rv.owner.op, pm.CAR):
        return term
    # The precision is tau (D - alpha W), and PyMC's determinant is that of tau (I - alpha W / D).
    adjacency = rv.owner.op.dist_params(rv.owner)[1]
    degrees = pt.as_tensor(adjacency.sum(axis=adjacency.ndim - 1))
    return term + pt.log(degrees / (2 * np.pi)).sum() / 2


def _intrinsic_constant(rv: Tensor) -> Tensor:
    """Normalise the n - 1 contrasts, whose precision is the graph's Laplacian over sigma²."""
    adjacency, sigma, _ = rv.owner.op.dist_params(rv.owner)
    [links] = evaluate([adjacency], {})
    links = csc_array(links.reshape(links.shape[-2:]), dtype=float)
    if (parts := connected_components(links, directed=False)[0]) > 1:
        raise InputError(
            f"The areas of the ICAR {rv.name!r} fall into {parts} parts with no neighbours between "
            "them, so it has no density. Link the parts, or give each an ICAR of its own."
        )
    # The product of the Laplacian's positive eigenvalues is n times any of its cofactors, and a
    # density of the sum, which PyMC has, lacks the root of n.
    size = links.shape[0]
    cofactor = np.log(np.abs(splu(csc_array(laplacian(links))[1:, 1:]).U.diagonal())).sum()
    return cofactor / 2 + np.log(size) - (size - 1) * pt.log(np.sqrt(2 * np.pi) * sigma)
