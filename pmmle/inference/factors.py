"""A likelihood that is infinite, but is a product in which other factors still have a maximum.

One constant column of a table leaves the estimates for the other columns as good as ever.
"""

from dataclasses import replace

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.objective import Objective
from pmmle.optimise.escapes import jitter
from pmmle.optimise.maximiser import Climb, Effort, maximise
from pmmle.optimise.slices import moved
from pmmle.optimise.steps import Point, visit
from pmmle.optimise.tolerances import FARTHEST, HUGE_SHAPE


def beside_infinity(
    likelihood: Objective, climb: Climb, calm: Array | None, effort: Effort
) -> tuple[Climb, Array]:
    """Hold the infinite factors at `calm` coordinates, and maximise the rest.

    Returns the last climb, and its coordinates with the infinite factors back where they ran to.
    Without `calm`, the likelihood is taken for a single factor.
    """
    infinite = blamed = np.zeros(len(climb.x), dtype=bool)
    spike = climb.x
    while climb.outcome == "unbounded":
        spike, new = np.where(infinite, spike, climb.x), collapsed(likelihood, climb) & ~infinite
        blamed = blamed | new
        infinite = (
            np.ones_like(new)
            if calm is None or not new.any()
            else _factor_of(likelihood, infinite | new, calm)
        )
        if calm is None or infinite.all():
            break
        if (start := visit(likelihood, np.where(infinite, calm, climb.x))).value == -np.inf:
            break
        climb = maximise(likelihood, start.x, replace(effort, lean=False, held=infinite))
    return replace(climb, infinite=infinite, blamed=blamed), np.where(infinite, spike, climb.x)


def collapsed(objective: Objective, climb: Climb) -> Array:
    """Mask coordinates that take the likelihood to infinity; all, if none stands out."""
    space, x = objective.space, climb.x
    blamed = space.bounded & (np.abs(x) >= FARTHEST) & (climb.gradient * np.sign(x) > 0.1)
    noise = jitter(objective, Point(x, climb.value))
    for index in () if blamed.any() else np.flatnonzero(space.scales).tolist():
        # Widening the spread that collapsed makes the last digits harmless again.
        wider = visit(objective, moved(x, index, x[index] + (-5 if x[index] > HUGE_SHAPE else 5)))
        blamed[index] = jitter(objective, wider) < noise / 100
    # Failing that, it is those on a wall, or else those that ended huge or with a slope.
    suspects = (
        blamed,
        climb.walled,
        space.scales & ((np.abs(climb.gradient) > 0.1) | (x > HUGE_SHAPE)),
    )
    return next((mask for mask in suspects if mask.any()), np.ones_like(blamed))


def _factor_of(likelihood: Objective, chosen: Array, x: Array) -> Array:
    """Add to the `chosen` coordinates all those whose slopes change when they move."""
    rng = np.random.default_rng(0)
    x = x + rng.uniform(0.1, 0.2, len(x))
    before = likelihood.gradient(x)[1]
    while True:
        after = likelihood.gradient(x + chosen * rng.uniform(0.1, 0.2, len(x)))[1]
        tied = chosen | ~np.isclose(after, before, rtol=likelihood.gradient_error, atol=0)
        if (tied == chosen).all():
            return chosen
        chosen = tied
