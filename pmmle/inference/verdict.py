"""What a peak is worth: a status for every element, and standard errors where they are valid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmmle.inference.elements import Elements
from pmmle.inference.maximiser import Summit, maximise
from pmmle.inference.terrain import Terrain, survey
from pmmle.likelihood import (
    BOUNDARY,
    FIXED,
    OK,
    STATUS_DTYPE,
    UNBOUNDED,
    UNIDENTIFIED,
    Array,
    Likelihood,
    Peak,
    Values,
    Verdict,
)

# Tangents are taken a few directions at a time, so that per-row variables fit in memory.
_CELLS_AT_ONCE = 4_000_000
# An element depends on a direction that holds this share of its whole sensitivity.
_DEPENDS = 1e-4


@dataclass(frozen=True)
class Examination:
    """The terrain around a peak, carried over to the natural scale."""

    likelihood: Likelihood
    peak: Peak
    shape: Terrain

    @cached_property
    def verdict(self) -> Verdict:
        terrain = self.shape
        status = {
            name: np.full(np.shape(v), OK, STATUS_DTYPE) for name, v in self.peak.params.items()
        }
        spread = self._lengths(terrain.axes)
        if not terrain.regular:
            self._mark(status)
        for name, constant in self.likelihood.constants().items():
            status[name][constant] = FIXED
        valid = terrain.converged or terrain.finite_limit
        se = {name: np.where(valid & (status[name] == OK), spread[name], np.nan) for name in status}
        converged = terrain.converged and terrain.value - self.peak.loglik < 1e-4
        return Verdict(status, se, converged)

    def _mark(self, status: Values) -> None:
        """Give each element the status of the worst kind of direction that moves it."""
        terrain, x = self.shape, self.shape.x
        inside = self._lengths(terrain.inside)
        level, running = self._lengths(terrain.level), self._lengths(terrain.running)
        walls, edges = self._lengths(terrain.walls), self._lengths(terrain.edges)
        at_edge = natural_at_edges(self.likelihood, x, terrain.ends)
        near_edge = self.likelihood.natural(_inside_edges(x, terrain.ends))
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

    def spread(self, root: Array, status: Values) -> Values:
        """Return the standard errors that follow from a covariance ``root @ root.T``."""
        lengths = self._lengths(root)
        return {
            name: np.where(np.isnan(self.verdict.se[name]), np.nan, lengths[name])
            for name in status
        }

    def slopes(self, directions: Array, chosen: Elements) -> Array:
        """Return the derivatives of the chosen elements along `directions`."""
        parts = [chosen.pick(tangents, trailing=1) for tangents in self._tangents(directions)]
        return np.hstack([np.empty((len(chosen.labels), 0)), *parts])

    def _lengths(self, directions: Array) -> Values:
        squares = {name: np.zeros(np.shape(value)) for name, value in self.peak.params.items()}
        for tangents in self._tangents(directions):
            for name in squares:
                squares[name] = squares[name] + np.square(tangents[name]).sum(axis=-1)
        return {name: np.sqrt(total) for name, total in squares.items()}

    def _tangents(self, directions: Array) -> Iterator[Values]:
        cells = sum(np.size(value) for value in self.peak.params.values())
        width = max(1, _CELLS_AT_ONCE // cells)
        for first in range(0, directions.shape[1], width):
            yield self.likelihood.tangents(self.shape.x, directions[:, first : first + width])


def examine(likelihood: Likelihood, peak: Peak) -> Examination:
    """Survey the peak, whichever solver found it."""
    summit: Summit = peak.shape or maximise(likelihood, likelihood.coordinates(peak.params))
    with np.errstate(all="ignore"):
        examination = Examination(likelihood, peak, survey(likelihood, summit))
        _ = examination.verdict
    return examination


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
