"""The constants that PyMC leaves out of some log densities, and that a likelihood needs."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmmle.graph.backend.tensors import Tensor


def normalised(rv: Tensor, term: Tensor) -> Tensor:
    """Complete `term`, which is PyMC's log density of `rv`."""
    if not isinstance(rv.owner.op, pm.CAR):
        return term
    # The precision is tau (D - alpha W), and PyMC's determinant is that of tau (I - alpha W / D).
    adjacency = rv.owner.op.dist_params(rv.owner)[1]
    degrees = pt.as_tensor(adjacency.sum(axis=adjacency.ndim - 1))
    return term + pt.log(degrees / (2 * np.pi)).sum() / 2
