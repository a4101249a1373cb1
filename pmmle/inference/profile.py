"""Profile likelihoods of any element, be it a parameter, a simplex's share or a derived value.

A spring pulls the element towards a target. Wherever the maximum then comes to rest is exactly a
point of the profile, and the spring's force is the profile's slope there. So no constraint has to
be solved, and edges, ridges and walls are met by the maximiser that met them in the fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pmmle.inference.curvature import blur
from pmmle.inference.maximiser import Effort, Frame, maximise, quick_climb
from pmmle.inference.probes import jitter, walk
from pmmle.inference.steps import Point, rounding, visit
from pmmle.inference.terrain import Terrain
from pmmle.inference.verdict import natural_at_edges
from pmmle.likelihood import Array, Likelihood, Objective

type Element = tuple[str, int]

# A spring's give, as a share of the scale on which the profile changes.
_GIVE = 0.1
# A profile that is still low this many times its first step away never crosses.
_NEVER = 1e7


@dataclass(frozen=True)
class Rest:
    """A point of a profile: the elements' values, the log-likelihood and its slopes in them."""

    x: Array
    values: Array
    loglik: float
    slopes: Array
    frame: Frame | None


class _Sprung(Objective):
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
    """Walks the profile of one or two elements, each point starting from a neighbour."""

    likelihood: Likelihood
    terrain: Terrain
    elements: Sequence[Element]

    @cached_property
    def top(self) -> Rest:
        x, slopes = self.terrain.x, np.zeros(len(self.elements))
        return Rest(
            x, self._values(x, self.terrain.ends), self.terrain.value, slopes, self.terrain.frame
        )

    def _values(self, x: Array, ends: Array) -> Array:
        natural = natural_at_edges(self.likelihood, x, ends)
        return np.array([natural[name].flat[index] for name, index in self.elements], dtype=float)

    def pull(self, start: Rest, targets: Array, give: Array) -> Rest | None:
        """Let the springs move the maximum from `start`. None means that it met a spike."""
        sprung = _Sprung(self.likelihood, self.elements, targets, give)
        x, frame = self._predict(sprung, start)
        if frame and (point := quick_climb(sprung, x, frame)):
            x, ends, frame = point.x, frame.ends, start.frame
        else:
            summit = maximise(sprung, x, Effort(iterations=60), self.terrain.scale)
            if summit.outcome == "unbounded":
                return None
            x, ends, frame = summit.x, summit.ends, summit.frame()
        values = self._values(x, ends) if ends.any() else sprung.read(x)[0]
        return Rest(x, values, self.likelihood.value(x), sprung.strain(values) / give, frame)

    def _predict(self, sprung: _Sprung, start: Rest) -> tuple[Array, Frame | None]:
        """Let the quadratic picture suggest where to start, and axes that include the springs."""
        if start.frame is None:
            return start.x, None
        values, rows = sprung.read(start.x)
        axes, stiff = (
            start.frame.axes,
            np.nan_to_num(rows / sprung.give[:, None] @ start.frame.axes),
        )
        _, stretches, turn = np.linalg.svd(stiff, full_matrices=False)
        axes = axes + axes @ turn.T * (1 / np.sqrt(1 + stretches**2) - 1) @ turn
        force = -sprung.strain(values) / sprung.give + start.slopes
        guess = axes @ (force @ rows @ axes)
        guess /= np.abs(guess[sprung.space.bounded] / 4).max(initial=1.0)
        tried = (visit(sprung, start.x + share * guess) for share in (1.0, 0.3, 0.0))
        return max(tried, key=lambda point: point.value).x, replace(start.frame, axes=axes)

    def reach(self, start: Rest, values: Array, unit: Array) -> Rest | None:
        """Return the point of the profile at exactly `values`."""
        give, rest = _GIVE * unit / 3, start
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
        terrain, [element] = self.terrain, self.elements
        value, row = self.likelihood.element(terrain.x, *element)
        guess = np.linalg.norm(row @ np.hstack([np.nan_to_num(terrain.axes), terrain.walls]))
        loose = np.linalg.norm(row @ np.hstack([terrain.level, terrain.running]))
        if loose > 1e-4 * np.linalg.norm(row @ terrain.inside):
            return float(max(min(loose, abs(value) or loose), 0.1 * abs(value)))
        if (row * terrain.ends).any():
            index = int(np.abs(row * terrain.ends).argmax())
            here = Point(terrain.x, terrain.value)
            if inward := walk(self.likelihood, here, index, -terrain.ends[index], 0.1):
                guess = max(guess, abs(self.likelihood.element(inward.x, *element)[0] - value))
        return float(guess or abs(value) or 1.0)

    def limit(self, side: float, wanted: float) -> tuple[float, Rest]:
        """Find where the root of the deviance reaches `wanted`, below or above the estimate.

        Also returns the highest point met on the way.
        """
        with np.errstate(all="ignore"):
            return self._limit(side, wanted)

    def _limit(self, side: float, wanted: float) -> tuple[float, Rest]:
        """Run Newton's method on the root of the deviance, kept within a bracket."""
        top = best = inside = start = self.top
        centre, first = top.values[0], self.unit()
        aim, give, outside, error = centre + side * wanted * first, first, side * np.inf, np.inf
        for _ in range(80):
            gives = np.array([_GIVE * give])
            rest = self.pull(start, aim - start.slopes * gives**2, gives)
            if rest is None:
                return np.nan, best
            if np.isinf(outside) and self._is_noise(rest):
                return side * np.inf, best
            best = max(best, rest, key=lambda point: point.loglik)
            value, fall = rest.values[0], -side * rest.slopes[0]
            root = np.sqrt(max(2 * (top.loglik - rest.loglik), 0.0))
            # At the end of the element's range, the force is that of the constraint.
            pinned = abs(value - aim) > give / 2 and self._is_at_end(rest)
            unit = root / fall if fall > 0 and root > 1e-4 and not pinned else np.inf
            if abs(root - wanted) < 1e-4 and np.isfinite(unit):
                return value + side * (wanted - root) * unit, best
            if root > wanted:
                outside = value
            elif pinned and side * (aim - value) > 0:
                return value, best
            else:
                inside = rest

            here = inside.values[0]
            gone, width = max(abs(here - centre), first), abs(outside - here)
            if gone > _NEVER * first and np.isinf(outside):
                return side * np.inf, best
            if width <= 4 * abs(np.spacing(here)) + 1e-9 * min(abs(here), abs(here - centre)):
                return here, best
            aim, start = value + side * min((wanted - root) * unit, 9 * gone), rest
            slow = np.isfinite(width) and abs(root - wanted) > 0.7 * error
            if slow or not side * here < side * aim < side * outside:
                aim, start, unit = here + side * min(width / 2, gone), inside, width
            error = abs(root - wanted)
            give = min(
                max(abs(aim - start.values[0]), unit / 10 if unit < np.inf else 0), width, unit
            )
        return np.nan, best

    def _is_noise(self, rest: Rest) -> bool:
        """Say whether a shape has grown so large that its gamma functions cancel."""
        grown = (rest.x > np.maximum(self.terrain.x + 1, 14)) & self.likelihood.space.scales
        if not grown.any():
            return False
        noise = jitter(self.likelihood, Point(rest.x, rest.loglik))
        return noise > 1e-6 + 100 * (
            blur(self.terrain.x, self.terrain.scale) + rounding(rest.loglik)
        )

    def _is_at_end(self, rest: Rest) -> bool:
        """Say whether the element cannot go further the way that the spring pulls it."""
        give = np.abs(1 / rest.slopes) / 3
        further = self.pull(rest, rest.values - 3 * rest.slopes * give**2, give)
        return further is None or bool(
            np.abs(further.values - rest.values)
            <= 4 * np.abs(np.spacing(rest.values)) + 1e-7 * give
        )
