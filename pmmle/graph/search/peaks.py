"""From where a climb ended to a peak on the natural scale: angles, whole numbers and walls."""

from dataclasses import replace

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.variables import unwrapped
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.predictors.regression import Regression
from pmmle.inference.examination import natural_at_edges
from pmmle.inference.factors import beside_infinity
from pmmle.inference.flat_top import centred
from pmmle.inference.likelihood import Peak
from pmmle.optimise.maximiser import Climb, maximise, quick_climb
from pmmle.optimise.steps import Point, bfgs, visit
from pmmle.optimise.tolerances import SAME_HEIGHT


def peak_at(likelihood: ModelLikelihood, climb: Climb, near: Array | None = None) -> Peak:
    """Read a climb on the natural scale, with its angles in range or else `near` others."""
    if climb.outcome == "unbounded":
        return _at_infinity(likelihood, climb)
    climb = centred(likelihood, replace(climb, x=within_one_turn(likelihood, climb.x, near)))
    exact, notes = _at_integers(likelihood, climb)
    params = natural_at_edges(likelihood, exact.x, exact.ends)
    for name, block in likelihood.program.parameters.blocks.items():
        if exact.walled[block].any():
            params[name] = _onto_data(likelihood, params[name], exact.curvature.scale[block].min())
    return Peak(params, exact.value, path=climb.path, climb=climb, notes=notes)


def _at_infinity(likelihood: ModelLikelihood, climb: Climb) -> Peak:
    # All the parameters of a mixture, or of shared random effects, are in one factor.
    is_whole = likelihood.plan.components.any or likelihood.program.random_effects
    climb, x = beside_infinity(
        likelihood, climb, None if is_whole else likelihood.program.generic, likelihood.effort
    )
    return Peak(natural_at_edges(likelihood, x, climb.ends), np.inf, path=climb.path, climb=climb)


def within_one_turn(likelihood: ModelLikelihood, x: Array, near: Array | None = None) -> Array:
    """Turn each angle into the range of its prior, or to within half a turn of `near`."""
    parameters, x = likelihood.program.parameters, x.copy()
    for name, (begins, turn) in parameters.angles.items():
        block, free = parameters.blocks[name], np.isnan(likelihood.fixed.get(name, begins * np.nan))
        centre = begins[free] + turn / 2 if near is None else near[block]
        x[block] = unwrapped(x[block], centre, turn)
    return x


def _at_integers(likelihood: ModelLikelihood, climb: Climb) -> tuple[Climb, tuple[str, ...]]:
    """Hold each whole number at the better of the two beside the climb, and note any tie."""
    held, notes = np.zeros(likelihood.space.size, dtype=bool), []
    for name in (variable.name for variable in likelihood.variables if variable.is_integer):
        own = np.isin(np.arange(len(held)), likelihood.program.parameters.blocks[name])
        params, held = natural_at_edges(likelihood, climb.x, climb.ends), held | own
        effort, climbs = replace(likelihood.effort, lean=False, held=held), {}
        for whole in np.unique([np.floor(params[name]), np.ceil(params[name])]):
            x = likelihood.coordinates(params | {name: np.full_like(params[name], whole)})
            if (start := visit(likelihood, np.where(own, x, climb.x))).value > -np.inf:
                climbs[whole] = maximise(likelihood, start.x, effort, climb.curvature.scale)
        best = max(climbs.values(), key=lambda each: round(each.value, 10), default=climb)
        if (
            climb.outcome == "converged"
            and sum(c.value > best.value - 1e-10 for c in climbs.values()) > 1
        ):
            notes.append(f"{name} = {max(climbs):.0f} fits equally well.")
        climb = replace(best, ends=np.where(own, climb.ends, best.ends))
    return climb, tuple(notes)


def _onto_data(likelihood: ModelLikelihood, values: Array, scale: float) -> Array:
    """Undo the rounding that keeps a bound, such as a uniform's, off the value it rests on."""
    values = np.where(np.abs(values) < 1e-14 * scale, 0.0, values)
    data = np.sort(np.concatenate([[np.inf], *(v.ravel() for v in likelihood.observed.values())]))
    nearest = data[np.searchsorted(data, values - 1e-12 * np.abs(values))]
    return np.where(np.isclose(nearest, values, rtol=1e-12, atol=0), nearest, values)


def climb_from(likelihood: ModelLikelihood, x: Array, like: Climb) -> Peak:
    """Climb to the nearest peak, whose shape is expected to be `like` a known one's."""
    if not likelihood.program.parameters.integers and (
        point := quick_climb(likelihood, x, like.frame())
    ):
        return Peak(natural_at_edges(likelihood, point.x, like.ends), point.value)
    return peak_at(
        likelihood, maximise(likelihood, x, likelihood.effort, like.curvature.scale), near=x
    )


def climbed(likelihood: ModelLikelihood, peak: Peak, narrowing: float = 1.0) -> Peak:
    """Climb from the peak of a like likelihood, and from any rival that has overtaken it there.

    The standard errors here are about `narrowing` times those there.
    """
    assert peak.climb is not None
    old, effort = peak.climb, replace(likelihood.effort, lean=False)
    starts = [
        Point(x, np.nan_to_num(likelihood.gradient(x)[0], nan=-np.inf, neginf=-np.inf))
        for x in (old.x, *peak.rivals[:3])
    ]
    starts = [start for start in starts if start.value > starts[0].value - 2] or starts[:1]
    if starts[0].value == -np.inf:
        return replace(peak, climb=replace(old, outcome="stopped"))
    basis = old.basis(likelihood.space) * narrowing
    # Where the Hessian costs no more than a few gradients, Newton's method does better.
    steps = 0 if isinstance(likelihood.marginal, Regression) else 40
    ends = (bfgs(likelihood, start, basis, steps, effort.close / 3)[0] for start in starts)
    best = max(ends, key=lambda end: end.value)
    new = peak_at(likelihood, maximise(likelihood, best.x, effort, old.curvature.scale * narrowing))
    # The starts keep their distances below the peak.
    gain = new.loglik - peak.loglik if np.isfinite(peak.loglik) else 0.0
    records = tuple(replace(start, loglik=start.loglik + gain) for start in peak.starts)
    rivals = tuple(x for x in peak.rivals if abs(likelihood.value(x) - new.loglik) > SAME_HEIGHT)
    return replace(
        peak, params=new.params, loglik=new.loglik, climb=new.climb, starts=records, rivals=rivals
    )
