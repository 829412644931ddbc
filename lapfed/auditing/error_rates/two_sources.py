"""Notice when the data cannot say who is right."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from lapfed.auditing.audit_data import LEAST_FAULT, AuditData, LabelEstimate
from lapfed.auditing.wording import listing, percent
from lapfed.errors import InputError
from lapfed.utils.arrays import Array

from .classification import measure
from .dawid_skene import shared_rows


def check_spelling(case: AuditData, outputs: Array) -> None:
    """Refuse a source whose labels are all its own, on rows that look like everyone's."""
    for source, labels in enumerate(case.own_labels):
        rows = case.rows_of[source]
        if len(labels) > 1 and np.isin(case.y[rows], labels).all() and len(rows) >= 20:
            recognised = softmax(outputs[rows], axis=1)[:, labels].sum(axis=1).mean()
            if recognised < 0.25 + 0.75 * len(rows) / len(case.y):
                spelled = listing([repr(case.classes[label]) for label in labels])
                raise InputError(
                    f"only {case.names[source]} uses the labels {spelled}, and no others, yet its "
                    "rows look like the rest: spell the labels alike at all sources"
                )


def split_blame(case: AuditData, outputs: Array, judged: LabelEstimate) -> None:
    """Two sources that are at odds share the blame, unless the inputs side with one of them."""
    if len(case.sizes) != 2 or case.trusted.any():
        return
    if judged.by_agreement.any():
        if _sides_with_one(case, outputs):
            return
        low = high = _disagreement(case)
        what = f"on {percent(low)} of the items"
    elif judged.misfit.any() and _is_mutual(case, outputs, judged):
        blamed = int(judged.misfit.argmax())
        low, high = judged.rate[blamed], judged.high[blamed]
        what = f"({case.names[blamed]}, as the other sees it: {judged.remarks[blamed]})"
    else:
        return
    judged.rate[:], judged.low[:], judged.high[:] = low / 2, 0, high
    judged.misfit[:], judged.suggested[:] = low > 2 * LEAST_FAULT, case.y
    remark = f"the two sources disagree {what}; name the one that is right with --trusted"
    judged.remarks = dict.fromkeys(range(2), remark)


def _against(case: AuditData, outputs: Array, source: int) -> LabelEstimate:
    anchor = np.arange(2) == source
    return measure(replace(case, trusted=anchor), outputs, anchor)


def _sides_with_one(case: AuditData, outputs: Array) -> bool:
    return sum(_against(case, outputs, source).misfit.any() for source in range(2)) == 1


def _is_mutual(case: AuditData, outputs: Array, judged: LabelEstimate) -> bool:
    """Swapped classes, or another scale, look the same from either side. Carelessness does not."""
    blamed = int(judged.misfit.argmax())
    if not case.classes:
        return bool((judged.suggested != case.y)[case.rows_of[blamed]].all())
    return bool(_against(case, outputs, blamed).rate[1 - blamed] > 0.8 * judged.rate[blamed])


def _disagreement(case: AuditData) -> float:
    assert case.items is not None
    is_shared = shared_rows(case)
    votes = np.unique(np.column_stack([case.items, case.y])[is_shared], axis=0)
    return float((np.unique(votes[:, 0], return_counts=True)[1] > 1).mean())
