"""Find sources that copy one another, or that dissent together."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtr

from lapfed.utils.arrays import Array

from .findings import Found, Group
from .votes import Votes

LEAST_SHARED = 20
FALSE_ALARMS = 0.01
EXACT, NEAR = 0.005, 0.05
"""The shares of items on which copies may differ."""
PAIRS_COMPARED = 10**8


class Pairs:
    """The pairs of sources with enough items in common, and on how many of those they differ."""

    def __init__(self, votes: Votes) -> None:
        self.votes = votes
        share = PAIRS_COMPARED / (votes.turnout**2).sum()
        self.chosen = (np.random.default_rng(0).random(votes.item_count) < share)[votes.items]
        labels = np.unique(votes.labels, return_inverse=True)[1]
        self.answers = np.unique(votes.items * (labels.max() + 1) + labels, return_inverse=True)[1]
        is_distinct = np.zeros(len(labels), bool)
        is_distinct[votes.distinct] = True
        self.chosen &= is_distinct
        self.met = votes.incidence(votes.items, self.chosen)
        alike = votes.incidence(self.answers, self.chosen)
        shared, agreed = (self.met.T @ self.met).tocoo(), (alike.T @ alike).tocsr()
        kept = (shared.row < shared.col) & (shared.data >= LEAST_SHARED)
        self.first, self.second, self.shared = shared.row[kept], shared.col[kept], shared.data[kept]
        self.differ = self.shared - self.at(agreed)
        self.level = FALSE_ALARMS / max(len(self.shared), 1)
        self.all_shared = shared.sum(axis=1) - shared.diagonal()
        self.all_differ = self.all_shared - agreed.sum(axis=1) + agreed.diagonal()
        answers = csr_array((np.ones(len(labels)), (votes.sources, labels)))
        self.variety = 1 - answers.max(axis=1).toarray().ravel() / votes.sizes
        """For each source: the share of its votes that are not for its commonest label."""

    def at(self, matrix: csr_array) -> Array:
        if not len(self.first):
            return np.zeros(0)
        return np.asarray(matrix.tocsr().sorted_indices()[self.first, self.second])

    def linked(self, is_link: Array) -> list[Array]:
        """The groups of sources that these pairs join."""
        ends = self.first[is_link], self.second[is_link]
        graph = csr_array((np.ones(len(ends[0])), ends), (self.votes.source_count,) * 2)
        _, group = connected_components(graph, directed=False)
        return [np.flatnonzero(group == at) for at in np.flatnonzero(np.bincount(group) > 1)]

    def alike(self, limit: float) -> list[Array]:
        """Groups that differ this seldom, which neither luck nor a common label explains."""
        ends = np.array([self.first, self.second])
        elsewhere = (self.all_differ[ends] - self.differ + 1) / (
            self.all_shared[ends] - self.shared + 2
        )
        expected = np.minimum(elsewhere, self.variety[ends]).min(axis=0) / 2
        is_rare = bdtr(self.differ, self.shared.astype(int), expected) < self.level
        return self.linked(is_rare & (self.differ <= limit * self.shared))

    def camps(self, dissents: Array) -> list[Array]:
        """Groups that give the same answer, far more than by chance, where they are outvoted."""
        against = self.votes.incidence(self.votes.items, self.chosen & dissents)
        answers = self.votes.incidence(self.answers, self.chosen & dissents)
        together, apart = self.at(answers.T @ answers), against.T @ self.met
        fewer, more = np.sort([self.at(apart), self.at(apart.T)], axis=0)
        chance = more / self.shared
        is_strong = together - fewer * chance > more * (1 - chance) / 2
        is_rare = bdtr(fewer - together, fewer.astype(int), 1 - chance) < self.level
        # Sources that give nearly everything one label agree, but hold no other view.
        variety = np.minimum(self.variety[self.first], self.variety[self.second])
        return self.linked(is_strong & is_rare & (variety > chance / 4))


def with_copies(infer: Callable[[Votes], Found], pairs: Pairs) -> Found:
    """Give one voice to each group that agrees even on its mistakes.

    Sources that are always right agree too. So a group is merged on trial, and stays merged only
    if the other evidence then shows more mistakes than its members' differences could hold.
    """
    votes = pairs.votes
    identical = pairs.alike(EXACT)
    for limit, groups in (EXACT, identical), (NEAR, pairs.alike(NEAR)):
        groups = [group for group in groups if len(set(votes.voices[group])) > 1]
        if groups:
            low = infer(votes.merging(groups)).low
            votes = votes.merging([group for group in groups if low[group].min() > 2 * limit])
    found = infer(votes)
    merged = np.flatnonzero(np.bincount(votes.voices) > 1)
    named = [Group("copies", np.flatnonzero(votes.voices == at).tolist()) for at in merged]
    named += [Group("identical", g.tolist()) for g in identical if len(set(votes.voices[g])) > 1]
    return replace(found, groups=named + found.groups)
