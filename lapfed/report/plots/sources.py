"""Figures about the sources: how far each was trusted, what it holds and how it was corrupted."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from lapfed.results.summary import StoredRun, Summary, spread
from lapfed.utils.arrays import Array, digest
from lapfed.utils.trees import Tree

from . import layout
from .layout import SMALL, CaptionedFigure

PIXELS_PER_INCH = 160
MOST_PARTITIONS = 6
MOST_EXAMPLES = 12
TRUST = colormaps["Blues_r"]
RELIABLE_GREY = "#e4e4e4"


class Mosaic:
    """Many small pictures as one image, which draws far sooner than axes for each would."""

    def __init__(self, width: float, height: float) -> None:
        self._size = width, height
        self._image = Image.new("RGB", _pixels(width, height), "white")

    def paste(self, rgb: Array, x: float, y: float, width: float, height: float) -> None:
        """Add colours from 0 to 1, with their top left corner so many inches from the mosaic's."""
        tile = Image.fromarray((255 * rgb[..., :3]).round().astype(np.uint8))
        # BOX keeps edges sharp when it enlarges, and averages when sources outnumber pixels.
        self._image.paste(tile.resize(_pixels(width, height), Image.Resampling.BOX), _pixels(x, y))

    def show(self, figure: Figure, x: float, y: float) -> None:
        axes = layout.place(figure, x, y, *self._size)
        axes.imshow(np.asarray(self._image), interpolation="none", aspect="auto")
        axes.set_axis_off()


def trust_maps(summary: Summary) -> CaptionedFigure | None:
    rows = {name: runs for name in summary.featured if (runs := _first_seed(summary, name))}
    if not rows:
        return None
    left, bottom, gap = 1.35, 0.28, 0.07
    across = (layout.WIDTH - left) / (1 + len(summary.detectors))
    room, heading, rotation = (across, 0.3, 0) if across > 0.75 else (0.9, 0.9, 90)
    down = 0.95 if len(rows) < 4 else 0.62
    top = bottom + down * len(rows)
    key: layout.Style = {"truly corrupt": layout.CORRUPT, "truly reliable": RELIABLE_GREY}
    key |= {f"trust {level:g}": _trust_colours(np.array(level)) for level in (0.0, 0.5, 1.0)}
    figure = layout.blank(top + heading, {text: Patch(color=key[text]) for text in key})
    mosaic = Mosaic(layout.WIDTH - left, down * len(rows))
    for column, title in enumerate(["Truth", *map(summary.marked, summary.detectors)]):
        text, x = layout.plain(title, room, lines=2), left + (column + 0.5) * across - gap / 2
        layout.write(figure, x, top + 0.04, text, va="bottom", fontsize=SMALL, rotation=rotation)
    for row, (scenario, runs) in enumerate(rows.items()):
        corrupt = next(iter(runs.values())).record["corrupt"]
        order = np.argsort(~corrupt.any(axis=0), kind="stable")
        truth = np.where(corrupt.T[order, :, None], to_rgb(layout.CORRUPT), to_rgb(RELIABLE_GREY))
        tiles = {0: truth} | {
            column: _trust_colours(runs[detector].record["trust"].T[order])
            for column, detector in enumerate(summary.detectors, 1)
            if detector in runs
        }
        for column, tile in tiles.items():
            mosaic.paste(tile, column * across, row * down, across - gap, down - gap)
        label, y = layout.plain(scenario, left - 0.1, lines=3), top - (row + 0.5) * down + gap / 2
        layout.write(figure, left - 0.08, y, label, ha="right", fontsize=SMALL)
    mosaic.show(figure, left, bottom)
    axes_note = "In each panel, epochs run from left to right and each row is a source"
    layout.write(figure, (left + layout.WIDTH) / 2, 0.17, axes_note, fontsize=SMALL)
    return CaptionedFigure(
        figure,
        "Each source's weight over time in one seed, as trust from 0 to 1, beside the truth. "
        "Corrupt sources come first, so a perfect strategy repeats the left column's pattern."
        + layout.sampled(len(rows), len(summary.scenarios)),
    )


def label_mix(summary: Summary) -> CaptionedFigure | None:
    firsts: dict[str, Array] = {}
    for run in summary.finished:
        if run.record["label_counts"].size:
            firsts.setdefault(run.scenario, run.record["label_counts"])
    alike: dict[str, list[str]] = {}
    for scenario, counts in firsts.items():
        alike.setdefault(digest(counts), []).append(scenario)
    if not (shown := spread(list(alike.values()), MOST_PARTITIONS)):
        return None
    titles = [
        "" if len(alike) == 1 else name + (f" and {len(others)} more" if others else "")
        for name, *others in shown
    ]
    figure, all_axes = layout.panels(titles, "Source", "Class", height=1.3, right=0.75)
    most = max(firsts[name].max() for name, *_ in shown)
    for (name, *_), axes in zip(shown, all_axes, strict=True):
        image = axes.imshow(firsts[name].T, "Blues", vmin=0, vmax=most, aspect="auto")
        image.set_interpolation("none")
        axes.grid(False)
        axes.xaxis.set_major_locator(layout.whole_numbers(5))
        axes.yaxis.set_major_locator(layout.whole_numbers(5))
    bar = layout.place(figure, layout.WIDTH - 0.62, 0.45, 0.1, 1.3)
    figure.colorbar(image, cax=bar, ticks=layout.whole_numbers(3)).outline.set_visible(False)
    layout.write(figure, layout.WIDTH - 0.1, 1.1, "Rows", rotation=90)
    return CaptionedFigure(
        figure,
        "The rows of each class that each source holds in one seed, before any corruption."
        + layout.sampled(len(shown), len(alike), "partitions"),
    )


def examples(summary: Summary) -> CaptionedFigure | None:
    # Of a corruption's scenarios, the one that changes most: a sweep may start at level 0.
    stored = summary.results.examples
    clearest = {example["corruption"]: example for example in sorted(stored, key=_changes)}
    names = list(dict.fromkeys(example["corruption"] for example in stored))
    if not (shown := spread(names, MOST_EXAMPLES)):
        return None
    images = max(len(clearest[name]["clean_x"]) for name in shown)
    left, side, across, down = 1.35, 0.4, 0.45, 0.6
    half = images * across + 0.22
    top = down * len(shown)
    figure, mosaic = layout.blank(top + 0.2, {}), Mosaic(2 * half - 0.22, top)
    for start, kind in ((0.0, "clean"), (half, "corrupt")):
        layout.write(figure, left + start + images * across / 2, top + 0.12, kind.capitalize())
        for row, example in enumerate(clearest[name] for name in shown):
            for i, image in enumerate(example[f"{kind}_x"]):
                x, label = start + i * across, example[f"{kind}_y"][i]
                mosaic.paste(_as_rgb(image, example["clean_x"]), x, row * down, side, side)
                changed = {"color": layout.CORRUPT, "weight": "bold"}
                look = changed if label != example["clean_y"][i] else {}
                y = top - row * down - side - 0.085
                layout.write(figure, left + x + side / 2, y, f"{label:.4g}", fontsize=SMALL, **look)
    for row, name in enumerate(shown):
        label, y = layout.plain(name, left - 0.1, lines=2), top - row * down - side / 2
        layout.write(figure, left - 0.08, y, label, ha="right", fontsize=SMALL)
    mosaic.show(figure, left, 0)
    return CaptionedFigure(
        figure,
        "The same rows of one source before and after each corruption, over their labels. "
        "A changed label is bold." + layout.sampled(len(shown), len(names), "corruptions"),
    )


def _first_seed(summary: Summary, scenario: str) -> dict[str, StoredRun]:
    """The judges' runs of one seed, since seeds differ in which sources are corrupt."""
    runs = [
        run for detector in summary.detectors for run in summary.finished_in(scenario, detector)
    ]
    return {run.strategy: run for run in runs if run.seed == runs[0].seed}


def _trust_colours(trust: Array) -> Array:
    return np.asarray(TRUST(0.82 * trust.clip(0, 1)))  # short of white, so that panels have edges


def _changes(example: Tree) -> int:
    inputs = (example["clean_x"] != example["corrupt_x"]).any(axis=(1, 2, 3))
    return int((inputs | (example["clean_y"] != example["corrupt_y"])).sum())


def _as_rgb(image: Array, clean: Array) -> Array:
    """Channels last, on the clean images' scale."""
    scaled = (np.nan_to_num(image.astype(float)) - clean.min()) / (np.ptp(clean) or 1)
    channels = scaled if len(scaled) == 3 else scaled[[0, 0, 0]]
    return np.asarray(channels.transpose(1, 2, 0).clip(0, 1))


def _pixels(x: float, y: float) -> tuple[int, int]:
    return round(x * PIXELS_PER_INCH), round(y * PIXELS_PER_INCH)
