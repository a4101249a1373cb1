"""All of a model's parameters as one flat vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.objective import Space
from pmmle.graph.backend.tensors import (
    Tensor,
    computed_in,
    depends_on,
    is_discrete,
    like,
)
from pmmle.graph.reading.integers import relaxed
from pmmle.graph.reading.parametrisations import parametrisation_of
from pmmle.graph.reading.supports import PriorSupport, Supports
from pmmle.graph.reading.terms import Terms


class Angle(NamedTuple):
    """Where each element's range begins, and its length: one full turn."""

    begins: Array
    turn: float


@dataclass(frozen=True)
class Parameters:
    """The flat vector `x`, and graphs to and from the natural scale.

    Attributes
    ----------
    natural : dict
        For each parameter's input, its value as a graph of `x`.
    coordinates : tensor
        The inverse: `x` as a graph of those inputs.
    limits : list
        Log indicators of what the coordinates allow and the priors do not: a hole in a support,
        and a fixed value outside bounds that other parameters set.
    blocks : dict
        The indices in `x` of each parameter.
    integers : dict
        For the density's input of each free whole number, the real input that stands for it.
    angles : dict
        The parameters that lie on a circle.
    """

    x: Tensor
    space: Space
    natural: dict[Tensor, Tensor]
    coordinates: Tensor
    limits: list[Tensor]
    blocks: dict[str, Array]
    supports: dict[str, PriorSupport]
    integers: dict[Tensor, Tensor]
    angles: dict[str, Angle]

    def in_x(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Express graphs of the parameters' natural values in the flat vector."""
        return list(graph_replace(relaxed(outputs, self.integers), self.natural, strict=False))


def parameters_of(
    density: Terms, rvs: list[Tensor], support_of: Supports, start: Values, fixed: Values
) -> Parameters:
    """Lay the parametrisations of `rvs`, which follow their parents, end to end."""
    parametrisations, bounds, limits, angles = {}, {}, [], {}
    supports = {rv.name: support_of(rv) for rv in rvs}
    for rv in rvs:
        name, shape, support = rv.name, start[rv.name].shape, supports[rv.name]
        held = fixed.get(name, np.full(shape, np.nan))
        bounded = support.spreads or support
        bounds[name] = [bounded.lower, bounded.upper]
        if not all(isinstance(bound, pt.TensorConstant) for bound in bounds[name]):
            bounds[name] = density.in_inputs(bounds[name])
        if support.spreads:
            shape = (*shape[:-1], int(np.sqrt(2 * shape[-1])))
        lower, upper = (np.broadcast_to(b, shape) for b in density.at(bounds[name], start))
        moves = depends_on(bounds[name], density.free.values())
        if name in fixed and is_discrete(rv):
            _check_possible(density, rv, held, start)
        elif name in fixed and moves:
            value, (low, high) = density.free[name], bounds[name]
            limits.append(pt.switch((low <= value) & (value <= high), 0.0, -np.inf).sum())
        elif name in fixed and not support.spreads:
            _check_allowed(f"fixed[{name!r}]", held, support, lower, upper)
        if support.has_holes:
            limits += density.in_inputs([support.indicator()])
        turn = float(np.max(upper - lower, initial=0.0))
        is_range = support.kind == "box" and not moves and np.all(upper - lower == turn)
        if is_range and turn < np.inf and _repeats(density, supports, name, start, turn):
            angles[name] = Angle(lower, turn)
            lower, upper = np.full(shape, -np.inf), np.full(shape, np.inf)
            supports[name] = replace(support, log_density=None)
        parametrisations[name] = parametrisation_of(name, support, lower, upper, held)

    ends = np.cumsum(
        [0, *(len(parametrisation.floor) for parametrisation in parametrisations.values())]
    )
    blocks = {name: np.arange(*ends[i : i + 2]) for i, name in enumerate(parametrisations)}
    x = pt.vector("x", shape=(int(ends[-1]),), dtype="float64")
    whole = (density.free[rv.name] for rv in rvs if is_discrete(rv) and len(blocks[rv.name]))
    integers = {v: pt.tensor(v.name, dtype="float64", shape=v.type.shape) for v in whole}
    inputs = density.free | {real.name: real for real in integers.values()}
    natural: dict[Tensor, Tensor] = {}
    inverses = [pt.zeros(0)]
    for first, last, (name, parametrisation) in zip(
        ends, ends[1:], parametrisations.items(), strict=False
    ):
        value = inputs[name]
        own, back = (
            parametrisation.natural(x[first:last], *bounds[name]),
            parametrisation.coordinates(value, *bounds[name]),
        )
        if depends_on([own], density.model.basic_RVs):  # A user's transform read its inputs.
            own, back = density.in_inputs([own, back])
        own, back = relaxed([own, back], integers)
        own = graph_replace(own, natural, strict=False)
        natural[value] = value.type.filter_variable(own.astype(value.dtype))
        inverses.append(back)
    nothing = np.zeros(0, dtype=bool)
    space = Space(
        floor=np.concatenate(
            [nothing, *(parametrisation.floor for parametrisation in parametrisations.values())]
        ),
        ceiling=np.concatenate(
            [nothing, *(parametrisation.ceiling for parametrisation in parametrisations.values())]
        ),
        simplexes=tuple(
            blocks[name][rows] for name, c in parametrisations.items() for rows in c.simplexes
        ),
    )
    coordinates = pt.concatenate(inverses)
    return Parameters(x, space, natural, coordinates, limits, blocks, supports, integers, angles)


def _repeats(
    density: Terms, supports: dict[str, PriorSupport], name: str, start: Values, turn: float
) -> bool:
    """Say whether the likelihood is the same a `turn` further along a parameter."""
    waves = computed_in(density.terms.values(), "Sin", "Cos")
    if start[name].dtype.kind != "f" or not depends_on(waves, [density.free[name]]):
        return False
    rng, point = np.random.default_rng(0), dict(start)
    for other, values in start.items():
        # At the start itself, a factor of 0 may hide the angle.
        if values.dtype.kind == "f" and (other not in supports or supports[other].kind == "box"):
            point[other] = values + rng.uniform(1e-3, 2e-3, values.shape) * (
                np.abs(values) + (values == 0)
            )
    terms = list(density.terms.values())
    here, further = (density.at(terms, point | {name: point[name] + k * turn}) for k in (0, 1))
    pairs = zip(here, further, strict=True)
    return all(np.isfinite(a).all() and np.allclose(a, b, rtol=1e-11, atol=1e-11) for a, b in pairs)


def _check_possible(density: Terms, rv: Tensor, held: Array, start: Values) -> None:
    [prior] = density.at(density.in_inputs([pm.logp(rv, like(rv, held), warn_rvs=False)]), start)
    if (held != held.round()).any() or np.isneginf(prior).any():
        raise InputError(f"fixed[{rv.name!r}] is {held}, which its distribution does not allow.")


def _check_allowed(
    where: str, values: Array, support: PriorSupport, lower: Array, upper: Array
) -> None:
    """Refuse values, NaN where not given, that lie outside a support."""
    outside = (values < lower) | (values > upper)
    if outside.any():
        first = np.flatnonzero(outside)[0]
        raise InputError(
            f"{where} is {values.flat[first]:g}, outside the range from {lower.flat[first]:g} to "
            f"{upper.flat[first]:g} that its prior allows."
        )
    if support.kind == "simplex":
        totals, whole = np.nansum(values, support.axis), ~np.isnan(values).any(support.axis)
        if (values < 0).any() or (totals > 1 + 1e-9).any() or (totals[whole] < 1 - 1e-9).any():
            raise InputError(f"{where} must be probabilities that sum to 1, not {values}.")
    elif support.joint is not None and not np.isnan(values).any():
        joint = support.joint
        back = joint.backward(joint.forward(pt.as_tensor(values))).eval(mode="FAST_COMPILE")
        if not np.allclose(back, values, atol=1e-9 * abs(values).max()):
            raise InputError(f"{where} breaks its prior's constraint ({support.kind}): {values}.")
