"""Derivatives by differences, with steps that find their own size in any units."""

from collections.abc import Callable

import numpy as np

from pmmle.core.arrays import EPS, Array
from pmmle.core.objective import Objective

_TRIES = 8


def difference_gradient(
    value: Callable[[Array], float], x: Array, bounded: Array
) -> tuple[float, Array]:
    """Return the value and a five-point gradient, from values alone."""
    centre = value(x)
    # A log or logit bends within one unit, however little the likelihood cares.
    longest = np.where(bounded, 0.1, np.inf)
    slopes = [_slope(value, x, centre, index, longest[index]) for index in range(len(x))]
    return centre, np.array(slopes)


def _slope(
    value: Callable[[Array], float], x: Array, centre: float, index: int, longest: float
) -> float:
    def at(step: float) -> float:
        moved = x.copy()
        moved[index] += step
        return value(moved) - centre

    # A bend of 1e-5 is a step of 0.003 standard errors: far above rounding, and still straight.
    wanted = 1e-5 + 1e5 * EPS * abs(centre)
    step, slope = 1e-3 * (abs(x[index]) or 1.0), 0.0
    for _ in range(_TRIES):
        is_longest, step = step >= longest, min(step, longest)
        step = (x[index] + step) - x[index] or float(np.spacing(x[index]))
        up, down = at(step), at(-step)
        change = max(abs(up + down), 1e-3 * abs(up - down))
        if not np.isfinite(up + down):
            # Beside a wall, the open side gives the slope.
            slope = up / step if np.isfinite(up) else -down / step if np.isfinite(down) else slope
            step /= 30
        elif (is_longest or wanted / 30 < change) and change < wanted * 30:
            wide = at(2 * step) - at(-2 * step)
            return (8 * (up - down) - wide) / (12 * step) if np.isfinite(wide) else up / step
        else:
            slope = (up - down) / (2 * step)
            step *= np.clip(np.sqrt(wanted / (change + 1e-300)), 1e-3, 1e3)
    return slope


def difference_information(
    objective: Objective, x: Array, gradient: Array, directions: Array, reach: float
) -> Array:
    """Return minus the Hessian times `directions`, from gradients `reach` standard errors apart."""
    columns = [_column(objective, x, gradient, way, reach) for way in directions.T]
    return np.array(columns).reshape(directions.shape[::-1]).T


def _column(objective: Objective, x: Array, gradient: Array, way: Array, reach: float) -> Array:
    # A log or logit bends within one unit, however little the likelihood cares.
    longest = min(1e9, 3 * reach / (np.abs(way[objective.space.bounded]).max(initial=0.0) + 1e-300))
    step, column = min(reach, longest), np.zeros_like(x)
    for _ in range(_TRIES):
        # With so much data that gradients are dear, the curvature hardly changes within a step.
        ahead, behind = x + step * way, x if objective.is_dear else x - step * way
        change = (gradient if behind is x else objective.gradient(behind)[1]) - objective.gradient(
            ahead
        )[1]
        if not np.isfinite(change).all():
            step /= 30
            continue
        # Divide by the step that rounding let through.
        lead = np.abs(way).argmax()
        column = change / ((ahead[lead] - behind[lead]) / way[lead] or step)
        curvature = abs(way @ column)
        unit = max(np.sqrt(curvature), abs(way @ gradient)) / curvature if curvature else np.inf
        better = min(reach * unit, longest, step * 1e3)
        if step / 10 <= better <= step * 10:
            break
        step = max(better, step / 1e3)
    return column


def difference_slopes(
    values: Callable[[Array], list[Array]], x: Array, directions: Array
) -> list[Array]:
    """Differentiate several arrays along `directions`, each about one standard error long."""
    columns = [
        [
            (np.asarray(ahead, dtype=float) - behind) / 2e-4
            for ahead, behind in zip(values(x + 1e-4 * way), values(x - 1e-4 * way), strict=True)
        ]
        for way in directions.T
    ]
    return [np.stack(slopes, axis=-1) for slopes in zip(*columns, strict=True)]
