"""Find measured values that cannot be meant, such as a sensor's error code."""

import numpy as np
from scipy.special import bdtrc

from lapfed.auditing.audit_data import FALSE_ALARMS, AuditData, lower_median
from lapfed.utils.arrays import Array

from .estimates import Estimates

FAR, VERY_FAR = 4, 10
"""In multiples of the distance within which a usual source has 90% of its values."""
FEWEST_REPEATS = 3


def are_wild(data: AuditData, misses: Array) -> Array:
    """Far from what is expected and from the usual values, and one value or one source's doing.

    A long tail, as of incomes, is neither.
    """
    ranges = np.array([np.quantile(data.y[rows], [0.1, 0.9]) for rows in data.rows_of])
    width = lower_median(np.ptp(ranges, axis=1))
    typical = lower_median(np.array([np.quantile(misses[rows], 0.9) for rows in data.rows_of]))
    beyond = np.abs(data.y - np.median(data.y)) / (width or np.inf)
    is_far = (beyond > 1) & (misses > FAR * typical)
    values, at, repeats = np.unique(data.y, return_inverse=True, return_counts=True)
    far_repeats = np.bincount(at, is_far, len(values))
    is_code = far_repeats >= np.maximum(0.8 * repeats, max(FEWEST_REPEATS, is_far.sum() / 4))

    is_very_far = (beyond > 2) & (misses > VERY_FAR * typical)
    counts = np.bincount(data.sources, is_very_far)
    usual = min(lower_median(counts / data.sizes) + 1 / len(data.y), 1)
    is_own = bdtrc(counts - 1, data.sizes, usual) < FALSE_ALARMS / len(data.names) / 10
    # In a long tail, less extreme values are at least as common.
    is_own &= np.bincount(data.sources, is_far & ~is_very_far) < counts / 2
    return np.asarray(is_code[at] | (is_very_far & is_own[data.sources]))


def flag_wild(data: AuditData, is_wild: Array, judged: Estimates) -> None:
    """However few they are, they ruin any mean."""
    shares = data.means(is_wild)
    for source in np.flatnonzero(shares).tolist():
        values, counts = np.unique(data.y[is_wild & (data.sources == source)], return_counts=True)
        if not judged.flagged[source] or judged.rate[source] < min(2 * shares[source], 1):
            judged.remarks[source] = (
                f"{counts.sum():,} of its values lie far outside the usual range, such as "
                f"{values[counts.argmax()]:g}"
            )
        judged.flagged[source] = True
    for bound in (judged.low, judged.rate, judged.high):
        np.maximum(bound, shares, out=bound)
