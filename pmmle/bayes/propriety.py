"""Flat priors that give no proper posterior. NUTS would draw plausible nonsense from them."""

from collections.abc import Collection, Iterable, Iterator
from typing import NoReturn

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError, listing
from pmmle.core.objective import EDGE
from pmmle.core.variables import parameters_where
from pmmle.core.verdict import BOUNDARY, UNBOUNDED, UNIDENTIFIED
from pmmle.inference.estimate import Estimate
from pmmle.optimise.differences import difference_information

# How far out the likelihood is probed: in a logarithm, and in multiples of a plain coordinate.
LOG_STEPS = (10.0, 14.0)
PLAIN_STEPS = (1e8, 1e12)

# A tail that falls like 1/θ has infinite mass. The margin allows for not being at infinity.
STEEP_ENOUGH = -1.25


def refuse_flat(labels: list[str], reason: str) -> NoReturn:
    """Raise the error that names the parameters and says why."""
    raise InputError(
        f"A flat prior gives no proper posterior for {listing(labels)}: {reason}. Use a proper "
        'prior, and leave out prior="flat".'
    )


def check_tails(estimate: Estimate, flat: Collection[str]) -> None:
    """Refuse `flat` parameters of infinite range along which the likelihood does not die away."""
    status, endless = estimate.verdict.status, infinite_range(estimate)
    for verdict in UNBOUNDED, UNIDENTIFIED:
        hit = {name: endless[name] & (status[name] == verdict) for name in endless}
        labels = _labels(estimate, flat, [hit])
        # A proper prior on another of them may be enough to hold them all.
        if labels and labels == _labels(estimate, hit, [hit]):
            refuse_flat(labels, f"the range is infinite and the ML fit is {verdict} there")
    with np.errstate(all="ignore"):
        labels = _labels(estimate, flat, _level_escapes(estimate))
    if labels:
        refuse_flat(
            labels,
            "the likelihood levels off as the value runs to infinity, as it does when one "
            "component of a mixture leaves the data to the others",
        )


def check_spreads(estimate: Estimate, flat: Collection[str]) -> None:
    """Refuse a `flat` spread or scale that too few rows or groups inform, however it is written.

    Far out, the likelihood of n values falls like the nth power of their spread, and each flat
    mean that is integrated out takes one power back.
    """
    likelihood, space, x = estimate.likelihood, estimate.likelihood.space, estimate.x
    logs, plain = space.scales, ~space.bounded
    with np.errstate(all="ignore"):
        before = likelihood.natural(x)
        for j in np.flatnonzero(plain) if logs.any() else ():
            after = likelihood.natural(x + (1 + abs(x[j])) * _unit(x, j))
            plain[j] = any((after[name] != before[name]).any() for name in flat)
        rays = (_unit(x, j) for j in np.flatnonzero(logs))
        heavy = (ray for ray in rays if _tail_power(estimate, ray, plain) > STEEP_ENOUGH)
        labels = _labels(estimate, flat, (_growing(estimate, x, ray) for ray in heavy))
    if labels:
        refuse_flat(
            labels,
            "too few rows or groups inform it (a standard deviation needs 3, and one more for "
            "each further coefficient)",
        )


def infinite_range(estimate: Estimate) -> Values:
    """Mark the elements that can grow without limit."""
    # From the origin, since an estimate on a boundary sits too far out to respond.
    origin = np.zeros(estimate.likelihood.space.size)
    up, down = (_growing(estimate, origin, origin + sign) for sign in (1, -1))
    return {name: up[name] | down[name] for name in up}


def _tail_power(estimate: Estimate, ray: Array, means: Array) -> float:
    """Return the power by which the likelihood, with `means` integrated out, falls along a log."""
    likelihood = estimate.likelihood
    outwards = (estimate.x + reach * ray for reach in range(0, 3 * int(EDGE), 2))
    x = next((x for x in outwards if likelihood.value(x) < estimate.loglik - 3), None)
    if x is None:
        return np.nan
    points = x + 2 * ray, x + 3 * ray
    # Only the means whose pull this spread weakens give a power back.
    near, far = (likelihood.gradient(point + 0.1 * means * (1 + abs(x)))[1] for point in points)
    axes = np.eye(len(x))[:, means & ~np.isclose(near, far, rtol=1e-3, atol=0)]

    def integrated(point: Array) -> float:
        height, slope = likelihood.gradient(point)
        bends = axes.T @ difference_information(likelihood, point, slope, axes, 0.1)
        return float(height - np.linalg.slogdet(bends)[1] / 2)

    return integrated(points[1]) - integrated(points[0])


def _growing(estimate: Estimate, x: Array, step: Array) -> Values:
    """Mark the elements that keep pace along a ray. One with a finite range slows down."""
    with np.errstate(all="ignore"):
        near, middle, far = (estimate.likelihood.natural(x + k * step) for k in (10, 20, 40))
        return {
            name: np.abs(far[name] - middle[name])
            > np.maximum(1.5 * np.abs(middle[name] - near[name]), 1e-12 * np.abs(middle[name]))
            for name in near
        }


def _level_escapes(estimate: Estimate) -> Iterator[Values]:
    """Follow each coordinate outwards, and yield what grows wherever the likelihood levels off."""
    likelihood, x, status = estimate.likelihood, estimate.x, estimate.verdict.status
    space = likelihood.space
    # A plateau lower than this is where a covariance was kept from becoming singular.
    deepest = estimate.loglik - 1e8 * (1 + np.nan_to_num(likelihood.n_obs, nan=1e6))
    for j in np.flatnonzero(space.scales | ~space.bounded):
        is_log = space.scales[j]
        for sign, is_edge in (1, space.ceiling[j]), (-1, space.floor[j]):
            if is_edge:
                continue
            ray = sign * _unit(x, j) * (1.0 if is_log else 1 + abs(x[j]))
            steps = LOG_STEPS if is_log else PLAIN_STEPS
            near, far = (likelihood.value(x + step * ray) for step in steps)
            if near > deepest and far > near - 1:
                # A value on its lower limit is level only because it has not yet left it.
                growing = _growing(estimate, x, ray)
                yield {name: growing[name] & (status[name] != BOUNDARY) for name in growing}


def _unit(x: Array, j: int | np.integer) -> Array:
    return np.asarray(np.arange(len(x)) == j, dtype=float)


def _labels(estimate: Estimate, names: Collection[str], masks: Iterable[Values]) -> list[str]:
    """Label the elements that any of `masks` marks, among the parameters in `names`."""
    marked = list(masks)
    return parameters_where(
        estimate.variables, {n: np.any([m[n] for m in marked], axis=0) for n in names}
    )
