"""What a peak is worth: a status for every element, and standard errors where they are valid."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.verdict import (
    BOUNDARY,
    FIXED,
    OK,
    STATUS_DTYPE,
    UNBOUNDED,
    UNIDENTIFIED,
    Verdict,
)
from pmmle.inference.elements import Elements
from pmmle.inference.geometry import Geometry, geometry_at
from pmmle.inference.likelihood import Likelihood, Peak
from pmmle.optimise.maximiser import maximise
from pmmle.optimise.steps import Point, visit

# Tangents are taken a few directions at a time, so that per-row variables fit in memory.
_CELLS_AT_ONCE = 4_000_000
# An element depends on a direction that holds this share of its whole sensitivity.
_DEPENDS = 1e-4


@dataclass(frozen=True)
class Examination:
    """The geometry around a peak, carried over to the natural scale."""

    likelihood: Likelihood
    peak: Peak
    geometry: Geometry

    @cached_property
    @quietly
    def errors(self) -> Values:
        return self.lengths(self.geometry.axes)

    @cached_property
    @quietly
    def verdict(self) -> Verdict:
        geometry, errors = self.geometry, self.errors
        status = {name: np.full(np.shape(se), OK, STATUS_DTYPE) for name, se in errors.items()}
        if not geometry.regular:
            self._mark(status)
            self._mark_ties(status)
        if geometry.converged and (other := self._along_ridge()):
            # Where components coincide, each seems determined only for the weights at hand.
            for name, there in other.errors.items():
                varies = ~np.isclose(there, errors[name], rtol=0.02, atol=0)
                status[name][varies & (status[name] == OK)] = UNIDENTIFIED
        for name, constant in self.likelihood.constants().items():
            status[name][constant] = FIXED
        for name in (v.name for v in self.likelihood.variables if v.role == "parameter"):
            # What no curved direction moves is pinned, by a corner if by nothing else.
            status[name][(status[name] == OK) & ~(errors[name] > 0)] = BOUNDARY
        no_error = {name: (status[name] == OK) & np.isnan(se) for name, se in errors.items()}
        blamed = {name: moves > 0 for name, moves in self.lengths(geometry.blamed).items()}
        verdict = Verdict(
            status, geometry.converged, geometry.finite_limit, self._flat_top(), no_error, blamed
        )
        # A peak that EM found must not lie below the one that was reached from it.
        is_lower = self.peak.climb is None and geometry.value - self.peak.loglik > 1e-4
        if geometry.infinite and not geometry.stopped:
            return verdict
        return verdict if verdict.has_finite_top and not is_lower else verdict.stopped_short()

    def _flat_top(self) -> Values:
        ends = [self.likelihood.natural(x) for pair in self.geometry.flat for x in pair]
        spans = {}
        for name in self.peak.params if ends else ():
            low, high = (
                extreme([end[name] for end in ends], axis=0) for extreme in (np.min, np.max)
            )
            spans[name] = np.where(np.isclose(low, high, rtol=1e-9, atol=0), np.nan, [low, high])
        return spans

    def _along_ridge(self) -> Examination | None:
        """Examine an equally high point with other weights, if a straight move leads to one."""
        likelihood, geometry, space = self.likelihood, self.geometry, self.likelihood.space
        shares = space.bounded & ~space.scales
        here = Point(geometry.x, geometry.value)
        rng = np.random.default_rng(0)
        for index in np.flatnonzero(shares & geometry.level.any(axis=1) & (geometry.ends == 0))[
            :20
        ]:
            x = here.x.copy()
            x[index] += rng.uniform(0.7, 1.4)
            if abs((point := visit(likelihood, x)).value - geometry.value) < 1e-6:
                here = point
        if here.x is geometry.x:
            return None
        other = geometry_at(likelihood, maximise(likelihood, here.x, scale=geometry.scale))
        return Examination(likelihood, self.peak, other) if other.converged else None

    def _mark(self, status: Values) -> None:
        """Give each element the status of the worst kind of direction that moves it."""
        geometry, x = self.geometry, self.geometry.x
        inside = self.lengths(geometry.inside)
        level, running = self.lengths(geometry.level), self.lengths(geometry.running)
        walls, edges = self.lengths(geometry.walls), self.lengths(geometry.edges)
        at_edge = natural_at_edges(self.likelihood, x, geometry.ends)
        near_edge = self.likelihood.natural(_inside_edges(x, geometry.ends))
        for name, marks in status.items():
            whole = np.sqrt(inside[name] ** 2 + level[name] ** 2 + running[name] ** 2)
            # What has no freedom left inside, yet moves with an edge, lies on that edge.
            moves = (edges[name] > 0) | (near_edge[name] != at_edge[name])
            stuck = whole <= 1e-7 * np.abs(near_edge[name] - at_edge[name]) + 1e2 * edges[name]
            marks[moves & stuck] = BOUNDARY
            marks[walls[name] > _DEPENDS * whole] = BOUNDARY
            marks[(level[name] > _DEPENDS * whole) & (marks == OK)] = UNIDENTIFIED
            marks[running[name] > _DEPENDS * whole] = UNBOUNDED
            marks[np.isinf(at_edge[name]) & np.isfinite(near_edge[name])] = UNBOUNDED

    def _mark_ties(self, status: Values) -> None:
        """Mark elements that are equal and move together, but part on leaving an edge."""
        geometry, rng = self.geometry, np.random.default_rng(0)
        names = [v.name for v in self.likelihood.variables if v.role == "parameter"]
        if not geometry.edges.size or not names:
            return
        free = np.hstack([geometry.inside, geometry.level])
        along = self.likelihood.tangents(geometry.x, free @ rng.uniform(1, 2, (free.shape[1], 1)))
        at_edge = natural_at_edges(self.likelihood, geometry.x, geometry.ends)
        opened = self.likelihood.natural(np.where(geometry.ends == 0, geometry.x, 0.0))
        value, slope, apart = (
            np.concatenate([np.ravel(each[name]) for name in names])
            for each in (at_edge, along, opened)
        )
        order = np.argsort(value, kind="stable")
        low, high = order[:-1], order[1:]
        tied = np.isclose(value[low], value[high], rtol=1e-13, atol=0) & (apart[low] != apart[high])
        tied &= np.isclose(slope[low], slope[high], rtol=1e-7, atol=0)
        marks = np.isin(np.arange(len(value)), [low[tied], high[tied]])
        pieces = np.split(marks, np.cumsum([status[name].size for name in names]))
        for name, piece in zip(names, pieces, strict=False):
            status[name][piece.reshape(status[name].shape) & (status[name] == OK)] = BOUNDARY

    def slopes(self, directions: Array, chosen: Elements) -> Array:
        """Return the derivatives of the chosen elements along `directions`."""
        parts = [chosen.pick(tangents, trailing=1) for tangents in self._tangents(directions)]
        return np.hstack([np.empty((len(chosen.labels), 0)), *parts])

    def lengths(self, directions: Array) -> Values:
        """Return how far `directions` move each element: its standard error, given axes."""
        squares = {name: np.zeros(np.shape(value)) for name, value in self.peak.params.items()}
        for tangents in self._tangents(directions):
            for name in squares:
                squares[name] = squares[name] + np.square(tangents[name]).sum(axis=-1)
        return {name: np.sqrt(total) for name, total in squares.items()}

    def _tangents(self, directions: Array) -> Iterator[Values]:
        cells = sum(np.size(value) for value in self.peak.params.values())
        width = max(1, _CELLS_AT_ONCE // max(cells, 1))
        for first in range(0, directions.shape[1], width):
            yield self.likelihood.tangents(self.geometry.x, directions[:, first : first + width])


@quietly
def examine(likelihood: Likelihood, peak: Peak) -> Examination:
    """Examine a peak, whichever solver found it."""
    climb = peak.climb or maximise(likelihood, likelihood.coordinates(peak.params))
    return Examination(likelihood, peak, geometry_at(likelihood, climb))


def natural_at_edges(likelihood: Likelihood, x: Array, ends: Array) -> Values:
    """Return the natural values, exactly on each edge that a coordinate has run to."""
    closed = likelihood.space.closed(ends)
    with np.errstate(all="ignore"):
        values = likelihood.natural(np.where(closed, np.copysign(np.inf, ends), x))
    if closed.any() and any(np.isnan(value).any() for value in values.values()):
        # A ratio such as a correlation may be 0/0 on the edge, and still have a limit.
        near = likelihood.natural(x)
        return {
            name: np.where(np.isnan(value), near[name], value) for name, value in values.items()
        }
    return values


def _inside_edges(x: Array, ends: Array) -> Array:
    """Step back from the edges by about a millionfold."""
    return np.asarray(x - 14 * ends)
