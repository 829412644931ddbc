"""What a model of the votes concludes, for classes and for ratings alike."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lapfed.errors import InputError
from lapfed.utils.arrays import Array

from .votes import Votes

Z95 = 1.96
UNSEEN_ABOVE, UNSEEN_EITHER_WAY = 0.6, 0.45
"""A shared mistake hides the errors of most sources, and is charged to the few that avoid it."""
LEAST_FAULT = 0.05
"""How much worse than the others a trusted source must be, beyond doubt, to lose that trust."""


@dataclass(frozen=True)
class Group:
    """Sources that do not speak independently.

    `copies` repeat one another's mistakes, and count as one voice. `identical` sources always
    agree, but no mistake of theirs shows: they are copies, or are all right. A `camp` dissents
    together from its `rivals`, where it has any.
    """

    kind: Literal["copies", "identical", "camp"]
    sources: list[int]
    rivals: list[int] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Findings:
    label: Array
    """For each item: the likeliest class, or the expected rating."""
    confidence: Array
    """For each item: the chance that `label` is right."""
    chance_wrong: Array
    """For each vote."""
    rate: Array
    """For each source: the share of its votes that are wrong, within `low` to `high` at 95%."""
    low: Array
    high: Array
    checked: Array
    """For each source: how many of its votes met enough other evidence to measure its rate."""
    is_gold: Array
    """For each item."""
    dependence: float
    """The correlation of two sources' mistakes on an item."""
    inputs_worth: float
    """0 if the inputs say nothing, and near 1 if they can be taken as they are."""
    systematic: Array
    """For each source: the part of `rate` that follows a rule, and may be the others' fault."""
    probes: Array = field(default_factory=lambda: np.zeros(0, int))
    """The items that an expert should see first, since their gold labels would settle many more."""
    groups: list[Group] = field(default_factory=list)
    doubted: list[int] = field(default_factory=list)
    """Trusted sources that are clearly worse than the rest, and were treated like them."""

    def trusting(self, untrusting: Self, believed: Array, gold: Array) -> Self:
        """If this took the `believed` sources' votes as gold: with the doubt that they deserve."""
        is_gold = ~np.isnan(gold)
        return replace(
            self,
            is_gold=is_gold,
            systematic=untrusting.systematic,
            confidence=np.where(
                self.is_gold & ~is_gold,
                np.where(self.label == untrusting.label, untrusting.confidence, 0).clip(0.99),
                self.confidence,
            ),
            high=np.where(
                believed, np.maximum(untrusting.rate - untrusting.systematic, self.high), self.high
            ),
        )


Found = TypeVar("Found", bound=Findings)


def with_trust(
    infer: Callable[[Array], Found], votes: Votes, gold: Array, trusted: ArrayLike | None
) -> Found:
    """Take trusted sources' votes as gold, where they agree, unless the votes can correct them.

    Independent sources can. A crowd that errs together cannot, since it would find fault with the
    truth itself, so it only discredits a source that looks clearly worse than its own members.
    Nor does a systematic difference count against a trusted source.
    """
    is_trusted = np.zeros(votes.source_count, bool) if trusted is None else np.asarray(trusted)
    if is_trusted.dtype != bool or is_trusted.shape != (votes.source_count,):
        raise InputError(f"trusted needs True or False for each of {votes.source_count} sources")
    found = infer(gold)
    if not is_trusted.any():
        return found
    others = ~is_trusted[votes.sources]
    usual = found.chance_wrong[others].mean() if others.any() else np.median(found.rate)
    doubted = is_trusted & (found.low - found.systematic > usual + LEAST_FAULT)
    err_together = (found.dependence > 0.1) | (found.systematic > 0)
    believed = is_trusted & ~doubted & ((found.low < 0.01) | err_together)
    if believed.any():
        own = believed[votes.sources]
        least, most = np.full((2, votes.item_count), np.nan)
        np.fmin.at(least, votes.items[own], votes.labels[own])
        np.fmax.at(most, votes.items[own], votes.labels[own])
        taken = np.where(np.isnan(gold) & (least == most), least, gold)
        found = infer(taken).trusting(found, believed, gold)
    return replace(found, doubted=np.flatnonzero(doubted).tolist())


def interval(
    votes: Votes, chances: list[Array], is_gold: Array, has_inputs: bool, unseen: Array | float = 0
) -> tuple[Array, Array, Array]:
    """Each source's `low`, `high` and `checked`.

    `chances` are the votes' chances of being wrong: the best estimate, and then those under other
    assumptions that the data cannot rule out. The interval holds the rates under all of them.
    It also allows for an `unseen` share of items on which all voters made the same mistake.
    """
    wrong, sizes = chances[0], votes.items_labelled
    is_open = ~is_gold[votes.items]
    rates = np.array([votes.by_source(chance) for chance in chances])
    # The less the votes settle, the more a rate leans on itself (the missing information).
    unsettled = votes.by_source(wrong * (1 - wrong))
    scatter = rates[0] * (1 - rates[0]) + 1 / sizes
    variance = unsettled / (1 - unsettled / scatter) / sizes
    margin = Z95 * np.sqrt(variance + 0.5 * votes.by_source(is_open) / sizes**2)

    # Two witnesses cannot say which of them is wrong. It takes a third, or gold.
    is_met = (votes.turnout[votes.items] > 1) & (votes.partners + has_inputs > 1)[votes.sources]
    is_checked = is_met | ~is_open
    checked = np.bincount(votes.sources, is_checked).astype(int)
    unchecked = ~is_checked / np.sqrt(1 + checked)[votes.sources]
    spread = np.bincount(votes.items, (votes.labels != votes.labels[_firsts(votes)]))
    could_be_wrong = (votes.turnout == 1) | (spread > 0)
    below = votes.by_source(unchecked * wrong)
    above = votes.by_source(unchecked * (1 - wrong) * could_be_wrong[votes.items])
    unseen = unseen * votes.by_source(is_open)
    margin = np.hypot(margin, UNSEEN_EITHER_WAY * unseen)
    low = rates.min(axis=0) - np.hypot(margin, below)
    high = rates.max(axis=0) + np.hypot(margin, above) + UNSEEN_ABOVE * unseen
    return low.clip(votes.by_source(wrong * ~is_open), 1), high.clip(0, 1), checked


def _firsts(votes: Votes) -> Array:
    """For each vote, the position of its item's first."""
    return np.asarray(np.unique(votes.items, return_index=True)[1][votes.items])
