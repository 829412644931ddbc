"""Judge measured values by how far they lie from a model's out-of-fold predictions.

A source with unusual values has large residuals through no fault of its own. So it must also fail
as a classifier's source would, with the values cut into bins.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from lapfed.auditing.audit_data import LEAST_FAULT, AuditData, lower_median
from lapfed.auditing.wording import figure, miscalibration, percent
from lapfed.diagnosis.rate_estimate import Z95
from lapfed.utils.arrays import Array

from .estimates import ModelEstimates
from .from_probabilities import measure
from .wild_values import are_wild, flag_wild

BINS = 5
FAR = 0.05
"""The share of the best sources' rows that count as far off."""


def judge(data: AuditData, expected: Array, start: Array) -> ModelEstimates:
    misses = np.abs(data.y - expected)
    typical = np.array([np.quantile(misses[rows], 0.9) for rows in data.rows_of])
    fitting = data.trusted if data.trusted.any() else typical <= 1.5 * lower_median(typical[start])
    judged = measure(*_binned(data, expected, fitting), fitting)
    is_wild = are_wild(data, misses)
    usual = judged.reference[data.sources] & ~is_wild
    limit = np.quantile(misses[usual], 1 - FAR) + 1e-9 * data.y.std()
    is_far = misses > limit
    shuffled = np.random.default_rng(0).permutation(data.y[usual])
    by_chance = np.abs(shuffled - expected[usual])
    response = max((by_chance > limit).mean() - FAR, 0.02)

    # A value from another row may happen to fit, so each far one stands for more, unless wild.
    is_beyond = is_wild | (misses > max(by_chance.max(), misses[usual].max()))
    judged.wrongness = np.where(is_beyond, 1, (is_far - FAR) / response)
    share, beyond, rows = data.means(is_far), data.means(is_beyond), data.sizes / data.repeats
    rate = data.means(judged.wrongness).clip(beyond, 1)
    if_clean = np.sqrt(FAR * (1 - FAR) * (1 / rows + 1 / usual.sum())) / response
    unseen = rate * (response + FAR) * (1 - response - FAR) / rows / response**2
    error = np.sqrt(if_clean**2 + unseen)
    judged.flagged &= rate > np.maximum(LEAST_FAULT, Z95 * if_clean)
    judged.flagged |= (beyond > LEAST_FAULT + data.sigmas / rows) & ~data.trusted
    judged.high = (rate + Z95 * error).clip(0, 1)
    judged.low = (rate - Z95 * error).clip(0, 1) * ((judged.low > 0) | judged.flagged)
    judged.rate = np.where(judged.low > 0, rate, np.minimum(rate, judged.rate))

    if expected[usual].std():  # a model's predictions are a little too timid
        expected = np.polyval(np.polyfit(expected[usual], data.y[usual], 1), expected)
    # Below the limit, the chance only orders the rows for review.
    judged.expected, judged.chance_wrong = expected, 0.2 * misses**2 / (misses**2 + 9 * limit**2)
    for source in np.flatnonzero(judged.flagged).tolist():
        own = data.rows_of[source]
        y, theirs = data.y[own], expected[own]
        slope, offset = np.polyfit(theirs, y, 1) if theirs.std() and y.std() else (0, 0)
        if slope and (np.abs((y - offset) / slope - theirs) > limit).mean() < 3 * FAR:
            judged.expected[own], judged.chance_wrong[own] = (y - offset) / slope, 1
            judged.rate[source] = judged.high[source] = 1
            judged.remarks[source] = miscalibration(slope, (y - theirs).mean())
        else:
            tame = own[~is_wild[own]]
            excess = 1 - FAR * len(tame) / max(is_far[tame].sum(), FAR * len(tame), 1e-9)
            graded = judged.chance_wrong[tame]
            judged.chance_wrong[tame] = np.maximum(graded, excess * is_far[tame])
            judged.remarks[source] = (
                f"{percent(share[source])} of its values lie more than {figure(limit)} from what "
                f"is expected, against {percent(FAR)} at the best sources"
            )
    judged.chance_wrong[is_wild] = 1
    flag_wild(data, is_wild, judged)
    return judged


def _binned(data: AuditData, expected: Array, start: Array) -> tuple[AuditData, Array]:
    """The same data with a class for each range of values, and logits to match."""
    usual = start[data.sources]
    edges = np.unique(np.quantile(data.y[usual], np.arange(1, BINS) / BINS))
    spread = 1.5 * np.median(np.abs(data.y - expected)[usual]) + 1e-3 * data.y[usual].std() + 1e-30
    below = ndtr((edges - expected[:, None]) / spread)
    logits = np.log(np.diff(below, prepend=0, append=1) + 1e-6)
    bins = np.searchsorted(edges, data.y)
    return replace(data, y=bins, classes=[""] * (len(edges) + 1)), logits
