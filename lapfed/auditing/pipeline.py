"""Fit, judge and fit again, until the verdicts stand; then compare repair with its rivals."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from lapfed.auditing.inputs.ablation import ROWS_COMPARED, ColumnAblation
from lapfed.auditing.inputs.column_shift import ColumnShift, find_column_shifts
from lapfed.data.preprocess.roles import Values
from lapfed.diagnosis.corrections import RepairState
from lapfed.diagnosis.forward_correction import losses_through
from lapfed.utils.arrays import Array

from .audit_data import UNCLEAR, AuditData, LabelEstimate, evenly
from .cross_validation import CrossValidator, Fit, TrainingSpec, huber
from .error_rates import classification, dawid_skene, regression, two_sources

MOST_REPAIRS = 2


@dataclass(frozen=True)
class AuditFindings:
    labels: LabelEstimate
    shifts: list[ColumnShift]
    different: Array
    """For each source: whether its inputs are unlike the others'."""
    mislabelled: Array
    """Misfits whose inputs are not the cause."""


class AuditPipeline:
    def __init__(
        self,
        case: AuditData,
        learner: CrossValidator,
        columns: Mapping[str, Values],
        recheck: ColumnAblation | None,
    ) -> None:
        self._case, self._learner, self._columns, self._recheck = case, learner, columns, recheck
        self.centre, self.scale = (0.0, 1.0) if case.classes else _centre_and_scale(case)
        """Of regression targets, as the model sees them."""

    def run(self) -> tuple[AuditFindings, dict[str, Fit]]:
        """The findings, and a fit for each way to treat the misfits."""
        case, everything = self._case, np.ones(len(self._case.y), bool)
        fits = {"pool": self._learner.fit(self._lesson(everything), everything)}
        two_sources.check_spelling(case, fits["pool"].outputs)
        everyone = np.ones(len(case.sizes), bool)
        # This model has learned the mistakes. It could excuse a wrong majority, or a base rate.
        lenient = len(case.classes) > 2 and not case.trusted.any()
        found = self._examine(fits["pool"], everyone, lenient)
        for _ in range(MOST_REPAIRS):
            if not (misfit := found.labels.misfit).any() or misfit.all():
                break
            fits["repair"] = self._learner.fit(self._repair(found), ~misfit[case.sources])
            found = self._examine(fits["repair"], found.labels.reference)
            if np.array_equal(found.labels.misfit, misfit):
                break
        if not found.different.any():
            two_sources.split_blame(case, fits.get("repair", fits["pool"]).outputs, found.labels)
            found.mislabelled[:] = found.labels.misfit
        sound = ~found.labels.misfit[case.sources]
        if sound.all() or not sound.any():
            return found, {"pool": fits["pool"]}
        return found, fits | {"drop": self._learner.fit(self._lesson(sound), sound)}

    def _examine(self, fit: Fit, start: Array, lenient: bool = True) -> AuditFindings:
        labels, shifts = self._survey(fit, start, lenient)
        is_plain = ~np.isin(np.arange(len(start)), [shift.source for shift in shifts])
        if (is_plain & ~labels.misfit).any() and not (is_plain & labels.reference).any():
            # Unusual inputs can be the easier ones, but they make a poor standard.
            labels, shifts = self._survey(fit, is_plain & ~labels.misfit, lenient)
        is_odd = labels.diagnosis.inputs.stands_out(labels.reference)
        different = labels.misfit & is_odd & ~labels.by_agreement
        different[[shift.source for shift in shifts]] = True
        unusual: dict[int, set[str]] = defaultdict(set)
        for shift in shifts:
            unusual[shift.source].add(shift.column)
        # What is unusual at all the best sources may be why they seem best.
        members = np.flatnonzero(labels.reference).tolist()
        shared = set.intersection(*(unusual[member] for member in members))
        mislabelled = labels.misfit & (~different | labels.by_agreement)
        # A model can learn a source's mistakes if it knows the source by its inputs.
        in_doubt = (labels.misfit | (different & (labels.high > UNCLEAR))) & ~labels.by_agreement
        for source in np.flatnonzero(in_doubt & ~self._case.trusted).tolist():
            if not self._recheck:
                break
            hidden = unusual[source] | shared
            paired = self._recheck.against_reference(fit, labels, source, hidden, different[source])
            if paired is None:
                different[source], mislabelled[source] = different[source] or not shared, False
            elif different[source] or shared:
                mislabelled[source] = self._is_still_at_odds(*paired, labels, source)
            if not (mislabelled[source] or different[source]):
                labels.clear(source, 0)
        return AuditFindings(labels, shifts, different, mislabelled)

    def _survey(
        self, fit: Fit, start: Array, lenient: bool
    ) -> tuple[LabelEstimate, list[ColumnShift]]:
        case = self._case
        labels = self._judge(case, fit.outputs, start, lenient)
        return labels, find_column_shifts(case, self._columns, ~labels.misfit)

    def _judge(
        self, case: AuditData, outputs: Array, start: Array, lenient: bool = True
    ) -> LabelEstimate:
        if not case.classes:
            return regression.judge(case, outputs[:, 0] * self.scale + self.centre, start)
        return dawid_skene.refine(
            case, outputs, classification.judge(case, outputs, start, lenient)
        )

    def _is_still_at_odds(
        self, paired: AuditData, outputs: Array, labels: LabelEstimate, source: int
    ) -> bool:
        """If so, the source's figures are taken from the duel."""
        again = self._judge(paired, outputs, paired.trusted, lenient=False)
        is_clear = again.misfit[1] and again.low[1] > UNCLEAR / 2  # more may differ than is seen
        if not is_clear or again.diagnosis.inputs.stands_out(paired.trusted)[1]:
            return False
        for name in ("rate", "low", "high", "misfit", "remarks"):
            getattr(labels, name)[source] = getattr(again, name)[1]
        rows, own = evenly(self._case.rows_of[source], ROWS_COMPARED), paired.rows_of[1]
        labels.suggested[rows] = again.suggested[own]
        labels.chance_wrong[rows] = again.chance_wrong[own]
        return True

    def _lesson(self, kept: Array, y: Array | None = None) -> TrainingSpec:
        if self._case.classes:
            return TrainingSpec(kept, self._case.y)
        scaled = (((self._case.y if y is None else y) - self.centre) / self.scale).astype("f4")
        return TrainingSpec(kept, scaled, huber(scaled))

    def _repair(self, found: AuditFindings) -> TrainingSpec:
        case, labels = self._case, found.labels
        unusable = labels.misfit & ~found.mislabelled
        if not case.classes:
            return self._lesson(~unusable[case.sources], labels.suggested)
        everyone, classes = np.arange(len(case.sizes)), len(case.classes)
        repairs = replace(RepairState.blank(case.sizes), flagged=labels.misfit, odd_inputs=unusable)
        repairs.set_corrections(labels.diagnosis, everyone, everyone, apart=False)
        cells, cell_of = np.unique(case.sources * classes + case.y, return_inverse=True)
        likelihood, ratio = repairs.for_rows(*np.divmod(cells, classes), classes)

        def through(outputs: Tensor, rows: Array) -> Tensor:
            corrected: Tensor = losses_through(
                outputs, likelihood[cell_of[rows]], ratio[cell_of[rows]]
            )
            return corrected

        return TrainingSpec(repairs.worth[case.sources] > 0, case.y, through)


def _centre_and_scale(case: AuditData) -> tuple[float, float]:
    """The middle source's, so that one in other units does not set them."""
    means = case.means(case.y)
    centre = np.median(means)
    return centre, np.median(np.sqrt(case.means((case.y - centre) ** 2))) or case.y.std()
