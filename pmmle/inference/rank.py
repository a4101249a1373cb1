"""How many parameters a model really has: the rank of its information at a generic point."""

import numpy as np

from pmmle.errors import InputError
from pmmle.inference.terrain import Terrain
from pmmle.likelihood import Array, Likelihood


def generic_dimension(likelihood: Likelihood, terrain: Terrain) -> int:
    """Count the directions that data could tell apart, were the parameters in general position."""
    space = likelihood.space
    if not terrain.level.size:
        return space.dimension
    with np.errstate(all="ignore"):
        x = _generic_point(likelihood, terrain)
        try:
            scores = _simulated_scores(likelihood, x) if x is not None else None
        except InputError:
            scores = None
    if scores is None:
        # Nothing can be simulated from a potential: count what is level here as redundant.
        return space.dimension - terrain.level.shape[1]
    sizes = np.linalg.norm(scores, axis=0)
    singular = np.linalg.svd(scores[:, sizes > 0] / sizes[sizes > 0], compute_uv=False)
    return int((singular > 1e-11).sum())


def _generic_point(likelihood: Likelihood, terrain: Terrain) -> Array | None:
    """Move away from the peak, where components may coincide and weights vanish."""
    space, rng = likelihood.space, np.random.default_rng(0)
    centre = terrain.x.copy()
    for way in terrain.running.T:
        lead = np.abs(way).argmax()
        centre -= way * centre[lead] / way[lead]
    logits = space.bounded & ~space.scales
    centre[logits | terrain.edges.any(axis=1)] = 0.0
    # One row's worth of uncertainty is a large move in any units.
    directions = np.hstack([terrain.inside, terrain.level])
    spread = np.linalg.norm(directions, axis=1) * np.sqrt(max(likelihood.n_obs, 1.0)) / 2
    spread = np.where(terrain.running.any(axis=1), np.abs(terrain.x) / 50, spread)
    spread = np.where(logits, 1.0, np.where(space.scales, 0.5, spread))
    for shrink in 1.0, 1.0, 0.3, 0.1, 0.01:
        x = centre + shrink * spread * rng.normal(size=space.size)
        if np.isfinite(likelihood.value(x)):
            return x
    return None


def _simulated_scores(likelihood: Likelihood, x: Array) -> Array | None:
    """Return the gradients of data drawn at `x`. They span what the model can identify."""
    rng, params = np.random.default_rng(0), likelihood.natural(x)
    movable = likelihood.space.movable(x)
    scores = np.array(
        [
            likelihood.with_data(likelihood.simulate(params, rng)).gradient(x)[1][movable]
            for _ in range(likelihood.space.dimension + 20)
        ]
    )
    return scores if np.isfinite(scores).all() else None
