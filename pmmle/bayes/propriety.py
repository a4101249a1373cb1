"""Flat priors that give no proper posterior. NUTS would draw plausible nonsense from them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from pmmle.errors import InputError, listing
from pmmle.inference.differences import difference_information
from pmmle.inference.estimate import Estimate
from pmmle.likelihood import BOUNDARY, EDGE, UNBOUNDED, UNIDENTIFIED, Array, Values, Variable

# How far out the likelihood is probed: in a logarithm, and in multiples of a plain coordinate.
LOG_STEPS = (10.0, 14.0)
PLAIN_STEPS = (1e8, 1e12)


def refuse_flat(labels: list[str], reason: str) -> NoReturn:
    """Raise the error that names the parameters and says why."""
    raise InputError(
        f'prior="flat" gives no proper posterior for {listing(labels)}: {reason}. Leave out '
        "prior= to sample under proper priors."
    )


def check_tails(estimate: Estimate) -> None:
    """Refuse parameters of infinite range along which the likelihood does not die away."""
    parameters = [v for v in estimate.likelihood.variables if v.role == "parameter"]
    status = estimate.verdict.status
    with np.errstate(all="ignore"):
        endless = infinite_range(estimate)
        for verdict in UNBOUNDED, UNIDENTIFIED:
            hit = {v.name: endless[v.name] & (status[v.name] == verdict) for v in parameters}
            if labels := _labels(parameters, hit):
                refuse_flat(labels, f"the range is infinite and the ML fit is {verdict} there")
        level: Values = defaultdict(lambda: np.array(False))
        for escaping in _level_escapes(estimate):
            for name, mask in escaping.items():
                level[name] = level[name] | mask
    if labels := _labels(parameters, level):
        refuse_flat(
            labels,
            "the likelihood levels off as the value runs to infinity, as it does when one "
            "component of a mixture leaves the data to the others",
        )


def check_groups(estimate: Estimate) -> None:
    """Refuse a spread of random effects that too few groups inform, however they are written.

    Far out along a logarithm, the likelihood with the plain coordinates integrated out must
    fall faster than the flat prior's mass grows.
    """
    likelihood, space = estimate.likelihood, estimate.likelihood.space
    logs = space.floor & ~space.ceiling
    for rows in space.simplexes:
        logs[rows] = False
    plain = np.eye(space.size)[:, ~space.floor & ~space.ceiling]

    def integrated(x: Array) -> float:
        height, slope = likelihood.gradient(x)
        bends = plain.T @ difference_information(likelihood, x, slope, plain, 0.1)
        return float(height - np.linalg.slogdet(bends)[1] / 2)

    with np.errstate(all="ignore"):
        for ray in np.eye(space.size)[logs]:
            outwards = (estimate.x + reach * ray for reach in range(0, 3 * int(EDGE), 2))
            x = next((x for x in outwards if likelihood.value(x) < estimate.peak.loglik - 3), None)
            if x is not None and integrated(x + 3 * ray) - integrated(x + 2 * ray) > -1.25:
                parameters = [v for v in likelihood.variables if v.role == "parameter"]
                refuse_flat(
                    _labels(parameters, _growing(estimate, x, ray)), "too few groups inform it"
                )


def infinite_range(estimate: Estimate) -> Values:
    """Mark the elements that can grow without limit."""
    x = estimate.x
    # From the origin, since an estimate on a boundary sits too far out to respond.
    up, down = (_growing(estimate, np.zeros_like(x), np.full_like(x, sign)) for sign in (1, -1))
    return {name: up[name] | down[name] for name in up}


def _growing(estimate: Estimate, x: Array, step: Array) -> Values:
    """Mark the elements that keep pace along a ray. One with a finite range slows down."""
    near, middle, far = (estimate.likelihood.natural(x + reach * step) for reach in (10, 20, 40))
    return {
        name: np.abs(far[name] - middle[name])
        > np.maximum(1.5 * np.abs(middle[name] - near[name]), 1e-12 * np.abs(middle[name]))
        for name in near
    }


def _level_escapes(estimate: Estimate) -> Iterator[Values]:
    """Follow each coordinate outwards, and yield what grows wherever the likelihood levels off."""
    likelihood, x = estimate.likelihood, estimate.x
    space = likelihood.space
    bounded = space.floor & space.ceiling
    for rows in space.simplexes:
        bounded[rows] = True
    for j in np.flatnonzero(~bounded):
        is_log = space.floor[j] or space.ceiling[j]
        for sign, is_edge in (1, space.ceiling[j]), (-1, space.floor[j]):
            if is_edge:
                continue
            ray = sign * (np.arange(len(x)) == j) * (1.0 if is_log else 1 + abs(x[j]))
            near, far = (
                likelihood.value(x + s * ray) for s in (LOG_STEPS if is_log else PLAIN_STEPS)
            )
            if np.isfinite(near) and far > near - 1:
                # A value on its lower limit is level only because it has not yet left it.
                status = estimate.verdict.status
                yield {
                    n: m & (status[n] != BOUNDARY) for n, m in _growing(estimate, x, ray).items()
                }


def _labels(variables: list[Variable], masks: Values) -> list[str]:
    labels: list[str] = []
    for variable in variables:
        mask = np.broadcast_to(masks[variable.name], variable.shape)
        every = np.array(variable.labels())
        labels += [variable.name] if mask.all() else every[mask.ravel()].tolist()
    return labels
