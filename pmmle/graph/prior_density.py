"""Where a prior has density, asked of the density itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pushforward
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from pmmle.graph.compiling import PYTHON_MODE, lowered, without_c
from pmmle.graph.derivatives import NO_DERIVATIVE
from pmmle.graph.tensor import Tensor, depends_on, like, plain
from pmmle.graph.traversal import operation_name, parents_of
from pmmle.likelihood import Array, Values

_COMPARISONS = {"LT", "LE", "GT", "GE", "EQ", "NEQ"}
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
    """Read the range of a distribution, given a value `inside` it. None if it has no density.

    A density can only end where its formula changes: at a comparison of the value with something,
    or where a logarithm's argument reaches 0. It is tried on both sides of each such cut. Trying it
    blindly would take the place where a thin tail underflows for a bound.
    """
    parents = parents_of(model, distribution.owner.inputs)
    inputs = {
        rv: pt.tensor(dtype=rv.dtype, shape=start[rv.name].shape)
        for rv in parents
        if rv.name in start
    }
    inputs |= {rv: plain(model.rvs_to_values[rv]) for rv in parents - set(inputs)}
    given = graph_replace(distribution, {rv: like(rv, v) for rv, v in inputs.items()}, strict=False)
    value = pt.tensor(dtype=distribution.dtype, shape=inside.shape)
    try:
        [logp] = lowered([plain(pm.logp(given, like(given, value), warn_rvs=False))])
    except (RuntimeError, ValueError):  # As for missing cells, whose density is their row's.
        return None
    at_start = {
        v: v.type.make_constant(start[rv.name]) for rv, v in inputs.items() if rv.name in start
    }

    def compiled(graphs: list[Tensor]) -> Callable[[Array], list[Array]]:
        outputs = graph_replace(graphs, at_start, strict=False)
        return pytensor.function([value], outputs, mode=PYTHON_MODE, on_unused_input="ignore")  # type: ignore[no-any-return]

    with without_c():
        cuts = _cuts(logp, value) if logp.ndim == value.ndim else []
        cuts, places = _aligned(cuts, compiled(cuts)(inside), inside.shape)
        density = compiled([logp])
        *ends, has_holes = _ends(
            lambda at: density(at.astype(value.dtype))[0] > -np.inf, places, inside
        )

    bounds = []
    for end, tighter, endless in zip(
        ends, (pt.maximum, pt.minimum), (-np.inf, np.inf), strict=True
    ):
        matches = [(cut, place == end) for cut, place in zip(cuts, places, strict=True)]
        moving = [(cut, hit) for cut, hit in matches if hit.any() and depends_on([cut], at_start)]
        known = [hit for cut, hit in matches if not depends_on([cut], at_start)]
        constant = np.where(np.any(known, axis=0) | (inside.dtype.kind != "f"), end, endless)
        own = (pt.switch(hit, cut, endless) for cut, hit in moving)
        bounds.append(reduce(tighter, own, pt.constant(constant)))
    back = {v: v.type.filter_variable(plain(rv)) for rv, v in inputs.items() if rv.name in start}
    back[value] = value.type.filter_variable(plain(distribution))
    lower, upper, logp = graph_replace([*bounds, logp], back, strict=False)
    return PriorRange(lower, upper, has_holes, logp)


def _cuts(logp: Tensor, value: Tensor) -> list[Tensor]:
    """Solve for the values at which the formula changes. Those of a curve are wrong, but idle."""
    margins = []
    for variable in ancestors([logp]):
        name = operation_name(variable) if variable.owner else ""
        if name in _COMPARISONS:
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
