"""Where a profile crosses its cut-off. Every limit is a point at which that was seen to happen."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmmle.core.arrays import quietly
from pmmle.inference.profile import GIVE, ProfilePoint, Profiler
from pmmle.optimise.tolerances import FARTHEST

# A profile that is still low this many times its first step away never crosses.
_NEVER = 1e6
# The root of the deviance must be this near its cut-off.
_ACCURACY = 1e-4
_NEWTON_STEPS, _BRACKET_STEPS = 15, 150
# While bracketing, a spring gives by this share of the step.
_STIFF = 1e-2
# A limit is checked by climbs from this many other peaks.
_MOST_RIVALS = 5


class _Outside(NamedTuple):
    """A value past the cut-off, and the root of its deviance: NaN if it has none."""

    value: float
    root: float


@dataclass
class Limit:
    """The search for one limit: below or above the estimate, where the deviance is `wanted`².

    `highest` is the highest point that it met, which may belong to another peak.
    """

    profiler: Profiler
    side: float
    wanted: float
    highest: ProfilePoint = field(init=False)

    @quietly
    def find(self) -> float:
        """Return the limit; NaN if the likelihood became infinite on the way, or has no maximum."""
        self.highest = top = self.profiler.top
        # The interval spans every peak within the cut-off, so its limit lies past the outermost.
        rivals = [rival for rival in self.profiler.rival_tops if self._root(rival) < self.wanted]
        inside = max([top, *rivals], key=lambda peak: self.side * peak.values[0])
        if inside is top and top.frame is not None:
            limit, inside = self._newton()
            if limit is not None:
                if (higher := self._higher_at(limit, rivals[:_MOST_RIVALS])) is None:
                    return limit
                inside = higher
        limit = self._bracket(inside, [top, *rivals[:_MOST_RIVALS]])
        return top.values[0] if abs(limit - top.values[0]) < 1e-9 * self._first else limit

    @cached_property
    def _first(self) -> float:
        """The length of the first step."""
        return self.profiler.unit()

    def _root(self, rest: ProfilePoint) -> float:
        self.highest = max(self.highest, rest, key=lambda point: point.loglik)
        return float(np.sqrt(max(2 * (self.profiler.top.loglik - rest.loglik), 0.0)))

    def _newton(self) -> tuple[float | None, ProfilePoint]:
        """Run Newton's method on the root of the deviance. Also return the last point inside."""
        side, wanted, inside = self.side, self.wanted, self.profiler.top
        start, centre, outside = inside, inside.values[0], side * np.inf
        aim, give = centre + side * wanted * self._first, self._first
        for _ in range(_NEWTON_STEPS):
            gives = np.array([GIVE * give])
            rest = self.profiler.pull(start, aim - start.slopes * gives**2, gives)
            if rest is None or self._noise(rest) > 1e-4:
                break
            value, root, fall = rest.values[0], self._root(rest), -side * rest.slopes[0]
            # A spring that did not get its way has met the end of a range, or a jump.
            is_held = abs(value - aim) > give / 2 and rest.frame is None
            if is_held or fall <= 0 or root < _ACCURACY:
                break
            if abs(root - wanted) < _ACCURACY:
                return value + side * (wanted - root) * root / fall, inside
            inside, outside = (inside, value) if root > wanted else (rest, outside)
            gone = max(abs(inside.values[0] - centre), self._first)
            aim, start = value + side * min((wanted - root) * root / fall, 9 * gone), rest
            if not side * inside.values[0] < side * aim < side * outside:
                break
            give = min(max(abs(aim - value), root / fall / 10), root / fall)
        return None, inside

    def _bracket(self, inside: ProfilePoint, peaks: list[ProfilePoint]) -> float:
        """Step outwards until the profile is past its cut-off, then close in on the crossing."""
        side, wanted, step = self.side, self.wanted, self._first
        outside: _Outside | None = None
        for turn in range(_BRACKET_STEPS):
            here = inside.values[0]
            aim = here + side * step if outside is None else self._between(inside, outside, turn)
            is_tight = outside is not None and aim == outside.value
            rest = self._towards(inside, aim, abs(aim - here))
            if outside is None and rest and self._never_crosses(inside, rest):
                return self._end_of_range(inside)
            # Within a bracket, what looks like a spike is the jump that is being closed in on.
            root = self._root(rest) if rest else outside.root if outside else np.nan
            if abs(root - wanted) < _ACCURACY or (is_tight and not root < wanted):
                if (higher := self._higher_at(aim, [*peaks, *self._around(inside)])) is None:
                    limit = rest.values[0] if rest and not is_tight else here
                    return np.nan if np.isnan(root) else float(limit)
                inside, outside, peaks = higher, None, []
            elif not rest or not root < wanted:
                moved = rest is not None and side * (rest.values[0] - here) > 0
                outside = _Outside(rest.values[0] if rest and moved else aim, root)
            elif side * (rest.values[0] - here) < abs(aim - here) / 2:
                # The range ends here, or the data become impossible, unless the spring is too soft.
                inside, outside, step = rest, None, 1e-3 * abs(aim - here)
                value = float(rest.values[0])
                is_stiff = step < 1e-5 * min(abs(value) or np.inf, self._first)
                if is_stiff or value == self._end_of_range(rest):
                    return value
            else:
                growth = 10 if self._root(inside) > 0.99 * root else 3
                step = step * growth if outside is None else step / 4
                inside, outside = rest, None if is_tight else outside
        return np.nan

    def _between(self, inside: ProfilePoint, outside: _Outside, turn: int) -> float:
        """Choose where to look within a bracket; its far end, once it is tight.

        That end was reached in a long stride, and so is tried again from close by.
        """
        here, below = inside.values[0], self._root(inside)
        width = outside.value - here
        if abs(width) < 1e-5 * self._gone(here) + 1e-8 * self._first + 4 * abs(np.spacing(here)):
            return outside.value
        # Every third step is a halving, which a jump cannot slow down.
        is_secant = turn % 3 and outside.root < np.inf
        share = (self.wanted - below) / (outside.root - below) if is_secant else 0.5
        return float(here + width * np.clip(share, 0.01, 0.99))

    def _never_crosses(self, inside: ProfilePoint, further: ProfilePoint) -> bool:
        """Say whether the profile has levelled off far out, or drowns in rounding error."""
        root, noise = self._root(further), self._noise(further)
        is_level = root < min(1.01 * self._root(inside) + 1e-7, self.wanted)
        is_far = self._gone(further.values[0]) > _NEVER * self._first or noise > 1e-6
        return (is_level and is_far) or noise > 1e-2

    def _higher_at(self, value: float, starts: list[ProfilePoint]) -> ProfilePoint | None:
        """Return a point at `value` that is still within the cut-off, if any start leads to one."""
        for start in starts:
            if rest := self._towards(start, value, max(self._gone(value), self._first) / 10):
                # The spring stops a little short, by a distance along which the slope is known.
                there = replace(
                    rest, loglik=rest.loglik + rest.slopes[0] * (value - rest.values[0])
                )
                if self._root(there) < self.wanted - 20 * _ACCURACY:
                    return rest
        return None

    def _around(self, rest: ProfilePoint) -> list[ProfilePoint]:
        """Scatter starts around a point among kinks, where each corner may be a small peak."""
        axes, count = self.profiler.geometry.axes, 2 * self.profiler.geometry.kinked
        steps = np.random.default_rng(0).normal(size=(count, axes.shape[1])) @ axes.T
        return [replace(rest, x=rest.x + step) for step in [*steps, *-steps]]

    def _towards(self, start: ProfilePoint, aim: float, distance: float) -> ProfilePoint | None:
        give = _STIFF * max(distance, 1e-6 * self._first)
        return self.profiler.pull(start, np.array([aim]), np.array([give]))

    def _gone(self, value: float) -> float:
        return float(abs(value - self.profiler.top.values[0]))

    def _end_of_range(self, inside: ProfilePoint) -> float:
        """Return the farthest value that the element can take: a bound, or else infinity."""
        likelihood, [(name, index)] = self.profiler.likelihood, self.profiler.elements
        ways = np.sign(self.side * likelihood.element(inside.x, name, index)[1])
        far = ways * np.where(likelihood.space.bounded, FARTHEST, 1e50)
        end = float(likelihood.natural(np.where(ways == 0, inside.x, far))[name].flat[index])
        is_bound = abs(end) < 1e30 and self.side * (end - inside.values[0]) >= 0
        return round(end, 30) if is_bound else self.side * np.inf

    def _noise(self, rest: ProfilePoint) -> float:
        """Return the rounding error that a growing shape has added since the estimate."""
        return self.profiler.likelihood.cancellation(rest.x) - self._own_noise

    @cached_property
    def _own_noise(self) -> float:
        return 3 * self.profiler.likelihood.cancellation(self.profiler.geometry.x)
