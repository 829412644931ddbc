"""The LAP paper's two figures that need no experiment.

Each function imports what it needs, so that `lapfed list` can read the docstrings at once.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from lapfed import Array

SEED = 0


def decision_boundaries() -> "Figure":
    """The LAP paper's Figure 1: how unreliable data move a classifier's boundaries."""
    import numpy as np
    from sklearn.linear_model import LogisticRegression

    from lapfed.report.plots import layout

    rng = np.random.default_rng(SEED)
    centres = np.array([[0.0, 2.0], [-1.9, -1.2], [1.9, -1.2]])
    true_labels = np.arange(300) % 3
    points = rng.normal(centres[true_labels], 0.75)
    unreliable = np.arange(300) >= 180
    labels = np.where(unreliable, (true_labels + 1) % 3, true_labels)
    subsets = {
        "Reliable (60%)": ~unreliable,
        "Unreliable (40%)": unreliable,
        "Pooled": np.full(300, True),
    }
    looks: dict[str, layout.Style] = {
        f"labelled {label}": {"color": layout.COLOURS[label], "marker": marker, "ls": "", "ms": 4}
        for label, marker in enumerate("os^")
    }
    figure, all_axes = layout.panels([*subsets], "First feature", "Second feature", looks)
    grid = np.stack(np.meshgrid(*[np.linspace(-4.5, 4.5, 200)] * 2))
    for rows, axes in zip(subsets.values(), all_axes, strict=True):
        model = LogisticRegression().fit(points[rows], labels[rows])
        logits = model.decision_function(grid.reshape(2, -1).T).T.reshape(3, *grid.shape[1:])
        for label, look in enumerate(looks.values()):
            lead = logits[label] - np.delete(logits, label, axis=0).max(axis=0)
            axes.contourf(*grid, lead, [0, np.inf], colors=[look["color"]], alpha=0.13)
            axes.contour(*grid, lead, [0], colors=[layout.INK], linewidths=0.6)
            axes.plot(*points[rows & (labels == label)].T, **look | {"ms": 2})
        axes.grid(False)
    return figure


def mean_distrust(
    shifts: "Array", strictness: "Array", walkers: int = 100, steps: int = 10_000
) -> tuple["Array", "Array"]:
    """The mean final R, and the mean depression 1 − d, each of shape (shifts, strictness).

    At each step a walker draws from N(shift, 1). Its R rises by one if the draw exceeds λ, and
    otherwise falls by one, never below 0.
    """
    import numpy as np

    from lapfed.strategies.lap.strategy import DEPRESSION_STEP

    rng = np.random.default_rng(SEED)
    thresholds = (strictness - shifts[:, None])[..., None]
    distrust = np.zeros((len(shifts), len(strictness), walkers), np.int32)
    for _ in range(steps):
        distrust += 2 * (rng.standard_normal(walkers) > thresholds).view(np.int8) - 1
        np.maximum(distrust, 0, out=distrust)
    return distrust.mean(axis=2), (np.tanh(DEPRESSION_STEP * distrust) ** 2).mean(axis=2)


def random_walks() -> "Figure":
    """The LAP paper's Figure 2: how the strictness λ decides which sources are depressed."""
    import numpy as np

    from lapfed.report.plots import layout

    shifts, strictness = np.array([0, 0.5, 1, 1.5, 2]), np.linspace(-0.5, 3, 71)
    looks: dict[str, layout.Style] = {
        f"shift {shift:g}": {"color": colour, "marker": marker, "ms": 3, "lw": 1.2}
        for colour, marker, shift in zip(layout.COLOURS, layout.MARKERS, shifts, strict=False)
    }
    titles = ["Mean distrust R, in thousands", "Mean depression 1 − d"]
    figure, all_axes = layout.panels(titles, "Strictness λ", "After 10,000 steps", looks)
    distrust, depression = mean_distrust(shifts, strictness)
    for means, axes in zip([distrust / 1000, depression], all_axes, strict=True):
        for line, look in zip(means, looks.values(), strict=True):
            axes.plot(strictness, line, markevery=7, **look)
    return figure


ILLUSTRATIONS: dict[str, Callable[[], "Figure"]] = {
    "paper-figure1": decision_boundaries,
    "paper-figure2": random_walks,
}
