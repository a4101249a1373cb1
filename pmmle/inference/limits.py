"""Where a profile crosses its cut-off. Every limit is a point at which that was seen to happen."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pmmle.inference.profile import GIVE, Profiler, Rest
from pmmle.inference.steps import FARTHEST

# A profile that is still low this many times its first step away never crosses.
_NEVER = 1e6
# The root of the deviance must be this near its cut-off.
_ACCURACY = 1e-4
_NEWTON_STEPS, _BRACKET_STEPS = 15, 150
# While bracketing, a spring gives by this share of the step.
_STIFF = 1e-2


@dataclass
class Limit:
    """The search for one limit: below or above the estimate, where the deviance is `wanted`².

    `highest` is the highest point that it met, which may belong to another peak.
    """

    profiler: Profiler
    side: float
    wanted: float
    highest: Rest = field(init=False)

    @np.errstate(all="ignore")
    def find(self) -> float:
        """Return the limit; NaN if the likelihood became infinite on the way, or has no maximum."""
        self.highest = top = self.profiler.top
        # The interval spans every peak within the cut-off, so its limit lies past the outermost.
        peaks = [top, *(rival for rival in self._rivals if self._root(rival) < self.wanted)]
        inside = max(peaks, key=lambda peak: self.side * peak.values[0])
        if inside is top and top.frame is not None:
            limit, inside = self._newton()
            if limit is not None:
                rests = (self._towards(peak, limit, _STIFF * self._first) for peak in peaks[1:])
                higher = (r for r in rests if r and self._root(r) < self.wanted - 10 * _ACCURACY)
                if (inside := next(higher, top)) is top:
                    return limit
        limit = self._bracket(inside, peaks)
        return top.values[0] if abs(limit - top.values[0]) < 1e-9 * self._first else limit

    @property
    def _rivals(self) -> list[Rest]:
        return self.profiler.rival_tops

    @cached_property
    def _first(self) -> float:
        return self.profiler.unit()

    def _root(self, rest: Rest) -> float:
        self.highest = max(self.highest, rest, key=lambda point: point.loglik)
        return float(np.sqrt(max(2 * (self.profiler.top.loglik - rest.loglik), 0.0)))

    def _newton(self) -> tuple[float | None, Rest]:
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
            if (
                fall <= 0
                or root < _ACCURACY
                or (abs(value - aim) > give / 2 and rest.frame is None)
            ):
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

    def _around(self, rest: Rest) -> list[Rest]:
        """Scatter starts around a point among kinks, where each corner may be a small peak."""
        terrain = self.profiler.terrain
        steps = (
            np.random.default_rng(0).normal(size=(2, terrain.axes.shape[1]))
            if terrain.kinked
            else []
        )
        return [
            replace(rest, x=rest.x + side * terrain.axes @ step)
            for step in steps
            for side in (-1, 1)
        ]

    def _towards(self, start: Rest, aim: float, give: float) -> Rest | None:
        return self.profiler.pull(start, np.array([aim]), np.array([give]))

    def _bracket(self, inside: Rest, peaks: list[Rest]) -> float:
        """Step outwards until the profile is past its cut-off, then close in on the crossing."""
        side, wanted, centre = self.side, self.wanted, self.profiler.top.values[0]
        step, outside, above, before = self._first, None, np.nan, 0.0
        for turn in range(_BRACKET_STEPS):
            here, below = inside.values[0], self._root(inside)
            gone, aim, is_tight = abs(here - centre), here + side * step, False
            if outside is not None:
                width = abs(outside - here)
                is_tight = width < 1e-6 * gone + 1e-9 * self._first + 4 * abs(np.spacing(here))
                # Every third step is a halving, which a jump cannot slow down.
                share = (wanted - below) / (above - below) if turn % 3 and above < np.inf else 0.5
                # The far side was reached in a long stride, so it is tried again from close by.
                aim = outside if is_tight else here + side * width * np.clip(share, 0.01, 0.99)
            elif gone > _NEVER * self._first and below <= 1.1 * before + 1e-7:
                return self._end_of_range(inside)
            give = _STIFF * max(abs(aim - here), 1e-6 * self._first)
            rest = self._towards(inside, aim, give)
            root = self._root(rest) if rest else np.nan
            # Noise ends a profile that has levelled off, or that it drowns.
            if (
                outside is None
                and rest
                and self._noise(rest) > (1e-6 if root < 1.01 * below else 1e-2)
            ):
                return self._end_of_range(inside)
            if abs(root - wanted) < _ACCURACY or (is_tight and not root < wanted):
                # Before this counts as the limit, no other peak's slope may be higher here.
                others = (
                    self._towards(peak, aim, _STIFF * max(gone, step))
                    for peak in [*peaks, *self._around(inside)]
                )
                higher = (r for r in others if r and self._root(r) < wanted - 10 * _ACCURACY)
                other = next((r for r in higher if side * (r.values[0] - aim) > -1e-3 * gone), None)
                if other is None:
                    return float(here if is_tight else rest.values[0]) if rest else np.nan
                inside, outside, peaks = other, None, []
            elif not rest or not root < wanted:
                reached = rest.values[0] if rest else aim
                outside, above = reached if side * (reached - here) > 0 else aim, root
            elif side * (rest.values[0] - here) < abs(aim - here) / 2:
                # The range ends here, or the data become impossible, unless the spring is too soft.
                value, step = float(rest.values[0]), 1e-3 * abs(aim - here)
                if value == self._end_of_range(rest) or step < 1e-5 * min(
                    abs(value) or np.inf, self._first
                ):
                    return value
                inside, outside = rest, None
            else:
                step = step * (10 if below > 0.99 * root else 3) if outside is None else step / 4
                inside, outside, before = rest, None if is_tight else outside, below
        return np.nan

    def _end_of_range(self, inside: Rest) -> float:
        """Return the farthest value that the element can take: a bound, or else infinity."""
        likelihood, [(name, index)] = self.profiler.likelihood, self.profiler.elements
        ways = np.sign(self.side * likelihood.element(inside.x, name, index)[1])
        far = ways * np.where(likelihood.space.bounded, FARTHEST, 1e50)
        end = float(likelihood.natural(np.where(ways == 0, inside.x, far))[name].flat[index])
        is_bound = abs(end) < 1e30 and self.side * (end - inside.values[0]) >= 0
        return round(end, 30) if is_bound else self.side * np.inf

    def _noise(self, rest: Rest) -> float:
        """Return the rounding error that a growing shape has added since the estimate."""
        return self.profiler.likelihood.cancellation(rest.x) - self._own_noise

    @cached_property
    def _own_noise(self) -> float:
        return 3 * self.profiler.likelihood.cancellation(self.profiler.terrain.x)
