"""The climb from one start to a point that has been checked, not merely reached."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.objective import Objective, Space
from pmmle.optimise.curvature import Curvature, blur, measure
from pmmle.optimise.escapes import (
    escape,
    jitter,
    jump_to_edges,
    noticeable,
    rose_into_rounding,
    settle_inert,
)
from pmmle.optimise.nonsmooth import climb_nonsmooth, obstacles, poles, units
from pmmle.optimise.steps import (
    Point,
    bfgs,
    damped_step,
    fine_step,
    is_just_under,
    quasi_newton,
    rounding,
    visit,
)
from pmmle.optimise.tolerances import ARRIVED, CLOSE, EXACT_FIT, FARTHEST, SAME_HEIGHT

# Drift is judged over this many iterations.
_WINDOW = 12
# Of a climb that failed, at most this many coordinates are tested for an infinite density.
_MOST_SUSPECTS = 20
# Polishing ends at this share of the distance at which it began to count as close.
_POLISHED = 1e-5
# A distance that polishing leaves is no rounding error if it is larger than this.
_SLIDING = 1e-10


@dataclass(frozen=True)
class Frame:
    """What one maximum teaches about a like problem: axes a standard error long, and its edges."""

    axes: Array
    scale: Array
    ends: Array


@dataclass(frozen=True)
class Climb:
    """Where a climb ended, and what it learned there.

    Attributes
    ----------
    outcome : {"converged", "stopped", "unbounded", "drifting", "known"}
        ``"unbounded"`` means that the likelihood itself runs to infinity, and ``"drifting"`` that
        the parameters do, along a valley that keeps rising ever more slowly.
    ends : array
        -1 or +1 for inert coordinates whose likelihood rises all the way to that end.
    walled, kinked : boolean arrays
        Coordinates that rest against impossible values, or on a corner.
    origin : array
        Where the climb began or, if it drifts, where it was a little while ago.
    flat : tuple of pairs of arrays
        If the maximum is a flat top, the two ends of each way across it.
    infinite, blamed : boolean arrays or False
        The coordinates of a factor of the likelihood that is infinite, and those that make it so.
    """

    x: Array
    value: float
    gradient: Array
    curvature: Curvature
    outcome: str
    ends: Array
    walled: Array
    kinked: Array
    path: Array
    origin: Array
    flat: tuple[tuple[Array, Array], ...] = ()
    infinite: Array | np.bool = np.False_
    blamed: Array | np.bool = np.False_

    @property
    def is_rough(self) -> bool:
        return bool((self.walled | self.kinked).any())

    @property
    def doubt(self) -> float:
        """How far the top may lie above `value`: by rounding, or by what inert logs could add."""
        curvature = self.curvature
        unclaimed = (
            1e-4 if self.outcome == "drifting" else np.abs(self.gradient[curvature.inert]).sum()
        )
        return float(unclaimed + 10 * (blur(self.x, curvature.scale) + rounding(self.value)))

    def frame(self) -> Frame | None:
        """Return the frame of the maximum, unless it is not a smooth one."""
        curvature = self.curvature
        if self.outcome != "converged" or self.is_rough:
            return None
        # Beside a ridge, a faint curvature is more likely false than real.
        curved = curvature.strengths > (1e-6 if (curvature.strengths < 1e-12).any() else 0)
        axes = curvature.directions[:, curved] / np.sqrt(curvature.strengths[curved])
        return Frame(axes, curvature.scale, self.ends)

    def basis(self, space: Space) -> Array:
        """Return axes for climbs from elsewhere: about a standard error long, and all of them."""
        curvature, bounded = self.curvature, space.bounded
        # Where the likelihood is level or runs off, a coordinate's own size is the better unit.
        unit = np.minimum(curvature.scale, np.where(bounded, 1.0, 1 + np.abs(self.x)))
        if self.outcome != "converged" or (curvature.strengths <= 0).any():
            return np.diag(unit)
        axes = curvature.directions / np.sqrt(curvature.sizes)
        axes = axes / np.abs(axes[bounded]).max(axis=0, initial=1.0)
        if (curvature.strengths < 1e-12).any() or (np.abs(axes) > 1e6 * unit[:, None]).any():
            return np.diag(unit)
        return np.hstack([axes, np.diag(unit)[:, ~axes.any(axis=1)]])


@dataclass(frozen=True)
class Effort:
    """How to climb.

    Attributes
    ----------
    lean : bool
        Whether Hessians are dear, so that L-BFGS should do the travelling.
    far : bool
        Whether to search level directions for higher ground.
    close : float
        See `CLOSE`. With many rows the curvature varies slowly, and this may be larger.
    rival : float
        The height of a known peak. A climb that is too slow ever to pass it gives up.
    heights : sequence of float
        Those of all known peaks. A climb that levels off just under one ends there, as "known".
    held : boolean array, optional
        Coordinates that stay where they start.
    """

    iterations: int = 400
    lean: bool = False
    far: bool = False
    close: float = CLOSE
    rival: float = -np.inf
    heights: Sequence[float] = ()
    held: Array | None = None


def maximise(
    objective: Objective, x: Array, effort: Effort = Effort(), scale: Array | None = None
) -> Climb:
    """Climb from `x`, which must be possible, to the nearest maximum. `scale` is a hint."""
    with np.errstate(all="ignore"):
        return _Ascent(objective, x, effort, scale).run()


def quick_climb(objective: Objective, x: Array, frame: Frame | None) -> Point | None:
    """Climb with no Hessian, in the `frame` of a like problem. None means that it takes more."""
    if frame is None:
        return None
    with np.errstate(all="ignore"):
        start = visit(objective, x)
        if start.value == -np.inf:
            return None
        point, arrived = bfgs(objective, start, frame.axes, 30, ARRIVED, blur(x, frame.scale))
        # A log or logit that moved far may be sliding to an edge, which takes a full climb.
        if not arrived or (np.abs(point.x - x)[objective.space.bounded] > 4).any():
            return None
        if frame.axes.shape[1] == objective.space.dimension:
            return point
        # The axes leave out ridges and edges, along which there must still be nothing to gain.
        gradient = objective.gradient(point.x)[1]
    content = (np.abs(gradient * frame.scale) < 1e-4).all() and (gradient * frame.ends >= 0).all()
    return point if content else None


class Counted(Objective):
    """Counts evaluations, a measure of work that does not depend on the machine."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.space, self.is_dear = objective, objective.space, objective.is_dear
        self.calls = self.gradients = 0

    def value(self, x: Array) -> float:
        self.calls += 1
        return self.objective.value(x)

    def gradient(self, x: Array) -> tuple[float, Array]:
        self.calls, self.gradients = self.calls + 2, self.gradients + 1
        return self.objective.gradient(x)

    def information(self, x: Array, directions: Array) -> Array | None:
        self.calls += 4 + directions.shape[1] // 4
        return self.objective.information(x, directions)

    def cancellation(self, x: Array) -> float:
        return self.objective.cancellation(x)


class _Ascent:
    def __init__(self, objective: Objective, x: Array, effort: Effort, scale: Array | None) -> None:
        self.objective, self.effort, self.origin = objective, effort, x
        self.here = visit(objective, x)
        self.scale = np.where(x == 0, 1.0, np.abs(x)) if scale is None else scale
        self.damping = 1.0 if scale is None else 0.0
        self.ends = np.zeros(len(x))
        self.walled = self.kinked = np.zeros(len(x), dtype=bool)
        self.path = [self.here.value]
        self.trail = deque([x], maxlen=_WINDOW + 1)
        self.nonsmooth_at = -np.inf

    def run(self) -> Climb:
        if self.effort.lean:
            self.here = quasi_newton(self.objective, self.here, None)
        outcome = None
        while outcome is None:
            self.look()
            outcome = self.give_up() if self.hopeless() else self.move()
            self.path.append(self.here.value)
            self.trail.append(self.here.x)
            if outcome in (None, "stopped") and self.path[-1] - self.path[-2] < SAME_HEIGHT:
                outcome = "known" if is_just_under(self.path[-1], self.effort.heights) else outcome
        if (infinite := self.poles(outcome)).any():
            outcome, self.walled = "unbounded", infinite
        if rose_into_rounding(self.objective, self.here):
            outcome = "unbounded"
        if outcome == "drifting":
            self.ends = settle_inert(self.objective, self.here, self.gradient, self.curvature)[1]
        return Climb(
            *(self.here.x, self.here.value, self.gradient, self.curvature, outcome),
            *(self.ends, self.walled, self.kinked, np.array(self.path), self.origin),
        )

    def poles(self, outcome: str) -> Array:
        suspects = self.walled | (self.curvature.inert & (np.abs(self.gradient) > 1e-2))
        if outcome in ("stopped", "unbounded") and len(suspects) <= _MOST_SUSPECTS:
            suspects = self.movable()
        return poles(self.objective, self.here, self.gradient, suspects)

    def movable(self) -> Array:
        movable = self.objective.space.movable(self.here.x)
        return movable if self.effort.held is None else movable & ~self.effort.held

    def look(self) -> None:
        x = self.here.x
        value, gradient = self.objective.gradient(x)
        self.gradient = np.nan_to_num(gradient, posinf=0.0, neginf=0.0)
        self.free = self.movable() & ~self.walled & ~self.kinked
        self.curvature = measure(self.objective, x, value, self.gradient, self.free, self.scale)
        self.scale = self.curvature.scale

    def move(self) -> str | None:
        """Take one step, and return the outcome if it was the last."""
        objective, here, gradient, curvature = (
            self.objective,
            self.here,
            self.gradient,
            self.curvature,
        )
        if self.at_the_limit():
            return "unbounded"
        distance = curvature.distance(gradient)
        if distance < self.effort.close:
            edge = jump_to_edges(objective, here, gradient, curvature)
            if edge.value < here.value + noticeable(here.value):
                return self.finish()
            self.here = edge
            return None
        if self.drifting(_WINDOW):
            return "drifting"
        if distance < min(1e3 * (noticeable(here.value) + blur(here.x, self.scale)), 0.1) and (
            fine := fine_step(objective, here, gradient, curvature, 0.9)
        ):
            self.here = fine[0]
        elif not self.crawling() and (
            step := damped_step(objective, here, gradient, curvature, self.damping)
        ):
            self.here, self.damping = step
            if self.effort.lean and distance > 1:
                self.here = quasi_newton(objective, self.here, curvature)
        else:
            return self.stall(distance)
        if distance < 1:
            self.here = jump_to_edges(objective, self.here, gradient, curvature)
        return None

    def hopeless(self) -> bool:
        path, effort = self.path, self.effort
        outrun = len(path) > 12 and effort.rival > path[-1] + 1 + 30 * (path[-1] - path[-7])
        return outrun or len(path) > effort.iterations

    def at_the_limit(self) -> bool:
        x = self.here.x
        far_out = self.objective.space.bounded & (np.abs(x) >= FARTHEST)
        return bool((far_out & (self.gradient * np.sign(x) > 0.1)).any())

    def drifting(self, window: int, stalled: bool = False) -> bool:
        """Say whether a parameter keeps growing by large factors for ever smaller gains."""
        if len(self.trail) <= window:
            return False
        early, late = np.diff(self.path[-window - 1 :: window // 2])
        space, trail = self.objective.space, np.array(self.trail)[-window - 1 :]
        sizes = np.where(space.bounded, trail, np.log(np.abs(trail)))
        # The last steps before a stall are lost in rounding, and may go a little way back.
        steady = (np.diff(sizes, axis=0) > (-0.01 if stalled else 0)).all(axis=0)
        growing = steady & (sizes[-1] - sizes[0] > 0.2)
        fading = early + late < 1e-4 if stalled else 0 < late < early < 1e-4
        if fading and (growing & (space.scales | ~space.bounded)).any():
            self.origin = trail[0]
            return True
        return False

    def crawling(self) -> bool:
        """Say whether steps have shrunk to nothing, as they do at a kink or a wall."""
        if len(self.path) < 4 or self.damping < 1e-2:
            return False
        promise = float(self.gradient @ self.curvature.newton(self.gradient, 1.0))
        return bool(self.path[-1] - self.path[-4] < 1e-4 * min(promise, 1.0))

    def stall(self, distance: float) -> str | None:
        noise = jitter(self.objective, self.here)
        if noise > EXACT_FIT:
            return "unbounded"
        if self.drifting(_WINDOW // 3, stalled=True):
            return "drifting"
        if distance < 1e-7 + 100 * (noise + rounding(self.here.value)):
            return self.finish()
        if self.here.value <= self.nonsmooth_at + noticeable(self.here.value):
            return "stopped"
        self.climb_nonsmooth()
        return None

    def climb_nonsmooth(self) -> None:
        curvature = self.curvature
        free = self.movable() & ~(curvature.inert & self.objective.space.bounded)
        self.scale = units(self.objective, self.here, self.scale, free & (curvature.diagonal == 0))
        here = climb_nonsmooth(self.objective, self.here, np.diag(self.scale)[:, free])
        self.here, self.walled, self.kinked = obstacles(self.objective, here, free, self.scale)
        self.nonsmooth_at, self.damping = self.here.value, 0.0

    def finish(self) -> str | None:
        """Polish the point and check it. Return None if that found somewhere better."""
        for _ in range(3):
            fine = fine_step(self.objective, self.here, self.gradient, self.curvature, 0.01)
            if fine is None:
                break
            self.here, self.gradient = fine
            if self.curvature.distance(self.gradient) < _POLISHED * self.effort.close:
                break
        if self.effort.close > _SLIDING < self.curvature.distance(self.gradient):
            # Newton's method is slow here, as it is for a coefficient that runs off.
            self.effort = replace(self.effort, close=CLOSE)
            return None
        here, held = self.here, self.walled | self.kinked
        self.here, self.ends = settle_inert(self.objective, here, self.gradient, self.curvature)
        if self.here is here:
            self.here = escape(self.objective, here, self.curvature, self.effort.far)
        if self.here is here and held.any() and here.value > self.nonsmooth_at + 1e-7:
            self.climb_nonsmooth()
        if self.here is not here:
            self.damping = 1.0
            return None
        coarse = (np.abs(np.spacing(here.x)) > 1e-4 * self.scale).any()
        return "unbounded" if coarse and jitter(self.objective, here) > EXACT_FIT else "converged"

    def give_up(self) -> str:
        return "unbounded" if jitter(self.objective, self.here) > EXACT_FIT else "stopped"
