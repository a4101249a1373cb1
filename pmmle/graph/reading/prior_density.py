"""Where a prior has density, asked of the density itself.

A density ends where its formula changes: at a comparison of the value with something, or where a
logarithm's argument reaches 0. A thin tail also becomes 0, by underflow, and that is no bound.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import pushforward
from pytensor.graph import ancestors, graph_replace

from pmmle.core.arrays import Array, Values
from pmmle.graph.backend.compiling import Compiled, lowered
from pmmle.graph.backend.derivatives import NO_DERIVATIVE
from pmmle.graph.backend.tensors import (
    COMPARISONS,
    Tensor,
    computed_in,
    depends_on,
    like,
    operation_name,
    parents_of,
    plain,
)

#: Turns graphs into a function of the prior's value alone.
type Compiler = Callable[[list[Tensor]], Callable[[Array], list[Array]]]

# Below these values of its argument, each function is undefined.
_DOMAINS = {"Log": 0.0, "Sqrt": 0.0, "Log1p": -1.0}
# Between two neighbouring cuts, the density is tried at these shares of the way.
_PROBES = 1e-6, 0.5, 1 - 1e-6


@dataclass(frozen=True)
class PriorRange:
    """The least and the greatest values with density, and the log density, in the model's terms."""

    lower: Tensor
    upper: Tensor
    has_holes: bool
    log_density: Tensor


def prior_range(
    model: pm.Model, distribution: Tensor, start: Values, inside: Array
) -> PriorRange | None:
    """Read the range of a distribution, given a value `inside` it. None if it has no density."""
    parents = parents_of(model, distribution.owner.inputs)
    free = {rv: plain(rv).type(rv.name) for rv in parents if rv.name in start}
    inputs = {rv: free.get(rv, plain(model.rvs_to_values[rv])) for rv in parents}
    given = graph_replace(distribution, {rv: like(rv, v) for rv, v in inputs.items()}, strict=False)
    value = pt.tensor(dtype=distribution.dtype, shape=inside.shape)
    try:
        [logp] = lowered([plain(pm.logp(given, like(given, value), warn_rvs=False))])
    except (RuntimeError, ValueError):  # As for missing cells, whose density is their row's.
        return None

    def compiler(graphs: list[Tensor]) -> Callable[[Array], list[Array]]:
        data = [np.asarray(start[rv.name], rv.dtype) for rv in free]
        function = Compiled([value], graphs, list(free.values()), "python").bind(data)
        return lambda at: function(np.asarray(at, value.dtype))

    bounds, has_holes = [pt.constant(-np.inf), pt.constant(np.inf)], False
    if logp.ndim == value.ndim:
        *bounds, has_holes = _bounds(logp, value, list(free.values()), compiler, inside)
    back = {
        v: v.type.filter_variable(plain(rv)) for rv, v in (free | {distribution: value}).items()
    }
    lower, upper, logp = graph_replace([*bounds, logp], back, strict=False)
    return PriorRange(lower, upper, has_holes, logp)


def edge_between(logp: Tensor, compiler: Compiler) -> Callable[[Array, Array], Array | None]:
    """Return a function that finds where the density ends between a value inside and another.

    It gives None if the other has density too, if the first has none, or if the density only
    underflows on the way.
    """
    function = compiler([logp, *computed_in([logp], *COMPARISONS, "IsNan")])

    def has_density(value: Array) -> Array:
        rows = function(value)[0] > -np.inf
        return rows if rows.shape == value.shape else np.full(value.shape, rows.all())

    def edge(inside: Array, outside: Array) -> Array | None:
        if (beyond := has_density(outside)).all() or not has_density(inside).all():
            return None
        first = inside
        for _ in range(80):
            is_inside = has_density(middle := np.asarray((inside + outside) / 2))
            inside, outside = (
                np.where(is_inside, middle, inside),
                np.where(is_inside, outside, middle),
            )
        (_, *before), (density, *after) = (
            function(inside),
            function(np.asarray(outside + 1e-9 * (outside - first))),
        )
        is_bound = np.isnan(density).any() or not all(map(np.array_equal, before, after))
        return np.where(beyond, np.nan, inside) if is_bound else None

    return edge


def _bounds(
    logp: Tensor, value: Tensor, parents: list[Tensor], compiler: Compiler, inside: Array
) -> tuple[Tensor, Tensor, bool]:
    """Return both bounds, as graphs of any `parents` that they follow, and whether holes exist."""
    cuts = _cuts(logp, value)
    cuts, places = _aligned(cuts, compiler(cuts)(inside), inside.shape)
    density, edge = compiler([logp]), edge_between(logp, compiler)
    *ends, has_holes = _ends(lambda at: density(at)[0] > -np.inf, places, inside)
    bounds = []
    for end, side, tighter in zip(ends, (-1, 1), (pt.maximum, pt.minimum), strict=True):
        hits = [(cut, place == end) for cut, place in zip(cuts, places, strict=True)]
        moving = [(cut, hit) for cut, hit in hits if hit.any() and depends_on([cut], parents)]
        still = [hit for cut, hit in hits if not depends_on([cut], parents)]
        constant = np.where(np.any(still, axis=0) | (inside.dtype.kind != "f"), end, side * np.inf)
        # A cut that was not a straight line's is found by bisection.
        if not moving and inside.dtype.kind == "f" and np.isinf(constant).all():
            found = edge(inside, np.asarray(inside + side * 1e6 * (1 + np.abs(inside))))
            constant = (
                constant if found is None else np.where(np.isnan(found), constant, found.round(12))
            )
        own = (pt.switch(hit, cut, side * np.inf) for cut, hit in moving)
        bounds.append(reduce(tighter, own, pt.constant(constant)))
    return bounds[0], bounds[1], has_holes


def _cuts(logp: Tensor, value: Tensor) -> list[Tensor]:
    """Solve for the values at which the formula changes. Those of a curve are wrong, but idle."""
    margins = []
    for variable in ancestors([logp]):
        name = operation_name(variable) if variable.owner else ""
        if name in COMPARISONS:
            margins.append(variable.owner.inputs[0] * 1.0 - variable.owner.inputs[1] * 1.0)
        elif name in _DOMAINS:
            margins.append(variable.owner.inputs[0] - _DOMAINS[name])
    cuts, zero = [], value.type.make_constant(np.zeros(value.type.shape, value.dtype))
    for margin in (margin for margin in margins if depends_on([margin], [value])):
        if value.dtype.startswith("float"):
            try:
                slope = pushforward(
                    margin, value, pt.ones_like(zero), disconnected_outputs="ignore"
                )
            except NO_DERIVATIVE:
                continue
        else:
            slope = graph_replace(margin, {value: zero + 1}) - margin
        cuts.append(graph_replace(-margin / slope, {value: zero}).astype("float64") + 0.0)
    return cuts


def _aligned(
    cuts: list[Tensor], places: list[Array], shape: tuple[int, ...]
) -> tuple[list[Tensor], list[Array]]:
    """Give each cut the variable's shape. A mixture has one for each component, on a last axis."""
    pairs = []
    for cut, place in zip(cuts, places, strict=True):
        if place.shape == shape:
            pairs.append((cut, place))
        elif place.shape[:-1] == shape:
            pairs += [(cut[..., k], place[..., k]) for k in range(place.shape[-1])]
    return [cut for cut, _ in pairs], [place for _, place in pairs]


def _ends(
    is_possible: Callable[[Array], Array], places: list[Array], inside: Array
) -> tuple[Array, Array, bool]:
    """Return the outermost `places` with density beside them, and whether there is a hole."""
    knots = np.array([inside, *(np.where(np.isfinite(place), place, inside) for place in places)])
    is_whole = inside.dtype.kind != "f"
    knots = np.sort(
        np.concatenate([knots.round() + k for k in (-1, 0, 1)]) if is_whole else knots, 0
    )
    beyond = 1 + np.abs(knots).max(axis=0)
    knots = np.concatenate([[knots[0] - beyond], knots, [knots[-1] + beyond]])
    left, right = knots[:-1], knots[1:]
    at = np.array([np.broadcast_to(is_possible(np.array(knot)), inside.shape) for knot in knots])
    between = np.zeros(left.shape, dtype=bool)
    for k in range(0 if is_whole else len(left)):
        if np.any(right[k] > left[k]):
            probes = (np.array(left[k] + share * (right[k] - left[k])) for share in _PROBES)
            between[k] = np.any([is_possible(probe) for probe in probes], axis=0)
    lower = np.minimum(np.where(at, knots, np.inf).min(0), np.where(between, left, np.inf).min(0))
    upper = np.maximum(
        np.where(at, knots, -np.inf).max(0), np.where(between, right, -np.inf).max(0)
    )
    holes = ~between & (right > left) & (lower <= left) & (right <= upper) & (not is_whole)
    # Whole numbers end only where the very next is impossible.
    is_lower = (lower > knots[0]) & (lower < np.inf) & (not is_whole or (knots == lower - 1).any(0))
    is_upper = (
        (upper < knots[-1]) & (upper > -np.inf) & (not is_whole or (knots == upper + 1).any(0))
    )
    return np.where(is_lower, lower, -np.inf), np.where(is_upper, upper, np.inf), bool(holes.any())
