"""Fit each source's confusion matrix, and the inputs' worth, as if votes were independent.

This is the model of Dawid and Skene (1979), with inputs, fitted by EM. For item i with n voices,

    P(class z, votes) ∝ b[z] · p[i, z]^γ · Π over votes (s, y) of C[s, z, y] · (M[s, z]/M[z])^(1/n)

p is the inputs' probability and γ its worth, 0 if it is useless. C[s, z] has a Dirichlet prior
about the source's plain confusion, which has one accuracy for all classes and spreads mistakes as
the source spreads its labels. M[s] is the mix of classes that the source was given, and M that of
all sources; an item's voters were mostly chosen together, hence the power.

A rule is a source that gives one label and otherwise abstains. Its votes cannot tell EM how often
that label is right (the likeliest fit puts every item in one class), so its accuracy is the share
of its items' votes, or their gold labels, that agree with it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from lapfed.utils.arrays import Array

from .candidates import Candidates
from .votes import Votes

ROUNDS = 60
SETTLED, SETTLED_ALONE = 1e-5, 3e-4
"""EM stops when the beliefs change less than this, on average. With one vote an item they never
quite settle, as noisy labels and weak inputs look much alike."""
ACCURACY_PRIOR, CONFUSION_PRIOR, MIX_PRIOR = 4, 0.5, 1
"""In votes; the last two are for each class."""
FIRST_ACCURACY = 0.9
MOST_WORTH = 4


@dataclass(frozen=True)
class Fit:
    """The tables are logarithms, of (items, slots)."""

    prior: Array
    evidence: Array
    """The likelihood of an item's votes."""
    held_out_evidence: Array
    """With C and M estimated from the other items alone."""
    plain_evidence: Array
    """With each source's plain confusion in place of C."""
    worth: float
    is_rule: Array


def normalised(logs: Array) -> Array:
    """The softmax of each row. NumPy reduces short rows slowly, so this works on columns."""
    columns = np.ascontiguousarray(logs.T)
    columns = np.exp(columns - columns.max(axis=0))
    return np.asarray((columns / columns.sum(axis=0)).T)


def fit(votes: Votes, candidates: Candidates, gold: Array) -> Fit:
    """`gold` is a class for each item, or −1."""
    has_gold, cells = gold >= 0, _Cells(votes, candidates)
    certain = candidates.classes[has_gold] == gold[has_gold, None]
    belief, candidates = _corrected_by_gold(cells.vote_shares(), candidates, gold)
    belief[has_gold] = certain
    agreement = (cells.hits(cells.counts(belief)) + 1) / (cells.sizes + 2)
    is_rule = _are_rules(votes, candidates.count, agreement)
    of_rules = np.where(is_rule, agreement, np.nan)
    shares = candidates.totals(belief)[:-1] + 1
    shares, worth = shares / shares.sum(), 0.0
    # Where an item has one vote, EM would never leave the belief that this vote is right.
    belief = FIRST_ACCURACY * belief + (1 - FIRST_ACCURACY) * candidates.spread(shares)
    belief[has_gold] = certain
    prior = _prior(candidates, shares, worth)
    for _ in range(ROUNDS):
        for _ in range(2 if candidates.inputs.any() else 1):
            shares, worth = _refit_prior(candidates, belief, normalised(prior), shares, worth)
            prior = _prior(candidates, shares, worth)
        sources = _Sources(cells, belief, of_rules)
        evidence, by_mix = sources.evidence()
        before, belief = belief, normalised(prior + evidence + by_mix)
        belief[has_gold] = certain
        if np.abs(belief - before).mean() < (SETTLED if votes.turnout.max() > 1 else SETTLED_ALONE):
            break
    plain = (cells.matrix @ np.log(sources.plain)).reshape(belief.shape) + by_mix
    return Fit(prior, evidence + by_mix, sources.held_out_evidence(), plain, worth, is_rule)


def _corrected_by_gold(
    shares: Array, candidates: Candidates, gold: Array
) -> tuple[Array, Candidates]:
    """The votes' shares and the inputs, where gold shows that a label stands for another class.

    EM would never leave a mistake that all sources make, and that a model has learnt from them.
    """
    items, inputs = np.arange(len(shares)), candidates.inputs.copy()
    slot, favourite = shares.argmax(axis=1), inputs.argmax(axis=1)
    voted, favoured = candidates.classes[items, slot], candidates.classes[items, favourite]
    is_undisputed = (shares.max(axis=1) > 0.75) & (np.exp(inputs[items, slot]) > 0.6)
    is_telling = is_undisputed & (gold >= 0)
    for label in np.unique(voted[is_telling & (voted != gold)]):
        truths = np.bincount(gold[is_telling & (voted == label)], minlength=label + 1)
        if truths.max() - truths[label] > 3 * np.sqrt(truths.sum()):
            is_meant = candidates.classes == truths.argmax()
            moved = (voted == label) & is_meant.any(axis=1)
            shares[moved] = is_meant[moved]
            at = np.flatnonzero((favoured == label) & is_meant.any(axis=1))
            old, new = (at, favourite[at]), (at, is_meant[at].argmax(axis=1))
            inputs[old], inputs[new] = inputs[new], inputs[old]
    return shares, replace(candidates, inputs=inputs)


def _prior(candidates: Candidates, shares: Array, worth: float) -> Array:
    with np.errstate(divide="ignore"):  # slots that are not used
        return np.asarray(np.log(candidates.spread(shares)) + worth * candidates.inputs)


def _refit_prior(
    candidates: Candidates, belief: Array, prior: Array, shares: Array, worth: float
) -> tuple[Array, float]:
    """A step of iterative scaling for b, and half a Newton step for γ."""
    seen, expected = candidates.totals(belief), candidates.totals(prior)
    seen, expected = (totals[:-1] + totals[-1] * shares for totals in (seen, expected))
    shares = shares * (seen + 1) / (expected + len(shares) * shares)
    if candidates.inputs.any():
        inputs = candidates.inputs - (prior * candidates.inputs).sum(axis=1, keepdims=True)
        step = (belief * inputs).sum() / ((prior * inputs**2).sum() + 1)
        worth = float(np.clip(worth + np.clip(step / 2, -0.25, 0.25), 0, MOST_WORTH))
    return shares / shares.sum(), worth


def _are_rules(votes: Votes, classes: int, agreement: Array) -> Array:
    """A source that gives one label out of laziness agrees little more than that label's share."""
    labels_used = np.bincount(np.unique(votes.sources * classes + votes.labels) // classes)
    of_items = np.bincount(votes.labels, votes.weights / votes.turnout[votes.items])
    share = votes.by_source(of_items[votes.labels] / votes.item_count)
    is_no_accident = votes.sizes * np.log(share) < -10
    return np.asarray((labels_used == 1) & is_no_accident & (agreement > (1 + share) / 2))


class _Cells:
    """The (source, class, label) triples that occur. `matrix` is (slots, cells), in votes."""

    def __init__(self, votes: Votes, candidates: Candidates) -> None:
        self.count = count = candidates.count
        self.shape, width = candidates.classes.shape, candidates.classes.shape[1]
        vote, slot = np.nonzero(candidates.is_used[votes.items])
        items = votes.items[vote]
        rows = votes.sources[vote] * (count + 1) + candidates.classes[items, slot]
        keys, at = np.unique(rows * count + votes.labels[vote], return_inverse=True)
        slots, size = items * width + slot, (candidates.classes.size, len(keys))
        self.matrix = csr_array((votes.weights[vote], (slots, at)), size)
        is_lone = np.bincount(votes.items)[items] == 1
        self.lone_slots, self.lone_cells = slots[is_lone], at[is_lone]
        self.per_voice = 1 / votes.turnout[:, None]
        self.row = np.unique(keys // count, return_inverse=True)[1]
        self.source, self.truth = np.divmod(keys // count, count + 1)
        self.is_right = self.truth == keys % count
        self.sizes = np.bincount(votes.sources, votes.weights)

        given = csr_array(
            (votes.weights, (votes.sources, votes.labels)), (votes.source_count, count + 1)
        )
        usual = np.bincount(votes.labels, votes.weights, count) + 1
        usual = np.append(count * usual / usual.sum(), 0)
        # A vote is left out of its source's habits, or it would explain itself as a mistake.
        for_label = (given[self.source, keys % count] - 1).clip(0) + usual[keys % count]
        for_truth = given[self.source, self.truth] + usual[self.truth]
        for_others = self.sizes[self.source] - 1 + count - for_truth
        self.if_wrong = for_label / np.maximum(for_others, for_label)

    def vote_shares(self) -> Array:
        tally = (self.matrix @ self.is_right).reshape(self.shape)
        return np.asarray(tally / tally.sum(axis=1, keepdims=True).clip(1e-12))

    def counts(self, belief: Array) -> Array:
        return np.asarray(self.matrix.T @ belief.ravel())

    def hits(self, counts: Array) -> Array:
        return np.bincount(self.source, counts * self.is_right)


class _Sources:
    """The estimates of C and M from some beliefs. `of_rules` is a rule's accuracy, or NaN."""

    def __init__(self, cells: _Cells, belief: Array, of_rules: Array) -> None:
        self.cells, self.belief, self.counts = cells, belief.ravel(), cells.counts(belief)
        hits, is_rule = cells.hits(self.counts), ~np.isnan(of_rules)
        usual = (hits.sum() + 1) / (cells.sizes.sum() + 2)
        accuracy = (hits + ACCURACY_PRIOR * usual) / (cells.sizes + ACCURACY_PRIOR)
        accuracy, by_rule = (
            np.where(is_rule, of_rules, accuracy)[cells.source],
            is_rule[cells.source],
        )
        if_wrong = np.where(by_rule, 1 / (cells.count - 1), cells.if_wrong)
        self.plain = np.where(cells.is_right, accuracy, (1 - accuracy) * if_wrong)
        self.is_learnt = (cells.truth < cells.count) & ~by_rule
        self.of_class = np.bincount(cells.row, self.counts)[cells.row]
        mix = np.bincount(cells.truth, self.counts) + 1
        self.mix = (mix / mix.sum())[cells.truth]

    def evidence(self) -> tuple[Array, Array]:
        """Each slot's log likelihood: the part from C, and the part from M."""
        cells, everywhere = self.cells, np.s_[:]
        by_votes = cells.matrix @ self._confusion(everywhere, 0)
        by_mix = cells.matrix @ self._leaning(everywhere, 0, 0)
        # A lone vote is left out of its own estimates, since nothing else would stop the feedback.
        own = self.belief[cells.lone_slots]
        by_votes[cells.lone_slots] = self._confusion(cells.lone_cells, own)
        by_mix[cells.lone_slots] = self._leaning(cells.lone_cells, own, 1)
        return by_votes.reshape(cells.shape), by_mix.reshape(cells.shape) * cells.per_voice

    def held_out_evidence(self) -> Array:
        """C's prior gets the weight with which the votes are best predicted."""
        cells, entries = self.cells, self.cells.matrix.tocoo()
        own = self.belief[entries.row] * entries.data
        logs = (self._confusion(entries.col, own, 4**k) for k in range(4))
        by_votes, by_mix = (
            np.bincount(entries.row, terms * entries.data, self.belief.size).reshape(cells.shape)
            for terms in (max(logs, key=own.dot), self._leaning(entries.col, own, entries.data))
        )
        return np.asarray(by_votes + by_mix * cells.per_voice)

    def _confusion(self, at: Array | slice, own: Array | float, firmer: float = 1) -> Array:
        """log C for these cells, without an item's `own` belief."""
        weight, plain = firmer * CONFUSION_PRIOR * self.cells.count, self.plain[at]
        seen, of_class = (np.maximum(total[at] - own, 0) for total in (self.counts, self.of_class))
        learnt = (seen + weight * plain) / (of_class + weight)
        return np.asarray(np.log(np.where(self.is_learnt[at], learnt, plain)))

    def _leaning(self, at: Array | slice, own: Array | float, left_out: Array | float) -> Array:
        """log(M[s] / M), likewise."""
        weight, size = MIX_PRIOR * self.cells.count, self.cells.sizes[self.cells.source[at]]
        seen = np.maximum(self.of_class[at] - own, 0) / self.mix[at]
        return np.asarray(np.log((seen + weight) / (size - left_out + weight)) * self.is_learnt[at])
