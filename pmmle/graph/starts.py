"""Climbing a model's likelihood from its own start, and from others."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmle.errors import InputError
from pmmle.graph.labels import read_values
from pmmle.graph.landscape import has_mixture, single_peaked
from pmmle.graph.scouting import Scout
from pmmle.graph.snapshot import initial_values
from pmmle.inference.maximiser import Summit, maximise
from pmmle.inference.probes import calibrate
from pmmle.inference.search import search
from pmmle.inference.steps import bfgs, visit
from pmmle.likelihood import Array, Peak
from pmmle.parallel import Runner

if TYPE_CHECKING:
    from pmmle.graph.likelihood import ModelLikelihood


_QUIET = Runner(progressbar=False)


def search_model(
    likelihood: ModelLikelihood,
    rng: np.random.Generator,
    initvals: Mapping[str, Any] | None = None,
    starts: int | None = None,
    runner: Runner = _QUIET,
) -> Peak:
    """Climb from the model's own start, and from others unless it has a single peak."""
    program = likelihood.program
    with np.errstate(all="ignore"):
        scout = Scout(likelihood, rng)
        first = scout.possible(_first_start(likelihood, initvals or {}))
        summit, records = search(
            _Climber(likelihood),
            likelihood.space,
            first,
            lambda best: scout.proposals(first, best),
            starts or (1 if single_peaked(program) or not len(first) else None),
            cost=likelihood.cost,
            spikes_are_spurious=has_mixture(program),
            runner=runner,
        )
    return likelihood.peak_at(summit, records)


@dataclass(frozen=True)
class _Climber:
    likelihood: ModelLikelihood

    def __call__(self, x: Array, rival: Summit | None) -> Summit:
        likelihood, logs = self.likelihood, self.likelihood.space.scales
        blocks = [
            b[logs[b]] for b in likelihood.program.parameters.blocks.values() if logs[b].any()
        ]
        effort = likelihood.effort
        with np.errstate(all="ignore"):
            here = calibrate(likelihood, visit(likelihood, x), blocks)
            if rival is None:
                return maximise(likelihood, here.x, effort)
            if effort.lean and (frame := rival.frame()):
                # Most starts lead back to the known peak, which takes no Hessian to see.
                here, arrived = bfgs(likelihood, here, frame.axes, 20 + len(x) // 2, 1e-4)
                if arrived and -1e-6 < rival.value - here.value < 1e-3:
                    return replace(rival, path=np.array([rival.value]), evaluations=60)
        bar = rival.value if rival.outcome in ("converged", "drifting") else -np.inf
        return maximise(
            likelihood, here.x, replace(effort, iterations=effort.iterations // 5, rival=bar)
        )


def _first_start(likelihood: ModelLikelihood, initvals: Mapping[str, Any]) -> Array:
    program = likelihood.program
    parameters = [variable for variable in program.variables if variable.role == "parameter"]
    given = read_values(initvals, parameters, "initvals")
    start = program.start
    if given or program.fixed:
        # Variables that were not given may have priors, and so starts, that follow those given.
        whole = {n: v for n, v in (given | program.fixed).items() if not np.isnan(v).any()}
        follow = initial_values(program.model, whole)
        start = {n: np.where(np.isfinite(follow[n]), follow[n], start[n]) for n in start}
        start |= {n: np.where(np.isnan(v), start[n], v) for n, v in (given | program.fixed).items()}
    x = likelihood.coordinates(start)
    reached = likelihood.natural(np.nan_to_num(x))
    for name, values in given.items():
        asked = ~np.isnan(values) & np.isnan(program.fixed.get(name, np.nan))
        slack = 1e-6 * max(np.abs(values[asked]).max(initial=0.0), 1e-3)
        if not np.allclose(reached[name][asked], values[asked], atol=slack, rtol=1e-4):
            raise InputError(
                f"initvals[{name!r}] is {values}, which its prior does not allow. Give a value on "
                "the natural scale, within the prior's support."
            )
    return np.nan_to_num(x)
