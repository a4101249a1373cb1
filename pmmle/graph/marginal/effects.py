"""Continuous hidden variables as one vector of standardised effects."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from pmmle.core.arrays import Array, Values
from pmmle.graph.backend.tensors import (
    Tensor,
    computed_in,
    distribution_name,
    has_dims,
    like,
    parents_of,
)
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms, uses

# The last two arguments of these are a location and a scale.
_LOCATION_SCALE = {"normal", "t", "logistic", "cauchy", "gumbel"}


@dataclass(frozen=True)
class Effects:
    """The vector `u`, and what takes the place of the variables in the density's graphs.

    Attributes
    ----------
    natural : dict
        For each variable's input, and for running totals of it, the value as a graph of `u` and
        the parameters.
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


class _Unfolded(NamedTuple):
    """A variable as a graph of its effects, and their log density or else their Jacobian."""

    value: Tensor
    term: Tensor
    is_standard: bool


def effects_of(density: Terms, roles: Roles, point: Values) -> Effects:
    """Take the location and scale out of each variable, or give it PyMC's unconstrained scale.

    A linear change leaves every integral as it is. It makes a variance of 0, or a correlation of 1,
    an ordinary point, where the centred form would divide by zero.
    """
    starts = {rv: _inner_start(density, rv, point) for rv in roles.continuous}
    u = pt.vector("u", shape=(sum(values.size for values in starts.values()),), dtype="float64")
    natural: dict[Tensor, Tensor] = {}
    terms, replaces, blocks, first = [], [], [], 0
    for rv, values in starts.items():
        blocks.append(first + np.arange(values.size).reshape(values.shape))
        own = u[first : first + values.size].reshape(values.shape)
        first += values.size
        hole, totals = pt.tensor(dtype="float64", shape=values.shape), dict[Tensor, Tensor]()
        unfolded = _standardised(density, roles, rv, hole) or _transformed(density, rv, hole)
        value, term = density.in_inputs(unfolded[:2])
        if unfolded.is_standard:
            replaces.append(rv.name)
            starts[rv] = np.zeros(values.shape)
            own, totals = _by_totals(density, roles, rv, value, hole, own, point)
        value, term = graph_replace([value, term], {hole: own}, strict=False)
        for old, new in ({density.free[rv.name]: value} | totals).items():
            natural[old] = old.type.filter_variable(graph_replace(new, natural, strict=False))
        terms.append(term)
    start = np.concatenate([values.ravel() for values in starts.values()])
    return Effects(u, natural, terms, replaces, blocks, start)


def _inner_start(density: Terms, rv: Tensor, point: Values) -> Array:
    if (transform := density.model.rvs_to_transforms[rv]) is None:
        return np.zeros(point[rv.name].shape) if _field_scale(rv) else point[rv.name].astype(float)
    inner = transform.forward(rv, *rv.owner.inputs)
    return np.asarray(density.at(density.in_inputs([inner]), point)[0], dtype=float)


def _standardised(density: Terms, roles: Roles, rv: Tensor, own: Tensor) -> _Unfolded | None:
    kind, inputs = distribution_name(rv), rv.owner.inputs
    transform = getattr(density.model.rvs_to_transforms[rv], "name", None)
    if parents_of(density.model, inputs) & set(roles.discrete) or (
        has_dims(rv) and kind != "normal"
    ):
        return None
    term = -(own**2 + np.log(2 * np.pi)) / 2
    match kind, transform:
        case "multivariate_normal", None:
            value = inputs[-2] + (pt.linalg.cholesky(inputs[-1]) @ own[..., None])[..., 0]
        case "lognormal", "log":
            value = pt.exp(own * inputs[-1] + inputs[-2])
        case "ZeroSumNormal", "zerosum":
            value = inputs[2] * density.model.rvs_to_transforms[rv].backward(own, *inputs)
        case _, None if kind in _LOCATION_SCALE:
            value = like(rv, own) * inputs[-1] + inputs[-2]
            if kind != "normal":
                standard = rv.owner.op.make_node(*inputs[:-2], 0.0, 1.0).default_output()
                term = pm.logp(standard, own, warn_rvs=False)
        case _:
            return None
    return _Unfolded(value, term, True)


def _transformed(density: Terms, rv: Tensor, own: Tensor) -> _Unfolded:
    inputs, transform = rv.owner.inputs, density.model.rvs_to_transforms[rv]
    if transform is not None:
        inner = like(density.model.rvs_to_values[rv], own)
        jacobian = transform.log_jac_det(inner, *inputs)
        return _Unfolded(transform.backward(inner, *inputs), jacobian, False)
    centre, scale = _field_scale(rv) or (0.0, pt.ones(()))
    return _Unfolded(centre + scale * own, pt.log(scale).sum() * own.size / scale.size, False)


def _field_scale(rv: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return the location and scale of a spatial field, which keeps its own log density."""
    if isinstance(rv.owner.op, pm.CAR):
        centre, _, _, precision, _ = rv.owner.op.dist_params(rv.owner)
        return centre, 1 / pt.sqrt(precision[..., None])
    if isinstance(rv.owner.op, pm.ICAR):
        return 0.0, rv.owner.op.dist_params(rv.owner)[1][..., None]
    return None


def _by_totals(
    density: Terms,
    roles: Roles,
    rv: Tensor,
    value: Tensor,
    hole: Tensor,
    own: Tensor,
    point: Values,
) -> tuple[Tensor, dict[Tensor, Tensor]]:
    """Let the effects of a walk be the running totals of its steps, so that a row sees just one.

    Returns the steps, and the model's own running totals in terms of the effects.
    """
    others, shape = [each for each in roles.continuous if each is not rv], hole.type.shape
    trial = np.random.default_rng(0).normal(size=shape)
    for total in computed_in(density.terms.values(), "CumOp"):
        [summed], op = total.owner.inputs, total.owner.op
        if (
            summed.ndim != hole.ndim
            or uses([summed], density, others)
            or not uses([summed], density, [rv])
        ):
            continue
        summed = graph_replace(
            summed, {(old := density.free[rv.name]): old.type.filter_variable(value)}
        )

        def at(effects: Tensor, summed: Tensor = summed) -> Tensor:
            return graph_replace(summed, {hole: pt.as_tensor(effects)})

        # That holds if the steps have one scale, which a trial shows.
        still = at(np.zeros(shape))
        steps = np.diff(trial, axis=op.axis, prepend=0.0)
        summed_up, direct = density.at([op(at(steps)) - op(still), at(trial) - still], point)
        if np.allclose(summed_up, direct, rtol=1e-7, atol=0):
            lagged = pt.moveaxis(own, op.axis, 0)
            lagged = pt.moveaxis(
                pt.concatenate([pt.zeros_like(lagged[:1]), lagged[:-1]]), 0, op.axis
            )
            return pt.specify_shape(own - lagged, shape), {total: op(still) - still + at(own)}
    return own, {}
