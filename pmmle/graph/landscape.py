"""What a model's graph reveals about the shape of its likelihood."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from pmmle.errors import listing
from pmmle.graph.roles import parents_of
from pmmle.graph.supports import support_of
from pmmle.graph.tensor import Tensor, depends_on, distribution_name

if TYPE_CHECKING:
    from pmmle.graph.program import Program

# Distributions with a single peak when one argument is linear in the parameters, through one of
# these links, and its spread has one parameter, or is a whole covariance matrix.
_CONCAVE_LINKS: dict[str, list[tuple[str, ...]]] = {
    "normal": [()],
    "multivariate_normal": [()],
    "logistic": [()],
    "lognormal": [()],
    "bernoulli": [(), ("Sigmoid",)],
    "binomial": [(), ("Sigmoid",)],
    "poisson": [(), ("Exp",)],
    "exponential": [("Reciprocal",), ("Exp",), ("Reciprocal", "Exp")],
    "categorical": [(), ("Softmax",)],
    "multinomial": [(), ("Softmax",)],
}
_REARRANGING = {
    *("DimShuffle", "Reshape", "SpecifyShape", "Alloc", "Join", "MakeVector", "ViewOp", "Sum"),
    *("Subtensor", "AdvancedSubtensor", "Add", "Sub", "Neg", "Identity", "Cast"),
}
_MANY_EFFECTS = 500
_SCALING = {"Mul", "Dot", "TrueDiv", "StructuredDot"}


def _name(variable: Tensor) -> str:
    op = variable.owner.op
    return type(
        getattr(op, "scalar_op", None) if isinstance(op, Elemwise) else getattr(op, "core_op", op)
    ).__name__


def single_peaked(program: Program) -> bool:
    """Recognise generalised linear and large linear mixed models, which need only one start."""
    roles = program.roles
    if roles.potentials or roles.discrete:
        return False
    if roles.continuous:
        return _is_large_linear_mixed(program)
    density = program.density
    free = [density.free[rv.name] for rv in roles.parameters]
    # Two samples with one mean and two spreads have two peaks, so no parameter may be shared.
    used = [set(ancestors([rv])) & set(free) for rv in density.draws.values()]
    if sum(map(len, used)) > len(set().union(*used)):
        return False
    whole = [
        density.free[rv.name]
        for rv in roles.parameters
        if program.start[rv.name].size == 1 or "cov" in support_of(program.model, rv).kind
    ]
    for rv in density.draws.values():
        links = _CONCAVE_LINKS.get(getattr(rv.owner.op, "name", None) or "")
        if links is None:
            return False
        first, *others = rv.owner.op.dist_params(rv.owner)
        if rv.owner.op.name in ("binomial", "multinomial"):
            first, others = others[0], [first]
        spreads = set(ancestors(others)) & set(free)
        if len(spreads) > 1 or not spreads <= set(whole) or depends_on([first], spreads):
            return False
        if not any(_is_linear(first, link, free) for link in links):
            return False
    return True


def _is_large_linear_mixed(program: Program) -> bool:
    """A linear mixed model's variances can have a second peak, but only with few groups."""
    density, space, [rv, *others] = (
        program.density,
        program.parameters.space,
        program.roles.observed,
    )
    if others or distribution_name(rv) != "normal" or not program.structure.quadratic:
        return False
    if any(program.start[effect.name].size < _MANY_EFFECTS for effect in program.roles.continuous):
        return False
    blocks = program.parameters.blocks
    coefficients = [density.free[name] for name in blocks if not space.bounded[blocks[name]].any()]
    mean, spread = density.in_inputs(rv.owner.inputs[-2:])
    return _is_linear(mean, (), coefficients) and not depends_on([spread], coefficients)


def _is_linear(variable: Tensor, link: tuple[str, ...], free: list[Tensor]) -> bool:
    if not depends_on([variable], free):
        return True
    if variable in free:
        return not link
    name, inputs = _name(variable), variable.owner.inputs
    moving = [parent for parent in inputs if depends_on([parent], free)]
    if link and name == link[0]:
        return _is_linear(inputs[0], link[1:], free)
    if name in _SCALING and (len(moving) > 1 or (name == "TrueDiv" and moving[0] is inputs[1])):
        return False
    if link and name in ("Add", "Sub", "Sum", "Dot", "Mul", "TrueDiv", "Neg"):
        return False
    return name in _REARRANGING | _SCALING and all(_is_linear(v, link, free) for v in moving)


def component_counts(program: Program) -> list[int]:
    """Return the number of components in each of the model's mixtures, explicit ones included."""
    density = program.density
    nodes = [v.owner for v in ancestors(list(density.draws.values())) if v.owner and v.index == 1]
    # A mixture's inputs are its generator, its weights, and its components.
    weights = [node.inputs[1] for node in nodes if "Mixture" in type(node.op).__name__]
    counts = [np.shape(w)[-1] for w in density.at(weights, program.start)]
    return sorted(
        counts + [len(states) for e in program.enumerations for states in e.states.values()]
    )


def has_mixture(program: Program) -> bool:
    """Say whether rows may come from several components, one of which can collapse on a point."""
    by_hand = [program.density.terms[potential.name] for potential in program.roles.potentials]
    names = {_name(variable) for variable in ancestors(by_hand) if variable.owner}
    # Extra zeros are a component with no parameters to collapse or to swap.
    drawn = {_name(v) for v in ancestors(list(program.density.draws.values())) if v.owner}
    has_components = component_counts(program) != ([2] if "DiracDeltaRV" in drawn else [])
    return has_components or bool(names & {"LogSumExp", "LogAddExp"}) or {"Log", "Exp"} <= names


def non_centred_effects(program: Program) -> list[str]:
    """Name the vectors of standard normals that are only ever multiplied by another parameter."""
    model, roles, density = program.model, program.roles, program.density
    graphs = [*density.draws.values(), *(density.terms[p.name] for p in roles.potentials)]
    nodes = {variable.owner for variable in ancestors(graphs) if variable.owner}
    space, blocks = program.parameters.space, program.parameters.blocks
    scales = [density.free[name] for name, block in blocks.items() if space.floor[block].any()]
    names = []
    for rv in roles.parameters:
        value, block = density.free[rv.name], blocks[rv.name]
        if len(block) < 2 or space.floor[block].any() or parents_of(model, rv.owner.inputs):
            continue
        if _only_scaled(value, nodes, scales):
            names.append(rv.name)
    return names


def non_centred_advice(names: list[str]) -> str:
    """Explain what to do about the result of `non_centred_effects`."""
    return (
        f"{listing(names)} looks like a non-centred random effect, and maximising over one gives "
        f"a wrong answer. Integrate it out with latent={names!r}."
    )


def _only_scaled(value: Tensor, nodes: set[Tensor], scales: list[Tensor]) -> bool:
    users = [
        n for n in nodes if value in n.inputs and _name(n.outputs[0]) not in ("Shape", "Shape_i")
    ]
    for node in users:
        name, others = _name(node.outputs[0]), [v for v in node.inputs if v is not value]
        if name in ("Mul", "Dot") and depends_on(others, scales):
            continue
        passes = name in _REARRANGING - {"Add", "Sub"} or name in (
            "Mul",
            "XTensorFromTensor",
            "Index",
        )
        if not passes or not _only_scaled(node.outputs[0], nodes, scales):
            return False
    return bool(users)
