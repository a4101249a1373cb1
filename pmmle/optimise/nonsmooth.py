"""Likelihoods with kinks, as the Laplace has, or walls, as the uniform has. Newton stalls there."""

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.objective import Objective
from pmmle.optimise.steps import Point, bfgs, rounding, visit

# Nelder-Mead needs too many evaluations to be of use on more coordinates than this.
_MOST_FOR_SIMPLEX = 12


def climb_nonsmooth(objective: Objective, here: Point, basis: Array, rounds: int = 3) -> Point:
    """Climb along the columns of `basis` by methods that need no smoothness."""
    for _ in range(rounds):
        before, here = here, bfgs(objective, here, basis, 100 + 60 * basis.shape[1])[0]
        if basis.shape[1] <= _MOST_FOR_SIMPLEX:
            here = _nelder_mead(objective, here, basis)
        if here.value - before.value < 1e-9:
            break
    return here


def units(objective: Objective, here: Point, scale: Array, straight: Array) -> Array:
    """Where there is no curvature to set a coordinate's unit, take the step that costs about 1."""
    scale = scale.copy()
    for index in np.flatnonzero(straight & ~objective.space.bounded):
        unit, length = np.arange(len(scale)) == index, scale[index]
        for _ in range(30):
            fall = here.value - max(
                visit(objective, here.x + k * length * unit).value for k in (-1, 1)
            )
            if 0.05 < abs(fall) < 5:
                scale[index] = length
                break
            length *= 5.0 if abs(fall) < 1 else 0.125
    return scale


def _nelder_mead(objective: Objective, here: Point, basis: Array) -> Point:
    from scipy.optimize import minimize

    size = basis.shape[1]
    corners = np.vstack([np.zeros(size), 0.3 * np.eye(size)])
    options = {"initial_simplex": corners, "xatol": 1e-10, "fatol": 1e-12, "maxfev": 300 * size}
    result = minimize(
        lambda z: here.value - visit(objective, here.x + basis @ z).value,
        corners[0],
        method="Nelder-Mead",
        options=options,
    )
    return visit(objective, here.x + basis @ result.x) if result.fun < 0 else here


def obstacles(
    objective: Objective, here: Point, free: Array, scale: Array
) -> tuple[Point, Array, Array]:
    """Find the coordinates that rest against a wall or on a kink, and close up to each wall."""
    walled, kinked = np.zeros_like(free), np.zeros_like(free)
    for index in np.flatnonzero(free):
        step = np.zeros_like(here.x)
        step[index] = max(1e-6 * scale[index], 4 * abs(np.spacing(here.x[index])))
        up, down = visit(objective, here.x + step), visit(objective, here.x - step)
        if min(up.value, down.value) == -np.inf:
            walled[index] = True
            here = _close_up(objective, here, up if up.value == -np.inf else down)
        else:
            # A kink bends in proportion to the step, which neither curvature nor noise does.
            wide = sum(visit(objective, here.x + k * step).value for k in (4, -4))
            bend = 2 * here.value - up.value - down.value
            is_real = bend > 1e-9 + 10 * rounding(here.value)
            kinked[index] = is_real and 3.5 * bend < 2 * here.value - wide < 8 * bend
    return here, walled, kinked


def poles(objective: Objective, here: Point, gradient: Array, suspects: Array) -> Array:
    """Mask the coordinates that rest against a point where the density is infinite.

    A density such as ``(y - loc) ** -0.5`` has reached no great height when `loc` is a rounding
    error from y. But it gains as much from each tenfold step closer as from the last.
    """
    found = np.zeros_like(suspects)
    for index in np.flatnonzero(suspects):
        x, unit = here.x[index], np.arange(len(here.x)) == index
        for side in -1, 1:
            steps = side * abs(np.spacing(x)) * 30.0 ** np.arange(1, 4)
            near, far = -np.diff([objective.value(here.x + step * unit) for step in steps])
            found[index] |= 1e-3 < near < 2 * far < 4 * near
        # On a log or logit scale the slope stays steep, while rounding freezes the value.
        outwards = objective.space.closed(gradient)[index] and abs(gradient[index]) > 1e-2
        if outwards and abs(x) > 20:
            found[index] |= objective.value(here.x - 1e-7 * np.sign(x) * unit) == here.value
    return found


def _close_up(objective: Objective, inside: Point, outside: Point) -> Point:
    floor = inside.value - rounding(inside.value)
    for _ in range(60):
        middle = visit(objective, (inside.x + outside.x) / 2)
        inside, outside = (middle, outside) if middle.value >= floor else (inside, middle)
    return inside
