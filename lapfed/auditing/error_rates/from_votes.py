"""Judge sources by other sources' labels for the same items, and by gold labels."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from lapfed.auditing.audit_data import LEAST_FAULT, AuditData
from lapfed.auditing.wording import figure, listing, miscalibration, mistakes, percent
from lapfed.utils.arrays import Array

from .estimates import Estimates
from .two_sources import share_blame
from .votes.classes import ClassFindings, infer_classes
from .votes.findings import Findings, Group
from .votes.ratings import RatingFindings, infer_ratings
from .votes.votes import Votes
from .wild_values import are_wild, flag_wild

ENOUGH_SHARED = 100
BAD_ANYWHERE = 0.2
"""An error rate that is bad even if no source does better."""


def meet_others(data: AuditData) -> Array:
    """For each source: whether it shares enough items for their votes to measure its rate."""
    shared = np.bincount(data.sources, data.is_shared)
    return np.asarray(shared >= np.minimum(data.sizes / 4, ENOUGH_SHARED))


def infer(data: AuditData, outputs: Array | None) -> Findings:
    """`outputs` are a model's, out of fold."""
    votes, by_item = Votes.of(data.items, data.sources, data.y), None
    if outputs is not None:
        p = softmax(outputs.astype(float), axis=1) if data.classes else data.as_values(outputs)
        weights = 1 / np.bincount(data.items)[data.items]
        by_item = csr_array((weights, (data.items, np.arange(len(p))))) @ p
    known = {"gold": data.gold, "trusted": data.trusted}
    if not data.classes:
        return infer_ratings(votes, predictions=by_item, tolerance=None, **known)
    by_item = None if by_item is None else by_item.clip(0, 1)
    return infer_classes(votes, len(data.classes), probabilities=by_item, **known)


def judge(data: AuditData, found: Findings, judged_here: Array) -> Estimates:
    """A source is flagged if it is beyond doubt worse than the better half of `judged_here`."""
    believed = data.trusted & ~np.isin(np.arange(len(data.sizes)), found.doubted)
    standard = judged_here & (found.checked > 0) & ~believed
    usual = 0.0
    for group in found.groups:
        standard[group.sources[1:]] &= group.kind != "copies"
    if standard.any():
        better = standard & (found.rate <= np.median(found.rate[standard]))
        usual = np.average(found.rate[better], weights=data.sizes[better])
    # The rest set no standard if they are few, or share a mistake that a trusted source avoids.
    if (believed & judged_here).any() and (standard.sum() <= 2 or found.systematic[believed].any()):
        usual = min(usual, found.rate[believed & judged_here].mean())
    labelled = Votes.of(data.items, data.sources, data.y).items_labelled
    by_luck = data.sigmas * np.sqrt(usual * (1 - usual) / labelled)
    is_worse = (found.low > usual + LEAST_FAULT) & (found.rate > usual + by_luck)
    flagged = (is_worse & (found.rate > 2 * LEAST_FAULT)) | (found.low > BAD_ANYWHERE)
    flagged[found.doubted] = True
    # Where nothing checked a source, its rate is no better known than the others'.
    rate = np.where(found.checked + found.rate > 0, found.rate, usual).clip(found.low, found.high)
    judged = Estimates(rate, found.low, found.high, flagged & ~believed, found.chance_wrong)
    for source in np.flatnonzero(judged.flagged & judged_here).tolist():
        if isinstance(found, ClassFindings):
            judged.joints[source] = found.confusion(source).toarray().T / data.sizes[source]
            judged.remarks[source] = mistakes(
                judged.joints[source], data.classes, rate[source], data.sizes[source]
            )
            if found.is_rule[source]:
                label = data.classes[data.y[data.rows_of[source][0]]]
                judged.remarks[source] = (
                    f"gives only the label {label}, and is wrong in about {percent(rate[source])} "
                    "of the rows where it does"
                )
        elif isinstance(found, RatingFindings):
            judged.remarks[source] = _rating_fault(data, found, source)
    if not data.classes:
        misses = np.abs(data.y - found.label[data.items])
        flag_wild(data, are_wild(data, misses) & (data.is_shared | data.is_gold), judged)
    for group in found.groups:
        if group.rivals:
            sides = group.sources + group.rivals
            judged.disputed += [source for source in sides if not judged.flagged[source]]
        for source in group.sources:
            remarks = judged.remarks.get(source), _tie(data, group, source)
            judged.remarks[source] = "; ".join(filter(None, remarks))
    if len(data.sizes) == 2 and judged_here.all() and not found.checked.any():
        _judge_two(data, found, judged)
    return judged


def _judge_two(data: AuditData, found: Findings, judged: Estimates) -> None:
    gaps = np.abs(data.y - data.y[data.firsts][data.items])
    differs = gaps > (2 * found.tolerance if isinstance(found, RatingFindings) else 0)
    rate = (np.bincount(data.items, differs) > 0)[data.items][data.is_shared].mean()
    if rate > 2 * LEAST_FAULT:
        share_blame(
            judged,
            rate,
            rate if data.is_shared.all() else found.high.max(),
            f"on {percent(rate)} of the items",
        )
        judged.flagged[:] = False


def _rating_fault(data: AuditData, found: RatingFindings, source: int) -> str:
    rows = data.rows_of[source]
    gaps = data.y[rows] - found.label[data.items[rows]]
    if found.noise[source] < 0.6 * np.median(np.abs(gaps)) * 1.48:
        return miscalibration(found.slope[source], float(np.median(gaps)))
    worst = data.y[rows][np.abs(gaps).argmax()]
    return (
        f"{percent(found.rate[source])} of its values lie more than {figure(found.tolerance)} from "
        f"the best estimate; the farthest is {worst:g}"
    )


def _tie(data: AuditData, group: Group, source: int) -> str:
    if len(group.sources) == 1:
        return f"differs systematically from {listing(data.named(group.rivals), most=4)}"
    others = listing(data.named([other for other in group.sources if other != source]), most=4)
    if group.kind == "camp":
        return f"is in a camp with {others}"
    return f"gives the same labels as {others}"


def notes(data: AuditData, found: Findings) -> list[str]:
    """On the sources that do not speak independently."""
    said = []
    for group in found.groups:
        names = listing(data.named(group.sources))
        if group.kind == "copies":
            said.append(f"{names} are copies: they agree even on mistakes, and count as one vote.")
        elif group.kind == "identical":
            said.append(
                f"{names} agree on every item, or all but a few. Either they are all right or they "
                "are copies, and then they have outvoted the others unfairly: keep only one of "
                "them, or give gold labels (--gold)."
            )
        elif group.rivals:
            said.append(
                f"Two camps label the same items differently: {names}, against "
                f"{listing(data.named(group.rivals))}. Votes cannot say which is right; gold "
                "labels (--gold) or a trusted source can."
            )
        else:
            said.append(f"{names} form a camp: where they are outvoted, they agree.")
    if isinstance(found, ClassFindings) and found.inputs_echo:
        said.append(
            "The model's probabilities were not used for the labels: they follow the votes more "
            "closely than the truth would, so they cannot be out of fold."
        )
    return said
