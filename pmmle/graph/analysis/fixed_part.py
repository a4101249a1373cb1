"""The fixed effects of a linear normal model, which REML integrates out."""

import numpy as np
import pytensor.tensor as pt

from pmmle.core.arrays import Array
from pmmle.graph.backend.tensors import distribution_name, plain
from pmmle.graph.marginal.restricted import FixedPart, not_linear
from pmmle.graph.program import Program
from pmmle.graph.reading.terms import Terms


def fixed_part(program: Program, density: Terms) -> FixedPart:
    """Read the design off the rows' means, with every random effect at its own."""
    roles, parameters = program.roles, program.parameters
    for variable in roles.potentials + roles.discrete:
        raise not_linear(f"this one has {variable.name!r}")
    for rv in roles.observed:
        if distribution_name(rv) not in ("normal", "lognormal", "multivariate_normal"):
            raise not_linear(f"{rv.name!r} is not normal")
    means = [plain(rv.owner.inputs[-2] + 0 * rv) for rv in roles.observed]
    means = program.in_joint([pt.concatenate([m.ravel() for m in density.in_inputs(means)])])
    function = program.derivatives.compile([], means).bind(list(density.given.values()))

    def mean(x: Array) -> Array:
        return function(np.append(x, np.zeros(program.random_effects)))[0]

    def names(mask: Array) -> list[str]:
        return [name for name, block in parameters.blocks.items() if mask[block].any()]

    return FixedPart.of(mean, program.generic, parameters.space, names)
