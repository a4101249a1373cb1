"""Confidence limits by profile, by standard error and by bootstrap, and profiles on a grid."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import NormalDist

import numpy as np

from pmmle.core.arguments import one_of, probability, whole_number
from pmmle.core.arrays import Array
from pmmle.core.errors import FitError, InputError, listing, warn
from pmmle.core.results import Results, kept
from pmmle.core.verdict import BOUNDARY, FIXED, OK
from pmmle.inference.bootstrap import replicate_estimates
from pmmle.inference.elements import Elements, select
from pmmle.inference.estimate import Estimate
from pmmle.inference.examination import natural_at_edges
from pmmle.inference.geometry import Geometry, geometry_at
from pmmle.inference.likelihood import Likelihood
from pmmle.inference.limits import Limit
from pmmle.inference.profile import Element, ProfilePoint, Profiler
from pmmle.optimise.maximiser import maximise

# A point of a profile that is this much above the fit belongs to another peak.
_HIGHER = 1e-3


def confidence_limits(
    results: Results,
    estimate: Estimate | None,
    chosen: Elements,
    prob: float,
    method: str,
    draws: int,
    seed: int | None,
) -> Array:
    """Return a lower and an upper limit for each chosen element. Wald's need no live `estimate`."""
    one_of("method", method, ["profile", "wald", "sandwich", "bootstrap"])
    quantile, owners = _quantile(prob), chosen.owners(results.variables)
    values, status = chosen.pick(results.params), chosen.pick(results.verdict.status)
    limits, ok = np.where(status == FIXED, values, np.nan)[:, None].repeat(2, axis=1), status == OK
    if method == "profile":
        is_real = [np.asarray(results.params[v.name]).dtype.kind == "f" for v in owners]
        free = (status != FIXED) & np.array(is_real, dtype=bool)
        elements = list(itertools.compress(chosen.each(), free))
        if elements and results.verdict.has_finite_top:
            live = kept(estimate)
            is_determined = np.isin(status[free], [OK, BOUNDARY]).all()
            if is_determined and (known := live.likelihood.known_limits(live.peak, quantile**2)):
                found = chosen.pick(
                    {n: np.moveaxis(v, 0, -1) for n, v in known.items()}, trailing=1
                )
                limits[free] = found[free]
            else:
                limits[free] = _profile_limits(live, elements, prob)
            if (lost := free & np.isnan(limits).any(axis=1)).any():
                warn(
                    f"A limit of {listing(itertools.compress(chosen.labels, lost))} is NaN: on the "
                    "way to it, the likelihood became infinite or could not be maximised over the "
                    "other parameters. See fit.profile."
                )
    elif method == "bootstrap":
        # Replicates drawn on a boundary or a ridge say nothing about that element's spread.
        replicates = replicate_estimates(kept(estimate), chosen, draws, seed)
        replicates = chosen.near(results.variables, replicates, values)[:, ok]
        limits[ok] = np.quantile(replicates, [(1 - prob) / 2, (1 + prob) / 2], axis=0).T
    else:
        se = chosen.pick(results.se if method == "wald" else kept(estimate).standard_errors(method))
        limits[ok] = (values[:, None] + np.outer(se, [-quantile, quantile]))[ok]
    # An angle about which the data say too little may lie anywhere on the circle.
    reach = np.array([variable.turn / 2 for variable in owners])
    angles = np.isfinite(reach)
    limits[angles] = limits[angles].clip(
        *(values[angles, None] + k * reach[angles, None] for k in (-1, 1))
    )
    integers = np.array([variable.is_integer for variable in owners], dtype=bool)
    limits[integers] = np.c_[np.ceil(limits[:, 0] - 1e-6), np.floor(limits[:, 1] + 1e-6)][integers]
    return limits


def _quantile(prob: float) -> float:
    return NormalDist().inv_cdf((1 + probability(prob)) / 2)


def _profile_limits(estimate: Estimate, elements: Sequence[Element], prob: float) -> Array:
    likelihood, geometry = estimate.likelihood, estimate.examination.geometry
    # The best whole number lies a little below the peak of the smooth likelihood through it.
    rounded = any(variable.is_integer for variable in likelihood.variables)
    below = geometry.value - estimate.loglik if rounded else 0.0
    for _ in range(3):
        job = partial(_both_limits, likelihood, geometry, estimate.peak.rivals, prob, below)
        results = estimate.runner.map(job, elements, "Profiling")
        best = max((rest for _, rest in results), key=lambda rest: rest.loglik)
        if best.loglik < geometry.value + _HIGHER + 2 * geometry.shortfall:
            break
        geometry = _report_higher(estimate, best)
    return np.array([limits for limits, _ in results])


def _both_limits(
    likelihood: Likelihood,
    geometry: Geometry,
    rivals: Sequence[Array],
    prob: float,
    below: float,
    element: Element,
) -> tuple[list[float], ProfilePoint]:
    profiler = Profiler(likelihood, geometry, [element], rivals)
    # At an edge that the data set, the deviance is chi-squared with 2 degrees of freedom.
    cutoff = -2 * np.log1p(-prob) if profiler.rests_on_data() else _quantile(prob) ** 2
    sides = [Limit(profiler, side, np.sqrt(cutoff + 2 * below)) for side in (-1, 1)]
    limits = [side.find() for side in sides]
    return limits, max((side.highest for side in sides), key=lambda rest: rest.loglik)


def _report_higher(estimate: Estimate, rest: ProfilePoint) -> Geometry:
    """Climb to the better peak that a profile ran into, and tell the user where it is."""
    likelihood = estimate.likelihood
    climb = maximise(likelihood, rest.x)
    values = natural_at_edges(likelihood, climb.x, climb.ends)
    where = listing(
        f"{v.name!r}: {np.array2string(values[v.name], precision=6, separator=', ', threshold=12)}"
        for v in likelihood.variables
        if v.role == "parameter"
    )
    warn(
        f"Profiling found a higher peak, so this fit is not the maximum: loglik {climb.value:.6g} "
        f"against {estimate.loglik:.6g}. Intervals and deviances refer to the higher peak. "
        f"Fit again with more starts=, or with initvals={{{where}}}."
    )
    with np.errstate(all="ignore"):
        return geometry_at(likelihood, climb)


def profile_grid(
    estimate: Estimate, labels: Sequence[str], points: int | None, prob: float
) -> Array:
    """Return rows of the elements' values, the profile log-likelihood and its deviance."""
    chosen = select(estimate.variables, labels)
    if len(chosen.labels) != len(labels) or len(set(chosen.labels)) != len(labels):
        raise InputError(
            f"A profile is of one element, or of two different ones, but {listing(labels)} means "
            f"{listing(chosen.labels)}. Name an element, such as {chosen.labels[0]!r}."
        )
    if (chosen.pick(estimate.verdict.status) == FIXED).any():
        raise InputError(f"There is no profile along {listing(labels)}: a value is fixed.")
    if not estimate.verdict.has_finite_top:
        raise FitError("The fit has no finite maximum to profile around. See fit.status.")

    likelihood, geometry = estimate.likelihood, estimate.examination.geometry
    count = (41, 15)[len(labels) - 1] if points is None else whole_number("points", points, 3, 1000)
    axes = [
        _axis(Profiler(likelihood, geometry, [e]), _quantile(prob), count) for e in chosen.each()
    ]
    profiler = Profiler(likelihood, geometry, chosen.each())
    # One job walks each line of the grid outwards from its middle.
    jobs = [[]] if len(axes) == 1 else [[value] for value in axes[0]]
    units = np.array([np.ptp(axis) / 6 for axis in axes])
    lines = estimate.runner.map(partial(_line, profiler, axes[-1], units), jobs, "Profiling")
    rests = [rest for line in lines for rest in line]
    best, top = max(rests, key=lambda rest: np.nan_to_num(rest.loglik, nan=-np.inf)), geometry.value
    if best.loglik > top + 10 * _HIGHER + 2 * geometry.shortfall:
        top = _report_higher(estimate, best).value
    return np.array([[*r.values, r.loglik, max(2 * (top - r.loglik), 0.0)] for r in rests])


def _axis(profiler: Profiler, quantile: float, count: int) -> Array:
    """Span the interval, with the estimate on the grid. An open side mirrors the other."""
    centre, unit = profiler.top.values[0], profiler.unit()
    spans = np.abs([Limit(profiler, side, quantile).find() - centre for side in (-1, 1)])
    spans = np.where(spans.sum() == 0, unit, spans)
    closed = spans[np.isfinite(spans) & (spans > 0)]
    spans = np.where(np.isfinite(spans), spans, closed.max() if len(closed) else 3 * unit)
    below = int(
        np.clip(
            round((count - 1) * spans[0] / spans.sum()), spans[0] > 0, count - 1 - (spans[1] > 0)
        )
    )
    steps = np.linspace(-spans[0], 0, below + 1)[:-1], np.linspace(spans[1], 0, count - below)[::-1]
    return np.asarray(centre + np.concatenate(steps if count - below > 1 else [steps[0], [0.0]]))


def _line(profiler: Profiler, axis: Array, units: Array, held: list[float]) -> list[ProfilePoint]:
    middle = int(np.abs(axis - profiler.top.values[-1]).argmin())
    rests: dict[int, ProfilePoint] = {}
    with np.errstate(all="ignore"):
        for index in [*range(middle, len(axis)), *range(middle - 1, -1, -1)]:
            start = rests.get(index - 1 if index > middle else index + 1, profiler.top)
            values = np.array([*held, axis[index]])
            found = profiler.reach(start, values, units)
            rests[index] = found or replace(start, values=values, loglik=np.nan)
    return [rests[index] for index in range(len(axis))]
