"""A maximum that is a stretch, not a point: a median of an even number, a threshold in a gap."""

from dataclasses import replace

import numpy as np

from pmmle.inference.maximiser import Summit
from pmmle.inference.rough import scramble, units
from pmmle.inference.steps import Point, rounding, visit
from pmmle.likelihood import Array, Likelihood, Objective

_MOST_WAYS = 10
# A fall of less than this is level. A tilt is this steep, for each standard error.
_LEVEL, _TILT = 1e-7, 1e-4


@np.errstate(all="ignore")
def centred(likelihood: Likelihood, summit: Summit) -> Summit:
    """Find the ends of a flat top, if the summit lies on one, and move to its middle."""
    if summit.outcome != "converged":
        return summit
    curvature, here = summit.curvature, Point(summit.x, summit.value)
    free = likelihood.space.movable(here.x) & ~summit.walled & (summit.ends == 0)
    # What is left of a curvature that cancels is far below the square of a slope of 1.
    level = np.flatnonzero(
        free
        & ~summit.kinked
        & (curvature.numb | (np.abs(curvature.diagonal) * curvature.scale**2 < 1e-9))
    )
    ways = [curvature.scale * (np.arange(len(free)) == j) for j in level[:_MOST_WAYS]]
    if summit.kinked.any():
        scale = units(likelihood, here, curvature.scale, curvature.numb)
        here, way = _tilted(
            likelihood, here, scale * (free & ~(curvature.numb & likelihood.space.bounded))
        )
        ways = [way, *ways] if way.any() else ways
    flat = []
    for way in ways:
        if ends := _ends(likelihood, here, way):
            low, high = (likelihood.natural(end) for end in ends)
            middle = likelihood.coordinates({name: (low[name] + high[name]) / 2 for name in low})
            point = visit(likelihood, np.where(way != 0, middle, here.x))
            here = point if point.value > here.value - _LEVEL else here
            flat.append(ends)
    return replace(summit, x=here.x, flat=tuple(flat)) if flat else summit


class _Tilted(Objective):
    def __init__(self, objective: Objective, x: Array, slopes: Array) -> None:
        self.objective, self.space, self.x, self.slopes = objective, objective.space, x, slopes

    def value(self, x: Array) -> float:
        return self.objective.value(x) + float(self.slopes @ (x - self.x))

    def gradient(self, x: Array) -> tuple[float, Array]:
        value, gradient = self.objective.gradient(x)
        return value + float(self.slopes @ (x - self.x)), gradient + self.slopes


def _tilted(objective: Objective, here: Point, scale: Array) -> tuple[Point, Array]:
    """Return a way across a flat top. Tilted either way, its highest point is at opposite ends."""
    free, basis = scale > 0, np.diag(scale)[:, scale > 0]
    slopes = np.where(free, _TILT * np.random.default_rng(0).uniform(0.5, 1, len(free)) / scale, 0)
    one, other = (
        scramble(_Tilted(objective, here.x, side * slopes), here, basis, rounds=1).x
        for side in (-1, 1)
    )
    moves = free & (np.abs(other - one) > 30 * _TILT * scale)
    middle = visit(objective, np.where(moves, (one + other) / 2, here.x))
    return (
        (middle, (other - one) * moves) if middle.value > here.value - _LEVEL else (here, 0 * one)
    )


def _ends(objective: Objective, here: Point, way: Array) -> tuple[Array, Array] | None:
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
