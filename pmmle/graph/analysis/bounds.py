"""Whether an estimate lies within its prior's support, and whether a bound of it holds it back."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import FitError
from pmmle.core.verdict import BOUNDARY
from pmmle.graph.program import Program
from pmmle.graph.reading.prior_density import edge_between
from pmmle.graph.reading.terms import Terms


def check_priors(program: Program, params: Values) -> None:
    """Refuse an estimate at which its prior has no density: its support was misread."""
    density, point = program.density, program.start | params
    for name, support in program.parameters.supports.items():
        if support.log_density is None or not len(program.parameters.blocks[name]):
            continue
        [prior] = density.in_inputs([support.log_density])
        compiler = partial(density.function, [density.free[name]], point=point)
        start = program.start[name]
        if (
            start.dtype.kind == "f"
            and edge_between(prior, compiler)(start, params[name]) is not None
        ):
            raise FitError(
                f"The likelihood is highest at {name} = {params[name].round(6)}, where that "
                "variable's prior has no density, and its support could not be read. Give it a "
                "prior with plain bounds, such as pm.Uniform or pm.Truncated."
            )


def binding_bounds(
    program: Program, density: Terms, params: Values, status: Values
) -> Iterator[str]:
    """Name each bound of a prior that the likelihood would pass, were it allowed to."""
    point = program.start | params

    def total(name: str, values: Array) -> float:
        terms = density.at(list(density.terms.values()), point | {name: values})
        return float(sum(np.sum(term) for term in terms))

    for variable in program.variables:
        name, support = variable.name, program.parameters.supports.get(variable.name)
        if support is None or not (status[name] == BOUNDARY).any():
            continue
        if support.spreads:
            yield f"The sd_dist of {name} has bounds. If one holds a spread back, widen it."
        bounds = density.at(density.in_inputs([support.lower, support.upper]), point)
        for side, word, bound in zip((-1, 1), ("lower", "upper"), bounds, strict=True):
            resting = (status[name] == BOUNDARY) & (params[name] == bound)
            if not resting.any():
                continue
            first = int(resting.argmax())
            value, step = params[name].flat[first], side * 1e-6 * resting
            inner, outer = (total(name, params[name] + k * step) for k in (-1, 1))
            # Most bounds of 0 and 1 are the likelihood's own, as a probability's are.
            if outer > inner or value not in (-1, 0, 1):
                yield (
                    f"{variable.labels()[first]} is held back by its prior's {word} bound, "
                    f"{value:.12g}. If that is no real limit, widen the prior."
                )
