"""All of a model's parameters as one flat vector."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from pmmle.errors import InputError
from pmmle.graph.charts import chart_for
from pmmle.graph.density import Density
from pmmle.graph.roles import is_discrete
from pmmle.graph.supports import Support, support_of
from pmmle.graph.tensor import Tensor, depends_on, like
from pmmle.likelihood import Array, Space, Values


@dataclass(frozen=True)
class Parameters:
    """The flat vector `x`, and graphs to and from the natural scale.

    Attributes
    ----------
    natural : dict
        For each parameter's input in the density, its value as a graph of `x`.
    coordinates : tensor
        The inverse: `x` as a graph of those inputs.
    limits : list
        Log indicators that keep fixed values within bounds that other parameters set.
    blocks : dict
        The indices in `x` of each parameter.
    """

    x: Tensor
    space: Space
    natural: dict[Tensor, Tensor]
    coordinates: Tensor
    limits: list[Tensor]
    blocks: dict[str, Array]


def parameters_of(density: Density, rvs: list[Tensor], start: Values, fixed: Values) -> Parameters:
    """Lay the charts of `rvs`, which follow their parents, end to end."""
    charts, bounds, limits = {}, {}, []
    for rv in rvs:
        name, shape = rv.name, start[rv.name].shape
        held = fixed.get(name, np.full(shape, np.nan))
        support = support_of(density.model, rv)
        bounds[name] = [support.lower, support.upper]
        if any(bound.owner or not hasattr(bound, "data") for bound in bounds[name]):
            bounds[name] = density.in_inputs(bounds[name])
        lower, upper = (np.broadcast_to(b, shape) for b in density.at(bounds[name], start))
        if is_discrete(rv):
            _check_possible(density, rv, held, start)
        if name in fixed and depends_on(bounds[name], density.free.values()):
            value, (low, high) = density.free[name], bounds[name]
            limits.append(pt.switch((low <= value) & (value <= high), 0.0, -np.inf).sum())
        elif name in fixed:
            _check_allowed(f"fixed[{name!r}]", held, support, lower, upper)
        charts[name] = chart_for(name, support, lower, upper, held)

    ends = np.cumsum([0, *(len(chart.floor) for chart in charts.values())])
    blocks = {name: np.arange(*ends[i : i + 2]) for i, name in enumerate(charts)}
    x = pt.vector("x", shape=(int(ends[-1]),), dtype="float64")
    natural: dict[Tensor, Tensor] = {}
    inverses = [pt.zeros(0)]
    for first, last, (name, chart) in zip(ends, ends[1:], charts.items(), strict=False):
        value = density.free[name]
        own = chart.natural(x[first:last], *graph_replace(bounds[name], natural, strict=False))
        natural[value] = value.type.filter_variable(own.astype(value.dtype))
        inverses.append(chart.coordinates(value, *bounds[name]))
    nothing = np.zeros(0, dtype=bool)
    space = Space(
        floor=np.concatenate([nothing, *(chart.floor for chart in charts.values())]),
        ceiling=np.concatenate([nothing, *(chart.ceiling for chart in charts.values())]),
        simplexes=tuple(blocks[name][rows] for name, c in charts.items() for rows in c.simplexes),
    )
    return Parameters(x, space, natural, pt.concatenate(inverses), limits, blocks)


def _check_possible(density: Density, rv: Tensor, held: Array, start: Values) -> None:
    [prior] = density.at(density.in_inputs([pm.logp(rv, like(rv, held), warn_rvs=False)]), start)
    if (held != held.round()).any() or np.isneginf(prior).any():
        raise InputError(f"fixed[{rv.name!r}] is {held}, which its distribution does not allow.")


def _check_allowed(where: str, values: Array, support: Support, lower: Array, upper: Array) -> None:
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
    elif support.joint is not None and support.kind != "circular" and not np.isnan(values).any():
        joint = support.joint
        back = joint.backward(joint.forward(pt.as_tensor(values))).eval(mode="FAST_COMPILE")
        if support.kind != "chain" and not np.allclose(back, values, atol=1e-9 * abs(values).max()):
            raise InputError(f"{where} breaks its prior's constraint ({support.kind}): {values}.")
