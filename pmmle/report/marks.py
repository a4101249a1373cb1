"""Data as bars or as a histogram, with fitted components laid over it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pmmle.core.arrays import Array
from pmmle.report.canvas import DATA_COLOUR, FIT_COLOUR, PANEL, group_colour, literal
from pmmle.report.numbers import counted

MOST_BARS, MOST_BINS, MOST_TICKS, MOST_LEGEND = 40, 60, 20, 12

# The height in inches that each letter of a slanted label takes.
SLANTED_LETTER = 0.05


class Sample(NamedTuple):
    """Finite values with their weights."""

    values: Array
    weights: Array

    @classmethod
    def of(cls, values: Array, weights: Array | None = None) -> Sample:
        kept = np.isfinite(values)
        return cls(
            values[kept].astype(float), np.ones(kept.sum()) if weights is None else weights[kept]
        )

    def quantiles(self, *shares: float) -> Array:
        return np.quantile(self.values, shares, weights=self.weights, method="inverted_cdf")

    def bulk(self) -> tuple[float, float]:
        """Return the range of the values, but for outliers that would dwarf it."""
        low, high = self.quantiles(0.005, 0.995)
        reach = high - low or np.inf
        near = self.values[(self.values >= low - reach) & (self.values <= high + reach)]
        return float(near.min()), float(near.max())

    def shares(self, points: Array) -> Array:
        """Return the share of the weight at each of some consecutive whole numbers."""
        return self.density(np.append(points, points[-1] + 1) - 0.5)

    def density(self, edges: Array) -> Array:
        """Return a histogram, in which the values beyond the `edges` count towards the total."""
        counts = np.histogram(self.values, edges, weights=self.weights)[0]
        return np.asarray(counts / self.weights.sum() / np.diff(edges))

    def smoothed(self, low: float, high: float) -> tuple[Array, Array]:
        """Return points between two limits, and a smooth density (1 × points) at them."""
        from scipy.ndimage import gaussian_filter1d

        high = min(high, max(self.values.max(), (low + high) / 2))
        step = (high - low) / 300
        edges = np.linspace(low, high, 301)
        if whole_numbers(self.values):
            step = np.ceil(step)
            edges = np.arange(np.ceil(low) - 0.5, high + step, step)
        # Silverman's width, but never so wide as to merge peaks that the histogram parts.
        width = 0.7 * np.ptp(self.quantiles(0.25, 0.75)) * len(self.values) ** -0.2
        density = gaussian_filter1d(self.density(edges), np.clip(width / step, 0.5, 5))
        return edges[:-1] + step / 2, density[None]


def whole_numbers(values: Array) -> bool:
    """Say whether the values are counts or labels rather than measurements."""
    return bool((values == np.rint(values)).all())


def curve_grid(sample: Sample, floor: float = -np.inf, ceiling: float = np.inf) -> Array:
    """Return points that span the bulk of the sample, with a margin within the support."""
    low, high = sample.bulk()
    margin = 0.12 * (high - low) or 0.5 * abs(low) or 1.0
    # A density may be infinite at an end of its support that no value can take.
    inside = 0.01 * margin if 0 < floor < 1e-300 else 0.0
    return np.linspace(max(low - margin, floor + inside), min(high + margin, ceiling - inside), 400)


def draw_curves(ax: Axes, sample: Sample, points: Array, fitted: Array) -> None:
    """Draw a histogram, each component's weighted density (components × points), and their sum."""
    count = int(np.clip(2 * sample.weights.sum() ** 0.4, 5, MOST_BINS))
    low, high = sample.bulk()
    low, high = (low, high) if low < high else (points[0], points[-1])
    edges = np.linspace(low, high, count + 1)
    if whole_numbers(sample.values) and high - low >= count:
        # Bins that hold unequal numbers of whole values would make a comb.
        step = np.ceil((high - low + 1) / count)
        edges = np.arange(np.ceil(low) - 0.5, high + step, step)
    ax.stairs(sample.density(edges), edges, fill=True, color=DATA_COLOUR, alpha=0.5, label="data")
    ax.plot(points, fitted.sum(axis=0), color=FIT_COLOUR, linewidth=2, label="fit")
    for k, curve in enumerate(fitted if len(fitted) > 1 else ()):
        ax.plot(points, curve, "--", color=group_colour(k), linewidth=1.2, label=f"component {k}")
    ax.set_ylabel("density")
    if far := sample.weights[(sample.values < edges[0]) | (sample.values > edges[-1])].sum():
        ax.set_title(f"{counted(far, 'far value')} not shown", fontsize="small", loc="right")


def draw_bars(ax: Axes, points: Array, shares: Array, fitted: Array) -> None:
    """Draw observed shares, the fitted ones, and what each component adds to those."""
    ax.bar(points, shares, 0.85, color=DATA_COLOUR, alpha=0.5, label="data")
    bottom = np.zeros(len(points))
    for k, part in enumerate(fitted if len(fitted) > 1 else ()):
        ax.bar(points, part, 0.35, bottom, color=group_colour(k), label=f"component {k}")
        bottom = bottom + part
    ax.plot(points, fitted.sum(axis=0), "o", color=FIT_COLOUR, markersize=5, label="fit")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set_ylabel("share")


def label_ticks(ax: Axes, labels: Sequence[Hashable]) -> None:
    """Write labels at 0, 1, 2 and so on: thinned if many, and slanted if long."""
    places = range(0, len(labels), -(-len(labels) // MOST_TICKS))
    texts = [literal(labels[place]) for place in places]
    inches = ax.bbox.width / ax.figure.dpi
    slanted = max(map(len, texts)) * len(texts) > 10 * inches
    if slanted:  # The figure grows by what the labels take, so that the bars keep their height.
        figure = ax.get_figure(root=True)
        assert figure is not None
        least = ax.get_gridspec().nrows * (PANEL[1] + SLANTED_LETTER * max(map(len, texts)))  # type: ignore[union-attr]
        figure.set_figheight(max(figure.get_figheight(), least))
    ax.set_xticks(places, texts, rotation=35 * slanted, ha="right" if slanted else "center")


def legend_above(figure: Figure) -> None:
    """Give the panels one legend."""
    entries = {
        label: handle
        for ax in figure.axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    labels = sorted(entries, key=lambda label: label not in ("data", "fit"))[:MOST_LEGEND]
    across = max(2, int(figure.get_figwidth() / 1.4))
    handles = [entries[label] for label in labels]
    figure.legend(handles, labels, loc="outside upper center", ncols=across, frameon=False)
