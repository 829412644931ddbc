"""From a diagnosis to what is done with each source: use it, repair it, or leave it out."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lapfed.interfaces.loss import LabelNoise
from lapfed.interfaces.strategy import State
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

from .domains import DomainDiagnosis, diagnose_domains
from .label_noise import Diagnosis
from .statistics import TINY, SourceStatistics

LEAST_INFORMATION = 0.05


@dataclass
class RepairState(State):
    """The latest verdict on each source."""

    sizes: Array
    flagged: Array
    odd_inputs: Array
    error_rate: Array
    worth: Array
    """What a row tells, as a share of what a clean one would; 0 for a source that is left out."""
    noise: dict[int, Tree]
    """By source, the fields of its `LabelNoise`."""
    newly_flagged: float = 0.0
    """The share of all rows that the latest review flagged beyond doubt."""

    @classmethod
    def blank(cls, sizes: Array) -> Self:
        ones, no = np.ones(len(sizes)), np.zeros(len(sizes), bool)
        return cls(ones, sizes, no, no.copy(), ones * 0, ones.copy(), {})

    def grown(self, sizes: Array) -> Self:
        """With room for sources that have appeared since."""
        repairs = self.blank(sizes)
        for name in ("flagged", "odd_inputs", "error_rate", "worth"):
            getattr(repairs, name)[: len(self.sizes)] = getattr(self, name)
        repairs.noise = self.noise
        return repairs

    def review(
        self,
        by_source: dict[int, SourceStatistics],
        trusted_sources: set[int],
        apart: bool,
        trusted_rows: SourceStatistics | None = None,
    ) -> None:
        """Judge these sources afresh. The server's `trusted_rows` also show which inputs matter.

        If they train `apart`, each one's class mix is allowed for; otherwise their common one.
        """
        self.newly_flagged = 0.0
        given = by_source | ({} if trusted_rows is None else {-1: trusted_rows})
        statistics = {source: sums for source, sums in given.items() if sums.is_finite()}
        sources = np.array(list(statistics), int)
        own = np.flatnonzero(sources >= 0)
        is_trusted = np.isin(sources, [*trusted_sources, -1])
        was_flagged = np.isin(sources, np.flatnonzero(self.flagged))
        if was_flagged.all() or not len(own):  # the best of a bad lot is not therefore good
            return
        stack = SourceStatistics.stack(list(statistics.values()))
        found = diagnose_domains(stack, was_flagged, is_trusted, sources < 0)
        is_flagged = ~is_trusted & (found.suspicion > np.where(was_flagged, 0.5, 1))
        is_news = is_flagged & ~was_flagged & (found.suspicion > 1.5)
        self.newly_flagged = float(self.sizes[sources[own]] @ is_news[own] / self.sizes.sum())
        self.flagged[sources[own]] = is_flagged[own]
        self.odd_inputs[sources[own]] = found.has_odd_inputs[own]
        self.set_corrections(found, own, sources[own], apart)

    def set_corrections(
        self, found: Diagnosis | DomainDiagnosis, positions: Array, sources: Array, apart: bool
    ) -> None:
        """Treat `sources`, which have these positions in `found`, as their flags call for."""
        self.error_rate[sources] = found.rate[positions]
        flagged, sizes = self.flagged[sources], self.sizes[sources]
        mislabelled = flagged & ~self.odd_inputs[sources]
        mixes = np.where(
            mislabelled[:, None], found.class_mix[positions], found.label_mix[positions]
        )
        prior, usual = sizes @ mixes + 1, (sizes * ~flagged) @ mixes + 1
        prior /= prior.sum()
        common = skew(usual / usual.sum(), prior, usual.sum())
        for at, (position, source) in enumerate(zip(positions, sources, strict=True)):
            worth, noise = float(not flagged[at]), {}
            if mislabelled[at]:
                joint = found.joint(position)
                if (told := information(joint)) >= LEAST_INFORMATION:
                    worth, noise = told, {"confusion": as_confusion(joint)}
            ratio = skew(mixes[at], prior, found.rows[position]) if apart or noise else common
            if worth and (ratio != 1).any():
                noise["prior_ratio"] = ratio
            self.worth[source], self.noise[int(source)] = worth, noise

    def is_worth_starting_over(self, done: float) -> bool:
        """What bad sources teach a young model, such as dead units, it never quite unlearns."""
        return done <= 1 / 8 and self.newly_flagged >= 0.05

    def label_noise(self, source: int) -> LabelNoise | None:
        return LabelNoise(**noise) if (noise := self.noise.get(source)) else None

    def for_rows(self, sources: Array, labels: Array, classes: int) -> tuple[Array, Array]:
        """For rows of any sources, (rows, classes) each: p(label | class), and the prior ratio."""
        likelihood = (labels[:, None] == np.arange(classes)).astype(np.float32)
        ratio = np.ones_like(likelihood)
        for source, rows in rows_by_source(sources).items():
            noise = self.noise.get(source, {})
            ratio[rows] = noise.get("prior_ratio", 1)
            if "confusion" in noise:
                likelihood[rows] = noise["confusion"].T[labels[rows]]
        return likelihood, ratio

    def trust(self) -> Array:
        return np.where(self.flagged, 0.45 * self.worth, 1.0)

    def shares(self) -> Array:
        """For averaging models. An optimiser like Adam makes a weak gradient as loud as any."""
        return np.asarray(self.sizes * np.sqrt(self.worth) / self.sizes.sum())


def rows_by_source(sources: Array) -> dict[int, Array]:
    order = np.argsort(sources, kind="stable")
    present, starts = np.unique(sources[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=True))


def information(joint: Array) -> float:
    """What a label tells of the class, as a share of what a right one would: I(y; k) / H(k).

    >>> swapped, random = np.array([[0.0, 0.5], [0.5, 0.0]]), np.full((2, 2), 0.25)
    >>> round(information(swapped), 1), information(random)
    (1.0, 0.0)
    """
    labels, classes, both = map(_entropy, (joint.sum(axis=1), joint.sum(axis=0), joint))
    return max(0.0, round(labels + classes - both, 9)) / (classes + 0.01)


def as_confusion(joint: Array) -> Array:
    """(classes, labels): the chance of each label, given the true class."""
    smoothed = joint.T + 1e-4 * (joint.sum(axis=1) + 1e-3) / len(joint)
    return np.asarray(smoothed / smoothed.sum(axis=1, keepdims=True), np.float32)


def skew(mix: Array, prior: Array, rows: float) -> Array:
    """Each class's share at a source over its `prior`, as far as chance does not explain it."""
    divergence = (np.square(mix - prior) / prior).sum()
    real = max(0, divergence - len(mix) / rows)
    # Never all the way: a source with one class would then have nothing to teach.
    return np.asarray(1 + 0.9 * (real > 0.1) * real / (divergence + TINY) * (mix / prior - 1))


def _entropy(shares: Array) -> float:
    return float(-(shares * np.log(shares + TINY)).sum())
