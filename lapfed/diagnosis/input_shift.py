"""Find sources whose inputs are unlike the others', and whether they are the worse for it."""

from functools import cached_property

import numpy as np

from lapfed.utils.arrays import Array

from .statistics import SIGMAS, TINY, SourceStatistics

ODD, FOREIGN = 0.1, 0.3
"""Distances between sources, in standard deviations of a row's sketch."""
LOSS_MARGIN, WIDE_LOSS_MARGIN = 0.05, 0.5
"""By how much of the others' loss foreign inputs must be worse, to count as bad. The wide one
holds where most sources are like no other, so that being different is the rule."""
ENOUGH_ROWS = 20


class InputMap:
    """Each source as a point, which another class mix or wrong labels do not move."""

    def __init__(self, statistics: SourceStatistics) -> None:
        self._statistics = statistics
        cells, rows = statistics.sketch_counts[:, :-1], statistics.sketch_counts[:, -1]
        means = statistics.sketch_sums[:, -1] / (rows[:, None] + TINY)
        variances = statistics.sketch_squares / (rows[:, None] + TINY) - means**2
        unit = np.sqrt(np.maximum(np.median(variances, axis=0), 1e-3 * means.var(axis=0)) + TINY)
        self._spread = np.clip((variances / unit**2).sum(axis=1) / max(len(unit), 1), 0.05, None)

        # Directions in which the classes of one source differ from each other are damped.
        counts = cells.sum(axis=0)[:, None] + TINY
        classes = (statistics.sketch_sums[:, :-1].sum(axis=0) - cells.T @ means) / counts / unit
        between = classes.T @ (classes * counts / counts.sum())
        damping = np.linalg.inv(np.eye(len(unit)) + between / 0.01)
        self._points = means / unit @ damping
        self._by_chance = 4 * self._spread / (rows + TINY)

    @cached_property
    def _distances(self) -> Array:
        """(sources, sources): squared, less what chance allows, in the narrower one's spread."""
        points = self._points - self._points.mean(axis=0)
        lengths = np.square(points).sum(axis=1)
        squared = (lengths[:, None] + lengths - 2 * points @ points.T) / max(points.shape[1], 1)
        real = squared - np.add.outer(self._by_chance, self._by_chance)
        return np.asarray(real / np.minimum.outer(self._spread, self._spread))

    def unlike(self, members: Array, distance: float) -> Array:
        """Whether each source lies that far from most of the `members`' rows."""
        rows = self._statistics.counts[members].sum(axis=1)
        return np.asarray((self._distances[:, members] > distance**2) @ rows > rows.sum() / 2)

    def domains(self, sources: Array, distance: float) -> list[Array]:
        """The positions of these `sources`, in groups that lie within `distance` of their first."""
        groups, left = [], sources.copy()
        while left.any():
            group = left & (self._distances[left.argmax()] <= distance**2)
            group[left.argmax()] = True  # with huge inputs, rounding can part a source from itself
            groups.append(np.flatnonzero(group))
            left &= ~group
        return groups

    def share_in(self, mixture: int, part: Array, rest: Array) -> float:
        """How much of one source is like `part`, were it a mixture of `part` and `rest`."""
        rows = self._statistics.counts.sum(axis=1)
        end, start = (np.average(self._points[s], axis=0, weights=rows[s]) for s in (part, rest))
        way = end - start
        return float((self._points[mixture] - start) @ way / (way @ way + TINY))

    def stands_out(self, members: Array) -> Array:
        """Whether each source is unlike the `members` by more than sources usually differ."""
        others = np.where(np.eye(len(members)), np.inf, self._distances)
        usual = np.median(others.min(axis=1)) if len(members) >= 5 else 0
        return self.unlike(members, max(ODD, 3 * np.sqrt(max(usual, 0))))

    def best_kind(self, candidates: Array) -> Array:
        """The sources whose inputs are like those of the candidate with the lowest loss."""
        excess, error, _ = self._excess_loss(
            np.ones(len(candidates), bool), self._statistics.losses
        )
        leader = np.where(candidates, excess + SIGMAS * error, np.inf).argmin()
        return np.asarray(self._distances[leader] <= FOREIGN**2)

    def suspicion(self, members: Array, foreign: Array) -> Array:
        """How much worse than the `members` each foreign source is, with others of its kind.

        Noise in the inputs hardly moves a model's mean output, but it does raise its loss.
        """
        suspicion = np.zeros(len(members))
        if foreign.any():
            alike = self._distances <= FOREIGN**2
            loners = np.count_nonzero(alike.sum(axis=1) == 1)
            margin = WIDE_LOSS_MARGIN if loners > max(2, len(alike) / 2) else LOSS_MARGIN
            kinds = np.tensordot(
                alike[np.ix_(foreign, foreign)], self._statistics.losses[foreign], 1
            )
            excess, error, usual = self._excess_loss(members, kinds)
            suspicion[foreign] = excess / np.maximum(margin * usual + 0.01, SIGMAS * error)
        return suspicion

    def _excess_loss(self, members: Array, losses: Array) -> tuple[Array, Array, Array]:
        """Over the `members`' loss; its standard error; and their loss.

        Labels count about alike, so that a model's leaning towards some classes cancels out.
        """
        theirs, total, squares = self._statistics.losses[members].sum(axis=0).T + TINY
        own = losses[:, :, 0] + TINY
        usual, rows = total / theirs, 1 / (1 / own + 1 / theirs)
        weights = rows / (rows + ENOUGH_ROWS)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        variances = np.maximum(squares / theirs - usual**2, 0.01)
        excess = (weights * (losses[:, :, 1] / own - usual)).sum(axis=1)
        return excess, np.sqrt((weights**2 / rows) @ variances), weights @ usual
