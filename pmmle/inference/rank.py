"""How many parameters a model really has: the rank of its information at a generic point."""

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError
from pmmle.inference.geometry import Geometry
from pmmle.inference.likelihood import Likelihood, Simulating, require


def generic_dimension(likelihood: Likelihood, geometry: Geometry) -> int:
    """Count the directions that data could tell apart, were the parameters in general position."""
    space = likelihood.space
    # A maximum on an edge may hide a ridge that runs into that edge.
    redundant = max(geometry.level.shape[1] - len(geometry.flat), 0)
    if not redundant and not geometry.edges.size:
        return space.dimension
    with np.errstate(all="ignore"):
        x = _generic_point(likelihood, geometry)
        try:
            rank = None if x is None else _rank_of_scores(require(likelihood, Simulating), x)
        except InputError:
            rank = None
    # Nothing can be simulated from a potential: then what is level here counts as redundant.
    if rank is None:
        return space.dimension - redundant
    # A threshold moves the likelihood in steps, so its score is always 0.
    ways = (high - low for low, high in geometry.flat)
    steps = sum(not likelihood.gradient(x)[1] @ way for way in ways) if x is not None else 0
    return min(rank + steps, space.dimension)


def _generic_point(likelihood: Likelihood, geometry: Geometry) -> Array | None:
    """Move away from the peak, where components may coincide and weights vanish."""
    space, rng = likelihood.space, np.random.default_rng(0)
    centre = geometry.x.copy()
    for way in geometry.running.T:
        lead = np.abs(way).argmax()
        centre -= way * centre[lead] / way[lead]
    logits = space.bounded & ~space.scales
    # Beside an edge, a shape that has no effect may have drifted to where it never has any.
    idle = space.scales & geometry.level.any(axis=1) & geometry.edges.any()
    centre[logits | idle | geometry.edges.any(axis=1)] = 0.0
    # One row's worth of uncertainty is a large move in any units.
    directions = np.hstack([geometry.inside, geometry.level])
    spread = np.linalg.norm(directions, axis=1) * np.sqrt(np.fmax(likelihood.n_obs, 1.0)) / 2
    spread = np.where(geometry.running.any(axis=1), np.abs(geometry.x) / 50, spread)
    spread = np.where(logits, 1.0, np.where(space.scales, 0.5, spread))
    for shrink in 1.0, 1.0, 0.3, 0.1, 0.01:
        x = centre + shrink * spread * rng.normal(size=space.size)
        if np.isfinite(likelihood.value(x)):
            return x
    return None


def _rank_of_scores(likelihood: Simulating, x: Array) -> int | None:
    """Draw data at `x` until their gradients, which span what can be identified, add no more."""
    rng, params, space = np.random.default_rng(0), likelihood.natural(x), likelihood.space
    scores: list[Array] = []
    rank = 0
    while True:
        for _ in range(space.dimension + 20):
            replica = likelihood.with_data(likelihood.simulate(params, rng))
            scores.append(replica.gradient(x)[1][space.movable(x)])
        if not np.isfinite(scores).all():
            return None
        sizes = np.linalg.norm(scores, axis=0)
        singular = np.linalg.svd(
            np.array(scores)[:, sizes > 0] / sizes[sizes > 0], compute_uv=False
        )
        before, rank = rank, int((singular > likelihood.gradient_error).sum())
        if rank in (before, space.dimension):
            return rank
