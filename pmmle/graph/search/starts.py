"""Climbing a model's likelihood from its own start, and from others."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import InputError, listing
from pmmle.core.executors import QUIET, Runner
from pmmle.graph.backend.models import initial_values
from pmmle.graph.backend.tensors import is_discrete
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.program import Program
from pmmle.graph.reading.labels import read_values
from pmmle.graph.search.feasible import feasible_start
from pmmle.graph.search.peaks import climb_from, peak_at, within_one_turn
from pmmle.graph.search.screening import Screen
from pmmle.inference.factors import collapsed
from pmmle.inference.likelihood import Peak
from pmmle.optimise.multistart import Climber, End, Search

SPIKE = "This is the highest proper peak. Elsewhere the likelihood has an infinite spike."


@quietly
def search_model(
    likelihood: ModelLikelihood,
    first: Array,
    starts: int | None,
    rng: np.random.Generator,
    runner: Runner = QUIET,
) -> Peak:
    """Climb from the `first` start, and from others unless there is proof of a single peak."""
    plan, logs, first = (
        likelihood.plan,
        likelihood.space.scales,
        feasible_start(likelihood, first, rng),
    )
    scales = [
        own for block in plan.program.parameters.blocks.values() if len(own := block[logs[block]])
    ]
    climber = Climber(
        likelihood,
        likelihood.effort,
        scales,
        partial(_handicap, likelihood),
        cuts_spikes=bool(likelihood.integral)
        and not all(map(is_discrete, likelihood.model.observed_RVs)),
    )
    search = Search(climber, partial(_is_spurious, likelihood), [climber.first(first)])
    # Even a concave likelihood's climb can stop short, and another start then helps.
    is_proved = plan.has_single_peak and search.leader().outcome != "stopped"
    is_proved = is_proved or _is_perfect_fit(likelihood, search.leader())
    screen, settled = Screen(likelihood, first, rng), True
    if len(first) and (starts or 2 - is_proved) > 1:
        settled = search.run(screen, starts, likelihood.cost, runner)
    best = _winner(likelihood, search)
    peak = peak_at(likelihood, best.measured)
    notes = _equal_peak(likelihood, peak, search.ends)
    # Where peaks have mirror images, a lower one may well be in the other image's labels.
    rivals = [] if notes or plan.components.any else search.rivals(screen.gaps)
    if best.outcome == "converged" and any(end.outcome == "unbounded" for end in search.ends):
        notes += (SPIKE,)
    return replace(
        peak,
        # A start that reached the peak counts as having reached the whole number beside it.
        starts=tuple(
            replace(start, loglik=peak.loglik) if start.loglik == best.value else start
            for start in search.records()
        ),
        rivals=tuple(within_one_turn(likelihood, x, near=likelihood.x_of(peak)) for x in rivals),
        settled=settled,
        notes=peak.notes + notes,
    )


def _winner(likelihood: ModelLikelihood, search: Search) -> End:
    """Return the leader, or a mixture's spike if the only peaks have a spare component.

    Those are saddles on the way to the spike, where EM would not stop.
    """
    spikes = [end for end in search.ends if end.outcome == "unbounded"]
    peaks = (likelihood.joint_point(end.x) for end in search.ends if end.is_peak and end.climb)
    components = likelihood.plan.components
    if spikes and components.any and all(components.has_spare(likelihood.joint, x) for x in peaks):
        return spikes[0]
    return search.leader()


def _handicap(likelihood: ModelLikelihood, x: Array) -> float:
    return float(sum(gains.sum() for gains, _ in likelihood.spikes(x)))


def _is_perfect_fit(likelihood: ModelLikelihood, end: End) -> bool:
    """Say whether every row gains from a collapse, so that no proper peak could stand beside it."""
    is_whole = likelihood.plan.components.any or likelihood.program.random_effects
    if end.outcome != "unbounded" or is_whole:
        return False
    # At the very end, the rows' densities are mostly rounding error.
    back = -np.sign(end.x) * (collapsed(likelihood, end.measured) & likelihood.space.scales)
    return _every_row_gains(likelihood, end.x + 10 * back, end.x + 15 * back)


def _is_spurious(likelihood: ModelLikelihood, spike: End, peak: End) -> bool:
    """Tell a spike that rests on a few rows from a perfect fit, in which every row gains.

    With random effects there is often one: a walk's first value can fit its first row exactly.
    """
    if spike.measured.walled.any() or likelihood.plan.components.any or likelihood.integral:
        return True
    return not _every_row_gains(likelihood, spike.x, peak.x)


def _every_row_gains(likelihood: ModelLikelihood, there: Array, here: Array) -> bool:
    pairs = zip(likelihood.rows(there), likelihood.rows(here), strict=True)
    # A row whose probability is 1, as a censored one's can be, has nothing left to gain.
    gains = ((high - low)[high != 0] for high, low in pairs)
    return any(len(gain) and gain.min() > -1e-6 and np.median(gain) > 1 for gain in gains)


def _equal_peak(likelihood: ModelLikelihood, peak: Peak, ends: list[End]) -> tuple[str, ...]:
    """Describe a separate peak of the same height, unless components have only traded places."""
    best, space = peak.climb, likelihood.space
    if (
        best is None
        or (frame := best.frame()) is None
        or likelihood.plan.components.any
        or peak.loglik == np.inf
    ):
        return ()
    if frame.axes.shape[1] + np.count_nonzero(best.ends) < space.dimension:
        return ()
    errors = np.linalg.norm(frame.axes, axis=1)
    for end in (end for end in ends if abs(end.value - best.value) < 1e-6):
        x = within_one_turn(likelihood, end.x, near=best.x)
        apart = (np.abs(x - best.x) > errors / 2) & (errors > 0)
        if not apart.any() or likelihood.value((x + best.x) / 2) > best.value - 1e-2:
            continue
        if (
            other := climb_from(likelihood, within_one_turn(likelihood, x), best)
        ).loglik > peak.loglik - 1e-6:
            return (
                f"An equally high peak lies at {listing(_differing(likelihood, peak, other))}. "
                "The data cannot choose between the two; a bound or initvals= can.",
            )
    return ()


def _differing(likelihood: ModelLikelihood, peak: Peak, other: Peak) -> list[str]:
    return [
        f"{label} = {there:.6g}"
        for v in likelihood.variables
        if v.role == "parameter"
        for label, here, there in zip(
            v.labels(), peak.params[v.name].flat, other.params[v.name].flat, strict=True
        )
        if not np.isclose(here, there, rtol=1e-4, atol=0)
    ]


def first_start(program: Program, initvals: Mapping[str, Any]) -> Array:
    """Return the coordinates of PyMC's initial point, or of the user's values."""
    parameters = [variable for variable in program.variables if variable.role == "parameter"]
    given = read_values(initvals, parameters, "initvals")
    start: Values = program.start
    if given or program.fixed:
        # Variables that were not given may have priors, and so starts, that follow those given.
        whole = {n: v for n, v in (given | program.fixed).items() if not np.isnan(v).any()}
        follow = initial_values(program.model, whole)
        start = {n: np.where(np.isfinite(follow[n]), follow[n], start[n]) for n in start}
        start |= {n: np.where(np.isnan(v), start[n], v) for n, v in (given | program.fixed).items()}
    x = program.coordinates_of(start)
    reached = program.values_at(np.where(np.isnan(x), 0.0, x))
    for name, values in given.items():
        asked = ~np.isnan(values) & np.isnan(program.fixed.get(name, np.nan))
        slack = 1e-6 * max(np.abs(values[asked]).max(initial=0.0), 1e-3)
        if not np.allclose(reached[name][asked], values[asked], atol=slack, rtol=1e-4):
            raise InputError(
                f"initvals[{name!r}] is {values}, which its prior does not allow. Give a value on "
                "the natural scale, within the prior's support."
            )
    # On an edge there is no slope to climb.
    return np.nan_to_num(x, posinf=10.0, neginf=-10.0)
