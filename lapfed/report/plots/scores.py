"""Figures of how well the strategies did: box plots and learning curves."""

from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba

from lapfed.results.scores import curves, describe, leading_metric
from lapfed.results.summary import Summary
from lapfed.utils.arrays import Array

from . import layout
from .layout import CaptionedFigure, Style

BOXES_IN_A_ROW = 42
SCENARIOS_IN_A_ROW = 8
LOWEST_DRAWN = -100.0
"""R² has no floor, and one bad first epoch would flatten every curve."""


def box_plots(summary: Summary) -> CaptionedFigure | None:
    scenarios, looks = layout.scenarios_drawn(summary), layout.styles(summary)
    if len(summary.finished) < 2:
        return None
    width = layout.WIDTH.get()
    fitting = min(SCENARIOS_IN_A_ROW, BOXES_IN_A_ROW / len(looks)) * width / layout.FULL_WIDTH
    rows = ceil(len(scenarios) / max(1, int(fitting)))
    across = ceil(len(scenarios) / rows)
    rows = ceil(len(scenarios) / across)
    labels = [layout.plain(name, (width - 0.8) / across, lines=3) for name in scenarios]
    figure, all_axes = layout.panels(
        [""] * rows,
        "",
        summary.metric_title + summary.unit,
        layout.strategy_legend(summary),
        columns=1,
        height=2.8 if rows == 1 else 2.0,
        share_y=True,
    )
    step = min(0.84 / len(looks), 0.06 * across)
    for row, axes in enumerate(all_axes):
        here = slice(row * across, (row + 1) * across)
        for i, (strategy, look) in enumerate(looks.items()):
            scores = np.array([summary.scores(name, strategy) for name in scenarios[here]])
            centres = np.arange(len(scores)) + (i - (len(looks) - 1) / 2) * step
            _boxes(axes, centres, summary.scale * scores, 0.4 * step, look)
        for shaded in range(1, len(labels[here]), 2):
            axes.axvspan(shaded - 0.5, shaded + 0.5, color="#f5f5f5", linewidth=0, zorder=0)
        axes.set_xticks(range(len(labels[here])), labels[here])
        axes.tick_params(axis="x", length=0, pad=4)
        axes.locator_params(axis="y", nbins=7)
        axes.set_xlim(-0.5, across - 0.5)
    caption = f"{summary.metric_title} {summary.when}; each mark is a run."
    if len(summary.seeds) > 1:
        caption += " Boxes span the quartiles, with the median; whiskers span all seeds."
    return CaptionedFigure(figure, caption + layout.sampled(len(scenarios), len(summary.scenarios)))


def _boxes(axes: Axes, centres: Array, scores: Array, half: float, look: Style) -> None:
    """Not `Axes.bxp`, which imports pyplot and so loads a GUI backend in the user's process."""
    boxes, lines = [], []
    for x, values in zip(centres, scores, strict=True):
        if len(finished := values[~np.isnan(values)]) > 1:
            low, q1, median, q3, high = np.percentile(finished, [0, 25, 50, 75, 100])
            boxes.append([(x - half, q1), (x + half, q1), (x + half, q3), (x - half, q3)])
            lines += [[(x, low), (x, q1)], [(x, q3), (x, high)]]
            lines.append([(x - half, median), (x + half, median)])
    colour, seeds = look["color"], scores.shape[1]
    fill = to_rgba(colour, 0.25)
    axes.add_collection(PolyCollection(boxes, facecolor=fill, edgecolor=colour, linewidth=0.7))
    axes.add_collection(LineCollection(lines, color=colour, linewidth=0.9))
    size = 5 if seeds == 1 else 2.6 if seeds < 6 else 1.8
    marks: Style = look | {"ls": "none", "markersize": size}
    axes.plot(centres.repeat(seeds), scores.ravel(), **marks, markeredgewidth=0.6)


def learning_curves(summary: Summary) -> CaptionedFigure | None:
    records = {run.scenario: run.record for run in summary.runs if run.has_curves}
    if not records:
        return None
    # A column with no curve, such as a strategy's own, is replaced by accuracy or R².
    metrics = {}
    for scenario, record in records.items():
        name, stored = leading_metric(record, summary.settings["report"]), curves(record)[1]
        metrics[scenario] = name if name in stored else next(iter(stored))
    columns = [describe(metrics[scenario], records[scenario]) for scenario in records]
    title = " or ".join(dict.fromkeys(column.title for column in columns))
    scale, unit = (100, " (%)") if all(column.percent for column in columns) else (1, "")
    scenarios, looks = layout.scenarios_drawn(summary, so_far=True), layout.styles(summary)
    figure, all_axes = layout.panels(
        scenarios, "Epoch or round", title + unit, layout.strategy_legend(summary), share_y=True
    )
    for scenario, axes in zip(scenarios, all_axes, strict=True):
        for i, (strategy, look) in enumerate(looks.items()):
            started = [run for run in summary.cells[scenario, strategy] if run.has_curves]
            if runs := summary.finished_in(scenario, strategy) or started[:1]:
                rounds, by_seed = zip(*(curves(run.record) for run in runs), strict=True)
                curve = scale * np.mean([own[metrics[scenario]] for own in by_seed], axis=0)
                every = ceil(len(curve) / 4)  # staggered, so that equal curves still show
                axes.plot(rounds[0], curve, markevery=(i % every, every), **look)
        axes.xaxis.set_major_locator(layout.whole_numbers())
    high = max(axes.dataLim.ymax for axes in all_axes)
    if unit and all_axes[0].get_ylim()[0] < LOWEST_DRAWN < high:
        layout.limit_y(all_axes[0], LOWEST_DRAWN, high)
    return CaptionedFigure(
        figure,
        f"{title} after each epoch{', averaged over seeds' if len(summary.seeds) > 1 else ''}."
        + " Where no seed has finished, the curve is one seed's so far." * bool(summary.waiting)
        + layout.sampled(len(scenarios), len(summary.scenarios)),
    )
