"""The contours of components' densities in two continuous columns."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pmmle.core.arrays import Array, Values, quietly
from pmmle.data import Schema
from pmmle.families.densities.density import Part

#: A function of points (rows × 2).
type Surface = Callable[[Array], Array]

GRID = 101


def component_boxes(
    parts: Sequence[Part], params: Values, pair: Sequence[int], schema: Schema
) -> Array:
    """Return limits that hold each component to four spreads (components × columns × 2)."""
    limits = []
    for j in pair:
        [part] = (part for part in parts if j in part.columns)
        both = part.density.centre_and_spread(part.inner(params))
        assert both is not None
        centre, spread = (each[:, part.columns == j] for each in both)
        support = schema.support_of(j)
        # A density may be infinite on the very edge of its support.
        low, high = support.low + spread / 20, support.high - spread / 20
        limits.append((centre + np.array([-4, 4]) * spread).clip(low, high))
    return np.stack(limits, axis=1)


def on_grid(surface: Surface, limits: Iterable[Any], size: int) -> tuple[Sequence[Array], Array]:
    """Return a grid between the limits of two columns, and the surface on it, a line at a time."""
    grids = np.meshgrid(*(np.linspace(low, high, size) for low, high in limits))
    return grids, np.array([surface(line) for line in np.stack(grids, axis=-1)])


@quietly
def draw_contours(
    ax: Axes, log_density: Surface, box: Array, shares: Sequence[float], colour: str
) -> None:
    """Outline the heights above which a normal would have these shares of its mass.

    Each component has a grid of its own, within its `box`, so that a tight one shows too.
    """
    grids, logs = on_grid(log_density, box, GRID)
    if np.isfinite(logs).any():
        top = logs[np.isfinite(logs)].max()
        ax.contour(
            *grids, logs, top + np.log1p(-np.array(shares)), colors=colour, linestyles="solid"
        )
