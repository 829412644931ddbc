"""Keep sources whose inputs are different but can be learned, and judge them among themselves.

A model does worse on a domain that it has seen less of, and stays so if that domain is left out.
Its loss therefore cannot tell spoiled inputs from different ones, and the inputs decide.
"""

import numpy as np

from lapfed.utils.arrays import Array

from .input_shift import FOREIGN, ODD
from .label_noise import Diagnosis, diagnose
from .statistics import FEWEST_IN_A_SUM, PROJECTIONS, TINY, SourceStatistics

LEAST_SEPARATION = 0.5
"""How far apart a learnable domain's labels lie, as a share of the reference's."""
RELATED = 0.7
"""The cosine between two domains' class means, from which one teaches the other."""
LEAST_AT_TARGET = 0.05
"""The share of all rows that must be like the trusted ones, before others can be spared."""
CERTAIN = 2.0
"""The suspicion of a source that is left out for its inputs alone."""


class DomainDiagnosis:
    """For each source, the figures of the `Diagnosis` that judges it."""

    def __init__(self, whole: Diagnosis) -> None:
        self.rows, self.label_mix = whole.rows, whole.label_mix
        self.suspicion, self.has_odd_inputs = whole.suspicion.copy(), whole.has_odd_inputs.copy()
        self.rate, self.class_mix = whole.rate.copy(), whole.class_mix.copy()
        self._judges = {source: (whole, source) for source in range(len(self.rows))}

    def judge_apart(self, sources: Array, own: Diagnosis) -> None:
        for name in ("suspicion", "has_odd_inputs", "rate", "class_mix"):
            getattr(self, name)[sources] = getattr(own, name)
        self._judges |= {source: (own, at) for at, source in enumerate(sources.tolist())}

    def joint(self, source: int) -> Array:
        diagnosis, position = self._judges[source]
        return diagnosis.joint(position)


def diagnose_domains(
    statistics: SourceStatistics, was_flagged: Array, trusted_sources: Array, target: Array
) -> DomainDiagnosis:
    """As `diagnose`, but a learnable domain is its own standard.

    `target` marks the trusted rows, if any. A domain that teaches nothing about them is left out.
    """
    whole = diagnose(statistics, ~was_flagged, trusted_sources)
    inputs, members = whole.inputs, whole.reference.members
    found, reference = DomainDiagnosis(whole), statistics.subset(members)
    is_odd = (
        ~trusted_sources & ~whole.foreign & inputs.unlike(target if target.any() else members, ODD)
    )
    usual = ~is_odd & ~whole.foreign & ~target
    for domain in inputs.domains(whole.foreign, FOREIGN) + inputs.domains(is_odd, ODD):
        own = diagnose(statistics.subset(domain), ~was_flagged[domain], trusted_sources[domain])
        best = own.statistics.subset(own.reference.members)
        if separation_ratio(best, reference) < LEAST_SEPARATION or _relabels(best, reference):
            continue
        is_foreign = whole.foreign[domain[0]]
        if not is_foreign and _is_mixture(best, reference):
            continue
        if target.any() and _is_off_target(whole, domain, best, target, usual, was_flagged):
            found.suspicion[domain], found.has_odd_inputs[domain] = CERTAIN, True
        elif is_foreign or not _is_related(best, reference):
            found.judge_apart(domain, own)
        else:  # near enough to be judged with the rest, and no reason to be left out
            found.has_odd_inputs[domain] = False
    return found


def separation_ratio(own: SourceStatistics, reference: SourceStatistics) -> float:
    """How far apart one stack's labels lie, over the other's, on the pairs that both have."""
    means, weights = [], []
    for side in (own, reference):
        counts = side.counts * (side.counts >= FEWEST_IN_A_SUM)
        pairs = np.minimum(counts[:, :, None], counts[:, None, :])
        weights.append(pairs.sum(axis=0))
        means.append((pairs * side.separation).sum(axis=0) / (weights[-1] + TINY))
    ours, theirs = ((np.minimum(*weights) * mean).sum() for mean in means)
    return float(ours / max(theirs, TINY))


def _class_means(*sides: SourceStatistics) -> list[Array]:
    """Each stack's mean projections for the labels that all have, centred and of length 1."""
    counts = np.array([side.sketch_counts[:, :-1].sum(axis=0) for side in sides])
    shared = counts.min(axis=0) >= 2 * FEWEST_IN_A_SUM
    layouts = []
    for side, rows in zip(sides, counts, strict=True):
        means = side.sketch_sums[:, :-1, :PROJECTIONS].sum(axis=0)[shared] / rows[shared, None]
        means -= means.sum(axis=0) / max(len(means), 1)
        layouts.append(means / (np.linalg.norm(means) + TINY))
    return layouts


def _relabels(own: SourceStatistics, reference: SourceStatistics) -> bool:
    """Whether the classes lie as the reference's do, but under other labels."""
    ours, theirs = _class_means(own, reference)
    gaps = np.square(ours[:, None] - theirs).sum(axis=2)
    nearest = gaps.min(axis=1, initial=np.inf).sum()
    return bool(nearest < 0.15 and gaps.trace() > 4 * nearest + 0.05)


def _is_mixture(own: SourceStatistics, reference: SourceStatistics) -> bool:
    """Whether each label's inputs could be a mix of the reference's classes.

    An extreme class mix with wrong labels can make ordinary inputs look odd.
    """
    from scipy.optimize import nnls  # slow to import, and seldom needed

    ours, theirs = (side.pooled(np.ones(len(side.counts))) for side in (own, reference))
    centre = theirs.sketch_sums[-1] / (theirs.sketch_counts[-1] + TINY)
    unit = np.sqrt(np.abs(theirs.sketch_squares / (theirs.sketch_counts[-1] + TINY) - centre**2))

    def means(side: SourceStatistics) -> tuple[Array, Array]:
        told = np.flatnonzero(side.sketch_counts[:-1])
        rows = side.sketch_counts[told]
        scaled = (side.sketch_sums[told] / rows[:, None] - centre) / (unit + TINY)
        return np.column_stack([scaled, np.full(len(rows), 100)]), rows  # so shares sum to 1

    (points, rows), (classes, their_rows) = means(ours), means(theirs)
    if not len(points) or not len(classes):
        return True
    unexplained = 0.0
    for point, count in zip(points, rows, strict=True):
        shares, residual = nnls(classes.T, point)
        by_chance = 2 * (1 / count + shares**2 @ (1 / their_rows))
        unexplained += count * (residual**2 / len(unit) - by_chance)
    return bool(unexplained < 0.2 * rows @ np.square(points[:, :-1]).mean(axis=1))


def _is_related(own: SourceStatistics, reference: SourceStatistics) -> bool:
    """Whether the classes lie much as the reference's do, as far as can be seen."""
    ours, theirs = _class_means(own, reference)
    return bool(len(ours) < 2 or np.vdot(ours, theirs) >= RELATED)


def _is_off_target(
    whole: Diagnosis,
    domain: Array,
    best: SourceStatistics,
    target: Array,
    usual: Array,
    was_flagged: Array,
) -> bool:
    """Whether a domain is neither related to the trusted rows nor among them, and can be spared."""
    if _is_related(best, whole.statistics.subset(target)):
        return False
    shares = whole.rows / whole.rows[~target].sum()
    if shares[usual].sum() < LEAST_AT_TARGET:  # perhaps those only sit this round out
        return bool(was_flagged[domain].all())
    among = whole.inputs.share_in(int(target.argmax()), domain, usual)
    return bool(among < shares[domain].sum() / 2)
