"""Profile intervals of a closed form whose elements each have a formula for their deviance."""

from typing import Any

import numpy as np

from pmmle.core.arrays import Values, quietly
from pmmle.mixtures.bound import BoundFamily

# Enough to double a step past any limit, and then to halve it to the last digit.
_STEPS = 70


@quietly
def formula_limits(bound: BoundFamily, stats: Any, params: Values, cutoff: float) -> Values | None:
    """Find all limits at once, by bisection. They lie along a first axis of length 2."""
    density = bound.density
    errors = density.standard_errors(stats, params, ())
    if errors is None or density.deviances(stats, params, params) is None:
        return None
    sides = []
    for side in -1, 1:
        inside, closed = dict(params), {name: np.array(False) for name in errors}
        # On an edge there is no standard error to go by.
        steps = {name: side * np.where(se > 0, se, 1e-3) for name, se in errors.items()}
        for _ in range(_STEPS):
            trial = {name: inside[name] + step for name, step in steps.items()}
            for name, deviance in (density.deviances(stats, params, trial) or {}).items():
                is_inside = (deviance > 0) & (deviance <= cutoff)
                inside[name] = np.where(is_inside, trial[name], inside[name])
                closed[name] = closed[name] | ~is_inside
                steps[name] = steps[name] * np.where(closed[name], 0.5, 2.0)
        if not all(each.all() for each in closed.values()):
            return None
        sides.append(bound.publish(inside))
    return {name: np.stack([each[name] for each in sides]) for name in sides[0]}
