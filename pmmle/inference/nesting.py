"""Whether a smaller model lies inside a larger one or on its edge, where chi-squared fails."""

import numpy as np

from pmmle.core.arrays import quietly
from pmmle.core.verdict import FIXED
from pmmle.inference.estimate import Estimate
from pmmle.optimise.maximiser import Climb
from pmmle.optimise.steps import bfgs, holding, visit
from pmmle.optimise.tolerances import SATURATED

# Models are probed along at most this many coordinates.
_MOST_PROBES = 100


@quietly
def is_regular(null: Estimate, full: Estimate) -> bool:
    """Say whether the likelihood ratio of the two has its textbook distribution."""
    if full.likelihood.latent_sizes != null.likelihood.latent_sizes or _lies_on_an_edge(null, full):
        return False
    if (climb := full.peak.climb) is None:  # Formulas and EM serve only smooth likelihoods.
        return True
    # At an edge that the data set, the deviance has more degrees of freedom.
    if full.examination.geometry.walls.size:
        return False
    return full.n_params == null.n_params + 1 or not _loses_a_parameter(null, full, climb)


def _lies_on_an_edge(null: Estimate, full: Estimate) -> bool:
    likelihood, theirs, bounded = full.likelihood, null.peak.params, full.likelihood.space.bounded
    if not bounded.any():
        return False
    own = {v.name: full.peak.params[v.name] for v in likelihood.variables if v.role == "parameter"}
    shared = {n: theirs[n] for n in own if n in theirs and np.shape(theirs[n]) == np.shape(own[n])}
    x = likelihood.coordinates(full.peak.params | shared)
    # Either the null fixes a value on an edge of the larger model...
    on_edge = bounded & (np.abs(x) >= SATURATED)
    moved = likelihood.natural(np.where(on_edge, 0.0, x))
    for name, values in shared.items():
        held = (null.verdict.status[name] == FIXED) & (full.verdict.status[name] != FIXED)
        if on_edge.any() and (held & ~np.isclose(moved[name], values, rtol=1e-9, atol=0)).any():
            return True
    # ...or it is the limit as a parameter that only the larger one has runs to an end.
    before = likelihood.natural(x)
    for index in np.flatnonzero(bounded)[:_MOST_PROBES] if len(shared) < len(own) else []:
        for end in min(x[index], 0) - 20, max(x[index], 0) + 12:
            far = np.where(np.arange(len(x)) == index, end, x)
            after = likelihood.natural(far)
            only_extra = all(np.allclose(after[n], before[n], rtol=1e-9, atol=0) for n in shared)
            if only_extra and abs(likelihood.value(far) - null.peak.loglik) < 0.02:
                return True
    return False


def _loses_a_parameter(null: Estimate, full: Estimate, climb: Climb) -> bool:
    """Say whether some parameter means nothing under the null: a bump's place, at height 0.

    Wherever such a parameter is held, the larger model still fits as well as the null.
    """
    likelihood, geometry = full.likelihood, full.examination.geometry
    space, floor = likelihood.space, null.peak.loglik - 0.05
    errors = np.linalg.norm(geometry.axes, axis=1)
    # An ordinary parameter has fallen far below the null at this distance.
    reach = 3 * errors * (np.sqrt(max(2 * (geometry.value - floor), 0)) + 3)
    for low, high in geometry.flat:
        reach = np.maximum(reach, 20 * np.abs(high - low))
    reach, basis = np.where(space.bounded, reach.clip(max=3), reach), climb.basis(space)

    def fits(index: int, side: int) -> bool:
        held = np.arange(space.size) == index
        here = visit(likelihood, geometry.x + side * reach * held)
        if here.value == -np.inf:
            return False
        return bfgs(likelihood, here, holding(basis, held), 30, 1e-4)[0].value > floor

    candidates = np.flatnonzero(reach > 0)[:_MOST_PROBES]
    return any(fits(index, -1) and fits(index, 1) for index in candidates)
