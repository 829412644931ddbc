"""Notice labels that are typing slips, or one source's own word for a class."""

from difflib import get_close_matches

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from lapfed.errors import InputError
from lapfed.utils.arrays import Array

from .audit_data import AuditData
from .wording import listing

FEWEST_ROWS = 10
LABELS_NAMED, MOST_SLIPS = 3, 100


def respellings(data: AuditData, outputs: Array) -> dict[int, int]:
    """From a label to the commoner one that it stands for.

    No source uses both, and a model that knows the commoner one cannot tell their rows apart.
    """
    counts, p = data.label_counts, softmax(outputs, axis=1)
    totals, used, found = counts.sum(axis=0), counts > 0, {}
    _refuse_own_vocabulary(data, p)
    sums = csr_array((np.ones(len(p)), (data.y, np.arange(len(p)))), (len(totals), len(p))) @ p
    overall = sums.sum(axis=0)
    for label in np.flatnonzero((totals >= FEWEST_ROWS) & ~used.all(axis=0)).tolist():
        is_commoner = (totals > totals[label]) | (
            (totals == totals[label]) & (np.arange(len(totals)) < label)
        )
        rivals = np.flatnonzero(is_commoner & ~used[used[:, label]].any(axis=0))
        if not len(rivals):
            continue
        other = int(rivals[sums[label, rivals].argmax()])
        both = [label, other]
        here, there = sums[both] / totals[both, None]
        rest = len(p) - totals[both].sum()
        elsewhere = (overall[both].sum() - sums[both][:, both].sum()) / rest if rest else 1
        is_known = there[label] + there[other] > max(2 * elsewhere, elsewhere + 0.3)
        if is_known and np.abs(here - there).sum() < 0.15 * (there[label] + there[other]):
            found[label] = other
    return {label: other for label, other in found.items() if other not in found}


def _refuse_own_vocabulary(data: AuditData, p: Array) -> None:
    """A source whose labels are all its own, on rows that look like everyone's."""
    used = data.label_counts > 0
    for name, rows, own in zip(
        data.names, data.rows_of, used & (used.sum(axis=0) == 1), strict=True
    ):
        if own.sum() < 2 or len(rows) < 20 or not own[data.y[rows]].all():
            continue
        if p[rows][:, own].sum(axis=1).mean() < 0.25 + 0.75 * len(rows) / len(data.y):
            spelled = listing([repr(data.classes[label]) for label in np.flatnonzero(own)])
            raise InputError(
                f"only {name} uses the labels {spelled}, and no others, yet its rows look like "
                "the rest: spell the labels alike at all sources"
            )


def recoded(y: Array, respelled: dict[int, int]) -> Array:
    meant = np.arange(y.max() + 1)
    meant[list(respelled)] = list(respelled.values())
    return np.asarray(meant[y])


def label_notes(data: AuditData) -> list[str]:
    """No fault, but worth a question: a source may use another scale or spelling."""
    counts = data.label_counts
    totals, users = counts.sum(axis=0), (counts > 0).sum(axis=0)
    are_few = np.sum(totals < FEWEST_ROWS) <= MOST_SLIPS  # or else rare labels are the rule
    slips: list[str] = []
    alone, unused = [], []
    for label in np.argsort(-totals, kind="stable").tolist():
        name, size = data.classes[label], totals[label]
        if 0 < size < FEWEST_ROWS and are_few and not name[-1].isdigit():
            common = [data.classes[at] for at in np.flatnonzero(totals > 20 * size)]
            if meant := get_close_matches(name, common, 1):
                rows = f"{size} row{'s' * int(size > 1)}"
                slips.append(f"{name!r} ({rows}) may be a slip for {meant[0]!r}")
                continue
        if users[label] == 1:
            alone.append(f"only {data.names[counts[:, label].argmax()]} uses the label {name}")
        lacking = (counts[:, label] == 0) & (data.sizes * size / len(data.y) > 7)
        if users[label] > 1 and lacking.any():
            unused.append(f"the label {name} is never used by {listing(data.named(lacking))}")
    notes = []
    for parts in slips, alone, unused:
        if parts:
            more = len(parts) - LABELS_NAMED
            text = "; ".join(parts[:LABELS_NAMED] + ["and likewise for other labels"] * (more > 0))
            notes.append(f"{text[0].upper()}{text[1:]}.")
    return notes
