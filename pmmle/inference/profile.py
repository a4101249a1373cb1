"""Profile likelihoods of any element, be it a parameter, a simplex's share or a derived value.

A spring pulls the element towards a target. Wherever the maximum then comes to rest is exactly a
point of the profile, and the spring's force is the profile's slope there. So no constraint has to
be solved, and edges, ridges and walls are met by the maximiser that met them in the fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.objective import Objective
from pmmle.inference.examination import natural_at_edges
from pmmle.inference.geometry import Geometry
from pmmle.inference.likelihood import Likelihood, WithRows
from pmmle.optimise.escapes import walk
from pmmle.optimise.maximiser import Effort, Frame, maximise, quick_climb
from pmmle.optimise.steps import Point, bfgs, visit

type Element = tuple[str, int]

# A spring's give, as a share of the scale on which the profile changes.
GIVE = 0.1


@dataclass(frozen=True)
class ProfilePoint:
    """A point of a profile: the elements' values, the log-likelihood and its slopes in them."""

    x: Array
    values: Array
    loglik: float
    slopes: Array
    frame: Frame | None


class _Penalised(Objective):
    def __init__(
        self, likelihood: Likelihood, elements: Sequence[Element], targets: Array, give: Array
    ) -> None:
        self.likelihood, self.elements, self.space = likelihood, elements, likelihood.space
        self.targets, self.give = targets, give

    def read(self, x: Array) -> tuple[Array, Array]:
        """Return the elements' values and their gradients, one in each row."""
        pairs = [self.likelihood.element(x, *element) for element in self.elements]
        return np.array([value for value, _ in pairs]), np.array([row for _, row in pairs])

    def strain(self, values: Array) -> Array:
        return np.asarray((values - self.targets) / self.give)

    def axes(self, x: Array, own: Array) -> Array:
        """Shorten the likelihood's `own` axes by as much as the springs stiffen them."""
        stiff = np.nan_to_num(self.read(x)[1] / self.give[:, None] @ own)
        _, stretches, turn = np.linalg.svd(stiff, full_matrices=False)
        return np.asarray(own + own @ turn.T * (1 / np.sqrt(1 + stretches**2) - 1) @ turn)

    def value(self, x: Array) -> float:
        return self.likelihood.value(x) - float(np.sum(self.strain(self.read(x)[0]) ** 2)) / 2

    def gradient(self, x: Array) -> tuple[float, Array]:
        (value, gradient), (values, rows) = self.likelihood.gradient(x), self.read(x)
        strain = self.strain(values)
        return value - strain @ strain / 2, gradient - strain / self.give @ rows

    def information(self, x: Array, directions: Array) -> Array | None:
        own = self.likelihood.information(x, directions)
        if own is None:
            return None
        values, rows = self.read(x)
        force, stiff = self.strain(values) / self.give, rows / self.give[:, None]
        total = own + stiff.T @ (stiff @ directions)
        for index in np.flatnonzero(directions[rows.any(axis=0)].any(axis=0)):
            way = directions[:, index]
            step = 1e-5 / np.abs(way[self.space.bounded]).max(initial=1.0)
            total[:, index] += force @ (self.read(x + step * way)[1] - rows) / step
        return np.asarray(total)


@dataclass(frozen=True)
class Profiler:
    """Walks the profile of one or two elements, each point starting from a neighbour.

    `rivals` are the coordinates of other high peaks, whose slopes may take the profile over.
    """

    likelihood: Likelihood
    geometry: Geometry
    elements: Sequence[Element]
    rivals: Sequence[Array] = ()

    @cached_property
    def top(self) -> ProfilePoint:
        x, slopes = self.geometry.x, np.zeros(len(self.elements))
        return ProfilePoint(
            x, self._values(x, self.geometry.ends), self.geometry.value, slopes, self.geometry.frame
        )

    @cached_property
    def rival_tops(self) -> list[ProfilePoint]:
        top, still = self.top, np.zeros(self.likelihood.space.size)
        return [
            ProfilePoint(x, self._values(x, still), self.likelihood.value(x), top.slopes, None)
            for x in self.rivals
        ]

    def _values(self, x: Array, ends: Array) -> Array:
        natural = natural_at_edges(self.likelihood, x, ends)
        return np.array([natural[name].flat[index] for name, index in self.elements], dtype=float)

    def pull(self, start: ProfilePoint, targets: Array, give: Array) -> ProfilePoint | None:
        """Let the springs move the maximum from `start`. None means that it met a spike."""
        penalised = _Penalised(self.likelihood, self.elements, targets, give)
        x, frame = self._predict(penalised, start)
        if frame and (point := quick_climb(penalised, x, frame)):
            x, ends, frame = point.x, frame.ends, start.frame
        elif self.geometry.kinked:
            x, ends = self._along_kinks(penalised, x).x, np.zeros(len(x))
        else:
            climb = maximise(penalised, x, Effort(iterations=60), self.geometry.scale)
            if climb.outcome == "unbounded":
                return None
            x, ends, frame = climb.x, climb.ends, climb.frame()
        values = self._values(x, ends) if ends.any() else penalised.read(x)[0]
        return ProfilePoint(
            x, values, self.likelihood.value(x), penalised.strain(values) / give, frame
        )

    def _along_kinks(self, penalised: _Penalised, x: Array) -> Point:
        """Climb by BFGS, begun afresh until it gains no more. A kink has no use for Hessians."""
        here, axes = visit(penalised, x), self.geometry.axes
        for _ in range(8):
            before = here.value
            here = bfgs(
                penalised, here, penalised.axes(here.x, axes), 50 + 30 * len(x), enough=1e-7
            )[0]
            if here.value < before + 1e-5:
                break
        return here

    def _predict(self, penalised: _Penalised, start: ProfilePoint) -> tuple[Array, Frame | None]:
        """Let the quadratic picture suggest where to start, and axes that include the springs."""
        if start.frame is None:
            return start.x, None
        (values, rows), axes = penalised.read(start.x), penalised.axes(start.x, start.frame.axes)
        force = -penalised.strain(values) / penalised.give + start.slopes
        guess = axes @ (force @ rows @ axes)
        guess /= np.abs(guess[penalised.space.bounded] / 4).max(initial=1.0)
        tried = (visit(penalised, start.x + share * guess) for share in (1.0, 0.3, 0.0))
        return max(tried, key=lambda point: point.value).x, replace(start.frame, axes=axes)

    def reach(self, start: ProfilePoint, values: Array, unit: Array) -> ProfilePoint | None:
        """Return the point of the profile at exactly `values`."""
        give, rest = GIVE * unit / 3, start
        for _ in range(8):
            found = self.pull(rest, values - rest.slopes * give**2, give)
            if found is None:
                return None
            rest, miss = found, values - found.values
            if (np.abs(miss) < 2e-3 * unit).all():
                return replace(rest, values=values, loglik=rest.loglik + rest.slopes @ miss)
        # The springs could not get there: the values are impossible, or all but.
        return replace(start, values=values, loglik=-np.inf)

    def unit(self) -> float:
        """Guess how far the one element must move for the profile to fall by a half."""
        geometry, [element] = self.geometry, self.elements
        value, row = self.likelihood.element(geometry.x, *element)
        guess = np.linalg.norm(row @ np.hstack([np.nan_to_num(geometry.axes), geometry.walls]))
        loose = np.linalg.norm(row @ np.hstack([geometry.level, geometry.running]))
        if loose > 1e-4 * np.linalg.norm(row @ geometry.inside):
            # A first step that is too long costs a few halvings. One far too short finds no limit.
            size = max(abs(value), 1e-3 * min(float(loose), 1.0))
            return float(max(min(loose, size), 0.1 * size))
        if (row * geometry.ends).any():
            index = int(np.abs(row * geometry.ends).argmax())
            here = Point(geometry.x, geometry.value)
            if inward := walk(self.likelihood, here, index, -geometry.ends[index], 0.1):
                guess = max(guess, abs(self.likelihood.element(inward.x, *element)[0] - value))
        return float(guess or abs(value) or 1.0)

    def rests_on_data(self) -> bool:
        """Say whether the one element is held by nothing but an edge that the data set."""
        geometry, [element] = self.geometry, self.elements
        row = self.likelihood.element(geometry.x, *element)[1]
        walls = geometry.walls[:, row @ geometry.walls != 0]
        if np.linalg.norm(row @ geometry.inside) > 1e-6 * np.linalg.norm(row @ walls):
            return False
        beyond = (geometry.x + side * wall for wall in walls.T for side in (-1e-3, 1e-3))
        rows = self.likelihood
        return isinstance(rows, WithRows) and any(map(rows.is_edge_of_data, beyond))
