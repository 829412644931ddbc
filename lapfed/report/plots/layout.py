"""The layout and styles that all figures share."""

import textwrap
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from itertools import cycle
from math import ceil
from typing import Any, NamedTuple, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lapfed.results.summary import Summary

FULL_WIDTH = 7.0
WIDTH = ContextVar("WIDTH", default=FULL_WIDTH)
"""In inches, of the figures that are being drawn."""
NARROWEST_PANEL = 1.3
TEXT, SMALL = 8.0, 7.0
CHARACTERS_PER_INCH = 15
INK, RULE, GRID = "#222222", "#888888", "#e8e8e8"
# Okabe and Ito's palette less its yellow, which is faint on white; then one of Paul Tol's.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#332288"]
RELIABLE, CORRUPT = COLOURS[:2]
MARKERS = "osD^vPX<>ph"
DASHES = ["-", "--", "-."]

MOST_SCENARIOS_DRAWN, SWEEP_POINTS_DRAWN = 16, 4

Style = dict[str, Any]
AREA: Style = {"lw": 6, "solid_capstyle": "butt"}  # how a legend shows a filled area
T = TypeVar("T")


class CaptionedFigure(NamedTuple):
    figure: Figure
    caption: str


def styles(summary: Summary) -> dict[str, Style]:
    """A line for each strategy. Markers and dashes tell apart what colour alone cannot."""
    looks: dict[str, Style] = {}
    dashes = [dash for dash in DASHES for _ in COLOURS]
    for_oracles = cycle([(INK, "x", ":"), (RULE, "+", ":")])
    for_others = zip(cycle(COLOURS), cycle(MARKERS), cycle(dashes), strict=True)
    for name in summary.strategies:
        colour, marker, dash = next(for_oracles if name in summary.oracles else for_others)
        looks[name] = {"color": colour, "marker": marker, "ls": dash, "lw": 1.2, "markersize": 3.2}
    return looks


def strategy_legend(summary: Summary) -> dict[str, Style]:
    return {summary.marked(name): look for name, look in styles(summary).items()}


def plain(text: str, inches: float | None = None, lines: int = 1) -> str:
    """A user's text, made to fit and kept from being read as mathtext."""
    width = max(6, int((inches or WIDTH.get()) * CHARACTERS_PER_INCH))
    text = "".join(character if character.isprintable() else " " for character in text)
    wrapped = textwrap.wrap(text, width)
    if len(wrapped) > lines:  # names that share a beginning differ at the end, so keep that
        wrapped[lines - 1 :] = [f"{wrapped[lines - 1][: width // 3]}…{text[-(2 * width // 3) :]}"]
    return "\n".join(wrapped).replace("$", r"\$")


def panels(
    titles: Sequence[str],
    x_label: str,
    y_label: str,
    legend: Mapping[str, Style] | None = None,
    *,
    columns: int | None = None,
    height: float | None = None,
    share_y: bool = False,
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, under a legend. `height` is a panel's, in inches, with its labels."""
    columns = columns or (len(titles) if len(titles) < 4 else 3 if len(titles) in (5, 6, 9) else 4)
    columns = min(columns, max(1, int((WIDTH.get() - 0.5) / NARROWEST_PANEL)))
    rows, width = ceil(len(titles) / columns), (WIDTH.get() - 0.5) / columns
    height = height or min(2.6, max(1.7, 0.85 * width))
    figure = _with_legend(rows * height + 0.2, legend or {})
    grid = figure.subplots(rows, columns, sharey=share_y, squeeze=False).ravel().tolist()
    for spare in grid[len(titles) :]:
        spare.remove()
    for title, axes in zip(titles, grid, strict=False):
        axes.set_title(plain(title, width - 0.1, lines=3), fontsize=TEXT, color=INK, y=1.0, pad=4)
        axes.set_axisbelow(True)
        axes.grid(axis="y", color=GRID, linewidth=0.6)
        axes.spines[:].set(color=RULE, linewidth=0.6)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=SMALL, length=2.5, width=0.6, pad=2, color=RULE, labelcolor=INK)
        axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    figure.supxlabel(plain(x_label, lines=2), fontsize=TEXT, color=INK)
    figure.supylabel(y_label.replace("$", r"\$"), fontsize=TEXT, color=INK)
    return figure, grid[: len(titles)]


def _with_legend(height: float, legend: Mapping[str, Style]) -> Figure:
    """A figure with so many inches free beneath its legend."""
    width = WIDTH.get()
    labels = [plain(label, min(2.6, width - 0.6)) for label in legend]
    inches = [0.45 + len(label) / CHARACTERS_PER_INCH for label in labels]
    rows = 1 if sum(inches) < width else ceil(len(labels) / (width // max(inches)))
    figure = Figure((width, height + 0.17 * rows), facecolor="white", layout="constrained")
    if legend:
        look: Style = {
            "frameon": False,
            "fontsize": TEXT,
            "columnspacing": 1.5,
            "handletextpad": 0.5,
        }
        handles = [Line2D([], [], **style) for style in legend.values()]
        columns = ceil(len(labels) / rows)
        figure.legend(handles, labels, loc="outside upper center", ncols=columns, **look)
    return figure


def whole_numbers(most: int = 4) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def limit_y(axes: Axes, low: float, high: float) -> None:
    margin = 0.06 * (high - low) or 1.0
    axes.set_ylim(low - margin, high + margin)


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many items, evenly spaced from the first to the last."""
    return [items[round(at)] for at in np.linspace(0, len(items) - 1, min(most, len(items)))]


def scenarios_drawn(summary: Summary, so_far: bool = False) -> list[str]:
    """The scenarios that get a panel each: all with results, unless they are too many."""
    runs = [run for run in summary.runs if run.has_curves] if so_far else summary.finished
    is_swept = {run.scenario: bool(run.swept) for run in runs}
    if len(is_swept) <= MOST_SCENARIOS_DRAWN:
        return list(is_swept)
    unswept = spread([name for name in is_swept if not is_swept[name]], MOST_SCENARIOS_DRAWN)
    swept = spread([name for name in is_swept if is_swept[name]], SWEEP_POINTS_DRAWN)
    return [name for name in is_swept if name in unswept + swept]


def sampled(shown: int, total: int, what: str = "scenarios") -> str:
    """The end of a caption, which says if anything was left out."""
    return f" Showing {shown} of {total} {what}." if shown < total else ""
