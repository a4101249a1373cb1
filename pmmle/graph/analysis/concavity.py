"""Proof, from a model's graph, that its likelihood has a single peak."""

from __future__ import annotations

import numpy as np
from pytensor.graph import ancestors

from pmmle.graph.backend.tensors import (
    REARRANGING,
    Tensor,
    depends_on,
    distribution_name,
    operation_name,
)
from pmmle.graph.program import Program

type Link = tuple[str, ...]

_IDENTITY: list[Link] = [()]
_CONSTANT: list[Link] = []
# The log density is concave in all of these arguments at once, if each is linear in the parameters
# through one of its links.
_CONCAVE: dict[str | None, list[list[Link]]] = {
    "bernoulli": [[(), ("Sigmoid",)]],
    "binomial": [_CONSTANT, [(), ("Sigmoid",)]],
    "categorical": [[(), ("Softmax",)]],
    "multinomial": [_CONSTANT, [(), ("Softmax",)]],
    "poisson": [[(), ("Exp",)]],
    "exponential": [[("Reciprocal",), ("Exp",), ("Reciprocal", "Exp")]],
    "gamma": [_IDENTITY, [("Reciprocal",)]],
    "beta": [_IDENTITY, _IDENTITY],
    "dirichlet": [_IDENTITY],
}
# These are concave in location / scale and 1 / scale.
_LOCATION_SCALE = {"normal", "lognormal", "logistic", "laplace", "gumbel"}
_CONVEX_SUPPORTS = {"box", "simplex", "ordered", "zerosum"}
_SUMS = {"Add", "Sub", "Neg", "Sum"}
_PRODUCTS = {"Mul", "Dot", "TrueDiv", "StructuredDot"}


def has_single_peak(program: Program) -> bool:
    """Recognise generalised linear models, and normal rows with a free mean and covariance."""
    roles, density, parameters = program.roles, program.density, program.parameters
    if roles.potentials or roles.discrete or roles.continuous or parameters.limits:
        return False
    supports = {
        density.free[name]: support
        for name, support in parameters.supports.items()
        if len(parameters.blocks[name])
    }
    if any(depends_on([s.lower, s.upper], program.model.free_RVs) for s in supports.values()):
        return False
    free, draws = list(supports), list(density.draws.values())
    linear = [value for value in free if supports[value].kind in _CONVEX_SUPPORTS]
    for rv in draws:
        kind, used = distribution_name(rv), set(ancestors([rv])) & set(free)
        if kind not in {*_CONCAVE, *_LOCATION_SCALE, "multivariate_normal"}:
            return False
        arguments = rv.owner.inputs[2:]
        links = _CONCAVE.get(kind, [_IDENTITY, _CONSTANT])
        if kind not in _CONCAVE and (spreads := set(ancestors(arguments[1:])) & used):
            # Two samples with one mean and two spreads have two peaks.
            others = [other for other in draws if other is not rv]
            if depends_on(others, used) or depends_on(arguments[:1], spreads) or len(spreads) > 1:
                return False
            [spread] = spreads
            is_free = _is_whole_covariance if kind == "multivariate_normal" else _is_common_scale
            if not is_free(program, arguments, spread):
                return False
            arguments, links, used = arguments[:1], links[:1], used - spreads
        if not used <= set(linear) or len(arguments) != len(links):
            return False
        for argument, own in zip(arguments, links, strict=True):
            if depends_on([argument], free) and not any(_is_linear(argument, k, free) for k in own):
                return False
    return True


def _is_linear(variable: Tensor, link: Link, free: list[Tensor]) -> bool:
    """Say whether `variable` is the functions in `link`, outermost first, of a linear form."""
    if variable in free:
        return not link
    name, inputs = operation_name(variable), variable.owner.inputs
    moving = [parent for parent in inputs if depends_on([parent], free)]
    if link and name == link[0]:
        return _is_linear(inputs[0], link[1:], free)
    if name in _PRODUCTS and (len(moving) > 1 or (name == "TrueDiv" and moving[0] is inputs[1])):
        return False
    # A factor outside an exponential, such as an exposure, is an offset inside it.
    allowed = _SUMS | _PRODUCTS if not link else {"Mul", "TrueDiv"} if link == ("Exp",) else set()
    is_real = variable.dtype.startswith("float")
    passes = is_real and name in REARRANGING | allowed
    return passes and all(_is_linear(parent, link, free) for parent in moving)


def _is_common_scale(program: Program, arguments: list[Tensor], spread: Tensor) -> bool:
    """Say whether each row's scale is a constant times one monotone function of `spread`."""
    if program.start[spread.name].size > 1:
        return False
    for variable in ancestors(arguments[1:], blockers=[spread]):
        if variable is not spread and depends_on([variable], [spread]):
            name = operation_name(variable)
            moving = sum(depends_on([parent], [spread]) for parent in variable.owner.inputs)
            # Of a vector, these would give each row a power of its own.
            is_single = variable.type.shape == (1,) * variable.ndim
            monotone = name in ("Sqrt", "Reciprocal") or (name == "Exp" and is_single)
            if moving > 1 or not (monotone or name in {*REARRANGING - {"Join"}, "Mul", "TrueDiv"}):
                return False
    return True


def _is_whole_covariance(program: Program, arguments: list[Tensor], spread: Tensor) -> bool:
    """Say whether all rows share one mean, which is known or free, and the covariance `spread`.

    With different predictors for different columns there may be several peaks.
    """
    density, parameters = program.density, program.parameters
    mean, cov = arguments
    while mean.owner and operation_name(mean) in ("DimShuffle", "Alloc", "SpecifyShape"):
        mean = mean.owner.inputs[0]
    if depends_on([mean], density.free.values()):
        block = parameters.blocks.get(mean.name)
        if block is None or not len(block) == program.start[mean.name].size == cov.type.shape[-1]:
            return False
        if parameters.space.bounded[block].any():
            return False
    support, point = parameters.supports[spread.name], program.generic_values
    if spread.name in program.fixed or support.spreads is not None:
        return False
    [actual], expected = density.at([cov], point), point[spread.name]
    if support.kind == "cholesky-cov-packed" and expected.ndim == 1:
        factor = np.zeros((int(np.sqrt(2 * len(expected))),) * 2)
        factor[np.tril_indices(len(factor))] = expected
        expected = factor @ factor.T
    elif support.kind != "cholesky-cov":
        return False
    return actual.shape[-2:] == expected.shape and bool(np.allclose(actual, expected, 1e-9, 0))
