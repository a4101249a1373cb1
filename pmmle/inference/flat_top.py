"""A maximum that is a stretch, not a point: a median of an even number, a threshold in a gap."""

from dataclasses import replace
from functools import partial

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.core.objective import Objective
from pmmle.inference.likelihood import Likelihood
from pmmle.optimise.maximiser import Climb
from pmmle.optimise.nonsmooth import climb_nonsmooth, units
from pmmle.optimise.steps import Point, rounding, visit

type Ends = tuple[Array, Array]

_MOST_WAYS = 10
# A fall of less than this is level. A tilt is this steep, for each standard error.
_LEVEL, _TILT = 1e-7, 1e-4


@quietly
def centred(likelihood: Likelihood, climb: Climb) -> Climb:
    """Find the ends of a flat top, if the climb lies on one, and move to its middle."""
    if climb.outcome != "converged":
        return climb
    space, curvature, here = likelihood.space, climb.curvature, Point(climb.x, climb.value)
    free = space.movable(here.x) & ~climb.walled & (climb.ends == 0)
    is_level = curvature.inert | (np.abs(curvature.diagonal) * curvature.scale**2 < 1e-9)
    level = np.flatnonzero(free & is_level & ~climb.kinked)[:_MOST_WAYS]
    ways = (curvature.scale * (np.arange(len(free)) == index) for index in level)
    flat = [ends for way in ways if (ends := _ends(likelihood, here, way))]
    diagonal = None
    if climb.kinked.any() or len(flat) > 1:
        scale = units(likelihood, here, curvature.scale, curvature.inert)
        across = partial(
            _across, likelihood, here, scale * (free & ~(curvature.inert & space.bounded))
        )
        diagonal = across(
            np.random.default_rng(0).uniform(0.5, 1, len(free)) * (-1) ** np.arange(len(free))
        )
        if flat or diagonal:
            # The top may be a polygon. Tilting it along a coordinate gives that one's whole range.
            rough = np.flatnonzero(free & (is_level | climb.kinked))[:_MOST_WAYS]
            flat = [ends for j in rough if (ends := across(np.arange(len(free)) == j))] or flat
    if not flat:
        return climb
    corners = [
        likelihood.natural(end) for ends in ([diagonal] if diagonal else flat) for end in ends
    ]
    mean = {name: np.mean([corner[name] for corner in corners], axis=0) for name in corners[0]}
    moves = np.any([low != high for low, high in flat], axis=0)
    middle = visit(likelihood, np.where(moves, likelihood.coordinates(mean), here.x))
    is_as_high = middle.value > here.value - 10 * _LEVEL
    return replace(climb, x=middle.x if is_as_high else here.x, flat=tuple(flat))


class _Tilted(Objective):
    def __init__(self, objective: Objective, x: Array, slopes: Array) -> None:
        self.objective, self.space, self.x, self.slopes = objective, objective.space, x, slopes

    def value(self, x: Array) -> float:
        return self.objective.value(x) + float(self.slopes @ (x - self.x))

    def gradient(self, x: Array) -> tuple[float, Array]:
        value, gradient = self.objective.gradient(x)
        return value + float(self.slopes @ (x - self.x)), gradient + self.slopes


def _across(objective: Objective, here: Point, scale: Array, tilt: Array) -> Ends | None:
    """Cross a flat top: tilted one way and the other, its highest point is at opposite ends."""
    free, basis = scale > 0, np.diag(scale)[:, scale > 0]
    slopes = np.where(free, _TILT * tilt / scale, 0)
    one, other = (
        climb_nonsmooth(_Tilted(objective, here.x, side * slopes), here, basis, rounds=2).x
        for side in (-1, 1)
    )
    moves = free & (np.abs(other - one) > 30 * _TILT * scale)
    middle = visit(
        objective,
        np.where(np.abs(one + other - 2 * here.x) > 30 * _TILT * scale, (one + other) / 2, here.x),
    )
    if not moves.any() or middle.value < here.value - _LEVEL:
        return None
    return _ends(objective, middle, (other - one) * moves)


def _ends(objective: Objective, here: Point, way: Array) -> Ends | None:
    """Find where a level stretch ends on both sides, if it ends abruptly, as no curve does."""
    level = _LEVEL + rounding(here.value)

    def change(length: float) -> float:
        return here.value - visit(objective, here.x + length * way).value

    lengths = []
    for side in -1.0, 1.0:
        far = next((k for k in side * 16.0 ** np.arange(-10, 10) if abs(change(k)) > level), None)
        if far is None:
            return None
        near = 0.0
        for _ in range(40):
            middle = (near + far) / 2
            near, far = (near, middle) if abs(change(middle)) > level else (middle, far)
        lengths.append(near)
    low, high = lengths
    beyond = (change(end + side * 1e-3 * (high - low)) for side, end in ((-1, low), (1, high)))
    return (here.x + low * way, here.x + high * way) if min(beyond) > 10 * level else None
