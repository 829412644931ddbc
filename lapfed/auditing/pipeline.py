"""The steps of an audit: from rows, and a model's view of them, to error rates and labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from lapfed.data.preprocess.leakage import commonest
from lapfed.data.preprocess.roles import Values
from lapfed.utils.arrays import Array

from . import spelling
from .audit_data import FEWEST_JUDGED, LEAST_FAULT, AuditData
from .error_rates import from_votes
from .error_rates.estimates import Estimates, ModelEstimates
from .error_rates.over_time import Change, find_changes
from .error_rates.votes.classes import ClassFindings
from .error_rates.votes.findings import Findings
from .error_rates.votes.ratings import RatingFindings
from .inputs.ablation import Ablation
from .inputs.column_shift import ColumnShift, find_column_shifts
from .learners.base import Fit, Learner, TrainingSpec
from .model_check import ModelCheck, ModelFindings

FEWEST_GOLD = 10
MOST_FITS, WORTH_REFITTING = 3, 0.025
"""If inputs change this share of the best labels, the model learns again from the new ones."""
SURE_ENOUGH, NOISY = 0.8, 0.03
"""Inputs alone change a label of a source that is not bad only with this confidence, and only if
this share of all such labels looks wrong: fewer may well be the model's own mistakes."""


@dataclass(frozen=True)
class Evidence:
    """What is known of the rows besides their labels."""

    columns: Mapping[str, Values]
    """Those in which sources are compared."""
    learner: Learner | None = None
    ablation: Ablation | None = None
    outputs: Array | None = None
    """Of the user's own model, in place of a learner."""


@dataclass
class AuditFindings:
    """Arrays are over the sources, unless they say otherwise."""

    rates: Estimates
    mislabelled: Array
    different: Array
    """Whether the inputs are unlike the others'."""
    by_votes: Array
    """Whether the rate counts all wrong labels. Otherwise it is the excess over `reference`."""
    reference: Array
    shifts: list[ColumnShift]
    doubted: Array
    """The trusted sources that did not deserve it."""
    fits: dict[str, Fit]
    meant: Array = field(init=False)
    """For each row: its label, as most sources spell it."""
    label: Array = field(init=False)
    """For each item."""
    confidence: Array = field(init=False)
    """For each item."""
    spread: Array | None = None
    """For each rated item: the standard deviation of its true value about `label`."""
    probes: Array = field(init=False)
    """The items to review first."""
    chance_wrong: Array = field(init=False)
    """For each row."""
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def run(data: AuditData, evidence: Evidence) -> AuditFindings:
    written, met = data, from_votes.meet_others(data)
    fits, checked, doubted = _first_fits(data, evidence, met), None, np.zeros_like(met)
    respelled: dict[int, int] = {}
    if fits and not met.all():
        check = ModelCheck(data, evidence.columns, evidence.ablation)
        if "repair" in fits:
            checked = check.examine(fits["repair"], np.ones_like(met))
        else:
            if data.classes and (respelled := spelling.respellings(data, fits["pool"].outputs)):
                data = replace(data, y=spelling.recoded(data.y, respelled))
                fits = _first_fits(data, evidence, met)
            doubted = replace(check, data=data).careless_among_trusted(fits["pool"]) & ~met
            data = replace(data, trusted=data.trusted & ~doubted)
            checked, fits = replace(check, data=data).run(evidence.learner, fits["pool"])

    outputs = fits.get("repair", fits["pool"]).outputs if fits else None
    inferred = from_votes.infer(data, outputs)
    found = _combine(data, evidence, inferred, checked, met, fits)
    found.doubted |= doubted
    found.notes += from_votes.notes(data, inferred)
    _add_changes(data, found)
    _add_labels(data, found, inferred, checked.labels if checked else None)
    _add_respellings(written, data, found)
    for verdicts in (found.mislabelled, found.different, found.doubted):
        verdicts &= data.sizes >= FEWEST_JUDGED
    found.chance_wrong = found.chance_wrong.clip(0, 1)

    if evidence.learner:
        _add_fits(data, evidence.learner, found, met)
    return found


def _add_fits(data: AuditData, learner: Learner, found: AuditFindings, met: Array) -> None:
    """Those that are worth comparing with the fit to all labels."""
    sound = ~found.rates.flagged[data.sources]
    if (found.mislabelled & found.by_votes & ~met).any():  # which only gold showed
        best, rows = data.as_targets(found.label[data.items]), np.ones(len(sound), bool)
        found.fits["repair"] = learner.fit(TrainingSpec(rows, best), rows)
    elif not met.any() and (sound.all() or not sound.any()):
        found.fits.pop("repair", None)
    if sound.any() and not sound.all():
        spec = TrainingSpec(sound, data.as_targets(data.with_gold))
        found.fits["drop"] = learner.fit(spec, sound)


def _first_fits(data: AuditData, evidence: Evidence, met: Array) -> dict[str, Fit]:
    """To all labels; and if most sources meet others, to each item's best label by the votes."""
    if evidence.outputs is not None:
        return {"pool": Fit(np.empty(0), evidence.outputs)}
    if not evidence.learner:
        return {}
    rows, fits = np.arange(len(data.y)), {}
    if met[data.sources].mean() > 0.5:
        fits["repair"] = _fit_to_best_labels(data, evidence.learner)
    spec = TrainingSpec(rows >= 0, data.as_targets(data.with_gold))
    return {"pool": evidence.learner.fit(spec, spec.kept)} | fits


def _fit_to_best_labels(data: AuditData, learner: Learner) -> Fit:
    """The model and the labels improve each other in turn, as in EM."""
    best, once = from_votes.infer(data, None).label, np.isin(np.arange(len(data.y)), data.firsts)
    for left in reversed(range(MOST_FITS if data.classes else 1)):
        fit = learner.fit(TrainingSpec(once, data.as_targets(best[data.items])), once)
        before, best = best, from_votes.infer(data, fit.outputs).label if left else best
        if np.mean(best != before) < WORTH_REFITTING:
            break
    return fit


def _combine(
    data: AuditData,
    evidence: Evidence,
    inferred: Findings,
    checked: ModelFindings | None,
    met: Array,
    fits: dict[str, Fit],
) -> AuditFindings:
    """A source's rate comes from the votes if it meets others, or if gold labels say more."""
    nobody, by_votes = np.zeros_like(met), np.ones_like(met)
    if checked:
        by_model = checked.labels
        says_more = (inferred.low > by_model.high) | (inferred.high < by_model.low)
        says_more |= inferred.high - inferred.low < (by_model.high - by_model.low) / 2
        by_votes = met | (says_more & (np.bincount(data.sources, data.is_gold) >= FEWEST_GOLD))
    rates = from_votes.judge(data, inferred, by_votes)
    doubted = by_votes & np.isin(np.arange(len(met)), inferred.doubted)
    if not checked:
        shifts = find_column_shifts(data, evidence.columns, ~rates.flagged)
        different = np.isin(np.arange(len(met)), [shift.source for shift in shifts])
        bad = rates.flagged.copy()
        return AuditFindings(rates, bad, different, by_votes, nobody, shifts, doubted, fits)

    rates.disputed = [s for s in rates.disputed if by_votes[s]]
    rates.disputed += [s for s in by_model.disputed if not by_votes[s]]
    for source in np.flatnonzero(~by_votes).tolist():
        rates.adopt(source, data.rows_of[source], by_model, source, data.rows_of[source])
    bad = np.where(by_votes, rates.flagged, checked.mislabelled)
    is_shifted = np.isin(np.arange(len(met)), [shift.source for shift in checked.shifts])
    different = np.where(by_votes, is_shifted, checked.different)
    # Where the inputs differ, a model's objections do not show that any label is wrong.
    excused = different & ~bad & ~by_votes
    rates.rate[excused] = rates.low[excused] = 0
    if data.classes:  # what gold shows of these very rows is certain
        least = data.means(data.y != data.with_gold)
        for bound in (rates.rate, rates.low, rates.high):
            bound[:] = bound.clip(least, 1 - data.means(data.is_gold) + least)
    return AuditFindings(
        rates, bad, different, by_votes, by_model.reference, checked.shifts, doubted, fits
    )


def _add_changes(data: AuditData, found: AuditFindings) -> None:
    """A source that went bad lately may have few wrong labels so far."""
    is_open = ~(found.different & ~found.mislabelled & ~found.by_votes) & ~data.trusted
    found.changes = [c for c in find_changes(data, found.rates.wrongness) if is_open[c.source]]
    for change in found.changes:
        found.mislabelled[change.source] = found.rates.flagged[change.source] = True


def _add_labels(
    data: AuditData, found: AuditFindings, inferred: Findings, by_model: ModelEstimates | None
) -> None:
    found.label, found.confidence = inferred.label, inferred.confidence
    found.chance_wrong = inferred.chance_wrong
    found.probes, is_lone = inferred.probes, ~(data.is_shared | data.is_gold)
    if isinstance(inferred, RatingFindings) and data.is_shared.any():
        found.spread = np.where(is_lone[data.firsts], np.nan, inferred.deviation)
    in_dispute = np.isin(data.sources, found.rates.disputed)
    may_change = found.mislabelled[data.sources] & ~in_dispute
    if isinstance(inferred, ClassFindings):
        is_sure = (inferred.confidence > SURE_ENOUGH)[data.items] & ~data.trusted[data.sources]
        is_odd = found.different[data.sources] & ~may_change
        is_sure &= ~in_dispute & ~is_odd
        usual = inferred.chance_wrong[is_lone & ~may_change & ~is_odd]
        is_sure &= usual.sum() > NOISY * len(usual)
        stays = (is_lone & ~may_change & ~is_sure)[data.firsts]
        found.label = np.where(stays, commonest(data.items, data.y), inferred.label)
        found.confidence = np.where(stays, inferred.chance_of(found.label), inferred.confidence)
        is_changed = is_lone & (found.label[data.items] != data.y)
        found.chance_wrong = np.where(
            is_changed, found.chance_wrong.clip(found.confidence[data.items]), found.chance_wrong
        )
    elif by_model:  # one value an item cannot tell a source's noise from the model's
        found.chance_wrong = np.where(is_lone, by_model.chance_wrong, inferred.chance_wrong)
        is_changed = may_change & (by_model.chance_wrong > 0.5)
        values = np.where(is_changed, by_model.expected, data.y)
        sure = np.where(is_changed, 1 - 2 * LEAST_FAULT, 1 - by_model.chance_wrong)
        label, confidence = (
            np.bincount(data.items, v) / np.bincount(data.items) for v in (values, sure)
        )
        found.label = np.where(is_lone[data.firsts], label, inferred.label)
        found.confidence = np.where(is_lone[data.firsts], confidence, inferred.confidence)
    most = np.where(is_lone & in_dispute, 1 - found.rates.rate[data.sources], 1)
    found.confidence = np.minimum(found.confidence, most[data.firsts])


def _add_respellings(written: AuditData, data: AuditData, found: AuditFindings) -> None:
    """The rest of the audit saw these labels as they were meant. As written, they are wrong."""
    is_respelled, rates, found.meant = written.y != data.y, found.rates, data.y
    found.chance_wrong = np.where(is_respelled, 1, found.chance_wrong)
    for source in np.unique(data.sources[is_respelled]).tolist():
        rows = data.rows_of[source][is_respelled[data.rows_of[source]]]
        pairs = np.unique(np.column_stack([written.y[rows], data.y[rows]]), axis=0)
        said = [
            f"writes {data.classes[own]!r} where others write {data.classes[usual]!r}"
            for own, usual in pairs
        ]
        if found.mislabelled[source] and source in rates.remarks:
            said.append(rates.remarks[source])
        rates.remarks[source], found.mislabelled[source] = "; ".join(said), True
        for bound in (rates.rate, rates.low, rates.high):
            bound[source] += (1 - bound[source]) * len(rows) / data.sizes[source]
