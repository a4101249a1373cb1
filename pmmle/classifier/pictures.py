"""Decision regions with the fitted ellipses, and each class's pixels as an image."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pmmle.classifier.inputs import encode_labels
from pmmle.classifier.reading import check_table
from pmmle.classifier.rule import Rule
from pmmle.data import Block, read_new
from pmmle.errors import InputError, listing, unknown_name
from pmmle.families.linalg import diagonal
from pmmle.families.normal import Gaussian
from pmmle.likelihood import Array
from pmmle.report.canvas import DATA_COLOUR, group_colour, literal, panels
from pmmle.report.marks import MOST_LEGEND

if TYPE_CHECKING:
    import xarray as xr

GRID, MOST_POINTS, MOST_IMAGES = 300, 3000, 100

# Integrating out the other columns of a full covariance costs their number cubed, at every point.
MOST_JOINT_COLUMNS = 16


def plot_regions(
    rule: Rule, X: Any, y: Any, columns: Sequence[Hashable] | None, ax: Axes | None
) -> Figure:
    """See `Classifier.plot_regions`."""
    training = rule.training
    pair = _pair(rule, columns)
    points, codes = _points(rule, X, y, pair)
    limits = [_span(rule, j, values) for j, values in zip(pair, points.T, strict=True)]
    grids = np.meshgrid(*(np.linspace(*span, GRID) for span in limits))
    regions, logs = _scan(rule, pair, grids)

    ax = panels(1, (3.6, 3.0))[1][0] if ax is None else ax
    colours = [group_colour(k) for k in range(len(training.classes))]
    shades: dict[str, Any] = {
        "cmap": ListedColormap(colours),
        "vmin": -0.5,
        "vmax": len(colours) - 0.5,
    }
    extent = (*limits[0], *limits[1])
    ax.imshow(
        regions,
        extent=extent,
        origin="lower",
        aspect="auto",
        alpha=0.2,
        interpolation="nearest",
        **shades,
    )
    for colour, log in zip(colours, logs, strict=True):
        # A normal density in two columns has 95% of its mass above a twentieth of its height.
        if np.isfinite(top := log.max()):
            ax.contour(*grids, log, [top - math.log(20)], colors=colour, linestyles="solid")
    fills = DATA_COLOUR if codes is None else [colours[code] for code in codes]
    ax.scatter(points[:, 0], points[:, 1], s=16, c=fills, edgecolors="white", linewidths=0.4)
    names = [literal(training.schema.names[j]) for j in pair]
    ax.set(xlim=limits[0], ylim=limits[1], xlabel=names[0], ylabel=names[1])
    if len(colours) <= MOST_LEGEND:
        labels = [literal(label) for label in training.classes.tolist()]
        ax.legend([Patch(color=colour) for colour in colours], labels, loc="best", fontsize="small")
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def _pair(rule: Rule, columns: Sequence[Hashable] | None) -> list[int]:
    """Return the positions of the two columns to draw."""
    names = rule.training.schema.names
    parts = [tally.part for tally in rule.training.tallies]
    usable = {names[j]: int(j) for p in parts if not p.density.discrete for j in p.columns}
    if any(p.density.fills_gaps and len(p.columns) > MOST_JOINT_COLUMNS for p in parts):
        raise InputError(
            f"plot_regions takes a full covariance of up to {MOST_JOINT_COLUMNS} columns. Fit a "
            "classifier to the two columns that you want to see."
        )
    if len(usable) < 2:
        raise InputError(
            "plot_regions needs two continuous columns that vary. For pixels, use plot_images."
        )
    if columns is None:
        return sorted(usable.values())[:2]
    if isinstance(columns, str) or len(set(columns)) != 2:
        raise InputError(f"columns must be two of {listing(map(repr, usable))}, not {columns!r}.")
    for name in columns:
        if name not in usable:
            raise unknown_name("columns", name, usable)
    return [usable[name] for name in columns]


def _points(rule: Rule, X: Any, y: Any, pair: list[int]) -> tuple[Array, Array | None]:
    if X is None:
        return np.empty((0, 2)), None
    rows = read_new(rule.training.schema, check_table(X), strict=False).in_memory()
    shown = np.arange(0, rows.n_rows, 1 + rows.n_rows // MOST_POINTS)
    codes = None if y is None else np.asarray(encode_labels(y, rule.training.classes)[1])
    if codes is not None and len(codes) != rows.n_rows:
        raise InputError(f"There are {len(codes)} labels for {rows.n_rows} rows. Give one each.")
    return rows.take(shown).block().floats[:, pair], None if codes is None else codes[shown]


def _span(rule: Rule, column: int, values: Array) -> tuple[float, float]:
    """Return limits that hold the points, and every component to three standard deviations."""
    [part] = (tally.part for tally in rule.training.tallies if column in tally.part.columns)
    params, own = part.inner(rule.estimates()), part.columns == column
    if not isinstance(part.density, Gaussian):
        return 0.0, float(np.nanmax([*values, *(4 / params["lam"][:, own].ravel())]))
    sigma = getattr(part.density, "sigma", lambda p: np.sqrt(diagonal(p["cov"])))(params)
    ends = (params["mu"] + np.array([-3, 3])[:, None, None] * sigma)[..., own]
    both = np.append(ends, values)
    both = both[np.isfinite(both)]
    margin = 0.02 * np.ptp(both)
    return float(both.min() - margin), float(both.max() + margin)


def _scan(rule: Rule, pair: list[int], grids: Sequence[Array]) -> tuple[Array, Array]:
    """Return the class chosen at each point of the grid, and each class's log density there."""
    training, regions, logs = rule.training, [], []
    codes, decider = np.arange(len(training.classes)), rule.prepare(relative=False)
    for line in np.stack(grids, axis=-1):
        cells = np.full((GRID, len(training.schema.names)), np.nan)
        cells[:, pair] = line
        regions.append(decider.choose(training.settings.loss, codes, Block(cells)))
        logs.append(decider.log_joint(Block(cells)))
    return np.array(regions), np.stack(logs, axis=1)


def plot_images(params: xr.Dataset, shape: tuple[int, int] | None) -> Figure:
    """See `Classifier.plot_images`."""
    by_column = [array for array in params.values() if array.dims[-1] == "column"]
    if not by_column:
        raise InputError("plot_images needs a family with one value for each column: a pixel.")
    array, size = by_column[0], params.sizes["column"]
    shape = (math.isqrt(size),) * 2 if shape is None else shape
    if len(shape) != 2 or math.prod(shape) != size:
        raise InputError(
            f"{size} columns make no image of shape {shape}. Give shape=(rows, columns)."
        )
    titles = [literal(label) for label in array["class"].to_numpy().tolist()]
    if "component" in array.dims:
        titles = [f"{title}, {k}" for title in titles for k in range(array.sizes["component"])]
    images = array.to_numpy().reshape(-1, *shape)[:MOST_IMAGES]
    across = 5 if len(images) <= 10 else 10
    figure, axes = panels(len(images), (1.3, 0.3 + 1.3 * shape[0] / shape[1]), across)
    low, high = min(np.nanmin(images), 0), np.nanmax(images)
    for ax, image, title in zip(axes, images, titles, strict=False):
        drawn = ax.imshow(image, cmap="Blues", vmin=low, vmax=high, interpolation="nearest")
        ax.set(title=title, xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
    figure.colorbar(drawn, ax=axes, label=str(array.name), shrink=0.8)
    return figure
