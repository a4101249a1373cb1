"""Choosing starts among many cheap points, with no knowledge of the units of the parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import cycle, islice

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.graph.analysis.ranges import Ranges, data_columns, space_filling_points
from pmmle.graph.analysis.thresholds import Threshold
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.search.subsets import subset_fits
from pmmle.optimise.maximiser import Climb, Counted
from pmmle.optimise.multistart import End, Proposal
from pmmle.optimise.slices import bends_down, highest_gaps, slice_along
from pmmle.optimise.steps import Point, bfgs, holding, visit
from pmmle.optimise.tolerances import MARGIN, SAME_HEIGHT

# A round has more scattered starts, and finer slices, where evaluations are cheap.
_STARTS, _SLICE_POINTS, _CHEAP = (4, 12), (512, 4096), 10_000
# The most coordinates that one round slices along, and starts that it takes from one screen.
_MOST_SLICES, _MOST_CHOSEN = 12, 3


class Screen:
    """Proposes the starts of each round.

    Attributes
    ----------
    resolved : bool
        False once a slice had more peaks than it could tell apart, or than are climbed.
    gaps : list of points
        The profiles of the thresholds.
    """

    def __init__(self, likelihood: ModelLikelihood, first: Array, rng: np.random.Generator) -> None:
        self.likelihood, self.first, self.rng = likelihood, first, rng
        self.objective, self.space = Counted(likelihood), likelihood.space
        self.blocks = [b for b in likelihood.program.parameters.blocks.values() if len(b)]
        cheapness = _CHEAP / likelihood.cost
        self.size, self.resolution = (
            int(np.clip(most * cheapness, least, most)) for least, most in (_STARTS, _SLICE_POINTS)
        )
        self._sliced: list[float] = []
        self.resolved, self.gaps = True, list[Point]()

    @property
    def evaluations(self) -> int:
        return self.objective.calls

    @cached_property
    def _columns(self) -> list[Array]:
        return data_columns(self.likelihood.density)

    @quietly
    def round(self, best: Climb, peaks: Sequence[End]) -> list[Proposal]:
        """Look along lines through a peak not yet used, at fits to few rows, and far and wide."""
        ranges = Ranges.of(self.space, self.likelihood.plan.prior_draws, best.x)
        concave = self._concave(best)
        proposals: list[Proposal] = []
        if fresh := [peak for peak in peaks if peak.value not in self._sliced]:
            self._sliced.append(fresh[0].value)
            likelihood, x = self.likelihood, fresh[0].x
            thresholds = likelihood.plan.thresholds.find(
                likelihood.natural(x), likelihood.joint.data
            )
            proposals += self._from_thresholds(thresholds, best, x)
            done = [j for t in thresholds for j in likelihood.program.parameters.blocks[t.name]]
            idle = concave | np.isin(np.arange(len(x)), done)
            proposals += self._from_slices(ranges, np.where(_lost(best), self.first, x), idle)
        if not concave[~self.space.bounded].all():
            fits = subset_fits(self.likelihood, self.objective, best, self.rng)
            proposals += [Proposal(point.x) for point in _highest(fits)]
        return [*proposals, *islice(self._scattered(best, ranges, concave), self.size)]

    def _concave(self, best: Climb) -> Array:
        """Mask the coefficients along which, the rest being held, the likelihood is one hill."""
        concave, here = np.zeros(self.space.size, dtype=bool), Point(best.x, best.value)
        for block in self.blocks:
            if not (self.space.bounded | _lost(best))[block].any():
                way = np.zeros(self.space.size)
                way[block] = self.rng.choice([-1, 1], len(block)) * best.curvature.scale[block]
                concave[block] = bends_down(self.objective, here, way / np.sqrt(len(block)))
        return concave

    # Lines through a peak

    def _from_slices(self, ranges: Ranges, x: Array, idle: Array) -> list[Proposal]:
        order = [j for b in sorted(self.blocks, key=len) for j in self.rng.permutation(b).tolist()]
        peaks: list[Point] = []
        troughs: list[Proposal] = []
        floor = visit(self.objective, x).value - MARGIN
        for index in islice((j for j in order if not idle[j]), _MOST_SLICES):
            along = partial(slice_along, self.objective, x, index)
            whole = along(partial(ranges.places, index), self.resolution)

            heights = {round(point.value, 2) for point in whole.peaks if point.value > floor}
            peaks += whole.peaks
            self.resolved &= whole.resolved and len(heights) <= 2 * _MOST_CHOSEN
            if len(whole.troughs) > 2:
                # A wave that fits worst would fit best, were its sign or its phase turned.
                worst = min(whole.troughs, key=lambda point: point.value)
                troughs += [Proposal(worst.x, np.arange(len(x)) == index)] * (worst.value > -np.inf)
            if not self.space.bounded[index]:
                for column in self.rng.permutation(len(self._columns))[:3]:
                    peaks += along(partial(np.quantile, self._columns[column]), 128).peaks
        return [*(Proposal(point.x) for point in _highest(peaks)), *troughs]

    def _from_thresholds(
        self, thresholds: list[Threshold], best: Climb, x: Array
    ) -> Iterator[Proposal]:
        for threshold in thresholds:
            profile = self._profile(threshold, best.basis(self.space), x)
            points = highest_gaps(profile, len(threshold.gaps))
            self.gaps += points
            yield from (Proposal(point.x) for point in _highest(points))
            x = points[0].x if points[0].value > -np.inf else x

    def _profile(self, threshold: Threshold, basis: Array, x: Array) -> Callable[[int], Point]:
        """Return the highest point with the threshold in a gap, climbing from the nearest gap's."""
        likelihood, name = self.likelihood, threshold.name
        params, block = likelihood.natural(x), likelihood.program.parameters.blocks[name]
        held = np.isin(np.arange(len(x)), block)
        basis = holding(basis, held)
        known = {int(np.abs(threshold.gaps - params[name].flat[threshold.index]).argmin()): x}

        def profile(gap: int) -> Point:
            values = params[name].copy()
            values.flat[threshold.index] = threshold.gaps[gap]
            nearest = known[min(known, key=lambda other: abs(other - gap))]
            start = np.where(held, likelihood.coordinates(params | {name: values}), nearest)
            if (point := visit(self.objective, start)).value > -np.inf:
                point = bfgs(self.objective, point, basis, 30, 1e-7)[0]
            # A spread that collapses on the few rows of one side is no peak.
            if point.value == -np.inf or (x - point.x)[self.space.scales].max(initial=0) > 8:
                return Point(start, -np.inf)
            known[gap] = point.x
            return point

        return profile

    # Scattered points

    def _scattered(self, best: Climb, ranges: Ranges, concave: Array) -> Iterator[Proposal]:
        """Yield starts of each kind in turn, each the best of some candidates."""
        cube = space_filling_points(self.space.size, self.rng)

        def space_filling(best: Climb) -> Array:
            return np.where(concave, best.x, ranges.point(next(cube)))

        edges = self._near_edges(best)
        kinds = [(space_filling, 8), (self._around_peak, 3), (self._from_data, 20)]
        if _lost(best).any():
            # On a plateau the peak says little, and a location most likely lies outside the data.
            kinds[1] = self._from_data, 60

        for kind, count in cycle([*kinds, (space_filling, 1), (self._any_size, 8)]):
            candidates = [kind(best) for _ in range(count)]
            point = self._best(candidates)
            x = point.x if point.value > -np.inf else self._towards(best.x, candidates[0])
            yield Proposal(x, ~concave if kind is space_filling and concave.any() else None)
            if kind is space_filling:
                yield from islice(edges, 1)

    def _near_edges(self, best: Climb) -> Iterator[Proposal]:
        """Hold a spread or a share near its edge, where a second peak often lies."""
        for index in self.rng.permutation(np.flatnonzero(self.space.bounded & ~_lost(best))):
            held = np.arange(self.space.size) == index
            side = self.rng.choice([-1, 1]) if self.space.ceiling[index] else -1
            point = visit(self.objective, best.x + 3.0 * side * held)
            if point.value > -np.inf:
                yield Proposal(point.x, held)

    def _best(self, candidates: list[Array]) -> Point:
        return max((visit(self.objective, x) for x in candidates), key=lambda point: point.value)

    def _towards(self, safe: Array, x: Array) -> Array:
        return self._best([safe + (x - safe) * share for share in (0.5, -0.5, 0.01, 0.0)]).x

    def _around_peak(self, best: Climb) -> Array:
        # One row's worth of uncertainty is a large move, whatever the units and offsets.
        rows, bounded = self.likelihood.size_of_data, self.space.bounded
        spread = best.curvature.scale * np.sqrt(rows) * self.rng.uniform(0.5, 2)
        # A coefficient that runs off has no uncertainty to go by.
        size = np.abs(best.x)
        spread = np.where(bounded, 1.0, np.where((spread > 1e4 * size) & (size > 1), size, spread))
        lost = bounded & (best.curvature.inert | (best.outcome == "unbounded"))
        return np.asarray(np.where(lost, self.first, best.x) + self.rng.normal(0, spread))

    def _any_size(self, best: Climb) -> Array:
        first, size = self.first, self.space.size
        unknown = self.rng.choice([-1, 1, 1], size) * 10 ** self.rng.uniform(-3, 3, size)
        scaled = np.where(first == 0, unknown, first * np.exp(self.rng.normal(0, 1.5, size)))
        return np.where(self.space.bounded, first + self.rng.normal(0, 1.5, size), scaled)

    def _from_data(self, best: Climb) -> Array:
        """Give parameters the values and spreads of the data: a knot, a peak's place and width."""
        rng, lost, space = self.rng, _lost(best), self.space
        x = np.where(lost, self.first, best.x)
        chosen = rng.integers(len(self.blocks))
        for place, block in enumerate(self.blocks):
            if self._columns and (place == chosen or lost[block].any()):
                column = self._columns[rng.integers(len(self._columns))]
                sizes = column.std() * 10 ** rng.uniform(-1.3, 0.5, len(block))
                sizes = sizes if rng.random() < 0.75 else 1 / sizes
                values = rng.choice(column, len(block)) if rng.random() < 0.6 else sizes
                other = np.where(space.bounded[block], rng.logistic(size=len(block)), values)
                x[block] = np.where(space.scales[block], np.log(sizes), other)
        return x


def _highest(points: list[Point]) -> list[Point]:
    """Choose the highest few possible points that differ in height."""
    chosen: list[Point] = []
    for point in sorted(points, key=lambda point: -point.value):
        if point.value > -np.inf and (not chosen or chosen[-1].value - point.value > SAME_HEIGHT):
            chosen.append(point)
    return chosen[:_MOST_CHOSEN]


def _lost(climb: Climb) -> Array:
    """Mask the coordinates that the climb left on a plateau, a ridge or the way to infinity."""
    curvature = climb.curvature
    faint = curvature.directions[:, curvature.strengths < 1e-10] / curvature.scale[:, None]
    on_ridge = (np.abs(faint) > 0.01).any(axis=1)
    running = (climb.outcome != "converged") | (curvature.scale > 100 * (1 + np.abs(climb.x)))
    return np.asarray(on_ridge | running | curvature.inert)
