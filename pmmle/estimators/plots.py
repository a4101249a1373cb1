"""Decision regions with the fitted ellipses, and each class's pixels as an image."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError, listing, unknown_name
from pmmle.core.labels import spelled_as
from pmmle.data import Block, Scorer, read_new
from pmmle.estimators.labels import encode_labels
from pmmle.estimators.reading import check_table, paired
from pmmle.estimators.rule import Rule
from pmmle.report.canvas import DATA_COLOUR, group_colour, literal, panels
from pmmle.report.contours import component_boxes, draw_contours, on_grid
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
    decider, boxes = rule.prepare(relative=False), _boxes(rule, pair)
    ends = np.vstack([boxes[..., 0], boxes[..., 1], points])
    low, high = np.nanmin(ends, axis=0), np.nanmax(ends, axis=0)
    limits = [(a - (b - a) / 50, b + (b - a) / 50) for a, b in zip(low, high, strict=True)]
    choose = partial(
        decider.choose, loss=training.settings.loss, labels=np.arange(len(training.classes))
    )
    regions = on_grid(partial(_on_pair, rule, pair, choose), limits, GRID)[1]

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
    for k, box in enumerate(boxes):
        colour = colours[training.present[k // training.weights.shape[1]]]
        draw_contours(
            ax,
            partial(_on_pair, rule, pair, partial(_component, decider.rule.scorer, k)),
            box,
            [0.95],
            colour,
        )
    fills = DATA_COLOUR if codes is None else [colours[code] for code in codes]
    ax.scatter(points[:, 0], points[:, 1], s=16, c=fills, edgecolors="white", linewidths=0.4)
    prefix = "" if training.schema.named else "column "
    names = [prefix + literal(training.schema.names[j]) for j in pair]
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
    parts = [own.part for own in rule.training.parts]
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
    columns = spelled_as(columns, usable)
    for name in columns:
        if name not in usable:
            raise unknown_name("columns", name, usable)
    return [usable[name] for name in columns]


def _points(rule: Rule, X: Any, y: Any, pair: list[int]) -> tuple[Array, Array | None]:
    if X is None:
        return np.empty((0, 2)), None
    X, training = check_table(X), rule.training
    beside = () if y is None else paired(X, y, encode_labels(y, training.classes)[1], None)
    rows = read_new(training.schema, X, *beside, strict=False).in_memory()
    shown = rows.take(np.arange(0, rows.n_rows, 1 + rows.n_rows // MOST_POINTS))
    return shown.block().floats[:, pair], shown.groups


def _boxes(rule: Rule, pair: list[int]) -> Array:
    parts, params = [own.part for own in rule.training.parts], rule.estimates()
    return component_boxes(parts, params, pair, rule.training.schema)


def _on_pair(rule: Rule, pair: list[int], job: Scorer, points: Array) -> Array:
    """Return the results of `job` on values of two columns, with the others missing."""
    cells = np.full((len(points), len(rule.training.schema.names)), np.nan)
    cells[:, pair] = points
    return job(Block(cells))


def _component(scorer: Scorer, k: int, block: Block) -> Array:
    return np.asarray(scorer(block)[k])


def plot_images(params: xr.Dataset, shape: tuple[int, int] | None) -> Figure:
    """See `Classifier.plot_images`."""
    by_column = [array for array in params.values() if array.dims[-1] == "column"]
    if not by_column:
        raise InputError("plot_images needs a family with one value for each column: a pixel.")
    array, size = by_column[0], params.sizes["column"]
    shape = (math.isqrt(size),) * 2 if shape is None else shape
    if np.shape(shape) != (2,) or min(shape) < 1 or math.prod(shape) != size:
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
    if len(images) < len(titles):
        figure.supxlabel(f"The first {len(images)} of {len(titles):,}.", fontsize="small")
    figure.colorbar(drawn, ax=axes, label=str(array.name), shrink=0.8)
    return figure
