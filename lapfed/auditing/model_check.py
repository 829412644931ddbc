"""Check sources against a model: fit, judge, fit again through the mistakes, and judge again."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from lapfed.data.preprocess.roles import Values
from lapfed.diagnosis.corrections import RepairState
from lapfed.diagnosis.domains import separation_ratio
from lapfed.utils.arrays import Array

from .audit_data import UNCLEAR, AuditData
from .error_rates import from_probabilities, from_residuals, two_sources
from .error_rates.estimates import ModelEstimates
from .inputs.ablation import Ablation, Pair
from .inputs.column_shift import ColumnShift, find_column_shifts
from .learners.base import Fit, Learner, TrainingSpec

MOST_REPAIRS = 2
CARELESS = 0.75
"""How far apart a careless source's classes lie, at most, as a share of the best sources'."""


@dataclass(frozen=True)
class ModelFindings:
    labels: ModelEstimates
    shifts: list[ColumnShift]
    different: Array
    """For each source: whether its inputs are unlike the others'."""
    mislabelled: Array
    """The flagged sources whose inputs are not the cause."""


@dataclass(frozen=True)
class ModelCheck:
    data: AuditData
    columns: Mapping[str, Values]
    ablation: Ablation | None

    def run(self, learner: Learner | None, pool: Fit) -> tuple[ModelFindings, dict[str, Fit]]:
        """From the fit to all rows: the findings, and the fits that they took."""
        data, fits = self.data, {"pool": pool}
        # A model that has learned the mistakes could excuse a wrong majority, or a base rate.
        lenient = not learner or (len(data.classes) > 2 and not data.trusted.any())
        found = self.examine(pool, np.ones(len(data.sizes), bool), lenient)
        is_stalemate = not found.labels.flagged.any() and found.labels.high.max() > UNCLEAR
        if learner and len(data.sizes) == 2 and is_stalemate and not data.trusted.any():
            # Two conventions of equal weight cancel out, so one source alone teaches the model.
            larger = np.arange(2) == data.sizes.argmax()
            spec = TrainingSpec(larger[data.sources], data.as_targets(data.with_gold))
            if (alone := self.examine(learner.fit(spec, spec.kept), larger)).mislabelled.any():
                found = alone
        for _ in range(MOST_REPAIRS):
            if not learner or not (flagged := found.labels.flagged).any() or flagged.all():
                break
            fits["repair"] = learner.fit(self._repair(found), ~flagged[data.sources])
            found = self.examine(fits["repair"], found.labels.reference)
            if np.array_equal(found.labels.flagged, flagged):
                break
        if not found.different.any():
            two_sources.share_blame_if_mutual(data, fits.get("repair", pool).outputs, found.labels)
            found.mislabelled[:] = found.labels.flagged
        return found, fits

    def careless_among_trusted(self, pool: Fit) -> Array:
        """Those that would be flagged, and not merely for a convention of their own."""
        data, nobody = self.data, np.zeros_like(self.data.trusted)
        if not data.trusted.any():
            return nobody
        if not data.sketches.size:  # the model's view of the inputs stands in for them
            data = replace(data, sketches=pool.outputs)
        judged = _judge(replace(data, trusted=nobody), pool.outputs, ~nobody, lenient=False)
        statistics, doubted = judged.diagnosis.statistics, judged.flagged & data.trusted
        best = statistics.subset(judged.reference)
        for source in np.flatnonzero(doubted).tolist():
            doubted[source] = (
                separation_ratio(statistics.subset(np.array([source])), best) < CARELESS
            )
        return doubted

    def examine(self, fit: Fit, start: Array, lenient: bool = True) -> ModelFindings:
        data, labels = self.data, _judge(self.data, fit.outputs, start, lenient)
        shifts = find_column_shifts(data, self.columns, ~labels.flagged)
        is_plain = ~np.isin(np.arange(len(start)), [shift.source for shift in shifts])
        if (is_plain & ~labels.flagged).any() and not (is_plain & labels.reference).any():
            # Unusual inputs can be the easier ones, but they make a poor standard.
            labels = _judge(data, fit.outputs, is_plain & ~labels.flagged, lenient)
            shifts = find_column_shifts(data, self.columns, ~labels.flagged)
        different = labels.flagged & labels.diagnosis.inputs.stands_out(labels.reference)
        different[[shift.source for shift in shifts]] = True
        unusual: dict[int, set[str]] = defaultdict(set)
        for shift in shifts:
            unusual[shift.source].add(shift.column)
        # What is unusual at all the best sources may be why they seem best.
        members = np.flatnonzero(labels.reference).tolist()
        shared = set.intersection(*(unusual[member] for member in members))
        mislabelled = labels.flagged & ~different
        # A model can learn a source's mistakes if it knows the source by its inputs.
        in_doubt = (labels.flagged | (different & (labels.high > UNCLEAR))) & ~data.trusted
        for source in np.flatnonzero(in_doubt).tolist():
            if not self.ablation:
                break
            hidden = unusual[source] | shared
            pair = self.ablation.pair(
                data, fit, labels.reference, source, hidden, different[source]
            )
            if pair is None:
                different[source], mislabelled[source] = different[source] or not shared, False
            elif different[source] or shared or pair.noise_added:
                different[source] |= pair.noise_added
                mislabelled[source] = _is_still_at_odds(pair, labels, source)
            if not (mislabelled[source] or different[source]):
                labels.clear(source, 0)
        return ModelFindings(labels, shifts, different, mislabelled)

    def _repair(self, found: ModelFindings) -> TrainingSpec:
        data, labels = self.data, found.labels
        unusable, y = labels.flagged & ~found.mislabelled, data.with_gold
        if not data.classes:
            y = np.where((labels.chance_wrong > 0.5) & ~data.is_gold, labels.expected, y)
            return TrainingSpec(~unusable[data.sources], data.as_targets(y))
        everyone, classes = np.arange(len(data.sizes)), len(data.classes)
        repairs = replace(
            RepairState.blank(data.sizes), flagged=labels.flagged, odd_inputs=unusable
        )
        repairs.set_corrections(labels.diagnosis, everyone, everyone, apart=False)
        sources = np.where(data.is_gold, len(everyone), data.sources)  # gold needs no correction
        cells, cell_of = np.unique(sources * classes + y, return_inverse=True)
        likelihood, ratio = repairs.for_rows(*np.divmod(cells, classes), classes)
        kept = (repairs.worth[data.sources] > 0) | data.is_gold
        return TrainingSpec(kept, y, lambda rows: (likelihood[cell_of[rows]], ratio[cell_of[rows]]))


def _judge(data: AuditData, outputs: Array, start: Array, lenient: bool) -> ModelEstimates:
    if data.classes:
        return from_probabilities.judge(data, outputs, start, lenient)
    return from_residuals.judge(data, data.as_values(outputs), start)


def _is_still_at_odds(pair: Pair, labels: ModelEstimates, source: int) -> bool:
    """If so, the source's figures are taken from the pair."""
    again = _judge(pair.data, pair.outputs, pair.data.trusted, lenient=False)
    # More may differ than is seen, and real noise need not be like that which was added.
    is_clear = again.flagged[1] and again.low[1] > UNCLEAR / (1 if pair.noise_added else 2)
    if not is_clear or again.diagnosis.inputs.stands_out(pair.data.trusted)[1]:
        return False
    own = pair.data.rows_of[1]
    labels.adopt(source, pair.rows, again, 1, own)
    labels.chance_wrong[pair.rows] = again.chance_wrong[own]
    labels.expected[pair.rows] = again.expected[own]
    return True
