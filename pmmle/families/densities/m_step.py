"""The numerical M step: Newton's method, for all components and columns at once.

Arrays of coordinates have the shape ... × components × columns × parameters.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.families.base.domains import Limiting
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Expansion
from pmmle.families.kernels.cholesky import diagonal
from pmmle.optimise.tolerances import FARTHEST

# The longest step along any axis, in units: a factor of e² for a positive parameter.
LONGEST = 2.0
# A last step shorter than this is taken on trust, which spares a pass over the rows.
SAFE = 0.02
# After a step this short, Newton's method is within rounding of the maximum.
ARRIVED = 1e-7
LIMIT = float(np.log(Limiting.LARGEST))


def newton(
    parameters: Sequence[Parameter],
    start: Values,
    units: Values,
    shared: Collection[str],
    expand: Callable[[Values], Expansion],
    here: Expansion,
    steps: int,
) -> Values:
    """Raise each column's log-likelihood from `start`, where it has the expansion `here`.

    `units` holds the change that is large for one row, for parameters that are not logs. A spread
    that collapses ends at exactly 0, and a shape that runs to its limit at infinity.
    """

    def stacked(values: Iterable[Any]) -> Array:
        return np.stack(np.broadcast_arrays(*values), axis=-1)

    def params_at(x: Array) -> Values:
        return {
            each.name: np.where(held[..., j], start[each.name], each.domain.from_free(x[..., j]))
            for j, each in enumerate(parameters)
        }

    x = stacked(each.domain.free(start[each.name]) for each in parameters)
    logs = stacked(each.domain.floor for each in parameters)
    limiting = stacked(isinstance(each.domain, Limiting) for each in parameters)
    tied = stacked(each.name in shared and each.known is None for each in parameters)
    held = stacked(each.domain.on_edge(start[each.name]) for each in parameters) & ~limiting
    held |= stacked(np.isnan(start[each.name]) | (each.known is not None) for each in parameters)
    scale = np.nan_to_num(
        np.where(logs, 1.0, stacked(units.get(each.name, 1.0) for each in parameters))
    )
    # A shape beside a mean of 0 has no effect, and would wander for ever.
    held |= ~tied & limiting & (np.abs(here.gradient) + np.abs(diagonal(here.information)) < 1e-20)
    # Components that share a parameter rise or fall together.
    together = partial(np.sum, axis=-2 if tied.any() else (), keepdims=True)
    previous = np.inf
    for steps_left in reversed(range(steps)):
        step = _direction(here, scale * ~held, tied)
        # The likelihood is smooth in a shape's reciprocal, so near the limit long strides are safe.
        step = np.where(limiting & (step > 0.75) & (x > 3), LIMIT, step)
        step = np.where(limiting & (step < 0) & (x >= LIMIT), -0.7 * LIMIT, step)
        step = np.where(limiting, np.minimum(step, LIMIT - x), step) * ~held
        step = np.nan_to_num(step)
        length = float(np.abs(step / np.where(scale > 0, scale, 1.0)).max())
        if length < SAFE and (not steps_left or length < ARRIVED or length > previous / 2):
            x = x + step
            break
        for _ in range(30):
            there = expand(params_at(x + step))
            slack = 1e-12 * np.abs(here.value) + 1e-9
            rise = np.where(np.isfinite(here.value), there.value - here.value + slack, 0.0)
            if not (fell := ~(together(rise) >= 0)).any():
                break
            step = np.where(np.expand_dims(fell, -1), step / 4, step)
        x, here, previous = x + step, there, length
    ends = np.where(
        limiting, x >= LIMIT - 1e-9, logs & (np.abs(x) > FARTHEST) & (step * np.sign(x) > 0.5)
    )
    return params_at(np.where(ends, np.copysign(np.inf, x), x))


def _direction(here: Expansion, scale: Array, tied: Array) -> Array:
    """Return the Newton step, turned uphill, and shortened where the curvature is faint."""
    gradient = np.nan_to_num(here.gradient * scale, posinf=0.0, neginf=0.0)
    matrix = here.information * scale[..., None] * scale[..., None, :]
    matrix = np.nan_to_num(matrix, posinf=0.0, neginf=0.0) + (scale == 0)[..., None] * np.eye(
        len(tied)
    )
    strengths, axes = np.linalg.eigh(matrix)
    least = 1e-14 * np.abs(strengths).max(axis=-1, keepdims=True) + 1e-100
    sizes = (
        np.maximum(np.abs(strengths), np.abs(np.vecdot(axes.mT, gradient[..., None, :])) / LONGEST)
        + least
    )
    inverse = axes / sizes[..., None, :] @ axes.mT
    step = inverse @ gradient[..., None]
    if tied.any():
        # The shared step averages the components' own by their precisions, and the rest follows.
        precision, own = np.linalg.inv(inverse[..., tied, :][..., tied]), step[..., tied, :]
        total, pull = (each.sum(axis=-4, keepdims=True) for each in (precision, precision @ own))
        common = np.linalg.solve(total, pull)
        step = step + inverse[..., tied] @ precision @ (common - own)
        step[..., tied, :] = common
    return np.asarray(step[..., 0] * scale)
