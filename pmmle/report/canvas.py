"""What every plot shares: its colours, a grid of panels, and labels that stay text."""

import math

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pmmle.report.page import printable

# Mid-tones, which show on a light and on a dark background.
DATA_COLOUR = "#9aa0a6"
FIT_COLOUR = "#d1495b"
GROUP_COLOURS = (
    *("#2f7ed8", "#e8962e", "#2ca58d", "#9467bd", "#8c6d31"),
    *("#e377c2", "#17becf", "#a2a832", "#6b7a99", "#c44e52"),
)

LONGEST_LABEL = 40
PANEL = (3.6, 2.7)


def literal(label: object) -> str:
    """Prepare a user's label for Matplotlib, which reads text between dollar signs as a formula."""
    text = printable(label)
    if len(text) > LONGEST_LABEL:
        text = f"{text[: LONGEST_LABEL - 13]}…{text[-12:]}"
    # A legend leaves out labels that begin with an underscore.
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def group_colour(position: int) -> str:
    """Return the colour of a component or a class."""
    return GROUP_COLOURS[position % len(GROUP_COLOURS)]


def panels(
    count: int, size: tuple[float, float] = PANEL, most_across: int = 3
) -> tuple[Figure, list[Axes]]:
    """Make a figure of `count` panels of `size` inches each, in rows of even length."""
    down = math.ceil(count / most_across)
    across = math.ceil(count / down)
    zoom = 1.6 if count == 1 else 1.0
    figure = plt.figure(
        figsize=(zoom * size[0] * across, zoom * size[1] * down), layout="constrained"
    )
    axes = [figure.add_subplot(down, across, position + 1) for position in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes
