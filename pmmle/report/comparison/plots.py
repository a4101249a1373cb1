"""The plots of a comparison. ArviZ draws them from variables with made-up names.

The user's labels come in only as titles, where they are kept from being read as formulas.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import PchipInterpolator

from pmmle.core.arrays import Array, Values
from pmmle.core.verdict import BOUNDARY, OK, UNBOUNDED
from pmmle.report.canvas import DATA_COLOUR, FIT_COLOUR, group_colour, literal, panels

POSTERIOR_COLOUR = group_colour(0)
MOST_LEVELS = 25
LONGEST_TICK = 12
MOST_ROWS_DRAWN = 1000


def posteriors(draws: Values, table: pd.DataFrame, profiles: Mapping[str, pd.DataFrame]) -> Figure:
    """Draw each posterior with its profile likelihood, the ML estimate and both intervals."""
    visuals = {
        "dist": {"color": POSTERIOR_COLOUR},
        "face": {"color": POSTERIOR_COLOUR, "alpha": 0.25},
        **dict.fromkeys(["credible_interval", "point_estimate", "point_estimate_text"], False),
    }
    # A heavy tail would squeeze the rest of the density into a line.
    draws = {
        label: x if table.loc[label, "sd"] > 0 else _bulk(x, table.loc[label])
        for label, x in draws.items()
    }
    figure, axes = _drawn(az.plot_dist, {"posterior": draws}, kind="kde", visuals=visuals)
    for label, ax in axes.items():
        _overlay(ax, table.loc[label], profiles.get(label))
    keys = {
        "posterior": Line2D([], [], color=POSTERIOR_COLOUR),
        "mean and interval": Line2D([], [], color=POSTERIOR_COLOUR, marker="o"),
        "profile likelihood": Line2D([], [], color=FIT_COLOUR, linestyle="--"),
        "ML estimate and interval": Line2D([], [], color=FIT_COLOUR, marker="D"),
    }
    _legend(figure, keys)
    return figure


def _bulk(draws: Array, row: pd.Series) -> Array:
    """Keep the draws inside the posterior interval, repeated to the same shape."""
    inside = (draws >= row["posterior_lower"]) & (draws <= row["posterior_upper"])
    return np.resize(draws[inside], draws.shape)


def _overlay(ax: Axes, row: pd.Series, profile: pd.DataFrame | None) -> None:
    top = ax.dataLim.ymax
    if profile is not None:
        grid, deviance = _smoothed(profile, row["estimate"])
        ax.plot(grid, top * np.exp(-deviance / 2), color=FIT_COLOUR, linestyle="--")
    ax.plot(row[["posterior_lower", "posterior_upper"]], [-0.06 * top] * 2, color=POSTERIOR_COLOUR)
    ax.plot(row["mean"], -0.06 * top, "o", color=POSTERIOR_COLOUR)
    if row["status"] in (OK, BOUNDARY):
        ax.vlines(row["estimate"], -0.14 * top, top, color=FIT_COLOUR, linewidth=0.8)
        ax.plot(row[["ml_lower", "ml_upper"]], [-0.14 * top] * 2, color=FIT_COLOUR)
        ax.plot(row["estimate"], -0.14 * top, "D", color=FIT_COLOUR, markersize=5)
    if row["status"] != OK:
        ax.set_title(f"{ax.get_title()} (ML: {row['status']})", fontsize="medium")
    ax.set_ylim(-0.22 * top, 1.08 * top)


def _smoothed(profile: pd.DataFrame, estimate: float) -> tuple[Array, Array]:
    """Fill in between the few points of a profile, on a scale where it is nearly straight."""
    points = profile.iloc[:, [0, -1]].to_numpy()
    x, deviance = points[np.isfinite(points).all(axis=1)].T
    if len(x) < 3 or (np.diff(x) <= 0).any():
        return x, deviance
    # The deviance is a parabola around a peak, and a line beside a boundary.
    power = 2 if x[0] < estimate < x[-1] else 1
    grid = np.linspace(x[0], x[-1], 200)
    straight = PchipInterpolator(x, np.sign(x - estimate) * deviance ** (1 / power))
    return grid, np.abs(straight(grid)) ** power


def overview(table: pd.DataFrame) -> Figure:
    """Draw every value at once: its two answers, and how far apart they are."""
    figure, (left, right) = panels(2, size=(4.6, 3.2))
    regular = table["status"] == OK
    left.axline((table["mean"].mean(),) * 2, slope=1, color=DATA_COLOUR, linewidth=0.8)
    for rows, colour, name in (regular, POSTERIOR_COLOUR, OK), (~regular, FIT_COLOUR, "not ok"):
        if rows.any():
            points = table.loc[rows & (table["status"] != UNBOUNDED)]
            left.scatter(points["estimate"], points["mean"], s=12, color=colour, label=name)
    left.set(xlabel="ML estimate", ylabel="posterior mean")
    left.legend(frameon=False, title="ML status")
    right.hist(table["distance"].dropna(), bins=30, color=POSTERIOR_COLOUR)
    right.axvline(0, color=DATA_COLOUR, linewidth=0.8)
    right.set(xlabel="posterior mean − estimate, in standard errors", ylabel="values")
    right.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def traces(draws: Values, diverging: Array | None) -> Figure:
    """Draw each chain's path, with a tick for each divergence."""
    visuals = {"trace": {"width": 0.5, "alpha": 0.7}, "xlabel": False}
    return _drawn(az.plot_trace, {"posterior": draws}, diverging, visuals=visuals)[0]


def ranks(draws: Values) -> Figure:
    """Draw how each chain's ranks depart from uniform."""
    visuals = {"xlabel": False}
    return _drawn(az.plot_rank, {"posterior": draws}, thin=True, visuals=visuals)[0]


def predicted_distributions(observed: Values, replicated: Values) -> Figure:
    """Draw the data's cumulative distribution over those of simulated data sets."""
    groups = {
        "posterior_predictive": {label: _thinned(replicated[label])[None] for label in observed},
        "observed_data": {label: _thinned(column) for label, column in observed.items()},
    }
    visuals = {
        "predictive_dist": {"color": POSTERIOR_COLOUR, "alpha": 0.25},
        "observed_dist": {"color": "black"},
    }
    count = len(next(iter(replicated.values())))
    with warnings.catch_warnings():
        # ArviZ prefers other plots for whole numbers, but those with few levels do not come here.
        warnings.simplefilter("ignore", UserWarning)
        figure, _ = _drawn(
            az.plot_ppc_dist, groups, kind="ecdf", num_samples=count, visuals=visuals
        )
    keys = {
        "observed": Line2D([], [], color="black"),
        "simulated from the posterior": Line2D([], [], color=POSTERIOR_COLOUR),
    }
    _legend(figure, keys)
    return figure


def predicted_counts(observed: Values, replicated: Values) -> Figure:
    """Draw how often each value occurs in the data, and in simulated data sets."""
    figure, axes = panels(len(observed), _panel_size(len(observed)))
    for ax, (label, column) in zip(axes, observed.items(), strict=True):
        tallies = [pd.Series(data).value_counts() for data in (column, *replicated[label])]
        counts = pd.concat(tallies, axis=1).fillna(0)
        counts = counts.loc[counts.sum(axis=1).nlargest(MOST_LEVELS).index].sort_index()
        places = np.arange(len(counts))
        ax.bar(places, counts.iloc[:, 0], color=DATA_COLOUR)
        spread = places[:, None] + np.linspace(-0.3, 0.3, counts.shape[1] - 1)
        ax.scatter(spread, counts.iloc[:, 1:], s=6, color=POSTERIOR_COLOUR)
        names = [literal(_tick(x)) for x in counts.index]
        crowded = sum(map(len, names)) > 30
        ax.set_xticks(places, names, rotation=90 * crowded, fontsize="small")
        ax.set_title(literal(label), fontsize="medium")
    keys = {
        "observed": Line2D([], [], color=DATA_COLOUR, linewidth=8),
        "simulated from the posterior": Line2D([], [], color=POSTERIOR_COLOUR, marker=".", lw=0),
    }
    _legend(figure, keys)
    return figure


def mixture(path: Array | None, memberships: Array, weights: Array) -> Figure:
    """Draw the climb of the log-likelihood, and how surely each row belongs to a component."""
    climbed = path is not None
    figure, axes = panels(1 + climbed, size=(4.6, 3.2) if climbed else (4.0, 2.0))
    if path is not None:
        axes[0].plot(path, color=FIT_COLOUR, marker=".")
        axes[0].set(xlabel="iteration", ylabel="log-likelihood")
        axes[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    *_, second, first = memberships.argsort(axis=1).T
    order = np.lexsort((-memberships.max(axis=1), second, first))
    shares = np.cumsum(weights[order]) / weights.sum()
    grid = np.linspace(0, 1, MOST_ROWS_DRAWN, endpoint=False)
    shown = memberships[order[np.searchsorted(shares, grid, side="right")]]
    count = memberships.shape[1]
    colours = [group_colour(k) for k in range(count)]
    axes[-1].stackplot(
        grid, shown.T, colors=colours, labels=list(map(str, range(count))), step="post"
    )
    axes[-1].set(xlabel="share of rows, sorted", ylabel="membership", xlim=(0, 1), ylim=(0, 1))
    figure.legend(
        title="component", frameon=False, loc="outside right upper", ncols=1 + count // 11
    )
    return figure


def _drawn(
    plot: Any, groups: Mapping[str, Values], diverging: Array | None = None, **options: Any
) -> tuple[Figure, dict[str, Axes]]:
    """Have an ArviZ function draw one panel for each label of `groups`."""
    names = {label: f"v{place}" for place, label in enumerate(next(iter(groups.values())))}
    content = {
        group: {names[label]: values for label, values in arrays.items()}
        for group, arrays in groups.items()
    }
    if diverging is not None:
        content["sample_stats"] = {"diverging": diverging}
    down = math.ceil(len(names) / 3)
    across = math.ceil(len(names) / down)
    width, height = np.multiply(_panel_size(len(names)), 1.6 if len(names) == 1 else 1)
    layout = {"figsize": (width * across, height * down), "layout": "constrained"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found chain dimension to be longer")
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
        tree = az.from_dict(content)
        drawn = plot(tree, backend="matplotlib", col_wrap=across, figure_kwargs=layout, **options)
    axes = {label: drawn.get_target(name, {}) for label, name in names.items()}
    for label, ax in axes.items():
        ax.set_title(literal(label), fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
        ax.xaxis.set_major_locator(MaxNLocator(4))
    return drawn.viz["figure"].item(), axes


def _tick(level: object) -> str:
    text = f"{level:g}" if isinstance(level, float) else str(level)
    return text if len(text) <= LONGEST_TICK else f"{text[: LONGEST_TICK - 4]}…{text[-3:]}"


def _panel_size(count: int) -> tuple[float, float]:
    return (3.3, 2.3) if count > 2 else (4.2, 2.8) if count == 2 else (3.8, 1.8)


def _thinned(rows: Array) -> Array:
    """Keep evenly spaced quantiles of the last axis, which draw the same curve as all of it."""
    return np.sort(rows, axis=-1)[..., :: math.ceil(rows.shape[-1] / MOST_ROWS_DRAWN)].astype(float)


def _legend(figure: Figure, keys: Mapping[str, Line2D]) -> None:
    across = len(keys) if figure.get_figwidth() > 7 else 2
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=across, frameon=False)
