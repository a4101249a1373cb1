"""Coordinates for each kind of support, chosen so that every edge is one coordinate at infinity.

PyMC's own transforms lack that property: its simplex cannot send one element alone to 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytensor.tensor as pt

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError
from pmmle.graph.backend.tensors import Tensor
from pmmle.graph.reading.supports import PriorSupport

# Both directions take a tensor and the variable's lower and upper bounds.
type Map = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Parametrisation:
    """A map from a flat vector to one variable's values, and back. See `Space` for the masks."""

    natural: Map
    coordinates: Map
    floor: Array
    ceiling: Array
    simplexes: list[Array] = field(default_factory=list)


def parametrisation_of(
    name: str, support: PriorSupport, lower: Array, upper: Array, held: Array
) -> Parametrisation:
    """Choose the parametrisation of one variable.

    `lower` and `upper` are its bounds at the start, and `held` its fixed values, NaN where free.
    All three have the variable's shape, but bounds on a covariance's spreads have theirs.
    """
    below, above, kind = np.isfinite(lower), np.isfinite(upper), support.kind
    if kind == "box" or not np.isnan(held).any():
        return _box(below, above, held)
    if kind == "cholesky-cov-packed" and support.spreads is None:
        return _packed_cholesky(held)
    if kind == "simplex":
        return _along(support.axis, _simplex(np.moveaxis(held, support.axis, -1)))
    if not np.isnan(held).all():
        raise InputError(
            f"fixed= cannot hold only part of {name!r}, whose elements are tied together "
            f"({kind}). Fix all of it, or declare the elements as separate variables."
        )
    if kind == "ordered" and _is_uniform(below) and _is_uniform(above):
        return _ordered(held.shape, bool(below.all()), bool(above.all()), support.joint.ascending)
    if kind == "simplex and ordered":
        return _ordered_simplex(held.shape, support.joint.transform_list[1].ascending)
    if kind == "cholesky_corr":
        return _correlation(held.shape)
    if kind == "cholesky-cov-packed":
        return _spreads_and_correlation(below, above)
    return _transformed(support, _box(below, above, held), held.shape)


def _is_uniform(mask: Array) -> bool:
    return bool(mask.all() or not mask.any())


# By whether there is a lower and an upper bound: the map to the value, and its inverse.
_SIDES: dict[tuple[bool, bool], tuple[Map, Map]] = {
    (False, False): (lambda u, a, b: u, lambda v, a, b: v),
    (True, False): (lambda u, a, b: a + pt.exp(u), lambda v, a, b: pt.log(v - a)),
    (False, True): (lambda u, a, b: b - pt.exp(u), lambda v, a, b: pt.log(b - v)),
    (True, True): (
        lambda u, a, b: a * pt.sigmoid(-u) + b * pt.sigmoid(u),
        lambda v, a, b: pt.log(v - a) - pt.log(b - v),
    ),
}


def _box(below: Array, above: Array, held: Array) -> Parametrisation:
    shape, free = held.shape, np.isnan(held).ravel()
    below, above = below.ravel(), above.ravel()
    groups = {sides: free & (below == sides[0]) & (above == sides[1]) for sides in _SIDES}
    groups = {sides: mask for sides, mask in groups.items() if mask.any()}

    def spread(bound: Tensor) -> Tensor:
        return pt.broadcast_to(bound, shape).ravel()

    def natural(u: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        if free.all() and len(groups) == 1:
            return _SIDES[next(iter(groups))][0](u.reshape(shape), lower, upper)
        values = pt.as_tensor(np.nan_to_num(held.ravel(), posinf=np.inf, neginf=-np.inf))
        for sides, mask in groups.items():
            at, own = np.flatnonzero(mask), np.flatnonzero(mask[free])
            values = values[at].set(_SIDES[sides][0](u[own], spread(lower)[at], spread(upper)[at]))
        return values.reshape(shape)

    def coordinates(values: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        u = pt.zeros(int(free.sum()))
        for sides, mask in groups.items():
            every = _SIDES[sides][1](values, lower, upper).ravel()
            u = u[np.flatnonzero(mask[free])].set(every[np.flatnonzero(mask)])
        return u

    return Parametrisation(natural, coordinates, (below | above)[free], (below & above)[free])


def _packed_diagonal(length: int) -> Array:
    rows, columns = np.tril_indices(int(np.sqrt(2 * length)))
    return np.asarray(rows == columns)


def _packed_cholesky(held: Array) -> Parametrisation:
    diagonal = np.broadcast_to(_packed_diagonal(held.shape[-1]), held.shape)
    box, zero = _box(diagonal, np.zeros_like(diagonal), held), pt.constant(0.0)
    return Parametrisation(
        lambda u, a, b: box.natural(u, zero, b),
        lambda v, a, b: box.coordinates(v, zero, b),
        box.floor,
        box.ceiling,
    )


def _simplex(held: Array) -> Parametrisation:
    """Softmax along the last axis, over the free elements, sharing what the fixed ones leave."""
    free, given = np.isnan(held), np.nan_to_num(held)
    at = np.flatnonzero(free)
    numbers = (np.cumsum(free) - 1).reshape(-1, held.shape[-1])
    rows = [row[mask] for row, mask in zip(numbers, free.reshape(numbers.shape), strict=True)]
    lengths = sorted({len(row) for row in rows} - {0})
    simplexes = [np.array([row for row in rows if len(row) == length]) for length in lengths]

    def natural(u: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        # Logs stay within a range whose exponentials are finite, so no shift is needed.
        if free.all():
            shares = pt.exp(u).reshape(held.shape)
            return shares / shares.sum(-1, keepdims=True)
        shares = pt.zeros(held.size)[at].set(pt.exp(u)).reshape(held.shape)
        total = shares.sum(-1, keepdims=True) + ~free.any(-1, keepdims=True)
        return given + (1 - given.sum(-1, keepdims=True)) * shares / total

    floor = np.ones(len(at), dtype=bool)
    return Parametrisation(natural, lambda v, a, b: pt.log(v).ravel()[at], floor, ~floor, simplexes)


def _along(axis: int, parametrisation: Parametrisation) -> Parametrisation:
    return Parametrisation(
        lambda u, a, b: pt.moveaxis(parametrisation.natural(u, a, b), -1, axis),
        lambda v, a, b: parametrisation.coordinates(pt.moveaxis(v, axis, -1), a, b),
        parametrisation.floor,
        parametrisation.ceiling,
        parametrisation.simplexes,
    )


def _ordered(shape: tuple[int, ...], below: bool, above: bool, ascending: bool) -> Parametrisation:
    """Log gaps between neighbours and to the bounds. Between two bounds they form a simplex."""
    order = slice(None, None, 1 if ascending else -1)
    gaps = _simplex(np.full((*shape[:-1], shape[-1] + 1), np.nan))
    floor = np.ones(shape, dtype=bool)
    floor[..., 0] = below or above

    def natural(u: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        if below and above:
            shares = gaps.natural(u, lower, upper).cumsum(-1)
            return lower + (upper - lower) * (shares[..., :-1] / shares[..., -1:])[..., order]
        u = u.reshape(shape)
        if above:
            return upper - pt.exp(u[..., ::-1]).cumsum(-1)[..., ::-1][..., order]
        if below:
            return lower + pt.exp(u).cumsum(-1)[..., order]
        return pt.concatenate([u[..., :1], pt.exp(u[..., 1:])], axis=-1).cumsum(-1)[..., order]

    def coordinates(values: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        rising = values[..., order]
        first = pt.log(values - lower)[..., order][..., :1] if below else rising[..., :1]
        parts = [first] if below or not above else []
        parts.append(pt.log(rising[..., 1:] - rising[..., :-1]))
        parts += [pt.log(upper - values)[..., order][..., -1:]] if above else []
        return pt.concatenate(parts, axis=-1).ravel()

    if below and above:
        return Parametrisation(natural, coordinates, gaps.floor, gaps.ceiling, gaps.simplexes)
    return Parametrisation(natural, coordinates, floor.ravel(), np.zeros(floor.size, dtype=bool))


def _ordered_simplex(shape: tuple[int, ...], ascending: bool) -> Parametrisation:
    """Shares of which PyMC orders all but the last: normalised running totals of log gaps."""
    order, gaps = slice(None, None, 1 if ascending else -1), _simplex(np.full(shape, np.nan))

    def natural(u: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        steps = pt.exp(u).reshape(shape)
        sizes = pt.concatenate([steps[..., :-1].cumsum(-1)[..., order], steps[..., -1:]], axis=-1)
        return sizes / sizes.sum(-1, keepdims=True)

    def coordinates(shares: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        rising = shares[..., :-1][..., order]
        steps = [rising[..., :1], rising[..., 1:] - rising[..., :-1], shares[..., -1:]]
        return pt.log(pt.concatenate(steps, axis=-1)).ravel()

    return Parametrisation(natural, coordinates, gaps.floor, gaps.ceiling, gaps.simplexes)


def _spreads_and_correlation(below: Array, above: Array) -> Parametrisation:
    """A packed Cholesky factor, from standard deviations between bounds and a correlation."""
    shape, count = (*below.shape, below.shape[-1]), below.size
    rows, columns = np.tril_indices(shape[-1])
    spreads, correlation = _box(below, above, np.full(below.shape, np.nan)), _correlation(shape)

    def natural(u: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        sds = spreads.natural(u[:count], lower, upper)
        return (sds[..., None] * correlation.natural(u[count:], None, None))[..., rows, columns]

    def coordinates(packed: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        factor = pt.zeros(shape)[..., rows, columns].set(packed)
        sds = pt.sqrt((factor**2).sum(-1))
        own = correlation.coordinates(factor / sds[..., None], None, None)
        # The root of a sum of squares can round past a bound on which it lies.
        return pt.concatenate([spreads.coordinates(sds.clip(lower, upper), lower, upper), own])

    floor = np.concatenate([spreads.floor, correlation.floor])
    return Parametrisation(
        natural, coordinates, floor, np.concatenate([spreads.ceiling, correlation.ceiling])
    )


def _correlation(shape: tuple[int, ...]) -> Parametrisation:
    """Logits of the partial correlations, which give the Cholesky factor row by row."""
    size = shape[-1]
    rows, columns = np.tril_indices(size, -1)

    def before(entries: Tensor) -> Tensor:
        return pt.concatenate([pt.zeros_like(entries[..., :1]), entries[..., :-1]], -1).cumsum(-1)

    def natural(u: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        half = pt.zeros(shape)[..., rows, columns].set(u.reshape((*shape[:-2], len(rows))) / 2)
        return (pt.tanh(half) + np.eye(size)) * pt.exp(-before(pt.log(pt.cosh(half))))

    def coordinates(factor: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        partial = (factor / pt.sqrt(1 - before(factor**2)))[..., rows, columns]
        return 2 * pt.arctanh(partial).ravel()

    both = np.ones(int(np.prod(shape[:-2])) * len(rows), dtype=bool)
    return Parametrisation(natural, coordinates, both, both)


def _transformed(
    support: PriorSupport, box: Parametrisation, shape: tuple[int, ...]
) -> Parametrisation:
    """Use PyMC's own transform: for zero sums, covariances, and the user's own."""
    joint = support.joint
    inner = tuple(joint.forward(pt.ones(shape)).shape.eval(mode="FAST_COMPILE").tolist())
    floor = np.zeros(inner, dtype=bool)
    if support.kind == "cholesky-cov":
        floor[...] = _packed_diagonal(inner[-1])
    return Parametrisation(
        lambda u, a, b: box.natural(joint.backward(u.reshape(inner)).ravel(), a, b),
        lambda v, a, b: joint.forward(box.coordinates(v, a, b).reshape(shape)).ravel(),
        floor.ravel(),
        np.zeros(floor.size, dtype=bool),
    )
