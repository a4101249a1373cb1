"""Cheap looks at a likelihood along one coordinate, from which starts are chosen."""

from collections.abc import Callable

import numpy as np

from pmmle.inference.steps import SAME_HEIGHT, Point, rounding, visit
from pmmle.likelihood import Array, Objective

# A slice is resolved when each of its peaks has this many points, on average.
_POINTS_PER_PEAK = 8
# Thresholds are first tried at this many evenly spaced gaps.
_FIRST_GAPS = 100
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


def slice_peaks(
    objective: Objective, x: Array, index: int, places: Callable[[Array], Array], most: int
) -> list[Point]:
    """Return the local maxima along one coordinate, but for the one at `x` itself.

    `places` maps shares of its range to the coordinate. The grid is doubled, up to `most` points,
    for as long as it shows more peaks than it can resolve.
    """
    points, count = [visit(objective, x)], 8
    shares = np.linspace(0, 1, count + 1)
    while True:
        points += [visit(objective, moved(x, index, place)) for place in places(shares)]
        points.sort(key=lambda point: point.x[index])
        peaks = [points[i] for i in local_maxima(np.array([point.value for point in points]))]
        if count >= most or (count >= 16 and len(peaks) <= max(count // _POINTS_PER_PEAK - 1, 1)):
            return [peak for peak in peaks if peak.x[index] != x[index]]
        shares, count = (np.arange(count) + 0.5) / count, 2 * count


def local_maxima(values: Array) -> Array:
    """Return the position of the highest value in each rise and fall that is more than noise."""
    padded = np.concatenate([[-np.inf], values, [-np.inf]])
    steps = np.nan_to_num(np.diff(padded))
    real = np.flatnonzero(np.abs(steps) > SAME_HEIGHT)
    turns = np.flatnonzero((steps[real[:-1]] > 0) & (steps[real[1:]] < 0))
    stretches = zip(real[turns], real[turns + 1], strict=True)
    return np.array([first + values[first:last].argmax() for first, last in stretches], dtype=int)


def highest_gaps(profile: Callable[[int], Point], count: int) -> list[Point]:
    """Return points of a threshold's profile over `count` gaps between data, highest first.

    From gap to gap the profile moves like a random walk. A stretch between two gaps that were tried
    is split while such a walk, tied at both ends, could pass the highest value yet.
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
        open_ = (widths > 1) & ~(2 * falls[1:] * falls[:-1] > _UNLIKELY * variance * widths)
        if not open_.any():
            return sorted(points.values(), key=lambda point: -point.value)
        # The most promising stretches go first, since they raise the bar for the rest.
        promise = np.where(open_, falls[1:] * falls[:-1] / widths, np.inf)
        for stretch in np.argsort(promise)[: min(int(open_.sum()), 4)]:
            middle = int(gaps[stretch] + widths[stretch] // 2)
            points[middle] = profile(middle)
