"""Tell whether a source's labels or its inputs are why the two do not fit. For tables only.

The source is compared with the best ones again, once their inputs have been made alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lapfed.auditing.audit_data import AuditData, evenly, input_sketch
from lapfed.auditing.learners.base import Fit, Learner
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream

ROWS_COMPARED = 5000
MOST_HIDDEN = 5
"""Where more columns are unusual, others probably are too."""
NOISIER = 1.12
"""A ratio of variances, over all the columns."""


class Pair(NamedTuple):
    data: AuditData
    """The best sources' rows as source 0, and those of the one in question as source 1."""
    outputs: Array
    rows: Array
    """Where source 1's rows are in the whole data."""
    noise_added: bool


@dataclass(frozen=True)
class Ablation:
    learner: Learner
    columns: int
    inputs: Callable[[Array, set[str]], Array]
    """Some rows' inputs, were these columns missing."""

    def pair(
        self, data: AuditData, fit: Fit, usual: Array, source: int, hidden: set[str], align: bool
    ) -> Pair | None:
        """Without the `hidden` columns; if `align`, with offsets undone; and with equal noise.

        None if the inputs cannot be made alike.
        """
        theirs = np.flatnonzero(usual[data.sources] & (data.sources != source))
        if not len(theirs) or len(hidden) > min(self.columns / 2, MOST_HIDDEN):
            return None
        parts = evenly(theirs, ROWS_COMPARED), evenly(data.rows_of[source], ROWS_COMPARED)
        rows = np.concatenate(parts)
        x, is_own = self.inputs(rows, hidden), np.arange(len(rows)) >= len(parts[0])
        if align:
            gaps = _from_usual(x, data.strata[rows], is_own)[is_own]
            offsets = gaps.mean(axis=0)
            x[is_own] -= offsets * (np.abs(offsets) > 2 * gaps.std(axis=0) / np.sqrt(len(gaps)))

        def outputs() -> Array:
            return self.learner.outputs(fit.models, x, self.learner.folds[rows])

        if is_noisier := _is_noisier(x, found := outputs(), is_own):
            clean, variance = x[~is_own], np.zeros(x.shape[1])
            noise = stream(0, "ablation").standard_normal(clean.shape, np.float32)
            for _ in range(3):  # the classes that the model sees take up some of the noise
                squares = np.square(_from_usual(x, found.argmax(axis=1), is_own))
                surplus = squares[is_own].mean(axis=0) - squares[~is_own].mean(axis=0)
                variance = (variance + surplus).clip(0)
                x[~is_own] = clean + noise * np.sqrt(variance)
                found = outputs()
        return Pair(data.against_reference(*parts, input_sketch(x)), found, parts[1], is_noisier)


def _from_usual(x: Array, groups: Array, is_own: Array) -> Array:
    """Each row, less the mean of its group's rows that are not the source's own."""
    usual, means = x[~is_own], np.tile(x[~is_own].mean(axis=0), (groups.max() + 1, 1))
    for group in np.unique(groups[~is_own]):
        means[group] = usual[groups[~is_own] == group].mean(axis=0)
    return np.asarray(x - means[groups])


def _is_noisier(x: Array, outputs: Array, is_own: Array) -> bool:
    """Within the classes that the model sees, which neither the mix nor the labels can sway."""
    groups = outputs.argmax(axis=1)
    counts = np.bincount(groups[~is_own], minlength=groups.max() + 1)
    scatter = np.square(_from_usual(x, groups, is_own)).sum(axis=1)
    usual = np.bincount(groups, scatter * ~is_own) / np.maximum(counts - 2, 1) + 1e-9
    ratios = (scatter / usual[groups])[is_own & (counts[groups] >= 20)]
    if len(ratios) < 10:
        return False
    error = ratios.std() * np.sqrt(1 / len(ratios) + 1 / counts.sum())
    return bool(ratios.mean() > max(NOISIER, 1 + 4 * error))
