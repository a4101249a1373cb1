"""Continuous hidden variables as one inner vector."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from pmmle.core.arrays import Array, Values
from pmmle.graph.backend.tensors import Tensor, distribution_name, has_dims, like, parents_of
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms


@dataclass(frozen=True)
class Effects:
    """The inner vector `u`, and what takes the place of the variables in the density's graphs.

    Attributes
    ----------
    natural : dict
        For each variable's input, its value as a graph of `u` and the parameters.
    terms : list
        The log densities of the standardised variables, and the Jacobians of the others.
    replaces : list of str
        The variables whose own log densities those terms stand for.
    blocks : list of arrays
        Each variable's indices in `u`, in its own shape.
    """

    u: Tensor
    natural: dict[Tensor, Tensor]
    terms: list[Tensor]
    replaces: list[str]
    blocks: list[Array]
    start: Array


def effects_of(density: Terms, roles: Roles, start: Values) -> Effects:
    """Standardise the normal variables, and give the others PyMC's unconstrained scale.

    A linear change leaves the Laplace approximation as it is. It makes a variance of 0, or a
    correlation of 1, an ordinary point, where the centred form would divide by zero.
    """
    starts = {rv: _inner_start(density, roles, rv, start) for rv in roles.continuous}
    u = pt.vector("u", shape=(sum(values.size for values in starts.values()),), dtype="float64")
    natural: dict[Tensor, Tensor] = {}
    terms, blocks, first = [], [], 0
    for rv, values in starts.items():
        blocks.append(first + np.arange(values.size).reshape(values.shape))
        own = u[first : first + values.size].reshape(values.shape)
        first += values.size
        value, term = _unfold(density, roles, rv, own)
        hole = density.free[rv.name]
        natural[hole] = hole.type.filter_variable(graph_replace(value, natural, strict=False))
        if term is not None:
            terms.append(term)
    replaces = [rv.name for rv in starts if _standard_kind(density, roles, rv)]
    inner_start = np.concatenate([values.ravel() for values in starts.values()])
    return Effects(u, natural, terms, replaces, blocks, inner_start)


def _standard_kind(density: Terms, roles: Roles, rv: Tensor) -> str | None:
    kind = distribution_name(rv)
    known = ["normal"] if has_dims(rv) else ["normal", "multivariate_normal"]
    plain_normal = kind in known and density.model.rvs_to_transforms[rv] is None
    is_mixed = parents_of(density.model, rv.owner.inputs) & set(roles.discrete)
    return kind if plain_normal and not is_mixed else None


def _inner_start(density: Terms, roles: Roles, rv: Tensor, start: Values) -> Array:
    if _standard_kind(density, roles, rv):
        return np.zeros(start[rv.name].shape)
    transform = density.model.rvs_to_transforms[rv]
    inner = rv if transform is None else transform.forward(rv, *rv.owner.inputs)
    return np.asarray(density.at(density.in_inputs([inner]), start)[0], dtype=float)


def _unfold(density: Terms, roles: Roles, rv: Tensor, own: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return a variable's value and its own new term, given its part of the inner vector."""
    inputs, transform = rv.owner.inputs, density.model.rvs_to_transforms[rv]
    if kind := _standard_kind(density, roles, rv):
        centre, spread = inputs[-2:]
        if kind == "normal":
            value = like(rv, own) * spread + centre
        else:
            value = centre + (pt.linalg.cholesky(spread) @ own[..., None])[..., 0]
        return density.in_inputs([value])[0], -(own**2 + np.log(2 * np.pi)) / 2
    if transform is None:
        return own, None
    inner = like(density.model.rvs_to_values[rv], own)
    graphs = [transform.backward(inner, *inputs), transform.log_jac_det(inner, *inputs).sum()]
    return tuple(density.in_inputs(graphs))
