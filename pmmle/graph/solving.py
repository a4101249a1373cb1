"""The route from a PyMC model to its peak."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import pymc as pm

from pmmle.core.arguments import by_name, names_in
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.executors import Runner
from pmmle.core.variables import Labelled
from pmmle.graph.analysis.bounds import check_priors
from pmmle.graph.analysis.noncentred import non_centred_advice, non_centred_effects
from pmmle.graph.analysis.plan import Plan
from pmmle.graph.backend.models import snapshot
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.program import Program
from pmmle.graph.reading.labels import describe
from pmmle.graph.search.peaks import climb_from
from pmmle.graph.search.starts import first_start, search_model
from pmmle.graph.simulation import predictions
from pmmle.inference.likelihood import Peak, Simulating

# Past this size a fit that is bound to be wrong is not worth the wait, so it is refused.
_MOST_WITH_EFFECTS = 300


class FittedModel(ModelLikelihood, Simulating):
    """A model's likelihood, with the way in which its peak is searched for on any data.

    `first` holds the coordinates of the first start, and `starts` their number if the user gave it.
    """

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
        return type(self), (self.plan, self.first, self.starts, self.n_obs, own)

    def solve(self, rng: np.random.Generator, near: Peak | None = None) -> Peak:
        climb = near and near.climb
        # A threshold has no slope to climb by, and its place changes with the data.
        if not climb or climb.flat or not np.isfinite(self.value(climb.x)):
            return search_model(self, self.first, self.starts, rng)
        return climb_from(self, climb.x, climb)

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
        return type(self)(self.plan, self.first, self.starts, self.n_obs, observed)

    def observed_data(self) -> Labelled:
        return [(describe(self.model, name, x.shape), x) for name, x in self.observed.items()]

    def predictions(self, sample: Values, rng: np.random.Generator) -> Labelled:
        drawn = predictions(self.program.density, sample, rng)
        return [(describe(self.model, name, x.shape[1:]), x) for name, x in drawn.items()]


def solve_model(
    model: pm.Model,
    *,
    fixed: Mapping[Any, Any] | None,
    latent: Sequence[str] | None,
    drop: Sequence[str] | None,
    backend: str | None,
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
    if latent is not None:
        latent = names_in(latent, "latent", [rv.name for rv in model.free_RVs])
    drop = names_in(drop, "drop", [potential.name for potential in model.potentials])
    program = Program(snapshot(model), by_name(fixed, "fixed"), latent, drop, backend)
    first = first_start(program, by_name(initvals, "initvals"))
    likelihood = FittedModel(Plan(program), first, starts, n_obs)
    if likelihood.space.size > _MOST_WITH_EFFECTS and (names := non_centred_effects(program)):
        raise InputError(non_centred_advice(names))
    peak = search_model(likelihood, first, starts, rng, runner)
    with np.errstate(all="ignore"):
        for integrator in program.integrators:
            integrator.check(likelihood.at_peak(peak), likelihood.marginal, likelihood.x_of(peak))
        # Just inside any edge, since a density may vanish on its own bound.
        # An infinite likelihood has no estimate to check.
        x = np.where(peak.climb.infinite if peak.climb else False, first, likelihood.x_of(peak))
        check_priors(program, likelihood.natural(x))
    return likelihood, peak
