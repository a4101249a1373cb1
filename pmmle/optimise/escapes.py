"""Looking past the quadratic picture: towards edges, off plateaus and saddles, into noise."""

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.objective import Objective
from pmmle.optimise.curvature import Curvature, decay
from pmmle.optimise.steps import Point, rounding, stretch, visit
from pmmle.optimise.tolerances import HUGE_SHAPE, LEVEL, NOISE, SAME_HEIGHT

_LENGTHS = 4.0 ** np.arange(-8, 10)


def noticeable(value: float) -> float:
    """Return the smallest change in a log-likelihood that counts as real."""
    return 1e-9 + 100 * rounding(value)


def jitter(objective: Objective, here: Point) -> float:
    """Return how much the log-likelihood moves when `here` moves by its last digits."""
    nudges = np.random.default_rng(0).choice([-2, -1, 1, 2], (4, len(here.x)))
    values = np.array([objective.value(here.x + np.spacing(here.x) * nudge) for nudge in nudges])
    return float(np.abs(values[np.isfinite(values)] - here.value).max(initial=0.0))


def rose_into_rounding(objective: Objective, here: Point) -> bool:
    """Say whether shapes were still gaining steadily when their gamma functions began to cancel."""
    huge = objective.space.scales & (here.x > HUGE_SHAPE)
    if not huge.any() or objective.cancellation(here.x) < NOISE:
        return False
    return objective.value(here.x - 10 * huge) > objective.value(here.x - 15 * huge) + 1


def calibrate(objective: Objective, here: Point, blocks: list[Array]) -> Point:
    """Move each block of log scales to its best order of magnitude, where Newton would crawl."""
    for block in blocks:
        for step in 2.0, -2.0:
            x = here.x.copy()
            x[block] += step
            # Only a start that is far off gains this much; a small gain may lead to a plateau.
            if (point := visit(objective, x)).value > here.value + 1:
                here = stretch(objective, here.x, point, 0.5)
                break
    return here


def jump_to_edges(
    objective: Objective, here: Point, gradient: Array, curvature: Curvature
) -> Point:
    """Send the coordinates that are sliding to an edge all the way, if nothing is lost."""
    closed, rate = objective.space.closed(gradient), decay(gradient, curvature.diagonal)
    sliding = closed & (rate > 0) & (np.abs(gradient) < 1e-2) & (np.abs(gradient) > 1e-12)
    if not sliding.any():
        return here
    slope = gradient[sliding]
    x = here.x.copy()
    x[sliding] += np.sign(slope) * np.log(np.abs(slope) / 1e-13) / rate[sliding]
    point = visit(objective, x)
    return point if point.value > here.value - rounding(here.value) else here


def walk(objective: Objective, here: Point, index: int, sign: float, change: float) -> Point | None:
    """Move one log or logit until the log-likelihood has changed by `change`; None if never."""
    near, far, found = 0.0, np.inf, None
    while far - near > 1 and near < 200:
        step = (near + far) / 2 if found else 2 * near + 2
        x = here.x.copy()
        x[index] += sign * step
        point = visit(objective, x)
        if abs(point.value - here.value) > change:
            far, found = step, point
        else:
            near = step
    return found


def settle_inert(
    objective: Objective, here: Point, gradient: Array, curvature: Curvature
) -> tuple[Point, Array]:
    """Learn why each inert coordinate is inert.

    Returns a better point if one lies further in. Otherwise the second result is -1 or +1 where
    the likelihood rises all the way to that end, and 0 where it is level.
    """
    # Far out, an exact exponential decay is no rounding error, so its slope's sign is trusted.
    sure = curvature.inert & objective.space.bounded & (decay(gradient, curvature.diagonal) > 0)
    sure &= (np.abs(here.x) > 12) | (np.abs(gradient) > 1e-9)
    ends = np.where(sure, np.sign(gradient), 0.0)
    best = here
    for index in np.flatnonzero(curvature.inert & objective.space.bounded & ~sure).tolist():
        falls = []
        for sign in 1.0, -1.0:
            point = walk(objective, best, index, sign, noticeable(here.value))
            if point is not None and _really_higher(objective, point, best):
                best = _ascend(objective, point, index, sign)
                break
            # Far out, rounding error grows until it looks like a fall. A real one may lie beyond.
            if point is not None and (noise := objective.cancellation(best.x)) > NOISE / 1e3:
                point = walk(objective, best, index, sign, 10 * noise)
            falls.append(point is not None and _really_lower(objective, point, best))
        else:
            ends[index] = falls[1] - falls[0]
    # Two spreads near 0 can each hide the other's effect. One comes back, if the other suffices.
    hidden = np.flatnonzero(curvature.inert & objective.space.scales & (ends == 0) & (here.x < -12))
    if best is here and len(hidden) > 1:
        back = visit(objective, np.where(np.arange(len(ends)) == hidden[0], 0.0, here.x))
        best = back if back.value > here.value - SAME_HEIGHT / 100 else here
    return best, ends


def _really_higher(objective: Objective, point: Point, other: Point) -> bool:
    """Say whether `point` is higher by more than the rounding error far out can explain."""
    return point.value > other.value and point.value - other.value > 5 * jitter(objective, point)


def _really_lower(objective: Objective, point: Point, other: Point) -> bool:
    fall = other.value - point.value
    return bool(fall == np.inf or fall > 5 * jitter(objective, point))


def _ascend(objective: Objective, here: Point, index: int, sign: float) -> Point:
    for _ in range(100):
        x = here.x.copy()
        x[index] += sign
        if (point := visit(objective, x)).value <= here.value:
            break
        here = point
    return here


def escape(objective: Objective, here: Point, curvature: Curvature, far: bool) -> Point:
    """Look for higher ground along the directions that do not curve downwards.

    With `far`, level directions are searched at every length too: a step function has neither
    slope nor curvature, and a product of three zeros has none either.
    """
    rng, bounded = np.random.default_rng(0), objective.space.bounded
    rising = np.flatnonzero(curvature.strengths < -1e-9)
    ways = [curvature.directions[:, i] for i in rising[np.argsort(curvature.strengths[rising])][:2]]
    level = curvature.directions[:, np.abs(curvature.strengths) <= LEVEL]
    if far and level.size:
        ways += list(level.T[:3])
        ways += [level @ rng.normal(size=level.shape[1]) for _ in level.T[1:3]]
    for way in ways:
        best = here
        for sign in 1.0, -1.0:
            for length in _LENGTHS[_LENGTHS * np.abs(way[bounded]).max(initial=0.0) < 20]:
                point = visit(objective, here.x + sign * length * way)
                if point.value > best.value + 1e3 * noticeable(here.value):
                    best = point
                elif point.value < best.value - 100:
                    break
        if best is not here and _really_higher(objective, best, here):
            return best
    return here
