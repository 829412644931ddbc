"""Judge class labels by a model's out-of-fold outputs, with `repair`'s diagnosis."""

import numpy as np
from scipy.special import softmax

from lapfed.auditing.audit_data import LEAST_FAULT, AuditData, evenly
from lapfed.auditing.wording import mistakes
from lapfed.diagnosis.label_noise import Diagnosis, diagnose
from lapfed.diagnosis.rate_estimate import Z95
from lapfed.diagnosis.statistics import SourceStatistics
from lapfed.utils.arrays import Array

from .calibration import calibrate
from .estimates import ModelEstimates

ROWS_COMPARED = 20_000
FLATTER = 0.75
TOLERATED = 0.02
"""An error rate that must be exceeded beyond doubt."""
SHOWS_RARE_CLASS = 500
"""Among fewer rows, a class may well be absent."""


def measure(data: AuditData, outputs: Array, start: Array) -> ModelEstimates:
    """Each source's excess error rate. The search for the best sources begins with `start`."""
    statistics = [
        SourceStatistics.of(outputs[rows], data.y[rows], data.sketches[rows]).discounted(repeats)
        for rows, repeats in zip(data.rows_of, data.repeats, strict=True)
    ]
    found = diagnose(SourceStatistics.stack(statistics), start, data.trusted)
    estimate, few_rows = found.estimate, 1 / found.rows
    scores = np.take_along_axis(_wrongness(found, outputs), data.y[:, None], axis=1)[:, 0]
    scores /= estimate.response[data.sources]
    # A few slips make a small source's rate jump, which a normal tail would not allow for.
    doubt = data.sigmas * (np.sqrt(estimate.error_if_clean**2 + TOLERATED * few_rows) + few_rows)
    return ModelEstimates(
        estimate.rate.copy(),
        *estimate.interval(data.means(scores**2) - estimate.unbiased**2),
        flagged=(estimate.unbiased > np.maximum(LEAST_FAULT, TOLERATED + doubt)) & ~data.trusted,
        wrongness=scores,
        diagnosis=found,
        expected=data.y.copy(),
        chance_wrong=np.zeros(len(data.y)),
    )


def judge(data: AuditData, outputs: Array, start: Array, lenient: bool = True) -> ModelEstimates:
    """If `lenient`, a source is cleared when something other than wrong labels explains it."""
    judged = measure(data, outputs, start)
    if lenient:
        _clear_if_explained(data, outputs, judged)
    for source in np.flatnonzero(judged.flagged).tolist():
        judged.joints[source] = joint = judged.diagnosis.joint(source)
        judged.remarks[source] = mistakes(joint, data.classes, judged.rate[source])
    _flag_erased_classes(data, judged)
    return judged


def _flag_erased_classes(data: AuditData, judged: ModelEstimates) -> None:
    """A source that lost a rare class has few wrong labels, and they are the ones that matter."""
    found = judged.diagnosis
    strength, hidden = found.erased
    # With two classes, a few such labels could be a far lower base rate.
    is_erased = (strength > 1) & (found.statistics.counts <= 0.1 * hidden * (len(data.classes) > 2))
    is_erased &= ~(judged.flagged | data.trusted | found.foreign)[:, None]
    for source, label in np.argwhere(is_erased).tolist():
        share = min(hidden[source, label] / found.rows[source], 1)
        judged.remarks[source] = (
            f"{'hardly ever' if data.label_counts[source, label] else 'never'} gives the label "
            f"{data.classes[label]}, although about {share * data.sizes[source]:,.0f} of its rows "
            "look like that class"
        )
        judged.rate[source] = max(judged.rate[source], share)
        margin = Z95 * np.sqrt(share / found.rows[source])
        judged.high[source] = max(judged.high[source], min(share + margin, 1))
        judged.joints[source] = found.joint(source)
        judged.flagged[source] = found.rows[source] >= SHOWS_RARE_CLASS or len(data.classes) > 2
        if judged.flagged[source]:
            judged.low[source] = max(judged.low[source], share - margin)
        else:
            judged.disputed.append(source)


def _clear_if_explained(data: AuditData, outputs: Array, judged: ModelEstimates) -> None:
    """The diagnosis allows for another class mix, but not for harder rows or another base rate.

    Harder rows leave the labels as the model expects them. With two classes, another base rate
    adds an offset to its log-odds, whereas wrong labels also flatten their slope.
    """
    found, response = judged.diagnosis, judged.diagnosis.estimate.response
    usual = evenly(np.flatnonzero(judged.reference[data.sources]), ROWS_COMPARED)
    slope = calibrate(outputs[usual], data.y[usual]).slope
    is_binary = len(data.classes) == 2

    def unexpected(rows: Array) -> tuple[float, float]:
        """The mean wrongness beyond what the model expects, and its variance."""
        y, own = data.y[rows], outputs[rows]
        p = calibrate(own, y, slope).of(own) if is_binary else softmax(own, axis=1)
        scores = _wrongness(found, own)
        beyond = scores[np.arange(len(rows)), y] - (p * scores).sum(axis=1)
        return beyond.mean(), beyond.var() / len(rows)

    baseline, its_variance = unexpected(usual)
    for source in np.flatnonzero(judged.low > 0).tolist():
        rows = evenly(data.rows_of[source], ROWS_COMPARED)
        mean, variance = unexpected(rows)
        excess = (mean - baseline) / response[source]
        error = np.sqrt((variance + its_variance) * data.repeats[source]) / response[source]
        if excess < TOLERATED + Z95 * error and not (
            is_binary and _is_flat(outputs[rows], data.y[rows], slope, judged.rate[source])
        ):
            judged.clear(source, excess)


def _is_flat(outputs: Array, y: Array, usual_slope: float, rate: float) -> bool:
    """Whether labels of two classes follow the model much less than usual."""
    if y.min() == y.max():
        return rate > (0.4 if len(y) < SHOWS_RARE_CLASS else LEAST_FAULT)
    free, held = calibrate(outputs, y), calibrate(outputs, y, FLATTER * usual_slope)
    return free.slope < held.slope and held.loss - free.loss > Z95**2 / 2


def _wrongness(found: Diagnosis, outputs: Array) -> Array:
    """(rows, labels): on average 0 if a row with that label is right, and near 1 if it is wrong."""
    reference = found.reference
    return np.asarray(reference.clean - softmax(outputs, axis=1) @ reference.unmixing)
