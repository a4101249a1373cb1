"""The fitted density over the data: by formula for a family, by simulation for a PyMC model."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial, singledispatch
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pmmle.core.arguments import DEFAULT_SEED
from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import InputError, listing, unknown_name
from pmmle.data import Block
from pmmle.families.base.domains import Limiting
from pmmle.families.densities.passes import summarise
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import Simulating, require
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.mixture import as_mixture
from pmmle.mixtures.on_rows import OnRows
from pmmle.mixtures.structures import components
from pmmle.report.canvas import DATA_COLOUR, FIT_COLOUR, group_colour, literal, panels
from pmmle.report.contours import component_boxes, draw_contours
from pmmle.report.marks import (
    MOST_BARS,
    Sample,
    curve_grid,
    draw_bars,
    draw_curves,
    label_ticks,
    legend_above,
    whole_numbers,
)

MOST_PANELS, MOST_ROWS, MOST_POINTS = 12, 100_000, 3000

# The grid of a pair is made of whole rows, so it is drawn only up to this many columns.
MOST_PAIRED = 1000

# A model's density is read off this many simulated values, or this many data sets if fewer.
SIMULATED_VALUES, SIMULATED_SETS = 400_000, 2000


def plot_fit(estimate: Estimate, columns: Hashable | Sequence[Hashable] | None) -> Figure:
    """Draw a panel for each column of a family, or for each observed variable of a model."""
    wanted = columns if isinstance(columns, list | range) or columns is None else [columns]
    if wanted is not None and not 0 < len(wanted) <= MOST_PANELS:
        raise InputError(f"plot takes 1 to {MOST_PANELS} columns, not {len(wanted)}.")
    return _plot(require(estimate.likelihood, Simulating), estimate.params, wanted)


@singledispatch
def _plot(likelihood: Simulating, params: Values, wanted: Sequence[Any] | None) -> Figure:
    """Pool the rows of each observed variable, and draw what the fit simulates for them."""
    if likelihood.potentials:
        raise InputError(
            "plot needs observed variables, and this likelihood has a Potential "
            f"({listing(likelihood.potentials)}), which has no data to draw. Use plot_profile."
        )
    rng = np.random.default_rng(DEFAULT_SEED)
    sets = [likelihood.simulate(params, rng)]
    observed = {variable.name: values for variable, values in likelihood.observed_data()}
    names = list(observed)
    chosen = [names[j] for j in _chosen(names, wanted)]
    size = max(observed[name].size for name in chosen)
    count = min(SIMULATED_VALUES // size, SIMULATED_SETS)
    sets += [likelihood.simulate(params, rng) for _ in range(count - 1)]
    series = [
        (label, values, np.array([pick(each[name]) for each in sets]))
        for name in chosen
        for label, pick in _series(name, observed[name])
        for values in [pick(observed[name])]
    ][:MOST_PANELS]
    figure, axes = panels(len(series))
    for ax, (label, values, simulated) in zip(axes, series, strict=True):
        _draw_simulated(ax, Sample.of(values), Sample.of(simulated[:, ~np.isnan(values)].ravel()))
        ax.set_xlabel(literal(label))
    return _finish(figure, len(chosen), len(wanted or names))


def _chosen(names: Sequence[Hashable], wanted: Sequence[Any] | None) -> list[int]:
    for name in wanted or ():
        if name not in names:
            raise unknown_name("plot", name, names)
    return [names.index(name) for name in wanted or names[:MOST_PANELS]]


def _finish(figure: Figure, shown: int, total: int) -> Figure:
    legend_above(figure)
    if shown < total:
        note = f"The first {shown} of {total:,}. Choose others with fit.plot([...])."
        figure.supxlabel(note, fontsize="small")
    return figure


@_plot.register
@quietly
def _plot_family(likelihood: OnRows, params: Values, wanted: Sequence[Any] | None) -> Figure:
    bound, params = likelihood.bound, likelihood.bound.usable(params)
    names, parts = bound.schema.names, bound.density.parts
    wide = wanted is None and len(names) > MOST_PANELS and not bound.schema.levels
    if parts[0].density is bound.density and (wide or bound.schema.support_of(0).gaps):
        return _plot_overview(likelihood, params, _chosen(names, wanted) if wanted else None)
    rows = likelihood.data.sample(MOST_ROWS, np.random.default_rng(DEFAULT_SEED)).block()
    owners = {int(j): part for part in parts for j in part.columns}
    chosen = _chosen(names, wanted)
    paired = len(set(chosen)) == len(chosen) == 2 and len(names) <= MOST_PAIRED
    paired &= not any(owners[j].density.discrete for j in chosen)
    figure, axes = panels(len(chosen) + paired, most_across=4 if len(chosen) > 9 else 3)
    for ax, j in zip(axes, chosen, strict=False):
        if bound.schema.support_of(j).gaps:  # Such a column has no density without the others.
            _draw_counts(ax, rows, owners[j], j, params)
        else:
            _draw_column(ax, bound, params, rows, j)
        ax.set_xlabel(literal(names[j]) if bound.schema.named or len(names) > 1 else "")
    if paired:
        _draw_pair(axes[-1], bound, params, rows, chosen)
    return _finish(figure, len(chosen), len(wanted or names))


def marginal(bound: BoundFamily, params: Values, columns: Sequence[int], points: Array) -> Array:
    """Return each component's weighted density at `points` (rows × `columns`), the rest missing."""
    logs = np.zeros((len(params["w"]), len(points)))
    for part in bound.density.parts:
        if not (used := [i for i, j in enumerate(columns) if j in part.columns]):
            continue
        at = np.array([np.flatnonzero(part.columns == columns[i]).item() for i in used])
        density, own = part.density, part.inner(params)
        if density.fills_gaps:  # Filling in all the other columns would cost their number cubed.
            own = {each.name: each.take(own[each.name], at) for each in density.parameters}
            density, cells = density.select(at), points[:, used]
        else:
            cells = np.full((len(points), len(part.columns)), np.nan)
            cells[:, at] = points[:, used]
        logs += density.scorer(own)(Block(cells)) + density.log_constant(Block(cells))
    return np.asarray(params["w"][:, None] * np.exp(logs))


def _sample(rows: Block, j: int) -> Sample:
    return Sample.of(rows.select(np.array([j])).floats[:, 0], rows.weights)


def _draw_column(ax: Axes, bound: BoundFamily, params: Values, rows: Block, j: int) -> None:
    sample, levels = _sample(rows, j), bound.schema.levels.get(j)
    support = bound.schema.support_of(j)
    if levels:
        shares = np.bincount(sample.values.astype(int), sample.weights, len(levels))
        points = np.sort(np.argsort(-shares, kind="stable")[:MOST_BARS]).astype(float)
        fitted = marginal(bound, params, [j], points[:, None])
        draw_bars(ax, np.arange(len(points)), shares[points.astype(int)] / shares.sum(), fitted)
        label_ticks(ax, [levels[int(code)] for code in points])
    elif support.integer and np.ptp(sample.values) < MOST_BARS:
        points = np.arange(
            max(sample.values.min() - 1, 0), min(sample.values.max() + 1, support.high) + 1
        )
        draw_bars(ax, points, sample.shares(points), marginal(bound, params, [j], points[:, None]))
    else:
        points = curve_grid(sample, support.low, support.high)
        if support.integer:
            points = np.unique(np.rint(points).clip(0, sample.values.max()))
        draw_curves(ax, sample, points, marginal(bound, params, [j], points[:, None]))


def _draw_counts(ax: Axes, rows: Block, part: Any, j: int, params: Values) -> None:
    """Draw one outcome of a multinomial: its share of all the draws."""
    totals = rows.weights @ rows.select(part.columns).filled
    own = part.columns == j
    fitted = params["w"][:, None] * part.inner(params)["p"][:, own]
    draw_bars(ax, np.zeros(1), totals[own] / totals.sum(), fitted)
    ax.set(xticks=[], xlim=(-1.5, 1.5))


def _draw_pair(ax: Axes, bound: BoundFamily, params: Values, rows: Block, pair: list[int]) -> None:
    """Draw the rows of two continuous columns, with contours of each component's density."""
    step = 1 + len(rows) // MOST_POINTS
    cells = Block(rows.select(np.array(pair)).values[::step]).floats
    ax.scatter(cells[:, 0], cells[:, 1], s=9, color=DATA_COLOUR, alpha=0.7, linewidths=0)
    for k, box in enumerate(component_boxes(bound.density.parts, params, pair, bound.schema)):
        own = partial(marginal, bound, components(params, slice(k, k + 1)), pair)
        colour = group_colour(k) if bound.n_components > 1 else FIT_COLOUR
        draw_contours(ax, lambda points, own=own: np.log(own(points)[0]), box, [0.95, 0.5], colour)  # type: ignore[misc]
    ax.set(
        xlim=curve_grid(_sample(rows, pair[0]))[[0, -1]],
        ylim=curve_grid(_sample(rows, pair[1]))[[0, -1]],
    )
    names = bound.schema.names
    ax.set(xlabel=literal(names[pair[0]]), ylabel=literal(names[pair[1]]))


def _plot_overview(likelihood: OnRows, params: Values, chosen: list[int] | None) -> Figure:
    """Draw all columns in one panel: the first parameter, over its value for the rows pooled."""
    bound = likelihood.bound
    first = next(
        each
        for each in bound.density.parameters
        if each.coords and not isinstance(each.domain, Limiting)
    )
    at = np.array(chosen or range(len(bound.schema.names)))
    free = replace(as_mixture(bound.family).family, **{first.kind: None}).bind(bound.schema)
    pooled = free.estimate(summarise(free, likelihood.data).statistics[None])[first.name][0]
    figure, [ax] = panels(1, (5.0, 2.4))
    places = np.arange(len(at))
    edges = np.arange(len(at) + 1) - 0.5
    ax.stairs(pooled[at], edges, fill=True, color=DATA_COLOUR, alpha=0.5, label="data")
    for k, values in enumerate(params[first.name]):
        mixed = bound.n_components > 1
        colour, label = (group_colour(k), f"component {k}") if mixed else (FIT_COLOUR, "fit")
        style = "o" if len(at) <= MOST_PANELS else "-"
        ax.plot(places, values[at], style, color=colour, linewidth=1, markersize=4, label=label)
    label_ticks(ax, [bound.schema.names[j] for j in at])
    ax.set(xlabel="column", ylabel=first.name)
    return _finish(figure, 0, 0)


def _series(name: str, values: Array) -> list[tuple[str, Any]]:
    """Give each column of a narrow table a panel of its own, and anything else a single one."""
    if values.ndim == 2 and 1 < values.shape[1] <= min(MOST_PANELS, len(values)):
        return [(f"{name}[:, {j}]", lambda x, j=j: x[:, j]) for j in range(values.shape[1])]
    return [(name, np.ravel)]


def _draw_simulated(ax: Axes, sample: Sample, simulated: Sample) -> None:
    low, high = sample.values.min(), sample.values.max()
    if whole_numbers(simulated.values) and high - low < MOST_BARS:
        first, last = simulated.values.min(), simulated.values.max()
        points = np.arange(max(low - 1, min(low, first)), min(high + 1, max(high, last)) + 1)
        draw_bars(ax, points, sample.shares(points), simulated.shares(points)[None])
    else:
        points = curve_grid(sample, min(low, simulated.values.min()))
        draw_curves(ax, sample, *simulated.smoothed(points[0], points[-1]))
