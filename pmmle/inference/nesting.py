"""Whether a smaller model lies inside a larger one or on its edge, where chi-squared fails."""

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.core.verdict import FIXED
from pmmle.inference.estimate import Estimate
from pmmle.optimise.maximiser import Climb
from pmmle.optimise.slices import moved
from pmmle.optimise.steps import bfgs, holding, visit
from pmmle.optimise.tolerances import SATURATED

# Models are probed along at most this many coordinates.
_MOST_PROBES = 100


@quietly
def null_law(null: Estimate, full: Estimate) -> str:
    """Name the law of the likelihood ratio: "chi2", "chi2_mixture", or "bootstrap" if unknown."""
    (effects, *components), (fewer, *own) = (e.likelihood.latent_sizes for e in (full, null))
    if components != own:
        return "bootstrap"
    edges = _edges_under(null, full)
    if (climb := full.peak.climb) is None:  # Formulas and EM serve only smooth likelihoods.
        return "bootstrap" if edges.any() else "chi2"
    # At an edge that the data set, the deviance has more degrees of freedom.
    if full.examination.geometry.walls.size:
        return "bootstrap"
    is_single = full.n_params == null.n_params + 1
    if not is_single and _loses_a_parameter(null, full, climb):
        return "bootstrap"
    if effects == fewer and not edges.any():
        return "chi2"
    # One variance is 0, with any covariances of its effect (Self and Liang; Stram and Lee).
    space = full.likelihood.space
    has_one_more = space.scales.sum() == null.likelihood.space.scales.sum() + 1
    if effects:
        is_variance = effects >= fewer and (is_single or has_one_more)
    else:
        is_variance = has_one_more and edges.sum() == (edges & space.scales).sum() == 1
    return "chi2_mixture" if is_variance and not components else "bootstrap"


def _edges_under(null: Estimate, full: Estimate) -> Array:
    """Mask the larger model's coordinates on whose edges the null lies."""
    likelihood, theirs, bounded = full.likelihood, null.peak.params, full.likelihood.space.bounded
    edges = np.zeros_like(bounded)
    if not bounded.any():
        return edges
    own = {v.name: full.peak.params[v.name] for v in likelihood.variables if v.role == "parameter"}
    shared = {n: theirs[n] for n in own if n in theirs and np.shape(theirs[n]) == np.shape(own[n])}
    x = likelihood.coordinates(full.peak.params | shared)
    held = {
        n: (null.verdict.status[n] == FIXED) & (full.verdict.status[n] != FIXED) for n in shared
    }
    before = likelihood.natural(x)
    # Either the null fixes a value on an edge of the larger model...
    for index in np.flatnonzero(bounded & (np.abs(x) >= SATURATED))[:_MOST_PROBES]:
        after = likelihood.natural(moved(x, index, 0.0))
        changes = (~np.isclose(after[n], shared[n], rtol=1e-9, atol=0) & held[n] for n in shared)
        edges[index] = any(change.any() for change in changes)
    # ...or it is the limit as a parameter that only the larger one has runs to an end.
    for index in np.flatnonzero(bounded)[:_MOST_PROBES] if len(shared) < len(own) else []:
        for end in min(x[index], 0) - 20, max(x[index], 0) + 12:
            after = likelihood.natural(far := moved(x, index, end))
            only_extra = all(np.allclose(after[n], before[n], rtol=1e-9, atol=0) for n in shared)
            edges[index] |= only_extra and abs(likelihood.value(far) - null.peak.loglik) < 0.02
    return edges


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

    # A correlation means nothing once its variance is 0, but the law of the ratio allows for that.
    candidates = np.flatnonzero((reach > 0) & ~likelihood.correlations)[:_MOST_PROBES]
    return any(fits(index, -1) and fits(index, 1) for index in candidates)
