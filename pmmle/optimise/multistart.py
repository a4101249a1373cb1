"""The search for the highest of several peaks: rounds of starts, until no new peak appears."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from typing import NamedTuple, Protocol

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.core.executors import Runner
from pmmle.core.objective import Objective, Space
from pmmle.core.results import Start
from pmmle.optimise.escapes import calibrate
from pmmle.optimise.maximiser import Climb, Counted, Effort, maximise
from pmmle.optimise.steps import Point, bfgs, holding, visit
from pmmle.optimise.tolerances import MARGIN, NOISE, SAME_HEIGHT

# Starts are climbed a few at a time, so that the result does not depend on who runs them.
_BATCH = 4
# So many of the highest peaks must have been found early.
_LEADERS = 3
# Profiles look out for this many of the lower peaks.
_RIVALS = 300
# So many starts must have reached the best peak.
_CONFIRMATIONS = 3
# A climb is on a known peak if it differs from that peak's quadratic by no more than this share.
_LIKE = 0.25
# A spread is collapsing if it still gains steadily when its log is this far below the peak's.
_COLLAPSE = 6.0
# So many times further down than the peak, a start is lost, and rounding can look like a spike.
_FAR_BELOW = 100
# No round begins after this many starts, or once the evaluations times their cost pass a few
# seconds' work. However costly a model is, it gets the least number of evaluations.
_MOST_STARTS, _WORK, _LEAST_EVALUATIONS = 200, 300_000_000, 2000


class Proposal(NamedTuple):
    """A start. Its `held` coordinates stay put until the others have adapted to them."""

    x: Array
    held: Array | None = None


@dataclass(frozen=True)
class End:
    """Where one start ended. Only a peak that was new and high has been measured, as a `climb`.

    `handicap` is the part of its height that is spurious, and does not count in the ranking.
    """

    x: Array
    value: float
    outcome: str
    iterations: int
    evaluations: int
    climb: Climb | None = None
    handicap: float = 0.0

    @property
    def standing(self) -> float:
        return np.inf if self.outcome == "unbounded" else self.value - self.handicap

    @property
    def measured(self) -> Climb:
        assert self.climb is not None
        return self.climb

    @property
    def is_peak(self) -> bool:
        return self.outcome in ("converged", "drifting")


class Proposer(Protocol):
    """What proposes starts. It counts the `evaluations` that it spends on screening them.

    It is not `resolved` if it saw more peaks than it could tell apart.
    """

    resolved: bool

    @property
    def evaluations(self) -> int: ...

    def round(self, best: Climb, peaks: Sequence[End]) -> list[Proposal]: ...


class _Watch:
    """Sees early how a climb will end: on a known `peak`, or with a spread that collapses."""

    def __init__(self, peak: Climb, space: Space, for_spikes: bool) -> None:
        self.peak, self.scales, self.outcome = peak, space.scales & for_spikes, ""
        frame = peak.frame()
        is_regular = frame is not None and frame.axes.shape[1] == space.size
        self.axes = frame.axes if frame and is_regular else None

    def __call__(self, here: Point, gradient: Array) -> bool:
        peak = self.peak
        # Each row that is fitted exactly gains 1 as the log of its spread falls by 1.
        is_steady = (gradient < -0.5) & (np.abs(gradient - gradient.round()) < _LIKE)
        if (self.scales & (here.x < peak.x - _COLLAPSE) & is_steady).any():
            self.outcome = "unbounded"
        elif self.axes is not None:
            # Within the peak's own quadratic, both the slope and the height say how far off it is.
            slope = gradient @ self.axes
            miss = np.linalg.norm(np.linalg.solve(self.axes, peak.x - here.x) - slope)
            fall = peak.value - here.value
            if (
                miss < _LIKE * np.linalg.norm(slope)
                and abs(slope @ slope / 2 - fall) < _LIKE * fall
            ):
                self.outcome = "converged"
        return bool(self.outcome)


@dataclass(frozen=True)
class Climber:
    """Climbs from one start. `scales` lists the blocks of logs that share an order of magnitude.

    With `cuts_spikes`, no spike can win over a peak, so a climb into one is cut short.
    """

    objective: Objective
    effort: Effort
    scales: list[Array]
    handicap: Callable[[Array], float] | None = None
    cuts_spikes: bool = False

    def first(self, x: Array) -> End:
        objective = Counted(self.objective)
        with np.errstate(all="ignore"):
            here = calibrate(objective, visit(objective, x), self.scales)
        return self._measured(maximise(objective, here.x, self.effort), objective.calls)

    @quietly
    def further(self, leader: End, heights: Sequence[float], start: Proposal) -> End:
        """Climb by BFGS, which shows with no Hessian that a peak is known already, or is low."""
        best = leader.measured
        objective, basis = Counted(self.objective), best.basis(self.objective.space)
        here, steps = visit(objective, start.x), 30 + 5 * len(start.x)
        held = np.zeros(len(start.x), dtype=bool) if start.held is None else start.held
        here = calibrate(objective, here, [block for block in self.scales if not held[block].any()])
        if held.any():
            here = bfgs(objective, here, holding(basis, held), steps // 5, 1e-2)[0]
        close, enough = (0.0, 1e-7) if best.is_rough else (1e-6, 0.0)
        watch = _Watch(best, self.objective.space, leader.is_peak and self.cuts_spikes)
        here, arrived = bfgs(objective, here, basis, steps, close, 0.0, heights, enough, watch)
        if watch.outcome:
            x, height = (
                (here.x, here.value) if watch.outcome == "unbounded" else (best.x, best.value)
            )
            return End(x, height, watch.outcome, objective.gradients, objective.calls)
        is_known = any(abs(height - here.value) < SAME_HEIGHT for height in heights)
        bar = leader.standing if leader.is_peak else -np.inf
        depths = bar - _FAR_BELOW * (1 + abs(bar))
        if not arrived and here.value < depths:
            return End(here.x, here.value, "stopped", objective.gradients, objective.calls)
        if not arrived or not (is_known or here.value < bar - MARGIN):
            effort = replace(self.effort, heights=heights)
            brief = replace(effort, iterations=effort.iterations // 5, rival=bar)
            climb = maximise(objective, here.x, brief)
            if climb.outcome == "stopped" and climb.value > bar + SAME_HEIGHT:
                climb = maximise(objective, climb.x, effort, climb.curvature.scale)
            if climb.outcome == "unbounded" and climb.value < depths:
                climb = replace(climb, outcome="stopped")
            if self._only_ran_further(climb, best):
                return End(best.x, best.value, best.outcome, objective.gradients, objective.calls)
            if climb.outcome != "known":
                return self._measured(climb, objective.calls)
            here = Point(climb.x, climb.value)
        height = max((h for h in heights if abs(h - here.value) < SAME_HEIGHT), default=here.value)
        outcome = best.outcome if height == best.value else "converged"
        return End(here.x, height, outcome, objective.gradients, objective.calls)

    def _only_ran_further(self, climb: Climb, best: Climb) -> bool:
        """Say whether a climb gained no more than the shapes that `best` stopped early had left."""
        stopped = self.objective.space.scales & (best.ends > 0)
        if not stopped.any() or best.outcome != "converged" or climb.outcome == "unbounded":
            return False
        # Such a shape's slope is what it has left to gain. Further on, rounding hides its status.
        left = np.abs(best.gradient[stopped]).sum() + min(
            self.objective.cancellation(climb.x), NOISE
        )
        return bool(-SAME_HEIGHT < climb.value - best.value < 2 * left + SAME_HEIGHT / 10)

    def _measured(self, climb: Climb, evaluations: int) -> End:
        outcome = "failed" if self.objective.cancellation(climb.x) > NOISE else climb.outcome
        handicap = self.handicap(climb.x) if self.handicap and outcome != "unbounded" else 0.0
        return End(climb.x, climb.value, outcome, len(climb.path) - 1, evaluations, climb, handicap)


@dataclass
class Search:
    """The ends of all starts so far.

    Attributes
    ----------
    is_spurious : callable
        Says whether a spike of infinite likelihood should yield to a proper peak.
    """

    climber: Climber
    is_spurious: Callable[[End, End], bool]
    ends: list[End] = field(default_factory=list)

    def run(self, proposer: Proposer, starts: int | None, cost: float, runner: Runner) -> bool:
        """Add rounds of starts, and say whether new peaks had stopped appearing by the end.

        `starts` is their number in all, if that is given. `cost` is that of an evaluation.
        """
        most, settled, before = starts or _MOST_STARTS, False, 1
        budget = max(_WORK / cost, _LEAST_EVALUATIONS) + self.ends[0].evaluations
        quiet = Runner(runner.executor, progressbar=False)

        def is_settled(count: int) -> bool:
            # Among countless peaks, only one that stands far above the rest is convincing.
            return self._is_settled(count) and (proposer.resolved or len(self._leaders()) <= 1)

        def goes_on() -> bool:
            spent = proposer.evaluations + sum(end.evaluations for end in self.ends)
            return len(self.ends) < most and bool(starts or (not settled and spent < budget))

        for _ in runner.track(iter(goes_on, False), "Trying more starts"):
            before = len(self.ends)
            proposals = proposer.round(self.leader().measured, self._peaks())[: most - before]
            for batch in batched(proposals, _BATCH):
                heights = sorted({end.value for end in self.ends if end.is_peak})
                self.ends += quiet.map(
                    partial(self.climber.further, self.leader(), heights), batch, ""
                )
            settled = is_settled(min(before, len(self.ends) // 2))
        # Where no other peak was ever seen, there is nothing to report.
        return settled or len(self._peaks()) <= 1 or is_settled(before)

    def leader(self) -> End:
        """Return the highest end; of equals the earliest, which is nearest the user's start."""
        measured = [end for end in self.ends if end.climb]
        ends = [end for end in measured if end.outcome != "failed"] or measured
        if peaks := [end for end in ends if end.is_peak]:
            peak = max(peaks, key=lambda end: end.standing)
            ends = [e for e in ends if e.outcome != "unbounded" or not self.is_spurious(e, peak)]
        top = max(ends, key=lambda end: end.standing)
        equals = [end for end in ends if _same_height(end.measured, top.measured)]
        # Where a valley runs off, a climb may seem to converge once its gains drown in rounding.
        return min(equals, key=lambda end: (end.outcome == "stopped", end.outcome != "drifting"))

    def rivals(self, others: Sequence[Point]) -> list[Array]:
        """Return the other peaks and points that are high enough to matter to an interval."""
        points = [
            *(Point(end.x, end.value) for end in self._peaks()[1:] if not end.handicap),
            *others,
        ]
        floor = self.leader().value - MARGIN / 2
        high = {round(point.value, 5): point.x for point in points if point.value > floor}
        return [high[value] for value in sorted(high, reverse=True)[:_RIVALS]]

    def _leaders(self) -> list[End]:
        """Return the first end on each leading peak, highest first."""
        floor = self.leader().standing - MARGIN
        return [end for end in self._peaks()[:_LEADERS] if end.standing > floor]

    def records(self) -> Iterator[Start]:
        spurious = {end.value for end in self.ends if end.handicap}
        for end in self.ends:
            loglik = np.inf if end.outcome == "unbounded" else end.value
            yield Start(loglik, end.iterations, "spurious" if loglik in spurious else end.outcome)

    def _peaks(self) -> list[End]:
        peaks: list[End] = []
        for end in self.ends:
            if end.is_peak and all(abs(end.value - p.value) > _tolerance(end, p) for p in peaks):
                peaks.append(end)
        return sorted(peaks, key=lambda end: -end.standing)

    def _is_settled(self, count: int) -> bool:
        """Say whether the best peak is confirmed, and `count` starts found all the leaders."""
        best, leaders = self.leader(), self._leaders()
        if best.outcome == "unbounded" or not leaders:
            # A spike draws many starts, and may still hide a proper peak.
            return count > 1
        early = self.ends[:count]
        hits = sum(abs(end.value - best.value) <= _tolerance(end, leaders[0]) for end in self.ends)
        known = all(any(end is leader for end in early) for leader in leaders)
        return known and hits >= _CONFIRMATIONS


def _same_height(one: Climb, other: Climb) -> bool:
    if "unbounded" in (one.outcome, other.outcome):
        return one.outcome == other.outcome
    return abs(one.value - other.value) < 1e-6 + min(2 * (one.doubt + other.doubt), 0.1)


def _tolerance(*ends: End) -> float:
    """Return how far apart the heights of two ends on one peak may be."""
    return SAME_HEIGHT + min(2 * sum(end.climb.doubt for end in ends if end.climb), 0.1)
