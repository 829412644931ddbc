"""Infer measured values from ratings.

Item i has the true value t[i] ~ Normal(m + γ · prediction[i], τ²), where the prediction comes from
its inputs. Source s reports

    a[s] + b[s] · t[i] + σ[s] · noise,   with Student's t noise, so that wild values count little.

This is fitted by variational EM. Each source's a, b and σ are drawn towards the typical source's.
Ratings alone cannot fix the scale, so the typical source is taken to have a = 0 and b = 1 unless
gold values say otherwise. Gold also shows the error that all of an item's raters share, which
then widens every item's posterior. A rating is wrong if it misses t by more than the tolerance.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from lapfed.errors import InputError
from lapfed.utils.arrays import Array

from .findings import LEAST_FAULT, Findings, interval, with_trust
from .groups import Pairs, with_copies
from .votes import Votes

ROUNDS = 60
FREEDOM = 8
PRIOR_VOTES = 8
TOLERANCE = 2
"""In units of the typical source's root mean square error."""
USEFUL_INPUTS = 0.2
"""The share of the values' variance that inputs must explain to count as a witness."""


@dataclass(frozen=True, kw_only=True)
class RatingFindings(Findings):
    deviation: Array
    """For each item: the standard deviation of its true value about `label`."""
    tolerance: float
    """A rating or a label that misses the true value by more than this is wrong."""
    offset: Array
    """For each source: it reports `offset + slope · value`, give or take `noise`."""
    slope: Array
    noise: Array
    error: Array
    """For each source: the root mean square distance of its ratings from the true values."""


def infer_ratings(
    votes: Votes,
    *,
    predictions: ArrayLike | None = None,
    gold: ArrayLike | None = None,
    trusted: ArrayLike | None = None,
    tolerance: float | None = None,
) -> RatingFindings:
    """`predictions`, which are out of fold, and `gold` have a number or NaN for each item.

    `trusted` is True or False for each source.
    """
    if tolerance is not None and not tolerance > 0:
        raise InputError("tolerance must be above 0")
    expected, pairs = votes.per_item("predictions", predictions), Pairs(votes)

    def infer(gold: Array) -> RatingFindings:
        return with_copies(partial(_infer, expected, gold, tolerance), pairs)

    return with_trust(infer, votes, votes.per_item("gold", gold), trusted)


def _infer(
    predictions: Array, gold: Array, tolerance: float | None, votes: Votes
) -> RatingFindings:
    items, is_gold = votes.items, ~np.isnan(gold)
    medians = _medians(items, votes.labels.astype(float))
    centre = float(np.median(medians))
    unit = _spread(medians - centre) or _spread(votes.labels - centre) or 1.0
    y, known = (votes.labels - centre) / unit, (gold - centre) / unit
    fit = _Fit(votes, y, (medians - centre) / unit, predictions, known)
    for _ in range(ROUNDS):
        fit.refit_sources()
        fit.refit_items()

    # Gold values are compared with what the ratings alone made of their items.
    misses = (known - fit.unforced)[is_gold]
    shared = max((misses**2 - fit.unforced_variance[is_gold]).sum() / (len(misses) + 1), 0)
    variance = (fit.variance + shared) * ~is_gold
    gaps = y - fit.value[items]
    tame = np.minimum(np.abs(gaps), max(5 * _spread(gaps), 1))  # or wild values set the tolerance
    error, tame_error = (np.sqrt(votes.by_source(g**2 + variance[items])) for g in (gaps, tame))
    typical = _typical(votes, tame_error)
    if is_gold.any():  # a bias that gold shows in most sources must not excuse itself
        typical = min(typical, 2 * _typical(votes, np.sqrt(fit.noise)))
    limit = max(TOLERANCE * typical, 1e-3) if tolerance is None else tolerance / unit

    def chance_beyond(gaps: Array, variance: Array) -> Array:
        deviation = np.sqrt(variance) + 1e-12
        return np.asarray(ndtr((gaps - limit) / deviation) + ndtr((-gaps - limit) / deviation))

    # Until gold measures it, the error that raters share may be as large as their own.
    unseen = typical**2 / (1 + is_gold.sum() / PRIOR_VOTES) * ~is_gold
    chances = [chance_beyond(gaps, v[items]) for v in (variance, variance + unseen)]
    low, high, checked = interval(votes, chances, is_gold, fit.explained > USEFUL_INPUTS)
    rate, slope = votes.by_source(chances[0]), fit.slope[votes.sources].clip(1e-6)
    undone = (y - fit.offset[votes.sources]) / slope - fit.value[items]
    systematic = rate - votes.by_source(chance_beyond(undone, variance[items]))
    return RatingFindings(
        label=np.where(is_gold, gold, centre + unit * fit.value),
        confidence=1 - chance_beyond(np.zeros(len(gold)), variance + unseen),
        chance_wrong=chances[0],
        rate=rate,
        systematic=systematic * (systematic > LEAST_FAULT),
        low=low,
        high=high,
        checked=checked,
        is_gold=is_gold,
        dependence=float(shared / (typical**2 + shared + 1e-12)),
        inputs_worth=fit.worth * unit,
        deviation=unit * np.sqrt(variance + unseen),
        tolerance=unit * limit,
        offset=unit * fit.offset + centre * (1 - fit.slope),
        slope=fit.slope,
        noise=unit * np.sqrt(fit.noise),
        error=unit * error,
    )


class _Fit:
    """In units of the values' spread, about their median. `noise` is σ²."""

    def __init__(self, votes: Votes, y: Array, start: Array, predictions: Array, gold: Array):
        self.votes, self.y, self.gold, self.is_gold = votes, y, gold, ~np.isnan(gold)
        has = ~np.isnan(predictions)
        self.predictions = np.where(
            has, predictions - (predictions[has].mean() if has.any() else 0), 0
        )
        self.value = self.unforced = np.where(self.is_gold, gold, start)
        self.variance = self.unforced_variance = 0.1 / votes.turnout * ~self.is_gold
        self.offset, self.slope = np.zeros(votes.source_count), np.ones(votes.source_count)
        self.noise = _medians(votes.sources, (y - self.value[votes.items]) ** 2) + 0.1
        self.worth = self.explained = 0.0

    def _misses(self) -> tuple[Array, Array]:
        """Each rating's expected squared residual, and its weight under Student's t."""
        items, sources = self.votes.items, self.votes.sources
        slope = self.slope[sources]
        squares = (self.y - self.offset[sources] - slope * self.value[items]) ** 2
        squares += slope**2 * self.variance[items]
        weights = (FREEDOM + 1) / (FREEDOM + squares / self.noise[sources])
        return squares, self.votes.weights * weights

    def refit_sources(self) -> None:
        votes, (squares, weights) = self.votes, self._misses()

        def total(values: Array | float) -> Array:
            return np.bincount(votes.sources, weights * values)

        value, sizes = self.value[votes.items], np.bincount(votes.sources, votes.weights)
        own = total(squares) / sizes
        usual = _typical(votes, own)
        self.noise = (sizes * own + PRIOR_VOTES * usual) / (sizes + PRIOR_VOTES) + 1e-12
        # Ridge regression of each source's ratings on the values, towards a = 0 and b = 1.
        ridge = PRIOR_VOTES * np.minimum(usual, 1)
        n, t, y = total(1.0) + ridge, total(value), total(self.y)
        tt = total(value**2 + self.variance[votes.items]) + ridge
        self.slope = (n * (total(value * self.y) + ridge) - t * y) / (n * tt - t**2 + 1e-12)
        self.offset = (y - self.slope * t) / n

    def refit_items(self) -> None:
        votes, (_, weights) = self.votes, self._misses()
        sources, prediction = votes.sources, self.predictions
        centred = self.value - self.value.mean()
        self.worth = max(float(centred @ prediction / (prediction @ prediction + 1e-300)), 0)
        prior = self.value.mean() + self.worth * prediction
        spread = ((self.value - prior) ** 2 + self.variance).mean() + 1e-12
        self.explained = 1 - spread / ((centred**2 + self.variance).mean() + 1e-12)
        pull = weights * (self.slope / self.noise)[sources]
        variance = 1 / (np.bincount(votes.items, pull * self.slope[sources]) + 1 / spread)
        value = np.bincount(votes.items, pull * (self.y - self.offset[sources])) + prior / spread
        value *= variance

        # The likelihood is the same on any scale, so move to the right one.
        shift, stretch = self._scale(value)
        self.unforced, self.unforced_variance = shift + stretch * value, stretch**2 * variance
        self.slope = self.slope / stretch
        self.offset = self.offset - self.slope * shift
        self.value = np.where(self.is_gold, self.gold, self.unforced)
        self.variance = self.unforced_variance * ~self.is_gold

    def _scale(self, value: Array) -> tuple[float, float]:
        """The typical source's, or with enough gold, the line from `value` to the gold values."""
        typical = _typical(self.votes, self.offset), _typical(self.votes, self.slope)
        design = np.column_stack([np.ones(len(value)), value])[self.is_gold]
        shift, stretch = np.linalg.solve(
            design.T @ design + np.eye(2), design.T @ self.gold[self.is_gold] + typical
        )
        return float(shift), float(max(stretch, 0.1))


def _typical(votes: Votes, of_sources: Array) -> float:
    """The median over votes, so that large sources count for more."""
    order = np.argsort(of_sources)
    reached, half = votes.sizes[order].cumsum(), len(votes.sources) / 2
    middle = np.searchsorted(reached, half, "left"), np.searchsorted(reached, half, "right")
    return float(of_sources[order[list(middle)]].mean())


def _medians(groups: Array, values: Array) -> Array:
    ordered, sizes = values[np.lexsort((values, groups))], np.bincount(groups)
    starts = sizes.cumsum() - sizes
    return np.asarray((ordered[starts + sizes // 2] + ordered[starts + (sizes - 1) // 2]) / 2)


def _spread(gaps: Array) -> float:
    return float(1.48 * np.median(np.abs(gaps)))
