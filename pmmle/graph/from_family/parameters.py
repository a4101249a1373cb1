"""A family's parameters as random variables with their priors.

Where the array that users see has cells that cannot vary (a shared parameter's copies, the zeros
of a diagonal covariance, levels that a column lacks), it is a ``Deterministic`` of smaller ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.labels import Coords
from pmmle.core.variables import escaped
from pmmle.families.base.domains import Simplexes
from pmmle.families.base.parameter import Parameter
from pmmle.families.priors.prior import Prior
from pmmle.graph.backend.tensors import Tensor
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.prior import FamilyPrior

type Tensors = dict[str, Tensor]


class Piece(NamedTuple):
    """One random variable. `cells` are its places in a component's flattened internal value."""

    name: str
    coords: Coords
    cells: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.coords.values())


def declare_parameters(bound: BoundFamily, prior: FamilyPrior) -> Tensors:
    """Add the parameters to the model in context, and return them as the numerics hold them.

    Their first axis is the components, and has length 1 where these share a value.
    """
    values = {"w": _weights(bound, prior)}
    for part, part_prior in zip(prior.parts, prior.part_priors, strict=True):
        # A mean's prior depends on the spread, which comes after it.
        for each in reversed(part.parameters):
            if each.known is None:
                spread = values.get(part.parameters[-1].name)
                values[each.name] = _estimated(bound, each, part_prior, prior.custom, spread)
            else:
                values[each.name] = pt.as_tensor(each.known[None])
            _show(bound, each, values[each.name])
    return values


def start_of(bound: BoundFamily, params: Values) -> Values:
    """Return the value of each free random variable, given the variables as users see them."""
    internal = bound.adopt(params)
    start = {"w": internal["w"]} if bound.n_components > 1 else {}
    for each in bound.free:
        values = internal[each.name][: _copies(bound, each)]
        for piece in _pieces(bound, each):
            start[piece.name] = values.reshape(len(values), -1)[:, piece.cells].reshape(piece.shape)
    return start


def is_plain(parameter: Parameter) -> bool:
    """Say whether users see just the internal values, in their order."""
    places = parameter.places
    whole = np.arange(np.prod(parameter.shape))
    return places is None or (len(whole) > 1 and np.array_equal(places, whole))


def _copies(bound: BoundFamily, parameter: Parameter) -> int:
    return 1 if parameter.name in bound.shared else bound.n_components


def _dims(parameter: Parameter) -> dict[str, Any]:
    return {escaped(dim): labels for dim, labels in parameter.coords.items()}


def _pieces(bound: BoundFamily, parameter: Parameter) -> Iterator[Piece]:
    shared = parameter.name in bound.shared
    name, dims = escaped(parameter.name), _dims(parameter)
    name, lead = (f"{name}_shared", {}) if shared else (name, bound.lead)
    domain, cells = parameter.domain, np.arange(np.prod(parameter.domain.shape))
    if isinstance(domain, Simplexes) and not (is_plain(parameter) and domain.lengths.min() > 1):
        for length in sorted(set(domain.lengths.tolist()) - {1}):
            starts, own = domain.starts[domain.lengths == length], f"{name}_of_{length}"
            coords = {f"{own}_column": range(len(starts)), f"{own}_level": range(length)}
            yield Piece(own, lead | coords, starts[:, None] + np.arange(length))
    elif is_plain(parameter):
        yield Piece(name, lead | dims, cells.reshape(parameter.shape))
    else:
        columns = dict(list(dims.items())[:1]) if domain.size > 1 else {}
        yield Piece(f"{name}_diagonal", lead | columns, cells if columns else cells.reshape(()))


def _weights(bound: BoundFamily, prior: FamilyPrior) -> Tensor:
    if bound.n_components == 1:
        return pm.Deterministic("w", pt.ones(1), dims="component") if bound.mixed else pt.ones(1)
    if "w" in prior.custom:
        return _given(Piece("w", bound.lead, np.arange(0)), prior.custom["w"])
    return pm.Dirichlet("w", prior.w, dims="component")


def _estimated(
    bound: BoundFamily, parameter: Parameter, part_prior: Prior, custom: Any, spread: Tensor | None
) -> Tensor:
    """Declare the pieces of a parameter, and join them. A simplex of one element is just 1."""
    copies, shape = _copies(bound, parameter), parameter.domain.shape
    size = int(np.prod(shape))
    joined = pt.ones((copies, size))
    for piece in _pieces(bound, parameter):
        pm.modelcontext(None).add_coords({dim: list(x) for dim, x in piece.coords.items()})
        if parameter.name in custom:
            rv = _given(piece, custom[parameter.name])
        else:
            rv = part_prior.declare(parameter.kind, piece.name, piece.cells, _layout(piece), spread)
        values = rv.reshape((copies, piece.cells.size))
        joined = values if piece.cells.size == size else joined[:, piece.cells.ravel()].set(values)
    # The variable itself, where possible, lets PyTensor see through a covariance's transform.
    same = rv.type.shape == (copies, *shape) if len(shape) > 1 else False
    return rv if same else joined.reshape((copies, *shape))


def _show(bound: BoundFamily, parameter: Parameter, values: Tensor) -> None:
    """Add the array that users see, unless it is a random variable already."""
    name = escaped(parameter.name)
    if name in pm.modelcontext(None).named_vars:
        return
    if parameter.places is not None:
        cells = pt.zeros((values.shape[0], int(np.prod(parameter.shape))))
        values = cells[:, parameter.places].set(values)
    values = pt.broadcast_to(
        values.reshape((-1, *parameter.shape)), (bound.n_components, *parameter.shape)
    )
    dims = (*bound.lead, *_dims(parameter))
    pm.Deterministic(name, values if bound.mixed else values[0], dims=dims or None)


def _layout(piece: Piece) -> dict[str, Any]:
    return {"shape": piece.shape, "dims": tuple(piece.coords) or None}


def _given(piece: Piece, dist: Tensor) -> Tensor:
    """Register a user's distribution, repeated to the shape that is needed."""
    own, split = (
        tuple(dist.shape.eval(mode="FAST_COMPILE")),
        len(piece.shape) - dist.owner.op.ndim_supp,
    )
    trailing = piece.shape[len(piece.shape) - len(own) :]
    if len(own) > len(piece.shape) or any(
        a not in (1, b) for a, b in zip(own, trailing, strict=True)
    ):
        raise InputError(f"The prior given for {piece.name} does not fit its shape {piece.shape}.")
    rv = change_dist_size(dist, piece.shape[:split])
    return pm.modelcontext(None).register_rv(rv, piece.name, dims=tuple(piece.coords) or None)
