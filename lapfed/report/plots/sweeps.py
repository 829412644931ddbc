"""Figures of a score against the settings that were swept."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from lapfed.report.statistics import estimate
from lapfed.results.scores import on_validation
from lapfed.results.stored_run import StoredRun
from lapfed.results.summary import Summary

from . import layout
from .layout import CaptionedFigure, Style, spread

MOST_PANELS = 24
MOST_TICKS = 6
LOGARITHMIC_FROM = 50
"""The ratio of the largest value to the smallest at which an axis turns logarithmic."""


class Panel(NamedTuple):
    title: str
    x_key: str
    line_key: str | None
    """A strategy's own setting, which gives that strategy a line for each value."""
    points: list[StoredRun]
    """A run of each scenario in the panel."""


def sweep(summary: Summary, validation: bool = False) -> CaptionedFigure | None:
    metrics = summary.metrics
    if validation:
        metrics = {
            run.scenario: name
            for run in summary.finished
            if (name := _validation_column(run, metrics[run.scenario]))
            and not np.isnan(summary.scores(run.scenario, run.strategy, name)).all()
        }
    title = summary.title(metrics)
    everything = [p for p in _panels(summary) if any(run.scenario in metrics for run in p.points)]
    shown = spread(everything, MOST_PANELS)
    if not shown:
        return None
    titles, legend = [panel.title for panel in shown], layout.strategy_legend(summary)
    figure, all_axes = layout.panels(titles, "", title + summary.unit, legend, share_y=True)
    for panel, axes in zip(shown, all_axes, strict=True):
        _draw(axes, summary, panel, metrics)
    means = np.concatenate([np.asarray(line.get_ydata()) for a in all_axes for line in a.lines])
    if np.isfinite(means).any():
        low, high = np.nanmin(means), np.nanmax(means)
        # With few seeds the intervals dwarf the means, so the axis may cut them off.
        reach = (high - low) / 2 or np.inf
        bottom, top = all_axes[0].get_ylim()
        all_axes[0].set_ylim(max(bottom, low - reach), min(top, high + reach))
    bars = ": means over seeds, with 95% intervals" if len(summary.seeds) > 1 else ""
    return CaptionedFigure(
        figure,
        f"{title} {summary.when} against the swept setting{bars}."
        + layout.sampled(len(shown), len(everything), "panels"),
    )


def _validation_column(run: StoredRun, metric: str) -> str:
    """Some stored results have no validation score for top-5 accuracy."""
    is_missing = metric == "top5_accuracy" and on_validation(metric) not in run.record["metrics"]
    return on_validation("accuracy" if is_missing else metric)


def _panels(summary: Summary) -> list[Panel]:
    """Of a sweep's settings, one runs along x, one may split lines, and the rest split panels."""
    sweeps: dict[str, list[StoredRun]] = {}
    for run in {run.scenario: run for run in summary.runs if run.swept}.values():
        sweeps.setdefault(run.unswept, []).append(run)
    panels = []
    for name, points in sweeps.items():
        sizes = {key: len({str(run.swept[key]) for run in points}) for key in points[0].swept}
        keys = [key for key in sizes if sizes[key] > 1] or list(sizes)
        own = [key for key in keys if _strategy_of(key) in summary.strategies]
        line_key = own[-1] if own and len(keys) > 1 else None
        keys = [key for key in keys if key != line_key]
        x_key = max(reversed(keys), key=sizes.__getitem__)
        groups: dict[str, list[StoredRun]] = {}
        for run in points:
            fixed = ", ".join(_assignment(key, run) for key in keys if key != x_key)
            groups.setdefault(f"{name} ({fixed})" if fixed else name, []).append(run)
        panels += [Panel(title, x_key, line_key, runs) for title, runs in groups.items()]
    return panels


def _draw(axes: Axes, summary: Summary, panel: Panel, metrics: dict[str, str]) -> None:
    positions = _x_axis(axes, panel.x_key, [run.swept[panel.x_key] for run in panel.points])

    def line(strategy: str, points: list[StoredRun], look: Style) -> None:
        along = sorted((positions[str(run.swept[panel.x_key])], run.scenario) for run in points)
        scores = [summary.scores(name, strategy, metrics.get(name, "none")) for _, name in along]
        mean, margin = summary.scale * np.array([estimate(values)[:2] for values in scores]).T
        x = [position for position, _ in along]
        axes.plot(x, mean, markevery=max(1, len(x) // 10), **look)
        axes.vlines(x, mean - margin, mean + margin, color=look["color"], alpha=0.55, lw=0.8)

    variants: dict[str, list[StoredRun]] = {}
    for run in panel.points:
        label = _assignment(panel.line_key, run) if panel.line_key else ""
        variants.setdefault(label, []).append(run)
    for strategy, look in layout.styles(summary).items():
        if not panel.line_key or strategy != _strategy_of(panel.line_key):
            line(strategy, next(iter(variants.values())), look)
            continue
        shades = colormaps["YlOrBr"](np.linspace(0.4, 1, len(variants)))
        for (label, points), shade in zip(variants.items(), shades, strict=True):
            line(strategy, points, look | {"color": shade, "label": layout.plain(label)})
        axes.legend(loc="lower left", frameon=False, fontsize=6, labelspacing=0.2, borderpad=0)


def _x_axis(axes: Axes, key: str, values: list[Any]) -> dict[str, float]:
    """Set up the axis, and return where each value lies on it."""
    is_numeric = all(type(value) in (int, float) and np.isfinite(value) for value in values)
    if is_numeric:
        positions = {str(value): float(value) for value in sorted(values)}
        if min(values) > 0 and max(values) >= LOGARITHMIC_FROM * min(values):
            axes.set_xscale("log")
            axes.minorticks_off()
            axes.set_xticks(ticks := spread(list(positions.values()), 4), map("{:g}".format, ticks))
        elif _are_far_apart(ticks := list(positions.values())):
            axes.set_xticks(ticks, map("{:g}".format, ticks))
        elif all(type(value) is int for value in values):
            axes.xaxis.set_major_locator(layout.whole_numbers())
    else:
        positions = {label: float(i) for i, label in enumerate(dict.fromkeys(map(str, values)))}
        labels = spread(list(positions), MOST_TICKS)
        room = layout.WIDTH.get() * axes.get_position().width / len(labels)
        axes.set_xticks([positions[v] for v in labels], [layout.plain(v, room) for v in labels])
    axes.set_xlabel(layout.plain(key, 2), fontsize=layout.SMALL, color=layout.INK, labelpad=2)
    return positions


def _are_far_apart(ticks: list[float]) -> bool:
    return bool((np.diff(ticks) * (MOST_TICKS - 1) >= np.ptp(ticks)).all())


def _strategy_of(key: str) -> str:
    return key.rpartition(".")[0]


def _assignment(key: str, run: StoredRun) -> str:
    return f"{key.rpartition('.')[2]}={run.swept[key]}"
