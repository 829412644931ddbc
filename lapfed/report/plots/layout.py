"""The look that all figures share.

Layouts are fixed in inches, and titles and labels are pinned, because matplotlib's automatic
placement measures every tick label again and takes longer than the drawing does.
"""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lapfed.results.summary import Summary

WIDTH = 7.0
TEXT, SMALL = 8.0, 7.0
CHARACTERS_PER_INCH = 15
INK, RULE, GRID = "#222222", "#888888", "#e8e8e8"
# Okabe and Ito's palette less its yellow, which is faint on white; then one of Paul Tol's.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#332288"]
RELIABLE, CORRUPT = COLOURS[:2]
MARKERS = "osD^vPX<>ph"
DASHES = ["-", "--", "-."]

Style = dict[str, Any]


@dataclass(frozen=True)
class CaptionedFigure:
    """A figure, and what the page says about it."""

    figure: Figure
    caption: str


def styles(summary: Summary) -> dict[str, Style]:
    """A line for each strategy. Markers and dashes tell apart what colour alone cannot."""
    rivals = [strategy for strategy in summary.strategies if strategy not in summary.oracles]
    looks = {
        strategy: {
            "color": COLOURS[i % len(COLOURS)],
            "marker": MARKERS[i % len(MARKERS)],
            "linestyle": DASHES[i // len(COLOURS) % len(DASHES)],
        }
        for i, strategy in enumerate(rivals)
    } | {
        oracle: {"color": [INK, RULE][i % 2], "marker": "x+"[i % 2], "linestyle": ":"}
        for i, oracle in enumerate(summary.oracles)
    }
    return {
        name: looks[name] | {"linewidth": 1.2, "markersize": 3.2} for name in summary.strategies
    }


def strategy_key(summary: Summary) -> dict[str, Artist]:
    return {summary.marked(name): Line2D([], [], **look) for name, look in styles(summary).items()}


def plain(text: str, inches: float = WIDTH, lines: int = 1) -> str:
    """A user's text, made to fit and kept from being read as mathtext."""
    width = max(6, int(inches * CHARACTERS_PER_INCH))
    text = "".join(character if character.isprintable() else " " for character in text)
    wrapped = textwrap.wrap(text, width)
    if len(wrapped) > lines:  # names that share a beginning differ at the end, so keep that
        wrapped[lines - 1 :] = [f"{wrapped[lines - 1][: width // 3]}…{text[-(2 * width // 3) :]}"]
    return "\n".join(wrapped).replace("$", r"\$")


def panels(
    titles: Sequence[str],
    x_label: str,
    y_label: str,
    key: Mapping[str, Artist] | None = None,
    *,
    columns: int | None = None,
    height: float | None = None,
    below: float = 0.25,
    right: float = 0.12,
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, under a legend. `below` is the room for each one's tick labels."""
    columns = columns or (len(titles) if len(titles) < 4 else 3 if len(titles) in (5, 6, 9) else 4)
    rows = ceil(len(titles) / columns)
    left, between = 0.58, 0.36
    width = (WIDTH - left - right - between * (columns - 1)) / columns
    height = height or min(2.2, max(1.25, 0.72 * width))
    titles = [plain(title, width + 0.2, lines=3) for title in titles]
    above = 0.08 + 0.135 * max(len(title.splitlines()) for title in titles)
    pitch, bottom = above + height + below, 0.2 if x_label else 0.0
    figure = blank(rows * pitch + bottom, key or {})
    all_axes = []
    for position, title in enumerate(titles):
        row, column = divmod(position, columns)
        x, y = left + column * (width + between), bottom + (rows - 1 - row) * pitch + below
        axes = place(figure, x, y, width, height)
        axes.set_title(title, fontsize=TEXT, color=INK, y=1.0, pad=4)
        axes.grid(axis="y", color=GRID, linewidth=0.6)
        all_axes.append(axes)
    write(figure, left + (WIDTH - left - right) / 2, 0.13, plain(x_label))
    write(figure, 0.12, bottom + (rows * pitch + below - above) / 2, y_label, rotation=90)
    return figure, all_axes


def blank(height: float, key: Mapping[str, Artist]) -> Figure:
    """A figure with so many inches free beneath its legend."""
    labels = [plain(label, 2.6) for label in key]
    inches = [0.45 + len(label) / CHARACTERS_PER_INCH for label in labels]
    rows = (
        min(len(labels), 1) if sum(inches) < WIDTH else ceil(len(labels) / (WIDTH // max(inches)))
    )
    figure = Figure((WIDTH, height + 0.17 * rows + 0.08), facecolor="white")
    figure.set_layout_engine("none")  # whatever the user's matplotlibrc says
    if key:
        figure.legend(
            list(key.values()),
            labels,
            loc="upper center",
            ncols=ceil(len(labels) / rows),
            frameon=False,
            fontsize=TEXT,
            borderaxespad=0.2,
            columnspacing=1.5,
            handletextpad=0.5,
        )
    return figure


def place(figure: Figure, x: float, y: float, width: float, height: float) -> Axes:
    """Add axes at a position in inches."""
    across, up = figure.get_size_inches()
    axes = figure.add_axes((x / across, y / up, width / across, height / up), axisbelow=True)
    for side, spine in axes.spines.items():
        spine.set(visible=side in ("left", "bottom"), color=RULE, linewidth=0.6)
    axes.tick_params(labelsize=SMALL, length=2.5, width=0.6, pad=2, color=RULE, labelcolor=INK)
    axes.set_title("", y=1.0)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_label_coords(0, 0)
    return axes


def write(figure: Figure, x: float, y: float, text: str, **style: Any) -> None:
    """Add text at a position in inches."""
    across, up = figure.get_size_inches()
    defaults: Style = {"ha": "center", "va": "center", "fontsize": TEXT, "color": INK}
    figure.text(x / across, y / up, text, **defaults | style)


def whole_numbers(most: int = 4) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def share_y(all_axes: Sequence[Axes], low: float, high: float) -> None:
    """Give panels one scale. Quicker than linking them, which copies every change to all."""
    margin = 0.06 * (high - low) or 1.0
    for axes in all_axes:
        axes.set_ylim(low - margin, high + margin)


def sampled(shown: int, total: int, what: str = "scenarios") -> str:
    """The end of a caption, which owns up to what was left out."""
    return f" Showing {shown} of {total} {what}." if shown < total else ""
