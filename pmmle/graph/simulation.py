"""Random draws from a model: data at given parameters, and parameters from their priors."""

from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
from pymc.exceptions import TruncationError
from pymc.pytensorf import compile as compile_random
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes, reseed_rngs

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError, listing
from pmmle.graph.backend.compiling import PYTHON_MODE, without_c
from pmmle.graph.backend.tensors import Tensor, depends_on, distribution_name, plain
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms


def _sampler(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., list[Array]]:
    # The generators are replaced in place, so no other thread may do the same meanwhile.
    with without_c():
        outputs = replace_rng_nodes(list(outputs))
        function = compile_random(inputs, outputs, mode=PYTHON_MODE, on_unused_input="ignore")
        generators = find_rng_nodes(outputs)

    def draw(rng: np.random.Generator, *arguments: Array) -> list[Array]:
        with without_c():
            reseed_rngs(generators, int(rng.integers(2**62)))
            return [np.array(values) for values in function(*arguments)]

    return draw


class Simulator:
    """Draws the observed variables, with fresh values for the hidden ones."""

    def __init__(self, density: Terms, roles: Roles) -> None:
        if roles.potentials:
            raise InputError(
                f"Data cannot be simulated from a Potential ({listing(roles.potentials)}). Write "
                "it as an observed variable, or use method='profile'."
            )
        self._names = list(density.draws)
        self._inputs = [density.free[rv.name] for rv in roles.parameters]
        self._draw = _sampler(self._inputs, list(density.draws.values()))

    def __call__(self, params: Values, rng: np.random.Generator) -> Values:
        arguments = [np.asarray(params[value.name], value.dtype) for value in self._inputs]
        try:
            return dict(zip(self._names, self._draw(rng, *arguments), strict=True))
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
    draw = _sampler([], [plain(rv) for rv in rvs])

    def sample(rng: np.random.Generator) -> Values:
        try:
            return {rv.name: values for rv, values in zip(rvs, draw(rng), strict=True)}
        except (NotImplementedError, ValueError, TruncationError):
            return {}

    return sample
