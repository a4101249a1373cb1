"""Random draws from a model: data at given parameters, predictions, and parameters from priors."""

from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
from pymc.exceptions import TruncationError
from pytensor.graph import graph_replace

from pmmle.core.arrays import Values, each_draw
from pmmle.core.errors import InputError, listing
from pmmle.graph.backend.compiling import model_function
from pmmle.graph.backend.tensors import Tensor, depends_on, distribution_name, frozen, like, plain
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms


class Simulator:
    """Draws the observed variables, with fresh values for the hidden ones."""

    def __init__(self, density: Terms, roles: Roles) -> None:
        if roles.potentials:
            raise InputError(
                f"Data cannot be simulated from a Potential ({listing(roles.potentials)}). Write "
                "it as an observed variable, or use method='profile'."
            )
        self._names = list(density.draws)
        inputs = [*(density.free[rv.name] for rv in roles.parameters), *density.inputs.values()]
        self._draw = model_function(inputs, list(density.draws.values()), random=True)

    def __call__(self, values: Values, rng: np.random.Generator) -> Values:
        """Draw at the `values` of the parameters and of the known inputs."""
        try:
            return dict(zip(self._names, self._draw(values, rng), strict=True))
        except (NotImplementedError, ValueError, TruncationError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(
                f"Data cannot be simulated from {listing(self._names)} at the estimates "
                f"({reason}). Give a CustomDist a random= or dist= function, or use the profile."
            ) from error


def prior_sampler(
    model: pm.Model, rvs: Sequence[Tensor]
) -> Callable[[np.random.Generator], Values]:
    """Return a function that draws from their priors those of `rvs` that have a proper one."""
    improper = [rv for rv in model.free_RVs if "flat" in str(distribution_name(rv))]
    rvs = [rv for rv in rvs if not depends_on([rv], improper)]
    draw = model_function([], [plain(rv) for rv in rvs], random=True)

    def sample(rng: np.random.Generator) -> Values:
        try:
            return {rv.name: values for rv, values in zip(rvs, draw({}, rng), strict=True)}
        except (NotImplementedError, ValueError, TruncationError):
            return {}

    return sample


def predictions(density: Terms, sample: Values, rng: np.random.Generator) -> Values:
    """Draw the free variables that `sample` lacks, once for each of its draws; NaN on failure."""
    model, names = density.model, [name for name in density.free if name not in sample]
    if not names:
        return {}
    given = {name: hole for name, hole in density.free.items() if name in sample} | density.data
    inputs = {model[name]: like(model[name], hole) for name, hole in given.items()}
    graphs = graph_replace([plain(model[name]) for name in names], inputs, strict=False)
    holes = [*given.values(), *density.inputs.values()]
    function, drawn = model_function(holes, frozen(graphs, density.inputs), random=True), []
    for draw in each_draw(sample):
        try:
            drawn.append(function(draw | density.observed | density.known, rng))
        except (NotImplementedError, ValueError):
            drawn.append([np.full(density.free[name].type.shape, np.nan) for name in names])
    return dict(zip(names, map(np.array, zip(*drawn, strict=True)), strict=True))
