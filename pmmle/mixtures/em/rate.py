"""The verdict on an EM fit with too many parameters for a Hessian.

Near a fixed point, EM's Jacobian is the share of the information that is hidden. Its largest
eigenvalue is below 1 just where the point is a strict maximum; where it is nearly 0, the labels are
as good as known, and each component has the standard errors of a closed form.
"""

from __future__ import annotations

import numpy as np

from pmmle.core.arrays import Values, quietly
from pmmle.core.verdict import Verdict
from pmmle.data import Data
from pmmle.mixtures import verdicts as judging
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.em.finishing import NEAR_EDGE
from pmmle.mixtures.em.step import EM, expect

# With this share hidden, the closed form's standard errors are too small by half as much.
CERTAIN = 1e-4

PROBES, NUDGE = 25, 1e-6


@quietly
def large_verdict(bound: BoundFamily, params: Values, data: Data, needed: bool) -> Verdict | None:
    """Return the verdict if the labels are certain or, without standard errors, if `needed`."""
    residual, hidden = _hidden_share(EM(bound), params, data, PROBES if needed else 3)
    if hidden > CERTAIN and not needed:
        return None
    _, counts, stats = expect(bound.density, data, params)
    errors = {"w": np.sqrt(params["w"] * (1 - params["w"]) / counts.sum())}
    errors |= bound.density.standard_errors(stats, params)
    pooled = stats.map(lambda array: np.broadcast_to(array.sum(axis=0), array.shape))
    tied = bound.density.standard_errors(pooled, params) if bound.shared else {}
    for each in bound.free:
        if each.name in bound.shared:
            errors[each.name] = tied[each.name]
    # A shared mean weighs the components by their precisions, which pooling does not.
    exact = hidden <= CERTAIN and not any(name.startswith("mu") for name in bound.shared)
    if not exact:
        errors = {name: np.full(error.shape, np.nan) for name, error in errors.items()}
    return judging.edge_verdict(bound, params, errors, converged=residual < 1e-5 and hidden < 1)


def _hidden_share(em: EM, params: Values, data: Data, probes: int) -> tuple[float, float]:
    """Return the length of EM's step, and its Jacobian's largest eigenvalue by Arnoldi's method."""
    roots, units = em.roots(params)[None], em.units(params)[None]
    image = em.step(data, roots)[1]
    inside = ~(em.edges & (roots < NEAR_EDGE))
    way = np.random.default_rng(0).standard_normal(roots.shape) * inside
    basis, projected = [way / np.linalg.norm(way)], np.zeros((probes + 1, probes))
    for probe in range(probes):
        size = NUDGE / np.abs(basis[-1]).max()
        moved = em.step(data, roots + size * units * basis[-1])[1]
        way = (moved - image) / (size * units) * inside
        for earlier, axis in enumerate(basis):
            projected[earlier, probe] = np.vdot(axis, way)
            way -= projected[earlier, probe] * axis
        projected[probe + 1, probe] = length = np.linalg.norm(way)
        if not length > 1e-8:
            break
        basis.append(way / length)
    square = np.nan_to_num(projected[: probe + 1, : probe + 1], nan=1.0)
    hidden = float(np.linalg.eigvals(square).real.max())
    return float(np.abs((image - roots) / units).max()), hidden
