"""Profile likelihoods in one and two dimensions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.interpolate import RectBivariateSpline
from scipy.stats import chi2

from pmmle.report.canvas import DATA_COLOUR, FIT_COLOUR, group_colour, literal, panels

if TYPE_CHECKING:
    import pandas as pd

REGIONS = (0.5, 0.8, 0.95, 0.99)


def plot_profile(profile: pd.DataFrame, summary: pd.DataFrame, prob: float) -> Figure:
    """Draw the result of `Fit.profile`, given the `summary` of its one or two elements."""
    figure, [ax] = panels(1)
    values = summary["estimate"].tolist()
    if len(values) == 1:
        _draw_curve(ax, profile, values[0], summary["se"].item(), prob)
    else:
        _draw_regions(ax, profile, values, prob)
    return figure


def _draw_curve(ax: Axes, profile: pd.DataFrame, value: float, se: float, prob: float) -> None:
    """Draw a profile's deviance, the parabola that its standard error implies, and the cut-off."""
    grid, deviance = profile.iloc[:, 0].to_numpy(), profile.iloc[:, -1].to_numpy()
    cut = chi2.ppf(prob, 1)
    ax.plot(grid, deviance, color=FIT_COLOUR, linewidth=2, label="profile likelihood")
    if math.isfinite(se) and se > 0:
        wald = ((grid - value) / se) ** 2
        ax.plot(grid, wald, color=group_colour(0), linestyle="--", label="normal approximation")
    ax.axhline(cut, color=DATA_COLOUR, linestyle=":", label=f"{100 * prob:g}% interval below")
    ax.plot([value], [0], "o", color=FIT_COLOUR, label="estimate")
    ax.set_ylim(min(-0.04 * cut, np.nanmin(deviance)), 2.8 * cut)
    ax.set(xlabel=literal(profile.columns[0]), ylabel="deviance")
    ax.legend(frameon=False, loc="upper center", fontsize="small")


def _draw_regions(ax: Axes, profile: pd.DataFrame, values: list[float], prob: float) -> None:
    """Draw joint confidence regions from a profile on a grid."""
    first, second, deviance = (profile.iloc[:, column].to_numpy() for column in (0, 1, -1))
    (across, i), (down, j) = (np.unique(axis, return_inverse=True) for axis in (first, second))
    ax.plot(*values, "o", color=FIT_COLOUR)
    ax.set(xlabel=literal(profile.columns[0]), ylabel=literal(profile.columns[1]))
    ax.set_title("Joint confidence regions", fontsize="medium")
    if min(len(across), len(down)) < 2:
        return
    # The root of the deviance is nearly a cone, which straight lines interpolate well.
    surface = np.full((len(down), len(across)), np.nan)
    surface[j, i] = np.sqrt(deviance.clip(0))
    if np.isfinite(surface).all() and min(surface.shape) > 3:
        # A spline rounds off the corners that so coarse a grid would leave.
        spline = RectBivariateSpline(down, across, np.log1p(surface**2 / 20))
        across, down = (np.linspace(axis[0], axis[-1], 150) for axis in (across, down))
        surface = np.sqrt(20 * np.expm1(spline(down, across).clip(0)))
    surface = np.ma.masked_invalid(surface)
    names = {math.sqrt(chi2.ppf(p, 2)): f"{100 * p:g}%" for p in sorted({*REGIONS, prob})}
    fills = [(FIT_COLOUR, 0.4 / (1 + depth)) for depth in range(len(names))]
    ax.contourf(across, down, surface, levels=[-1, *names], colors=fills)
    lines = ax.contour(across, down, surface, levels=list(names), colors=FIT_COLOUR, linewidths=1)
    ax.clabel(lines, fmt=names, fontsize="small")
