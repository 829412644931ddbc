"""Figures about the sources: how far each was trusted, what it holds and how it was corrupted."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize, to_rgb

from lapfed.results.stored_run import StoredRun
from lapfed.results.summary import Summary
from lapfed.utils.arrays import Array, digest
from lapfed.utils.trees import Tree

from . import layout
from .layout import SMALL, CaptionedFigure, spread

MOST_PARTITIONS = 6
MOST_EXAMPLES = 12
MOST_CLASS_NAMES = 10
MOST_PIXEL_ROWS = 80
# It stops short of white, so that panels have edges.
TRUST = ListedColormap(colormaps["Blues_r"](np.linspace(0, 0.82, 256)))
GREY = "#e4e4e4"


def trust_maps(summary: Summary) -> CaptionedFigure | None:
    scenarios = layout.scenarios_drawn(summary)
    rows = {name: runs for name in scenarios if (runs := _first_seed(summary, name))}
    if not rows:
        return None
    colours: layout.Style = {"truly corrupt": layout.CORRUPT, "truly reliable": GREY}
    colours |= {f"trust {level:g}": TRUST(level) for level in (0.0, 0.5, 1.0)}
    legend = {label: layout.AREA | {"color": colour} for label, colour in colours.items()}
    note = "In each panel, epochs run from left to right and each row is a source"
    height = 0.7 + len(rows) * (0.9 if len(rows) < 4 else 0.62)
    figure, [axes] = layout.panels([""], note, "", legend, height=height)
    for row, runs in enumerate(rows.values()):
        corrupt = next(iter(runs.values())).record["corrupt"]
        order = np.argsort(~corrupt.any(axis=0), kind="stable")
        truth = np.where(corrupt.T[order, :, None], to_rgb(layout.CORRUPT), to_rgb(GREY))
        _tile(axes, truth, 0, row)
        for column, detector in enumerate(summary.detectors, 1):
            if detector in runs:
                trust = runs[detector].record["trust"].astype(float)
                _tile(axes, TRUST(trust.T[order]), column, row)
    titles = ["Truth", *map(summary.marked, summary.detectors)]
    _label_tiles(axes, dict(enumerate(titles)), list(rows), len(titles))
    return CaptionedFigure(
        figure,
        "Each source's weight over time in one seed, as trust from 0 to 1, beside the truth. "
        "Corrupt sources come first, so a perfect strategy repeats the left column's pattern."
        + layout.sampled(len(rows), len(summary.scenarios)),
    )


def label_mix(summary: Summary) -> CaptionedFigure | None:
    alike: dict[str, list[str]] = {}
    counts = {scenario: record["label_counts"] for scenario, record in summary.records.items()}
    for scenario in (name for name in counts if counts[name].size):
        alike.setdefault(digest(counts[scenario]), []).append(scenario)
    if not (shown := spread(list(alike.values()), MOST_PARTITIONS)):
        return None
    titles = [
        "" if len(alike) == 1 else name + (f" and {len(others)} more" if others else "")
        for name, *others in shown
    ]
    figure, all_axes = layout.panels(titles, "Source", "Class", height=1.7)
    most = max(counts[name].max() for name, *_ in shown)
    for (name, *_), axes in zip(shown, all_axes, strict=True):
        image = axes.imshow(counts[name].T, "Blues", Normalize(0, most), aspect="auto")
        image.set_interpolation("none")
        axes.grid(False)
        axes.xaxis.set_major_locator(layout.whole_numbers(5))
        axes.yaxis.set_major_locator(layout.whole_numbers(5))
        if names := summary.records[name].get("class_names"):
            ticks = spread(range(len(names)), MOST_CLASS_NAMES)
            axes.set_yticks(ticks, [layout.plain(names[tick], 0.8) for tick in ticks])
    bar = figure.colorbar(
        image, ax=all_axes, ticks=layout.whole_numbers(3), fraction=0.03, pad=0.02
    )
    bar.set_label("Rows", fontsize=layout.TEXT, color=layout.INK)
    bar.ax.tick_params(labelsize=SMALL, length=0)
    bar.outline.set_visible(False)
    return CaptionedFigure(
        figure,
        "The rows of each class that each source holds in one seed, before any corruption."
        + layout.sampled(len(shown), len(alike), "partitions"),
    )


def examples(summary: Summary, stored: list[Tree]) -> CaptionedFigure | None:
    # Of a corruption's scenarios, the one that changes most: a sweep may start at level 0.
    clearest = {example["corruption"]: example for example in sorted(stored, key=_changes)}
    names = list(dict.fromkeys(example["corruption"] for example in stored))
    if not (shown := spread(names, MOST_EXAMPLES)):
        return None
    images = max(len(clearest[name]["clean_x"]) for name in shown)
    figure, [axes] = layout.panels([""], "", "", height=0.1 + 0.6 * len(shown))
    for row, example in enumerate(clearest[name] for name in shown):
        classes = summary.records.get(example["scenario"], {}).get("class_names")
        for start, kind in ((0, "clean"), (images + 0.5, "corrupt")):
            for i, label in enumerate(example[f"{kind}_y"]):
                rgb = _as_rgb(example[f"{kind}_x"][i], example["clean_x"])
                _tile(axes, rgb, start + i, row, height=0.68)
                text = layout.plain(classes[label], 0.45) if classes else f"{label:.4g}"
                drawn = axes.text(start + i, row + 0.28, text, ha="center", va="top", size=SMALL)
                if label != example["clean_y"][i]:
                    drawn.set(color=layout.CORRUPT, weight="bold")
    middle = (images - 1) / 2
    _label_tiles(axes, {middle: "Clean", middle + images + 0.5: "Corrupt"}, shown, 2 * images + 0.5)
    axes.set_aspect(0.9 / 0.68)  # square pictures
    return CaptionedFigure(
        figure,
        "The same rows of one source before and after each corruption, over their labels. "
        "A changed label is bold." + layout.sampled(len(shown), len(names), "corruptions"),
    )


def _tile(axes: Axes, rgb: Array, column: float, row: int, height: float = 0.9) -> None:
    """Draw a picture in one cell of a grid. One Axes for all is far quicker than one for each."""
    extent = column - 0.45, column + 0.45, row - 0.45 + height, row - 0.45
    # Average the rows that would share a pixel. Interpolation would blur the columns too.
    rows = [alike.mean(axis=0) for alike in np.array_split(rgb, min(len(rgb), MOST_PIXEL_ROWS))]
    axes.imshow(np.array(rows), extent=extent, aspect="auto", interpolation="nearest")


def _label_tiles(axes: Axes, titles: dict[Any, str], rows: list[str], columns: float) -> None:
    room = (layout.WIDTH.get() - 1.6) / len(titles)
    room, rotation = (room, 0) if room > 0.7 else (0.9, 90)
    axes.set_xticks(
        [*titles], [layout.plain(t, room, 2) for t in titles.values()], rotation=rotation
    )
    axes.set_yticks(range(len(rows)), [layout.plain(name, 1.25, lines=3) for name in rows])
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.grid(False)


def _first_seed(summary: Summary, scenario: str) -> dict[str, StoredRun]:
    """The detectors' runs of one seed, since seeds differ in which sources are corrupt."""
    runs = [
        run for detector in summary.detectors for run in summary.finished_in(scenario, detector)
    ]
    return {run.strategy: run for run in runs if run.seed == runs[0].seed}


def _changes(example: Tree) -> int:
    inputs = (example["clean_x"] != example["corrupt_x"]).any(axis=(1, 2, 3))
    return int((inputs | (example["clean_y"] != example["corrupt_y"])).sum())


def _as_rgb(image: Array, clean: Array) -> Array:
    """Channels last, on the clean images' scale."""
    scaled = (np.nan_to_num(image.astype(float)) - clean.min()) / (np.ptp(clean) or 1)
    channels = scaled if len(scaled) == 3 else scaled[[0, 0, 0]]
    return np.asarray(channels.transpose(1, 2, 0).clip(0, 1))
