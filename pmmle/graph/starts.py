"""Where to start climbing a model's likelihood."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorConstant

from pmmle.errors import FitError, InputError
from pmmle.graph.labels import read_values
from pmmle.graph.landscape import has_mixture, single_peaked
from pmmle.graph.simulation import prior_sampler
from pmmle.graph.snapshot import initial_values
from pmmle.inference.maximiser import Summit, maximise
from pmmle.inference.probes import calibrate
from pmmle.inference.search import search
from pmmle.inference.steps import Point, bfgs, visit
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
        scout = _Scout(likelihood, rng)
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
        bar = rival.value if rival.outcome == "converged" else -np.inf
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


@dataclass(frozen=True)
class _Scout:
    """Proposes starts. Each is the best of a few candidates, which cost one evaluation apiece."""

    likelihood: ModelLikelihood
    rng: np.random.Generator

    @property
    def _bounded(self) -> Array:
        return self.likelihood.space.bounded

    @cached_property
    def _prior(self) -> Any:
        program = self.likelihood.program
        return prior_sampler(program.model, program.roles.parameters)

    def possible(self, x: Array) -> Array:
        """Return `x`, or else some point at which the data are possible."""
        likelihood = self.likelihood
        if visit(likelihood, x).value > -np.inf:
            return x
        _refuse_missing_predictors(likelihood)
        blocks = likelihood.program.parameters.blocks.values()
        for magnitude in (
            [*(0.5 * 3.0 ** np.arange(28)), *(0.1 ** np.arange(1, 10))] if len(x) else []
        ):
            candidates = []
            for attempt in range(24):
                step = self.rng.normal(size=len(x)) * (attempt % 3 == 0)
                for block in blocks:
                    step[block] += self.rng.choice([-1.0, 0.0, 1.0]) * self.rng.uniform(0.5, 1)
                reach = np.where(self._bounded, 2 * np.log1p(magnitude), magnitude)
                candidates.append(x + reach * step)
            if (best := self._best(candidates)).value > -np.inf:
                return best.x
        raise _why_impossible(likelihood, x)

    def proposals(self, first: Array, best: Summit) -> Iterator[Array]:
        """Yield starts around the best peak, around the first start, and from the priors."""
        for turn in count():
            kind = (self._around_peak, self._from_prior, self._around_peak, self._any_size)[
                turn % 4
            ]
            candidates = [kind(first, best) for _ in range(3 if turn % 2 == 0 else 8)]
            point = self._best(candidates)
            yield point.x if point.value > -np.inf else self._towards(best.x, candidates[0])

    def _best(self, candidates: list[Array]) -> Point:
        return max((visit(self.likelihood, x) for x in candidates), key=lambda point: point.value)

    def _towards(self, safe: Array, x: Array) -> Array:
        return self._best([safe + (x - safe) * share for share in (0.5, -0.5, 0.01, 0.0)]).x

    def _around_peak(self, first: Array, best: Summit) -> Array:
        # One row's worth of uncertainty is a large move, whatever the units and offsets.
        spread = (
            best.curvature.scale * np.sqrt(max(self.likelihood.n_obs, 1)) * self.rng.uniform(0.5, 2)
        )
        lost = self._bounded & (best.curvature.numb | (best.outcome == "unbounded"))
        spread = np.where(self._bounded, 1.0, spread)
        return np.asarray(np.where(lost, first, best.x) + spread * self.rng.normal(size=len(first)))

    def _any_size(self, first: Array, best: Summit) -> Array:
        size = len(first)
        unknown = self.rng.choice([-1, 1, 1], size) * 10 ** self.rng.uniform(-3, 3, size)
        scaled = np.where(first == 0, unknown, first * np.exp(self.rng.normal(0, 1.5, size)))
        return np.where(self._bounded, first + self.rng.normal(0, 1.5, size), scaled)

    def _from_prior(self, first: Array, best: Summit) -> Array:
        draw = self._prior(self.rng)
        return self.likelihood.coordinates(draw) if draw else self._any_size(first, best)


def _refuse_missing_predictors(likelihood: ModelLikelihood) -> None:
    for name, term in likelihood.program.density.terms.items():
        for constant in ancestors([term]):
            if isinstance(constant, TensorConstant) and constant.data.size > 1:
                gaps = np.argwhere(np.isnan(constant.data.squeeze()))
                if len(gaps):
                    raise InputError(
                        f"A predictor of {name!r} is NaN at {gaps[0].tolist()}. Drop the rows with "
                        "missing predictors, or give that predictor a distribution with observed=."
                    )


def _why_impossible(likelihood: ModelLikelihood, x: Array) -> Exception:
    """Name the first row that is impossible at the start."""
    program = likelihood.program
    density, counted = program.density, program.roles.observed + program.roles.potentials
    terms = density.at(
        [density.terms[v.name] for v in counted], program.start | likelihood.natural(x)
    )
    for variable, term in zip(counted, terms, strict=True):
        if np.isfinite(term).all():
            continue
        row = tuple(int(i) for i in np.argwhere(~np.isfinite(term))[0]) if np.ndim(term) else ()
        where = f"{variable.name}{list(row) if row else ''}"
        if variable.name not in likelihood.observed:
            return FitError(
                f"The potential {where} is {term[row]} at the start, and no parameter values were "
                "found that make the likelihood finite. Check it, or give initvals= that it allows."
            )
        return InputError(
            f"The observed value {where} = {likelihood.observed[variable.name][row]} is impossible at "
            "every parameter value tried. Check that the distribution's support includes it and "
            "that this row's predictors are finite; if so, give initvals= (or other fixed= values)."
        )
    return FitError("No start was found at which the likelihood is finite. Give initvals=.")
