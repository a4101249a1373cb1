"""Cheap looks at a likelihood along one coordinate, from which starts are chosen."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.objective import Objective
from pmmle.optimise.steps import Point, rounding, visit
from pmmle.optimise.tolerances import SAME_HEIGHT

# A slice begins with this many points. It is resolved when each slope has the second many.
_FIRST_POINTS, _POINTS_PER_SLOPE = 21, 3
# Thresholds are first tried at this many evenly spaced gaps.
_FIRST_GAPS, _MOST_GAPS = 100, 2000
# A 95% interval holds the gaps that are no further below the best than this.
_IN_INTERVAL = 1.93
# A stretch of gaps is passed over if its chance to hold the highest is below exp(-this).
_UNLIKELY = 10.0


def moved(x: Array, index: int, place: float) -> Array:
    """Return `x` with one coordinate at `place`."""
    return np.where(np.arange(len(x)) == index, place, x)


def bends_down(objective: Objective, here: Point, way: Array) -> bool:
    """Say whether the fall along `way`, a standard error long, gets ever steeper on both sides."""
    lengths = np.array([4.0, 40.0, 400.0])
    for side in -1, 1:
        falls = [here.value - visit(objective, here.x + side * k * way).value for k in lengths]
        slopes = falls / lengths
        if not slopes[0] > rounding(here.value) or (slopes[1:] < 0.99 * slopes[:-1]).any():
            return False
    return True


class Slice(NamedTuple):
    """The local maxima and minima along a coordinate, and whether the grid resolved them all."""

    peaks: list[Point]
    troughs: list[Point]
    resolved: bool


def slice_along(
    objective: Objective, x: Array, index: int, places: Callable[[Array], Array], most: int
) -> Slice:
    """Look along one coordinate, whose values `places` gives for shares of its range.

    The grid is halved, up to `most` points, wherever it turns too often to be trusted.
    """
    points: dict[float, Point] = {}
    fresh = np.linspace(0, 1, _FIRST_POINTS)
    while len(fresh) and len(points) < most:
        for share, place in zip(fresh.tolist(), places(fresh), strict=True):
            points[share] = visit(objective, moved(x, index, place))
        shares = np.array(sorted(points))
        values = np.array([points[share].value for share in shares])
        maxima, minima = _local_maxima(values), _local_maxima(-values)
        turns = np.sort(np.concatenate([maxima, minima]))
        turns = turns[(turns > 0) & (turns < len(values) - 1)]
        coarse = np.zeros(len(shares) - 1, dtype=bool)
        for first, last in pairwise(turns):
            if last - first < _POINTS_PER_SLOPE:
                coarse[max(first - 2, 0) : last + 2] = True
        coarse &= np.diff(shares) > 1e-9
        fresh = (shares[:-1] + np.diff(shares) / 2)[coarse][: most - len(points) + 1]
    # The peak at `x` itself is known.
    own = np.abs(np.array([points[share].x[index] for share in shares]) - x[index]).argmin()
    peaks = [points[shares[place]] for place in maxima if abs(place - own) > 1]
    troughs = [points[shares[place]] for place in minima if place in turns]
    return Slice(peaks, troughs, not coarse.any())


def _local_maxima(values: Array) -> Array:
    """Return the position of the highest value in each rise and fall that is more than noise."""
    steps = np.nan_to_num(np.diff(np.concatenate([[-np.inf], values, [-np.inf]])))
    real = np.flatnonzero(np.abs(steps) > SAME_HEIGHT)
    turns = np.flatnonzero((steps[real[:-1]] > 0) & (steps[real[1:]] < 0))
    stretches = zip(real[turns], real[turns + 1], strict=True)
    return np.array([first + values[first:last].argmax() for first, last in stretches], dtype=int)


def highest_gaps(profile: Callable[[int], Point], count: int) -> list[Point]:
    """Return points of a threshold's profile over `count` gaps between data, highest first.

    From gap to gap the profile moves like a random walk. A stretch between two gaps that were tried
    is split while such a walk, tied at both ends, could pass the highest value yet, or widen
    the confidence interval.
    """
    tried = np.unique(np.linspace(0, count - 1, _FIRST_GAPS).round().astype(int))
    points = {gap: profile(gap) for gap in tried.tolist()}
    while True:
        gaps = np.array(sorted(points))
        values, widths = np.array([points[gap].value for gap in gaps]), np.diff(gaps)
        top = int(values.argmax())
        # The walk's steps are longest beside the best gap, where the jump is largest.
        near = slice(max(top - 8, 0), top + 8)
        squares = (np.diff(values) ** 2 / widths)[near]
        variance = squares[np.isfinite(squares)].sum() / max(len(squares), 1)
        falls = np.nan_to_num(values[top] - values, nan=1e100, posinf=1e100)
        inside = falls <= _IN_INTERVAL
        is_outer = ~(
            np.maximum.accumulate(inside)[:-1] & np.maximum.accumulate(inside[::-1])[-2::-1]
        )
        near_end, far_end = (
            np.maximum(f - _IN_INTERVAL * is_outer, 0) for f in (falls[:-1], falls[1:])
        )
        open_ = (widths > 1) & (2 * near_end * far_end <= _UNLIKELY * variance * widths)
        if not open_.any() or len(points) > _MOST_GAPS:
            return sorted(points.values(), key=lambda point: -point.value)
        # The most promising stretches go first, since they raise the bar for the rest.
        promise = np.where(open_, falls[1:] * falls[:-1] / widths, np.inf)
        for stretch in np.argsort(promise)[: min(int(open_.sum()), 4)]:
            middle = int(gaps[stretch] + widths[stretch] // 2)
            points[middle] = profile(middle)
