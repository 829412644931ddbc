"""Notice when two sources are at odds, and the data cannot say which is right."""

from dataclasses import replace

import numpy as np

from lapfed.auditing.audit_data import LEAST_FAULT, AuditData
from lapfed.utils.arrays import Array

from .estimates import Estimates, ModelEstimates
from .from_probabilities import measure


def share_blame(judged: Estimates, rate: float, high: float, how: str) -> None:
    """`rate` is how often they disagree."""
    judged.rate[:], judged.low[:], judged.high[:] = rate / 2, 0, high
    judged.flagged[:], judged.disputed, judged.joints = rate > 2 * LEAST_FAULT, [0, 1], {}
    remark = f"the two sources disagree {how}; name the one that is right with --trusted"
    judged.remarks = dict.fromkeys(range(2), remark)


def share_blame_if_mutual(data: AuditData, outputs: Array, judged: ModelEstimates) -> None:
    """Swapped classes, or another scale, look the same from either side. Carelessness does not."""
    if len(data.sizes) != 2 or data.trusted.any() or not judged.flagged.any():
        return
    blamed = int(judged.flagged.argmax())
    if data.classes:
        anchor = np.arange(2) == blamed
        reverse = measure(replace(data, trusted=anchor), outputs, anchor).rate[1 - blamed]
        is_mutual = reverse > 0.8 * judged.rate[blamed] > 0.8 * LEAST_FAULT
    else:
        is_mutual = judged.rate[blamed] == 1
    if is_mutual:
        how = f"({data.names[blamed]}, as the other sees it: {judged.remarks[blamed]})"
        share_blame(judged, judged.rate[blamed], judged.high[blamed], how)
