"""Tell whether a source's labels or its inputs are why the two do not fit. For tables only."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lapfed.auditing.audit_data import AuditData, LabelEstimate, evenly, input_sketch
from lapfed.auditing.cross_validation import CrossValidator, Fit
from lapfed.utils.arrays import Array

ROWS_COMPARED = 5000
MOST_HIDDEN = 5
"""Where more columns are unusual, others probably are too."""
NOISIER = 1.12
"""A ratio of variances, over all the columns."""


@dataclass(frozen=True)
class ColumnAblation:
    case: AuditData
    learner: CrossValidator
    columns: int
    blank: Callable[[Array, set[str]], Array]
    """Some rows' inputs, were these columns missing."""

    def against_reference(
        self, fit: Fit, labels: LabelEstimate, source: int, hidden: set[str], realign: bool
    ) -> tuple[AuditData, Array] | None:
        """The reference and the source, without `hidden`, and perhaps with offsets undone.

        None if their inputs still differ. Otherwise, that case and the model's outputs for it.
        """
        case = self.case
        usual = np.flatnonzero(labels.reference[case.sources] & (case.sources != source))
        if not len(usual) or len(hidden) > min(self.columns / 2, MOST_HIDDEN):
            return None
        parts = evenly(usual, ROWS_COMPARED), evenly(case.rows_of[source], ROWS_COMPARED)
        rows = np.concatenate(parts)
        x, is_own = self.blank(rows, hidden), np.arange(len(rows)) >= len(parts[0])
        if realign:
            gaps = _from_usual(x, case.groups[rows], is_own)[is_own]
            offsets = gaps.mean(axis=0)
            x[is_own] -= offsets * (np.abs(offsets) > 2 * gaps.std(axis=0) / np.sqrt(len(gaps)))
        folds = self.learner.folds[rows]
        outputs = self.learner.outputs(fit.models, x, np.arange(len(x)), folds)
        if _is_noisier(x, outputs, is_own):
            return None
        return case.against_reference(*parts, input_sketch(x)), outputs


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
