"""Figures of a score against the settings that were swept."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from lapfed.report.statistics import estimate
from lapfed.results.summary import StoredRun, Summary, spread

from . import layout
from .layout import CaptionedFigure, Style

MOST_PANELS = 24
MOST_TICKS = 6
LOGARITHMIC_FROM = 50
"""The ratio of the largest value to the smallest at which an axis turns logarithmic."""


@dataclass(frozen=True)
class Panel:
    title: str
    x_key: str
    line_key: str | None
    """A strategy's own setting, which gives that strategy a line for each value."""
    points: list[StoredRun]
    """A run of each scenario in the panel."""


def sweep_test(summary: Summary) -> CaptionedFigure | None:
    return _sweep(summary, summary.metric_title, summary.metrics)


def sweep_validation(summary: Summary) -> CaptionedFigure | None:
    metrics = {
        run.scenario: name
        for run in summary.finished
        for name, value in run.record["metrics"].items()
        if name.startswith("validation_") and np.isfinite(value)
    }
    is_regression = set(metrics.values()) == {"validation_r2"}
    return _sweep(summary, f"Validation {'R²' if is_regression else 'accuracy'}", metrics)


def _sweep(summary: Summary, title: str, metrics: dict[str, str]) -> CaptionedFigure | None:
    everything = [p for p in _panels(summary) if any(run.scenario in metrics for run in p.points)]
    shown = spread(everything, MOST_PANELS)
    if not shown:
        return None
    figure, all_axes = layout.panels(
        [panel.title for panel in shown],
        "",
        f"{title} (%)",
        layout.strategy_key(summary),
        below=0.42,
    )
    for panel, axes in zip(shown, all_axes, strict=True):
        _draw(axes, summary, panel, metrics)
    means = np.concatenate([np.asarray(line.get_ydata()) for a in all_axes for line in a.lines])
    if np.isfinite(means).any():
        low, high = np.nanmin(means), np.nanmax(means)
        # With few seeds the intervals dwarf the means, so they get only so much of the scale.
        reach = (high - low) / 2 or np.inf
        ends = np.array([axes.dataLim.intervaly for axes in all_axes])
        layout.share_y(
            all_axes, max(ends[:, 0].min(), low - reach), min(ends[:, 1].max(), high + reach)
        )
    bars = ": means over seeds, with 95% intervals" if len(summary.seeds) > 1 else ""
    return CaptionedFigure(
        figure,
        f"{title} at the last epoch against the swept setting{bars}."
        + layout.sampled(len(shown), len(everything), "panels"),
    )


def _panels(summary: Summary) -> list[Panel]:
    """Of a sweep's settings, one runs along x, one may split lines, and the rest split panels."""
    sweeps: dict[str, list[StoredRun]] = {}
    for run in {run.scenario: run for run in summary.runs if run.swept}.values():
        sweeps.setdefault(run.unswept, []).append(run)
    panels = []
    for name, points in sweeps.items():
        sizes = {key: len({str(run.swept[key]) for run in points}) for key in points[0].swept}
        keys = [key for key in sizes if sizes[key] > 1] or list(sizes)
        own = [key for key in keys if _owner(key) in summary.strategies]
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
        mean, margin = 100 * np.array([estimate(values)[:2] for values in scores]).T
        x = [position for position, _ in along]
        axes.plot(x, mean, markevery=max(1, len(x) // 10), **look)
        axes.vlines(x, mean - margin, mean + margin, color=look["color"], alpha=0.55, lw=0.8)

    variants: dict[str, list[StoredRun]] = {}
    for run in panel.points:
        label = _assignment(panel.line_key, run) if panel.line_key else ""
        variants.setdefault(label, []).append(run)
    for strategy, look in layout.styles(summary).items():
        if not panel.line_key or strategy != _owner(panel.line_key):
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
        room = layout.WIDTH * axes.get_position().width / len(labels)
        axes.set_xticks([positions[v] for v in labels], [layout.plain(v, room) for v in labels])
    axes.set_xlabel(layout.plain(key, 2), fontsize=layout.SMALL, color=layout.INK)
    axes.xaxis.set_label_coords(0.5, -0.2 / (axes.bbox.height / axes.figure.dpi))
    return positions


def _are_far_apart(ticks: list[float]) -> bool:
    return bool((np.diff(ticks) * (MOST_TICKS - 1) >= np.ptp(ticks)).all())


def _owner(key: str) -> str:
    return key.rpartition(".")[0]


def _assignment(key: str, run: StoredRun) -> str:
    return f"{key.rpartition('.')[2]}={run.swept[key]}"
