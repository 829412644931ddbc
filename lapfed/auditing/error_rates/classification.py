"""Judge class labels by a model's out-of-fold outputs, with `repair`'s diagnosis."""

import numpy as np
from scipy.special import softmax

from lapfed.auditing.audit_data import LEAST_FAULT, Z95, AuditData, LabelEstimate, evenly
from lapfed.auditing.wording import mistakes
from lapfed.diagnosis.label_noise import Diagnosis, diagnose
from lapfed.diagnosis.statistics import TINY, SourceStatistics
from lapfed.utils.arrays import Array

from .calibration import calibrate

ROWS_COMPARED = 20_000
FLATTER = 0.75
TOLERATED = 0.02
"""An error rate that must be exceeded beyond doubt."""


def measure(case: AuditData, outputs: Array, start: Array) -> LabelEstimate:
    """Each source's excess error rate. The search for the best sources begins with `start`."""
    evidence = [
        SourceStatistics.of(outputs[rows], case.y[rows], case.traits[rows]) for rows in case.rows_of
    ]
    found = diagnose(SourceStatistics.stack(evidence), start, case.trusted)
    scores = np.take_along_axis(_wrongness(found, outputs), case.y[:, None], axis=1)[:, 0]
    response = _response(found)
    rate, if_clean = found.error_rate / response, found.standard_error / response

    # The interval is for the share of these very rows, so the luck of the draw is taken off.
    share = rate.clip(0, 1)
    scatter = (case.means(scores**2) - found.error_rate**2) / response**2 - share * (1 - share)
    reference = found.reference  # whose rare classes are known only roughly
    misplaced = (found.class_mix - found.label_mix).clip(0) ** 2 / np.maximum(reference.counts, 1)
    reference_variance = misplaced @ reference.variances / response**2
    error = np.sqrt(np.maximum(if_clean**2, scatter / case.sizes) + reference_variance)
    few_rows = 1 / case.sizes
    # A few slips make a small source's rate jump, which a normal tail would not allow for.
    doubt = case.sigmas * np.sqrt(if_clean**2 + TOLERATED * few_rows) + case.sigmas * few_rows
    return LabelEstimate(
        found,
        share,
        low=(rate - Z95 * error - few_rows / 2).clip(0, 1),
        high=(share + Z95 * error + few_rows / 2).clip(0, 1),
        misfit=(rate > np.maximum(LEAST_FAULT, TOLERATED + doubt)) & ~case.trusted,
        remarks={},
        suggested=case.y.copy(),
        chance_wrong=np.zeros(len(case.y), np.float32),
        by_agreement=np.zeros(len(rate), bool),
    )


def judge(case: AuditData, outputs: Array, start: Array, lenient: bool = True) -> LabelEstimate:
    """If `lenient`, a source is cleared when something other than wrong labels explains it."""
    judged = measure(case, outputs, start)
    usual = evenly(np.flatnonzero(judged.reference[case.sources]), ROWS_COMPARED)
    calibration = calibrate(outputs[usual], case.y[usual])
    if lenient:
        _clear_if_explained(case, outputs, judged, usual, calibration.slope)
    prior = calibration.of(outputs[usual]).mean(axis=0)
    for source in np.flatnonzero(judged.misfit).tolist():
        rows, joint = case.rows_of[source], judged.diagnosis.joint(source)
        judged.remarks[source] = mistakes(joint, case.classes, judged.rate[source])
        belief = calibration.of(outputs[rows]) / prior * joint[case.y[rows]] + TINY
        judged.suggested[rows] = belief.argmax(axis=1)
        judged.chance_wrong[rows] = 1 - belief[np.arange(len(rows)), case.y[rows]] / belief.sum(1)
    return judged


def _clear_if_explained(
    case: AuditData, outputs: Array, judged: LabelEstimate, usual: Array, slope: float
) -> None:
    """The diagnosis allows for another class mix, but not for harder rows or another base rate.

    Harder rows leave the labels as the model expects them. With two classes, another base rate
    adds an offset to its log-odds, whereas wrong labels also flatten their slope.
    """
    found, response = judged.diagnosis, _response(judged.diagnosis)
    is_binary = len(case.classes) == 2

    def surprise(rows: Array) -> tuple[float, float]:
        """The mean wrongness beyond what the model expects, and its variance."""
        y, own = case.y[rows], outputs[rows]
        p = calibrate(own, y, slope).of(own) if is_binary else softmax(own, axis=1)
        scores = _wrongness(found, own)
        beyond = scores[np.arange(len(rows)), y] - (p * scores).sum(axis=1)
        return beyond.mean(), beyond.var() / len(rows)

    baseline, its_variance = surprise(usual)
    for source in np.flatnonzero(judged.low > 0).tolist():
        rows = evenly(case.rows_of[source], ROWS_COMPARED)
        mean, variance = surprise(rows)
        excess = (mean - baseline) / response[source]
        error = np.sqrt(variance + its_variance) / response[source]
        if excess < TOLERATED + Z95 * error and not (
            is_binary and _is_flat(outputs[rows], case.y[rows], slope, judged.rate[source])
        ):
            judged.clear(source, excess)


def _is_flat(outputs: Array, y: Array, usual_slope: float, rate: float) -> bool:
    """Whether labels of two classes follow the model much less than usual."""
    if y.min() == y.max():  # among few rows, a rare class may well be absent
        return rate > (0.4 if len(y) < 500 else LEAST_FAULT)
    free, held = calibrate(outputs, y), calibrate(outputs, y, FLATTER * usual_slope)
    return free.slope < held.slope and held.loss - free.loss > Z95**2 / 2


def _wrongness(found: Diagnosis, outputs: Array) -> Array:
    """(rows, labels): on average 0 if a row with that label is right, and near 1 if it is wrong."""
    reference = found.reference
    return np.asarray(reference.clean - softmax(outputs, axis=1) @ reference.unmixing)


def _response(found: Diagnosis) -> Array:
    """For each source, the share of its wrong labels that would show: less for a weak model."""
    reference = found.reference
    seen = reference.means @ reference.unmixing
    others = reference.counts[:, None] * (1 - np.eye(len(seen)))
    by_label = (others * (seen.diagonal() - seen)).sum(axis=0) / others.sum(axis=0)
    return np.asarray((found.label_mix @ by_label).clip(0.01, 1))
