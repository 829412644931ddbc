"""Judge class labels by what other sources made of the same items (Dawid and Skene, 1979).

The model's out-of-fold outputs are each item's prior, so two votes can outweigh each other.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from lapfed.auditing.audit_data import LEAST_FAULT, Z95, AuditData, LabelEstimate
from lapfed.auditing.wording import mistakes
from lapfed.utils.arrays import Array

from .calibration import calibrate

ROUNDS = 30
PRIOR_ROWS = 4
"""A class's confusion starts from this many rows of evenly spread mistakes."""
TRUSTED_ERROR = 0.002
ENOUGH_SHARED = 200
BAD_ANYWHERE = 0.2
"""An error rate that is bad even if no source does better."""


def shared_rows(case: AuditData) -> Array:
    """Whether another source labelled each row's item."""
    if case.items is None:
        return np.zeros(len(case.y), bool)
    pairs = np.unique(case.items * len(case.sizes) + case.sources)
    return np.asarray(np.bincount(pairs // len(case.sizes))[case.items] > 1)


def refine(case: AuditData, outputs: Array, by_model: LabelEstimate) -> LabelEstimate:
    """Sources that share enough items get their whole error rate. The others keep their excess."""
    is_shared = shared_rows(case)
    counts = np.bincount(case.sources, is_shared)
    is_known = counts >= np.minimum(case.sizes / 2, ENOUGH_SHARED)
    if case.items is None or not is_known.any():
        return by_model
    rows = np.flatnonzero(is_shared)
    y, sources, counts = case.y[rows], case.sources[rows], np.maximum(counts, 1)
    belief, joints = _infer(case, rows, case.items[rows], outputs)
    wrong = 1 - belief[np.arange(len(rows)), y]
    rate = np.bincount(sources, wrong, len(counts)) / counts

    # The less the votes settle, the more a rate leans on itself (the missing information).
    unsettled = np.bincount(sources, wrong * (1 - wrong), len(counts)) / counts
    scatter = rate * (1 - rate) + 1 / counts
    variance = unsettled / (1 - unsettled / scatter) / counts + 0.5 / counts**2
    error = np.sqrt(variance + scatter * (1 / counts - 1 / case.sizes))
    standard = is_known & case.trusted if (is_known & case.trusted).any() else is_known
    better = standard & (rate <= np.median(rate[standard]))
    usual = np.average(rate[better], weights=counts[better])
    by_luck = np.sqrt(error**2 + usual * (1 - usual) / counts) * case.sigmas
    is_bad = (rate > usual + np.maximum(LEAST_FAULT, by_luck)) & (rate > 2 * LEAST_FAULT)
    is_bad = (is_bad | (rate - case.sigmas * error > BAD_ANYWHERE)) & ~case.trusted

    remarks = {s: remark for s, remark in by_model.remarks.items() if not is_known[s]}
    for source in np.flatnonzero(is_bad & is_known).tolist():
        remarks[source] = mistakes(joints[source], case.classes, rate[source])
    suggested, chance_wrong = by_model.suggested.copy(), by_model.chance_wrong.copy()
    suggested[rows], chance_wrong[rows] = belief.argmax(axis=1), wrong
    return replace(
        by_model,
        rate=np.where(is_known, rate, by_model.rate),
        low=np.where(is_known, rate - Z95 * error, by_model.low).clip(0, 1),
        high=np.where(is_known, rate + Z95 * error, by_model.high).clip(0, 1),
        misfit=np.where(is_known, is_bad, by_model.misfit),
        remarks=remarks,
        suggested=suggested,
        chance_wrong=chance_wrong,
        by_agreement=is_known,
    )


def _infer(case: AuditData, rows: Array, items: Array, outputs: Array) -> tuple[Array, Array]:
    """By EM: each row's true class, as shares, and each source's (labels, classes) joint."""
    classes, count = len(case.classes), len(case.sizes)
    _, firsts, items = np.unique(items, return_index=True, return_inverse=True)
    cells = case.sources[rows] * classes + case.y[rows]
    votes = csr_array((np.ones(len(rows)), (items, cells)), (len(firsts), count * classes))
    outputs, right = outputs[rows[firsts]], np.eye(classes)

    def tally(voters: Array) -> Array:
        return np.asarray(votes @ (voters[:, None, None] * right).reshape(-1, classes))

    # With trusted votes, the first confusions are measured on their items alone.
    belief = tally(case.trusted if case.trusted[case.sources[rows]].any() else np.ones(count))
    belief /= np.maximum(belief.sum(axis=1, keepdims=True), 1)
    prior = np.zeros(classes)
    for step in range(ROUNDS):
        joints = (votes.T @ belief).reshape(count, classes, classes)
        hits = (joints.trace(axis1=1, axis2=2) + 0.8) / (joints.sum(axis=(1, 2)) + 1)
        confusions = joints + PRIOR_ROWS * _evenly_wrong(1 - hits, classes)
        confusions /= confusions.sum(axis=1, keepdims=True)
        confusions[case.trusted] = _evenly_wrong(np.array([TRUSTED_ERROR]), classes)
        # Who was given an item says something of its class, where sources see different mixes.
        mixes = joints.sum(axis=1) + PRIOR_ROWS * belief.mean(axis=0) + 1e-6
        leanings = np.log(mixes / mixes.sum(axis=1, keepdims=True) / (belief.mean(axis=0) + 1e-6))
        if step % 5 == 1:
            prior = np.log(calibrate(outputs, belief).of(outputs) + 1e-6)
        by_voters = votes @ leanings.repeat(classes, axis=0) / np.bincount(items)[:, None]
        by_votes = votes @ np.log(confusions).reshape(-1, classes)
        belief = softmax(prior + by_voters + by_votes, axis=1)
    return belief[items], joints


def _evenly_wrong(rates: Array, classes: int) -> Array:
    right, rates = np.eye(classes), rates[:, None, None]
    return np.asarray(right * (1 - rates) + (1 - right) * rates / (classes - 1))
