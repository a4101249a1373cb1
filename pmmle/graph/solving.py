"""The route from a PyMC model to its peak."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from pmmle.core.errors import InputError
from pmmle.core.executors import Runner
from pmmle.graph.backend.models import by_name, names_in, snapshot
from pmmle.graph.bounds import check_priors
from pmmle.graph.components import non_centred_advice, non_centred_effects
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.marginal.hidden_values import check_sums
from pmmle.graph.program import Program
from pmmle.graph.search.starts import first_start, search_model
from pmmle.inference.likelihood import Peak

# Past this size a fit that is bound to be wrong is not worth the wait, so it is refused.
_MOST_WITH_EFFECTS = 300


def solve_model(
    model: pm.Model,
    *,
    fixed: Mapping[Any, Any] | None,
    latent: Sequence[str] | None,
    drop: Sequence[str] | None,
    backend: str | None,
    initvals: Mapping[Any, Any] | None,
    starts: int | None,
    rng: np.random.Generator,
    runner: Runner,
) -> tuple[ModelLikelihood, Peak]:
    """Compile a private copy of `model`, and find its maximum."""
    if latent is not None:
        latent = names_in(latent, "latent", (rv.name for rv in model.free_RVs))
    drop = names_in(drop, "drop", (potential.name for potential in model.potentials))
    program = Program(snapshot(model), by_name(fixed, "fixed"), latent, drop, backend)
    likelihood = ModelLikelihood(
        program, first_start(program, by_name(initvals, "initvals")), starts
    )
    if likelihood.space.size > _MOST_WITH_EFFECTS and (names := non_centred_effects(program)):
        raise InputError(non_centred_advice(names))
    peak = search_model(likelihood, rng, runner)
    with np.errstate(all="ignore"):
        if likelihood.laplace:
            likelihood.laplace.check(peak.shape.x, [rv.name for rv in program.roles.continuous])
        check_sums(program, likelihood.joint, likelihood.joint_point(peak))
        # Just inside any edge, since a density may vanish on its own bound.
        check_priors(program, likelihood.natural(peak.shape.x))
    return likelihood, peak
