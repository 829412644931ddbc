"""Infer classes from votes whose mistakes may be correlated.

`confusions.fit` gives each item a log prior P[z] and the log likelihood E[z] of its n votes, were
they independent. People err on the same hard items, and n votes with correlation ρ are worth only
n / (1 + ρ(n − 1)) independent ones. So, with D(ρ) = 1 + ρ(n − 1),

    log P(class z | votes, inputs) = (P[z] + E[z] / D(ρ/3)) · D(ρ/3) / D(ρ) + constant

A third of the discount falls on the votes alone. The rest falls on the prior too, which was fitted
to the same votes. ρ is estimated from the mistakes that show and from gold labels. Where it is 0,
this is the Dawid–Skene posterior, with confusions from the other items. Shared mistakes distort
the confusions' detail, so as ρ grows E becomes the mean of the full and the plain confusions' E.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import betaincinv

from lapfed.errors import InputError
from lapfed.utils.arrays import Array

from . import confusions
from .candidates import Candidates
from .dependence import correlation
from .dissent import Dissent, find_dissents
from .findings import Findings, Group, interval, with_trust
from .groups import Pairs, with_copies
from .votes import Votes

HIDDEN = 25
"""ρ is the correlation that shows, times this, over √(n − 1): fewer votes hide more of it."""
MOST_DEPENDENCE = 0.6
ROUGHLY = 0.15
"""The standard error of that ρ, when gold labels are weighed against it."""
ON_VOTES = 1 / 3
POOLED_FROM = 0.3
"""The ρ from which the plain confusions give half of the evidence."""
USEFUL_INPUTS = 0.1
"""The share of their doubt about the class that inputs must remove to count as a witness."""
UNSEEN_BY_INPUTS = 1 / 3
"""Where only inputs check a label: the part of their own doubt that is taken to be its fault."""
RIVAL_SHARE = 0.3
"""A camp may be right if it casts this share of the votes where it dissents."""
FINER_IS_RIGHT = 0.45
"""The chance, before any gold, that a source is right to use a class that the rest never do."""
PROBES, DISSENTS_PROBED = 10, 3
"""So many gold labels settle a dissent, and so many dissents are put first for review."""


@dataclass(frozen=True, kw_only=True)
class ClassFindings(Findings):
    votes: Votes
    candidates: Candidates
    belief: Array
    """The chance of each of `candidates.classes`."""
    is_rule: Array
    """For each source: whether it gives one label and otherwise abstains."""
    inputs_echo: bool = False
    """Whether the probabilities were ignored, because they were plainly not out of fold."""

    def chance_of(self, labels: Array) -> Array:
        """For each item: the chance that this label is its class."""
        return np.asarray((self.belief * (self.candidates.classes == labels[:, None])).sum(axis=1))

    def confusion(self, source: int) -> csr_array:
        """(true classes, labels given): the expected numbers of this source's votes."""
        own, count = self.votes.sources == source, self.candidates.count
        truths, chances = (t[self.votes.items[own]] for t in (self.candidates.classes, self.belief))
        labels = self.votes.labels[own].repeat(truths.shape[1])
        return csr_array((chances.ravel(), (truths.ravel(), labels)), (count + 1, count))[:count]


def infer_classes(
    votes: Votes,
    classes: int | None = None,
    *,
    probabilities: ArrayLike | None = None,
    gold: ArrayLike | None = None,
    trusted: ArrayLike | None = None,
) -> ClassFindings:
    """`probabilities` is (items, classes), and out of fold. `gold` is a class or NaN for each item.

    `trusted` is True or False for each source.
    """
    known = votes.per_item("gold", gold)
    inputs = None if probabilities is None else np.asarray(probabilities)
    named = np.append(votes.labels, known[~np.isnan(known)])
    if classes is None:
        classes = max(int(named.max()) + 1, 2) if inputs is None else inputs.shape[-1]
    if classes < 2:
        raise InputError("there must be at least two classes")
    if votes.labels.dtype.kind == "f" or not np.isin(named, np.arange(classes)).all():
        raise InputError(f"labels and gold labels must be whole numbers from 0 to {classes - 1}")
    if inputs is not None:
        if inputs.shape != (votes.item_count, classes):
            raise InputError(f"probabilities need {votes.item_count} rows and {classes} columns")
        if not (inputs.min() >= 0 and inputs.max() <= 1 and inputs.any(axis=1).all()):
            raise InputError("probabilities must lie from 0 to 1, with no row of zeros")
    pairs = Pairs(Votes(votes.items, votes.sources, votes.labels.astype(int), votes.voices))
    is_echo = inputs is not None and _echo_votes(pairs.votes, inputs)
    inputs = None if is_echo else inputs

    def infer(gold: Array) -> ClassFindings:
        codes = np.nan_to_num(gold, nan=-1).astype(int)
        candidates = Candidates.of(pairs.votes, classes, inputs, codes)
        return with_copies(partial(_infer, pairs, candidates, codes), pairs)

    return replace(with_trust(infer, votes, known, trusted), inputs_echo=is_echo)


def _echo_votes(votes: Votes, probabilities: Array) -> bool:
    """Whether the inputs side with the votes more often than the truth itself would.

    Then their model saw each item's own votes, which would be counted twice.
    """
    no_gold, count = np.full(votes.item_count, -1), probabilities.shape[1]
    is_tested = votes.turnout > 2
    if not is_tested.any():
        return False
    candidates = Candidates.of(votes, count, None, no_gold)
    fit = confusions.fit(votes, candidates, no_gold)
    belief = confusions.normalised(fit.prior + fit.evidence)[is_tested]
    tally = _tally(votes, candidates, np.ones(len(votes.items), bool))[is_tested]
    is_favoured = (candidates.classes == probabilities.argmax(axis=1)[:, None])[is_tested]
    likeliest = _dependence(votes, candidates, fit, no_gold)[1]
    for support in tally, belief, _belief(votes, fit, likeliest, is_tested):
        is_top = support == support.max(axis=1, keepdims=True)
        expected, seen = (belief * ~is_top).sum(), (~(is_favoured & is_top).any(axis=1)).sum()
        if seen < min(expected / 2, expected - 3 * np.sqrt(expected)):
            return True
    return False


def _infer(pairs: Pairs, candidates: Candidates, gold: Array, votes: Votes) -> ClassFindings:
    fit, is_gold = confusions.fit(votes, candidates, gold), gold >= 0
    certain = candidates.classes[is_gold] == gold[is_gold, None]
    least, likeliest, most = _dependence(votes, candidates, fit, gold)
    beliefs = [_belief(votes, fit, dependence) for dependence in (likeliest, least, most)]
    # Confusions learnt from few votes may mislead, so the intervals also hold the plainer view.
    beliefs.append(confusions.normalised(fit.prior + (fit.evidence + fit.plain_evidence) / 2))
    by_votes = np.where(candidates.is_used, fit.evidence, -np.inf)
    if fit.is_rule.any():  # whose abstaining may already say what the classes' shares do
        by_rules = np.bincount(votes.items, ~fit.is_rule[votes.sources]) == 0
        evenly = confusions.normalised(by_votes)
        beliefs.append(np.where(by_rules[:, None] & (not fit.worth), evenly, beliefs[0]))
    consensus = candidates.classes[np.arange(len(gold)), beliefs[0].argmax(axis=1)]
    # By counting, since EM may give a class that hardly anyone votes for to any cluster of items.
    tally = _tally(votes, candidates, np.ones(len(votes.items), bool)) + 1e-6 * beliefs[0]
    counted = candidates.classes[np.arange(len(gold)), tally.argmax(axis=1)]
    dissents = find_dissents(votes, counted)
    groups = _weigh_camps(pairs, votes, candidates, gold, consensus, beliefs)
    in_camps = {source for group in groups if group.rivals for source in group.sources}
    lone = [dissent for dissent in dissents if dissent.source not in in_camps]
    groups += _weigh_dissents(lone, candidates, gold, counted, beliefs)
    is_measured = _allow_for_shared_mistakes(votes, candidates, gold, beliefs)
    is_vote = candidates.classes[votes.items] == votes.labels[:, None]
    slot, is_listed = is_vote.argmax(axis=1), is_vote.any(axis=1)
    # Only inputs can dispute a source that met no other and no gold. Even they show only how much
    # worse it is than the sources that taught their model, so its labels are never sure.
    is_unmet = votes.partners + votes.by_source(is_gold[votes.items]) == 0
    is_alone, has_inputs = np.zeros(len(gold), bool), _are_useful(candidates, fit)
    is_alone[votes.items[is_unmet[votes.sources]]] = True
    for belief in beliefs:
        if not has_inputs:
            belief[is_alone] = _tally(votes, candidates, is_unmet[votes.sources])[is_alone]
        belief[is_gold] = certain
    chances = [(1 - belief[votes.items, slot] * is_listed).clip(0, 1) for belief in beliefs]
    unseen = most * np.sqrt(chances[0].mean() / votes.by_source(votes.turnout[votes.items]))
    if has_inputs:  # which would dispute a mistake that all of an item's voters made
        unseen = unseen.clip(0, np.mean(fit.prior.argmax(axis=1) != by_votes.argmax(axis=1)))
    low, high, checked = interval(votes, chances, is_gold, has_inputs, 0 if is_measured else unseen)
    is_regular = np.zeros(len(slot), bool)
    for dissent in dissents:
        is_regular |= (votes.sources == dissent.source) & np.isin(votes.items, dissent.items)
    belief = beliefs[0]
    if has_inputs:
        by_inputs = confusions.normalised(fit.prior)
        belief = belief + UNSEEN_BY_INPUTS * is_alone[:, None] * (by_inputs - belief)
    else:
        belief = belief * np.where(is_alone, confusions.FIRST_ACCURACY, 1)[:, None]
    listed = belief * (candidates.classes < candidates.count)
    return ClassFindings(
        label=candidates.classes[np.arange(len(listed)), listed.argmax(axis=1)],
        confidence=listed.max(axis=1).clip(0, 1),
        chance_wrong=chances[0],
        rate=votes.by_source(chances[0]),
        low=low,
        high=high,
        checked=checked,
        is_gold=is_gold,
        dependence=likeliest,
        inputs_worth=fit.worth,
        groups=groups,
        systematic=votes.by_source(chances[0] * (is_regular & ~is_gold[votes.items])),
        probes=_probes(dissents, is_gold),
        votes=votes,
        candidates=candidates,
        belief=belief,
        is_rule=fit.is_rule,
    )


def _belief(
    votes: Votes, fit: confusions.Fit, dependence: float, at: Array | slice = np.s_[:]
) -> Array:
    others = votes.turnout[at, None] - 1
    share, pooled = min(dependence / POOLED_FROM, 1), (fit.evidence + fit.plain_evidence)[at] / 2
    evidence = (1 - share) * fit.held_out_evidence[at] + share * pooled
    logs = fit.prior[at] * (1 + ON_VOTES * dependence * others) + evidence
    return confusions.normalised(logs / (1 + dependence * others))


def _dependence(
    votes: Votes, candidates: Candidates, fit: confusions.Fit, gold: Array
) -> tuple[float, float, float]:
    """The least ρ that is plausible, the likeliest, and the most."""
    # Inputs are left out: where they wrongly outweigh the votes, it would look like a shared error.
    by_votes = fit.evidence + fit.prior - fit.worth * candidates.inputs
    seen, error = correlation(votes, candidates, confusions.normalised(by_votes))
    others = (votes.turnout**2).sum() / votes.turnout.sum() - 1
    scale = HIDDEN / np.sqrt(max(others, 1))
    shrunk = seen**3 / (seen**2 + error**2)  # so that noise is seldom taken for dependence
    likeliest = float(np.clip(scale * shrunk, 0, MOST_DEPENDENCE))
    most = float(np.clip(scale * (seen + error), likeliest, MOST_DEPENDENCE))
    if (is_gold := gold >= 0).any():
        certain = candidates.classes[is_gold] == gold[is_gold, None]
        # The likelihood of gold given the votes holds however review chose the items.
        # It can only raise ρ: the confusions were fitted to that gold, which flatters them.
        grid = np.linspace(likeliest, 1, 20)
        fits = [np.log(_belief(votes, fit, at, is_gold)[certain] + 1e-6).sum() for at in grid]
        likeliest = float(grid[np.argmax(fits - ((grid - likeliest) / ROUGHLY) ** 2 / 2)])
    return likeliest * 2 / 3, likeliest, max(most, likeliest)


def _are_useful(candidates: Candidates, fit: confusions.Fit) -> bool:
    belief = confusions.normalised(fit.prior + fit.evidence)
    shares = candidates.totals(belief)[:-1] + 1
    with_inputs, without = (
        (belief * np.log(prior + 1e-12)).sum()
        for prior in (confusions.normalised(fit.prior), candidates.spread(shares / shares.sum()))
    )
    return bool(candidates.inputs.any() and with_inputs > (1 - USEFUL_INPUTS) * without)


def _weigh_camps(
    pairs: Pairs,
    votes: Votes,
    candidates: Candidates,
    gold: Array,
    consensus: Array,
    beliefs: list[Array],
) -> list[Group]:
    """Name the camps, and give a large one's answers their chance in `beliefs`.

    Votes cannot say which of two conventions is right. Nor can inputs, whose model learnt from
    the votes. So the chance is the camp's share of the votes, until gold labels say otherwise.
    """
    dissents, named, fitted = votes.labels != consensus[votes.items], [], len(beliefs)
    for camp in pairs.camps(dissents):
        if len(set(votes.voices[camp])) == 1:
            continue
        is_member = np.isin(votes.sources, camp)
        tally = _tally(votes, candidates, is_member)
        slot = tally.argmax(axis=1)
        answer = candidates.classes[np.arange(len(gold)), slot]
        is_contested = (answer != consensus) & (tally.max(axis=1) > tally.sum(axis=1) / 2)
        cast = votes.weights * is_contested[votes.items]
        share = cast[is_member].sum() / max(cast.sum(), 1)
        if share < RIVAL_SHARE:
            named.append(Group("camp", camp.tolist()))
            continue
        opposed = np.bincount(votes.sources, cast * ~dissents * ~is_member)
        is_rival = opposed > np.bincount(votes.sources, cast) / 2
        named.append(Group("camp", camp.tolist(), np.flatnonzero(is_rival).tolist()))
        won, lost = ((gold == side)[is_contested].sum() for side in (answer, consensus))
        chance = (won + min(share, 0.49)) / (won + lost + 1)
        theirs, ours = beliefs[0].copy(), beliefs[0].copy()
        theirs[is_contested] = np.eye(tally.shape[1])[slot[is_contested]]
        for belief in beliefs[:fitted]:
            belief[is_contested] += chance * (theirs - belief)[is_contested]
        beliefs += [side for side, p in ((theirs, chance), (ours, 1 - chance)) if p > 0.05]
    return named


def _weigh_dissents(
    dissents: list[Dissent],
    candidates: Candidates,
    gold: Array,
    counted: Array,
    beliefs: list[Array],
) -> list[Group]:
    """Give a lone source's view its chance in `beliefs`, and name those that are still in doubt.

    The share of the contested items on which it is right has a beta posterior, from their gold.
    """
    named = {}
    bounds: list[Array] = []
    for dissent in dissents:
        items, known = dissent.items, gold[dissent.items]
        won, lost = np.sum(known == dissent.label), np.sum((known >= 0) & (known != dissent.label))
        if not (dissent.is_finer or (dissent.is_worth_testing and won > lost)):
            continue
        won, lost = won + FINER_IS_RIGHT, lost + 1 - FINER_IS_RIGHT
        least, most = betaincinv(won, lost, [0.025, 0.975])
        if dissent.is_finer and least < 0.5:  # EM may have filled that class with any items
            is_own, is_usual = (candidates.classes == c for c in (dissent.label, dissent.usual))
            is_own &= (counted == dissent.usual)[:, None]
            for belief in beliefs + bounds:
                moved = belief * is_own
                belief += moved.sum(axis=1, keepdims=True) * is_usual - moved
        theirs, ours = candidates.classes[items] == dissent.label, beliefs[0][items]
        bounds = bounds or [beliefs[0].copy(), beliefs[0].copy()]
        for belief in beliefs:
            belief[items] += won / (won + lost) * (theirs - belief[items])
        for bound, chance in zip(bounds, (least, most), strict=True):
            bound[items] = ours + chance * (theirs - ours)
        if least < 0.5 < most:
            named[dissent.source] = Group("camp", [dissent.source], dissent.rivals)
    beliefs += bounds
    return list(named.values())


def _probes(dissents: list[Dissent], is_gold: Array) -> Array:
    """Items whose gold labels would settle the dissents that touch the most labels."""
    probes = [np.zeros(0, int)]
    for dissent in dissents[:DISSENTS_PROBED]:
        if dissent.is_worth_testing:
            known = is_gold[dissent.items]
            probes.append(dissent.items[~known][: max(PROBES - known.sum(), 0)])
    return np.concatenate(probes)


def _allow_for_shared_mistakes(
    votes: Votes, candidates: Candidates, gold: Array, beliefs: list[Array]
) -> bool:
    """Whether gold overturns more than `beliefs` allow. If so, they are corrected.

    The votes are then taken to say nothing on a share of the items, which gold measures.
    """
    is_met = votes.turnout > 1
    tested = is_met & (gold >= 0)
    if not tested.any():
        return False
    evenly = candidates.is_used / candidates.is_used.sum(axis=1, keepdims=True)
    certain = candidates.classes[tested] == gold[tested, None]
    expected, by_chance = beliefs[0][tested][certain], evenly[tested][certain]
    grid = np.linspace(0, 1, 101)
    fits = np.array([np.log(expected + at * (by_chance - expected) + 1e-3).sum() for at in grid])
    least, most = grid[fits > fits.max() - 2][[0, -1]]
    if not least:
        return False
    # Gold that the votes may not predict at all could be a list of corrections, and no sample.
    likeliest, least = (grid[fits.argmax()], least) if most < 1 else (0, 0)
    shares = [likeliest] * len(beliefs) + [least, most]
    beliefs[:] = [
        belief + share * is_met[:, None] * (evenly - belief)
        for belief, share in zip([*beliefs, beliefs[0], beliefs[0]], shares, strict=True)
    ]
    return True


def _tally(votes: Votes, candidates: Candidates, chosen: Array) -> Array:
    """(items, slots): the weight of the chosen votes."""
    tally, items = np.zeros(candidates.classes.shape), votes.items[chosen]
    is_vote = candidates.classes[items] == votes.labels[chosen, None]
    np.add.at(tally, items, is_vote * votes.weights[chosen, None])
    return tally
