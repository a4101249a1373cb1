"""The route from a PyMC model to its peak."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm

from pmmle.core.arguments import by_name, names_in, one_of
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.executors import Runner
from pmmle.core.variables import Labelled
from pmmle.graph.analysis.bounds import check_priors
from pmmle.graph.analysis.plan import Plan
from pmmle.graph.backend.models import with_values
from pmmle.graph.changes import UNCHANGED, Changes, read_changes
from pmmle.graph.integrals.rule import Rule
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.program import Options, Program
from pmmle.graph.reading.known import value_of
from pmmle.graph.reading.labels import describe
from pmmle.graph.reusing import plan_for
from pmmle.graph.search.peaks import climb_from, peak_at
from pmmle.graph.search.refining import refined
from pmmle.graph.search.stages import find_peak
from pmmle.graph.search.starts import first_start, search_model
from pmmle.graph.simulation import predictions
from pmmle.inference.likelihood import Peak, Simulating
from pmmle.optimise.maximiser import maximise


class Request(NamedTuple):
    """What the user asked of the search and of BIC, which holds for other data too."""

    initvals: Mapping[str, Any]
    starts: int | None
    n_obs: float | None


class FittedModel(ModelLikelihood, Simulating):
    """A model's likelihood, with the way in which its peak is searched for on any data.

    `first` holds the coordinates of the first start. On simulated data, `is_corrected` says that
    the fit's own integral was corrected by sampling.
    """

    is_corrected = False

    def __init__(self, plan: Plan, changes: Changes, request: Request, first: Array) -> None:
        super().__init__(plan, changes, request.n_obs)
        self.request, self.first = request, first

    def __reduce__(self) -> tuple[Any, ...]:
        rule = self.integral.rule if self.integral else None
        return _rebuilt, (
            (self.plan, self.changes, self.request, self.first),
            rule,
            self.is_corrected,
        )

    def solve(self, rng: np.random.Generator, near: Peak | None = None) -> Peak:
        climb = near and near.climb
        # A threshold has no slope to climb by, and its place changes with the data.
        if not climb or climb.flat or not np.isfinite(self.value(climb.x)):
            peak = search_model(self, self.first, self.request.starts, rng)
        elif self.is_corrected:
            peak = peak_at(self, maximise(self, climb.x, self.effort, climb.curvature.scale))
        else:
            return climb_from(self, climb.x, climb)
        return refined(self, peak, lambda _: peak, rng)[1] if self.is_corrected else peak

    def simulate(self, params: Values, rng: np.random.Generator) -> Values:
        return self.program.simulator(params | self.density.known, rng)

    def with_data(self, simulated: Values) -> Self:
        # Another model of the same data may call its observed variables by other names.
        names = self.observed if set(simulated) == set(self.observed) else simulated
        pairs = list(zip(self.observed.items(), (simulated[name] for name in names), strict=False))
        if len(simulated) != len(self.observed) or any(v.size != new.size for (_, v), new in pairs):
            raise InputError(
                "The two models split the data into observed variables differently, so one cannot "
                "be fitted to the other's simulations. Declare them alike."
            )
        observed = {name: new.reshape(v.shape).astype(v.dtype) for (name, v), new in pairs}
        replica = type(self)(self.plan, self.changes | Changes(observed), self.request, self.first)
        # A grid serves any data, but drawn nodes only their own.
        rule = self.integral.rule if self.integral else None
        replica.is_corrected = bool(rule and not rule.is_grid)
        return replica if replica.is_corrected else replica.under(rule)

    def refit(
        self, data: Any, weights: Any, rng: np.random.Generator, runner: Runner
    ) -> tuple[Simulating, Peak]:
        if weights is not None:
            raise InputError("weights= is for a family's fit. A PyMC model's rows count once each.")
        changes = self.changes | read_changes(self.program, data)
        if changes.suit(self.program):
            return _solved(FittedModel(self.plan, changes, self.request, self.first), rng, runner)
        # A number of rows that the user gave was that of the old data.
        request = self.request._replace(n_obs=None) if _resizes(changes, self) else self.request
        return _solved(_fitted(self._plan_on(changes), UNCHANGED, request), rng, runner)

    def on_own_model(self) -> FittedModel:
        """Return the likelihood with a `model` that holds its data, for PyMC's own functions."""
        if not self.changes:
            return self
        return FittedModel(self._plan_on(self.changes), UNCHANGED, self.request, self.first)

    def _plan_on(self, changes: Changes) -> Plan:
        given = self.program.given_model
        try:
            return Plan(
                Program(with_values(given, changes.observed, changes.data), self.program.options)
            )
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            shapes = {name: new.shape for name, new in (changes.observed | changes.data).items()}
            raise InputError(
                f"The new shapes {shapes} do not fit the rest of the model. Give new values for "
                "all that has one for each row, which must be a pm.Data, or declare the model anew."
            ) from error

    def observed_data(self) -> Labelled:
        return [(describe(self.model, name, x.shape), x) for name, x in self.observed.items()]

    def predictions(self, sample: Values, rng: np.random.Generator) -> Labelled:
        drawn = predictions(self.density, sample, rng)
        return [(describe(self.model, name, x.shape[1:]), x) for name, x in drawn.items()]


def _rebuilt(arguments: tuple[Any, ...], rule: Rule | None, is_corrected: bool) -> FittedModel:
    likelihood = FittedModel(*arguments).under(rule)
    likelihood.is_corrected = is_corrected
    return likelihood


def _resizes(changes: Changes, likelihood: FittedModel) -> bool:
    old = {name: value_of(likelihood.model[name]) for name in changes.data} | likelihood.observed
    return any(
        new.shape != old[name].shape for name, new in (changes.data | changes.observed).items()
    )


def solve_model(
    model: pm.Model,
    options: Options,
    *,
    n_obs: float | None,
    initvals: Mapping[Any, Any] | None,
    starts: int | None,
    rng: np.random.Generator,
    runner: Runner,
) -> tuple[FittedModel, Peak]:
    """Compile a private copy of `model`, and find its maximum."""
    if n_obs is not None and (
        isinstance(n_obs, bool) or not (isinstance(n_obs, Real) and 0 < float(n_obs) < np.inf)
    ):
        raise InputError(f"n_obs must be a number of rows above 0, not {n_obs!r}.")
    request = Request(deepcopy(by_name(initvals, "initvals")), starts, n_obs)
    return _solved(_fitted(*plan_for(model, _checked(options, model)), request), rng, runner)


def _fitted(plan: Plan, changes: Changes, request: Request) -> FittedModel:
    return FittedModel(plan, changes, request, first_start(plan.program, request.initvals))


def _solved(
    likelihood: FittedModel, rng: np.random.Generator, runner: Runner
) -> tuple[FittedModel, Peak]:
    program, first = likelihood.program, likelihood.first
    likelihood, peak = find_peak(likelihood, first, likelihood.request.starts, rng, runner)
    with np.errstate(all="ignore"):
        for integrator in program.integrators:
            marginal = likelihood.integral or likelihood.joint
            integrator.check(likelihood.at_peak(peak), marginal, likelihood.x_of(peak))
        # Just inside any edge, since a density may vanish on its own bound.
        # An infinite likelihood has no estimate to check.
        x = np.where(peak.climb.infinite if peak.climb else False, first, likelihood.x_of(peak))
        check_priors(program, likelihood.natural(x))
    return likelihood, peak


def _checked(options: Options, model: pm.Model) -> Options:
    one_of("integration", options.integration, ["auto", "laplace"])
    if not isinstance(options.reml, bool | np.bool):
        raise InputError(f"reml must be True or False, not {options.reml!r}.")
    latent, free = options.latent, [rv.name for rv in model.free_RVs]
    return options._replace(
        fixed=deepcopy(by_name(options.fixed, "fixed")),
        latent=None if latent is None else names_in(latent, "latent", free),
        drop=names_in(options.drop, "drop", [potential.name for potential in model.potentials]),
    )
