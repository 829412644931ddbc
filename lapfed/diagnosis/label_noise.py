"""Tell bad sources from different ones, by what one model makes of their rows.

At clean sources, the rows of class k have the same mean output Cₖ whatever the class mix. The mean
output for a source's label y is therefore Σₖ B[y, k]·Cₖ, where B[y, k] is the share of those rows
that truly are of class k. Solving for B is black-box shift estimation (Lipton, Wang and Smola,
2018), done once for each label. It needs a model that is better than chance, not a calibrated one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lapfed.utils.arrays import Array

from .erased_classes import erasure
from .input_shift import ODD, InputMap
from .rate_estimate import RateEstimate
from .statistics import FEWEST_IN_A_SUM, LEAST_CHANCE, SIGMAS, TINY, SourceStatistics

MARGIN = 0.1
"""The excess error rate from which a source is flagged."""
OTHERS_WEIGHT = 1e-3
"""The weight of the other sources in the reference: enough to fill in the classes that it lacks."""
RIDGE = 0.01
RARE = 0.2
"""A class with under this share of the mean class's rows counts only if the model knows it."""


class Reference:
    """What a model's outputs, and the inputs, look like for each class at some sources."""

    def __init__(self, statistics: SourceStatistics, members: Array) -> None:
        self.members = members
        pooled = statistics.pooled(np.where(members, 1, OTHERS_WEIGHT))
        self.counts = counts = pooled.counts + TINY
        self.means = pooled.sums / counts[:, None]
        classes = len(counts)
        within = (pooled.products - pooled.sums.T @ self.means) / counts.sum()
        total = pooled.products.trace() / counts.sum()
        within += np.eye(classes) * (1e-4 * within.trace() + 1e-9 * total) / classes

        self.loss = pooled.losses[:, 1].sum() / counts.sum()
        # Of another row's label, were its probability log-normal.
        others = counts * (1 - np.eye(classes)) / (counts.sum() ** 2 - counts @ counts + TINY)
        mean, square = ((others * part).sum() for part in (pooled.sums, pooled.squares))
        square += 2 * LEAST_CHANCE * mean + LEAST_CHANCE**2
        self.loss_if_wrong = np.log(square) / 2 - 2 * np.log(mean + LEAST_CHANCE)

        # Stray labels look like a mix of the real classes, and would blur those classes' shares.
        rows = statistics.counts.sum(axis=0)
        lead = self.means.diagonal() - pooled.sums.sum(axis=0) / counts.sum()
        is_faint = (rows < RARE * rows[rows > 0].mean()) & (lead < np.sqrt(within.diagonal()))
        seen = (rows >= FEWEST_IN_A_SUM) & ~is_faint
        if seen.sum() < 2:
            seen = rows > 0

        # The ridge leaves a label as it is wherever the model cannot tell the classes apart.
        centred = (self.means - self.means[seen].mean(axis=0)) * seen[:, None]
        whitened = np.linalg.solve(within, centred.T)
        ridge = np.diag(RIDGE + classes / counts)
        self.unmixing: Array = np.linalg.solve(centred @ whitened + ridge, whitened.T).T
        """From a change in the mean output to the change in class shares that explains it."""
        self.clean: Array = np.einsum("yj,jy->y", self.means, self.unmixing)
        """What `unmixing` makes of each label's mean output, for that label."""

        spread = np.sqrt(np.maximum(pooled.squares / counts[:, None] - self.means**2, 0))
        # Probabilities sum to 1, so a constant in a column of `unmixing` adds no variance. A rare
        # class puts a large one there, which would no longer cancel once it is rescaled.
        constant = np.average(self.unmixing, axis=0, weights=within.diagonal())
        scaled = (self.unmixing - constant).T * spread / np.sqrt(within.diagonal())
        self.variances: Array = ((scaled @ within) * scaled).sum(axis=1)
        """Of `wrongness`, for a clean row of each label."""
        self.share_variance = float(((within @ self.unmixing) * self.unmixing).sum())
        """Of one row's class shares, summed over the classes."""

    def wrongness(self, sums: Array, counts: Array) -> Array:
        """By label, an unbiased count of the wrong ones, from the statistics of these names."""
        return np.asarray(counts * self.clean - np.einsum("...yj,jy->...y", sums, self.unmixing))


@dataclass(frozen=True)
class Diagnosis:
    """Each source, measured against a reference."""

    statistics: SourceStatistics
    reference: Reference
    inputs: InputMap
    foreign: Array
    """Sources whose inputs are too unlike the best ones' to serve in the reference."""

    @cached_property
    def rows(self) -> Array:
        return np.asarray(self.statistics.counts.sum(axis=1))

    @property
    def max_z(self) -> float:
        """By how many standard errors the most extreme of so many clean sources strays."""
        return float(np.sqrt(2 * np.log(len(self.rows))))

    @cached_property
    def label_mix(self) -> Array:
        return np.asarray(self.statistics.counts / self.rows[:, None])

    @cached_property
    def wrong(self) -> Array:
        """(sources, labels): how many labels are wrong, beyond the reference's share."""
        return self.reference.wrongness(self.statistics.sums, self.statistics.counts)

    @cached_property
    def error_rate(self) -> Array:
        """The excess over the reference's that shows: negative for a better source."""
        return np.asarray(self.wrong.sum(axis=1) / self.rows)

    @cached_property
    def standard_error(self) -> Array:
        """Of `error_rate`, were the source clean."""
        mix, reference = self.label_mix, self.reference
        weights = mix / self.rows[:, None] + mix**2 / np.maximum(reference.counts, 1)
        return np.asarray(np.sqrt(weights @ reference.variances))

    @cached_property
    def class_mix(self) -> Array:
        """(sources, classes): the shares of the true classes."""
        mean = self.statistics.sums.sum(axis=1) / self.rows[:, None]
        surplus = mean - self.label_mix @ self.reference.means
        return _onto_simplex(self.label_mix + surplus @ self.reference.unmixing)

    @cached_property
    def has_odd_inputs(self) -> Array:
        return self.foreign | self.inputs.unlike(self.reference.members, ODD)

    @cached_property
    def excess(self) -> Array:
        """The error rate over the best source's, on the labels that the two share."""
        doubt = self.standard_error * self.max_z
        best = np.where(self.foreign, np.inf, self.error_rate + doubt).argmin()
        rates = self.wrong[best] / np.maximum(self.statistics.counts[best], 1) + doubt[best]
        shared = np.minimum(self.label_mix, self.label_mix[best])
        return np.asarray(self.error_rate - np.minimum(shared @ rates, 0))

    @cached_property
    def _by_labels(self) -> Array:
        doubt = max(SIGMAS, self.max_z) * self.standard_error
        return np.asarray(self.excess / np.maximum(MARGIN, doubt))

    @cached_property
    def erased(self) -> tuple[Array, Array]:
        """See `erasure`."""
        plausible = ~self.foreign & (self._by_labels < 1)
        return erasure(self.statistics, self.reference.members, plausible)

    @cached_property
    def suspicion(self) -> Array:
        """As a multiple of what it takes to be flagged."""
        by_inputs = self.inputs.suspicion(self.reference.members, self.foreign)
        return np.asarray(np.max([self._by_labels, self.erased[0].max(axis=1), by_inputs], axis=0))

    @cached_property
    def estimate(self) -> RateEstimate:
        """The error rates that `repair` and the audit report."""
        reference = self.reference
        seen = reference.means @ reference.unmixing
        others = reference.counts[:, None] * (1 - np.eye(len(seen)))
        by_label = (others * (seen.diagonal() - seen)).sum(axis=0) / (others.sum(axis=0) + TINY)
        response = (self.label_mix @ by_label).clip(0.01)
        # The reference's rare classes are known only roughly.
        misplaced = (self.class_mix - self.label_mix).clip(0) ** 2 / np.maximum(reference.counts, 1)
        loss = self.statistics.losses[:, :, 1].sum(axis=1) / self.rows
        return RateEstimate(
            self.error_rate / response,
            (loss - reference.loss) / max(reference.loss_if_wrong - reference.loss, 0.01),
            self.standard_error / response,
            misplaced @ reference.variances / response**2,
            response,
            self.rows,
        )

    @property
    def rate(self) -> Array:
        return self.estimate.rate

    def joint(self, source: int) -> Array:
        """(labels, classes): the share of the source's rows with each label and true class.

        It is shrunk towards evenly spread mistakes, by as much as chance explains (James–Stein).
        """
        counts, mix = self.statistics.counts[source], self.label_mix[source]
        classes, reference, right = self.class_mix[source], self.reference, np.eye(len(mix))
        surplus = self.statistics.sums[source] - counts[:, None] * reference.means
        measured = right + surplus @ reference.unmixing / np.maximum(counts, 1)[:, None]
        redrawn = np.clip(self.error_rate[source] / (1 - mix @ classes + TINY), 0, 1)
        even = (1 - redrawn) * right + redrawn * classes
        impurity = (1 - np.square(_onto_simplex(measured)).sum(axis=1)) * counts
        impurity = np.where(counts > 1, impurity / np.maximum(counts - 1, 1), 1)
        by_chance = 1.2 * (reference.share_variance + impurity) @ (counts > 0) / self.rows[source]
        kept = max(0, 1 - by_chance / (mix @ np.square(measured - even).sum(axis=1) + TINY))
        return np.asarray(mix[:, None] * _onto_simplex(even + kept * (measured - even)))


def diagnose(statistics: SourceStatistics, start: Array, trusted_sources: Array) -> Diagnosis:
    """Measure all sources against `start`, then against those that looked best, and so on.

    `trusted_sources` are known to be clean. If there are any, the search starts from them alone.
    """
    inputs = InputMap(statistics)
    members = trusted_sources if trusted_sources.any() else start if start.any() else ~start
    foreign = ~inputs.best_kind(members) & ~trusted_sources
    members = members & ~foreign
    for _ in range(5):
        diagnosis = Diagnosis(statistics, Reference(statistics, members), inputs, foreign)
        suspicion = np.where(foreign, np.inf, diagnosis.suspicion)
        members = trusted_sources | (suspicion <= max(0.5, suspicion.min()))
        if np.array_equal(members, diagnosis.reference.members):
            break
    return diagnosis


def _onto_simplex(rows: Array) -> Array:
    """The nearest shares: lower each row until its positive part sums to 1."""
    totals = np.cumsum(-np.sort(-rows, axis=1), axis=1)
    level = ((totals - 1) / np.arange(1, rows.shape[1] + 1)).max(axis=1, keepdims=True)
    return np.asarray(np.maximum(rows - level, 0))
