"""Judge measured values by how far they lie from a model's out-of-fold predictions.

A source with unusual values has large residuals through no fault of its own. So it must also fail
as a classifier's source would, with the values cut into bins.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from lapfed.auditing.audit_data import LEAST_FAULT, Z95, AuditData, LabelEstimate
from lapfed.auditing.wording import figure, percent
from lapfed.utils.arrays import Array

from .classification import measure

BINS = 5
FAR = 0.05
"""The share of the best sources' rows that count as far off."""


def judge(case: AuditData, predictions: Array, start: Array) -> LabelEstimate:
    expected = _from_other_sources(case, predictions, start)
    misses = np.abs(case.y - expected)
    typical = np.array([np.quantile(misses[rows], 0.9) for rows in case.rows_of])
    fitting = case.trusted if case.trusted.any() else typical <= 1.5 * np.median(typical[start])
    judged = measure(*_binned(case, expected, fitting), fitting)
    usual = judged.reference[case.sources]
    limit = np.quantile(misses[usual], 1 - FAR) + 1e-9 * case.y.std()
    is_far = misses > limit
    shuffled = np.random.default_rng(0).permutation(case.y[usual])
    by_chance = np.abs(shuffled - expected[usual])
    response = max((by_chance > limit).mean() - FAR, 0.02)

    share = case.means(is_far)
    # A value from another row may happen to fit, so each far one stands for more, unless wild.
    wild = case.means(misses > max(by_chance.max(), misses[usual].max()))
    rate = (wild + (share - wild - FAR * (1 - wild)) / response).clip(wild, 1)
    if_clean = np.sqrt(FAR * (1 - FAR) * (1 / case.sizes + 1 / usual.sum())) / response
    unseen = rate * (response + FAR) * (1 - response - FAR) / case.sizes / response**2
    error = np.sqrt(if_clean**2 + unseen)
    judged.misfit &= rate > np.maximum(LEAST_FAULT, Z95 * if_clean)
    judged.misfit |= (wild > LEAST_FAULT + case.sigmas / case.sizes) & ~case.trusted
    judged.high = (rate + Z95 * error).clip(0, 1)
    judged.low = (rate - Z95 * error).clip(0, 1) * ((judged.low > 0) | judged.misfit)
    judged.rate = np.where(judged.low > 0, rate, np.minimum(rate, judged.rate))
    judged.suggested = case.y.copy()
    if expected[usual].std():  # a model's predictions are a little too timid
        expected = np.polyval(np.polyfit(expected[usual], case.y[usual], 1), expected)
    for source in np.flatnonzero(judged.misfit).tolist():
        rows = case.rows_of[source]
        y, own = case.y[rows], expected[rows]
        slope, offset = np.polyfit(own, y, 1) if own.std() and y.std() else (0, 0)
        if slope and (np.abs((y - offset) / slope - own) > limit).mean() < 3 * FAR:
            judged.suggested[rows], judged.chance_wrong[rows] = (y - offset) / slope, 1
            judged.rate[source] = judged.high[source] = 1
            judged.remarks[source] = _miscalibration(slope, (y - own).mean())
        else:
            far = rows[is_far[rows]]
            judged.suggested[far], judged.chance_wrong[far] = expected[far], 1 - FAR / share[source]
            judged.remarks[source] = (
                f"{percent(share[source])} of its values lie more than {figure(limit)} from what "
                f"is expected, against {percent(FAR)} at the best sources"
            )
    return judged


def _miscalibration(slope: float, gap: float) -> str:
    if not 0.8 < slope < 1.25:
        return f"its values are on another scale: about {figure(slope)} times what is expected"
    return f"its values run {figure(abs(gap))} {'above' if gap > 0 else 'below'} what is expected"


def _from_other_sources(case: AuditData, predictions: Array, voters: Array) -> Array:
    """The mean of the item's other values from `voters`, where that predicts better."""
    if case.items is None:
        return predictions
    votes = voters[case.sources]
    others = np.bincount(case.items, votes)[case.items] - votes
    totals = np.bincount(case.items, votes * case.y)[case.items] - votes * case.y
    means = np.where(others > 0, totals / np.maximum(others, 1), predictions)
    return min(means, predictions, key=lambda guess: np.median(np.abs(case.y - guess)))


def _binned(case: AuditData, expected: Array, start: Array) -> tuple[AuditData, Array]:
    """The same case with a class for each range of values, and logits to match."""
    usual = start[case.sources]
    edges = np.unique(np.quantile(case.y[usual], np.arange(1, BINS) / BINS))
    spread = 1.5 * np.median(np.abs(case.y - expected)[usual]) + 1e-3 * case.y[usual].std() + 1e-30
    below = ndtr((edges - expected[:, None]) / spread)
    logits = np.log(np.diff(below, prepend=0, append=1) + 1e-6)
    bins = np.searchsorted(edges, case.y)
    return replace(case, y=bins, classes=[""] * (len(edges) + 1)), logits
