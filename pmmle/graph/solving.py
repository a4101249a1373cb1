"""The route from a PyMC model to its peak."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pymc as pm

from pmmle.core.arguments import by_name, names_in, one_of
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.executors import Runner
from pmmle.core.variables import Labelled
from pmmle.graph.analysis.bounds import check_priors
from pmmle.graph.analysis.plan import Plan
from pmmle.graph.backend.models import snapshot
from pmmle.graph.integrals.rule import Rule
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.program import Options, Program
from pmmle.graph.reading.labels import describe
from pmmle.graph.search.peaks import climb_from, peak_at
from pmmle.graph.search.refining import first_rule, refined
from pmmle.graph.search.starts import first_start, search_model
from pmmle.graph.simulation import predictions
from pmmle.inference.likelihood import Peak, Simulating
from pmmle.optimise.maximiser import maximise


class FittedModel(ModelLikelihood, Simulating):
    """A model's likelihood, with the way in which its peak is searched for on any data.

    `first` holds the coordinates of the first start, and `starts` their number if the user gave it.
    On simulated data, `is_corrected` says that the fit's own integral was corrected by sampling.
    """

    is_corrected = False

    def __init__(
        self,
        plan: Plan,
        first: Array,
        starts: int | None,
        n_obs: float | None,
        observed: Values | None = None,
    ) -> None:
        super().__init__(plan, observed, n_obs)
        self.first, self.starts = first, starts

    def __reduce__(self) -> tuple[Any, ...]:
        own = None if self.observed is self.program.density.observed else self.observed
        rule = self.integral.rule if self.integral else None
        return _rebuilt, (
            (self.plan, self.first, self.starts, self.n_obs, own),
            rule,
            self.is_corrected,
        )

    def solve(self, rng: np.random.Generator, near: Peak | None = None) -> Peak:
        climb = near and near.climb
        # A threshold has no slope to climb by, and its place changes with the data.
        if not climb or climb.flat or not np.isfinite(self.value(climb.x)):
            peak = search_model(self, self.first, self.starts, rng)
        elif self.is_corrected:
            peak = peak_at(self, maximise(self, climb.x, self.effort, climb.curvature.scale))
        else:
            return climb_from(self, climb.x, climb)
        return refined(self, peak, lambda _: peak, rng)[1] if self.is_corrected else peak

    def simulate(self, params: Values, rng: np.random.Generator) -> Values:
        return self.program.simulator(params, rng)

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
        replica = type(self)(self.plan, self.first, self.starts, self.n_obs, observed)
        # A grid serves any data, but drawn nodes only their own.
        rule = self.integral.rule if self.integral else None
        replica.is_corrected = bool(rule and not rule.is_grid)
        return replica if replica.is_corrected else replica.under(rule)

    def observed_data(self) -> Labelled:
        return [(describe(self.model, name, x.shape), x) for name, x in self.observed.items()]

    def predictions(self, sample: Values, rng: np.random.Generator) -> Labelled:
        drawn = predictions(self.program.density, sample, rng)
        return [(describe(self.model, name, x.shape[1:]), x) for name, x in drawn.items()]


def _rebuilt(arguments: tuple[Any, ...], rule: Rule | None, is_corrected: bool) -> FittedModel:
    likelihood = FittedModel(*arguments).under(rule)
    likelihood.is_corrected = is_corrected
    return likelihood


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
    program = Program(snapshot(model), _checked(options, model))
    first = first_start(program, by_name(initvals, "initvals"))

    def search(likelihood: FittedModel) -> Peak:
        return search_model(likelihood, first, starts, rng, runner)

    likelihood = FittedModel(Plan(program), first, starts, n_obs)
    likelihood = likelihood.under(first_rule(likelihood))
    likelihood, peak = refined(likelihood, search(likelihood), search, rng)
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
        fixed=by_name(options.fixed, "fixed"),
        latent=None if latent is None else names_in(latent, "latent", free),
        drop=names_in(options.drop, "drop", [potential.name for potential in model.potentials]),
    )
