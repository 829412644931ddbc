"""Figures of single steps, from runs with `training.trace`: the LAP paper's 4, 6, 9 and 10."""

import numpy as np
from matplotlib.axes import Axes

from lapfed.results.stored_run import StoredRun
from lapfed.results.summary import Summary
from lapfed.utils.arrays import Array

from . import layout
from .layout import CORRUPT, RELIABLE, CaptionedFigure, spread

SOURCE, LOSS, MULTIPLIER = range(3)
SHADING = "Shading marks a corruption that starts or stops."
LINES = {  # the steps that are shown, the axis label and the caption
    LOSS: (500, "Batch loss", "Each source's loss in the first steps."),
    MULTIPLIER: (None, "Gradient multiplier", f"The factor on each source's gradients. {SHADING}"),
}
WINDOWS = [(25, 50), (500, 525)]
MOST_PANELS = 6
MOST_POINTS = 500
KINDS = "reliable", "unreliable"
LOOKS: list[layout.Style] = [{"color": RELIABLE, "ls": "-"}, {"color": CORRUPT, "ls": "--"}]


def loss_histograms(summary: Summary) -> CaptionedFigure | None:
    cells, total = _traced(summary)
    shown = [
        (runs, window)
        for runs in cells
        for window in WINDOWS
        if len(runs[0].record["steps"]) > window[0]
    ]
    if not shown:
        return None
    figure, all_axes = layout.panels(
        [f"{_title(summary, runs[0])}, steps {start}–{stop}" for runs, (start, stop) in shown],
        "Batch loss",
        "Batches",
        {
            kind: layout.AREA | {"color": LOOKS[i]["color"], "alpha": 0.6}
            for i, kind in enumerate(KINDS)
        },
        columns=min(len(shown), 2 if len(shown) <= 4 else 4),
        height=1.7,
    )
    for (runs, window), axes in zip(shown, all_axes, strict=True):
        losses, corrupt = np.concatenate([_window(run, *window) for run in runs], axis=1)
        edges = np.histogram_bin_edges(losses, 20)
        for is_corrupt, colour in enumerate((RELIABLE, CORRUPT)):
            counts, _ = np.histogram(losses[corrupt == is_corrupt], edges)
            axes.stairs(counts, edges, fill=True, color=colour, alpha=0.6, linewidth=0)
        axes.yaxis.set_major_locator(layout.whole_numbers())
    return CaptionedFigure(
        figure,
        "The losses of batches from reliable and unreliable sources, over all seeds."
        + layout.sampled(len(cells), total, "traced cells"),
    )


def _traced(summary: Summary) -> tuple[list[list[StoredRun]], int]:
    """The runs of the cells worth drawing, and how many such cells there are."""
    cells = [summary.finished_in(*cell) for cell in summary.cells]
    # An oracle takes no step on corrupt batches, so its trace has nothing to compare.
    cells = [runs for runs in cells if runs and len(runs[0].record["steps"]) and not runs[0].oracle]
    cells = [runs for runs in cells if runs[0].strategy in summary.detectors] or cells
    return spread(cells, MOST_PANELS), len(cells)


def per_source(summary: Summary, column: int) -> CaptionedFigure | None:
    """A line for each source, of one column of the trace."""
    stop, y_label, what = LINES[column]
    cells, total = _traced(summary)
    if not cells:
        return None
    legend = {f"{kind} source": look for kind, look in zip(KINDS, LOOKS, strict=True)}
    titles = [_title(summary, runs[0]) for runs in cells]
    figure, all_axes = layout.panels(titles, "Step", y_label, legend)
    for (run, *_), axes in zip(cells, all_axes, strict=True):
        steps, corrupt = run.record["steps"][:stop], run.record["corrupt"]
        alpha = min(0.85, max(0.1, 20 / corrupt.shape[1]))
        ever = corrupt.any(axis=0).astype(int)
        for source in np.argsort(ever, kind="stable"):  # the corrupt sources lie on top
            when = np.flatnonzero(steps[:, SOURCE] == source)
            when = when[:: 1 + len(when) // MOST_POINTS]
            axes.plot(when, steps[when, column], lw=0.8, alpha=alpha, **LOOKS[ever[source]])
        if column == MULTIPLIER:
            layout.limit_y(axes, 0, max(1, np.nanmax(steps[:, column])))
            _shade_corrupt_epochs(axes, corrupt.any(axis=1), len(steps))
    seed = " Each panel is one seed." if len(summary.seeds) > 1 else ""
    return CaptionedFigure(figure, what + seed + layout.sampled(len(cells), total, "traced cells"))


def _shade_corrupt_epochs(axes: Axes, active: Array, steps: int) -> None:
    if not active.all():
        edges = np.flatnonzero(np.diff(active, prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2) * steps / len(active):
            axes.axvspan(start, stop, color=CORRUPT, alpha=0.08, linewidth=0)


def _window(run: StoredRun, start: int, stop: int) -> Array:
    """The losses of sources' batches in these steps, and whether each was corrupt at the time."""
    steps, corrupt = run.record["steps"], run.record["corrupt"]
    when = np.arange(len(steps))[start:stop]
    when = when[(steps[when, SOURCE] < corrupt.shape[1]) & np.isfinite(steps[when, LOSS])]
    epochs = when * len(corrupt) // len(steps)
    return np.array([steps[when, LOSS], corrupt[epochs, steps[when, SOURCE].astype(int)]])


def _title(summary: Summary, run: StoredRun) -> str:
    return f"{run.scenario}: {summary.marked(run.strategy)}"
