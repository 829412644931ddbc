"""The model of votes, on cases worked by hand and on seeded simulations."""

import numpy as np
import pytest
from scipy.special import softmax

from lapfed.auditing.error_rates.votes.classes import infer_classes
from lapfed.auditing.error_rates.votes.findings import Group
from lapfed.auditing.error_rates.votes.ratings import infer_ratings
from lapfed.auditing.error_rates.votes.votes import Votes
from lapfed.errors import InputError


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def flip(rng, y, rate, classes=3):
    return np.where(rng.random(len(y)) < rate, (y + rng.integers(1, classes, len(y))) % classes, y)


def panel(*columns):
    """A source for each column, and an item for each row. NaN is no vote."""
    table = np.array(columns)
    sources, items = np.nonzero(~np.isnan(table))
    return Votes.of(items, sources, table[sources, items])


def classes_panel(*columns):
    votes = panel(*columns)
    return Votes.of(votes.items, votes.sources, votes.labels.astype(int))


def true_rates(votes, truth):
    return votes.by_source(votes.labels != truth[votes.items])


def covers(found, rates):
    return (found.low <= rates) & (rates <= found.high)


def inputs(rng, truth, strength, classes=3):
    """Calibrated probabilities."""
    x = strength * np.eye(classes)[truth] + rng.normal(size=(len(truth), classes))
    return softmax(strength * x, axis=1)


def with_hard_items(rng, truth, sources=7):
    """Each item has its own chance of misleading every source."""
    misleads = rng.beta(0.7, 2.5, len(truth))
    return [flip(rng, truth, misleads, 2) for _ in range(sources)]


def test_gold_for_every_item_gives_the_counts():
    votes = panel([0, 0, 1, 1], [0, 1, 1, 1], [1, 1, 0, 1])
    found = infer_classes(votes, gold=[0, 0, 1, 1])
    assert found.label.tolist() == [0, 0, 1, 1]
    assert found.confidence.tolist() == [1, 1, 1, 1]
    assert found.rate.tolist() == found.low.tolist() == found.high.tolist() == [0, 0.25, 0.75]
    assert found.confusion(2).toarray().tolist() == [[0, 2], [1, 1]]
    assert found.chance_wrong[votes.sources == 1].tolist() == [0, 1, 0, 0]


def test_gold_outweighs_a_unanimous_vote_and_is_reviewed_last(rng):
    truth = rng.integers(3, size=200)
    gold = np.full(200, np.nan)
    gold[0] = 3
    found = infer_classes(panel(*[truth] * 9), gold=gold)
    assert (found.label[0], found.confidence[0]) == (3, 1)
    assert (found.label[1:] == truth[1:]).all()


def test_independent_sources_are_measured_closely(rng):
    truth = rng.integers(3, size=3000)
    votes = panel(*(flip(rng, truth, rate) for rate in (0.02, 0.05, 0.1, 0.3, 0.5)))
    found, rates = infer_classes(votes), true_rates(votes, truth)
    assert found.dependence < 0.05 and not found.groups
    assert np.abs(found.rate - rates).max() < 0.005
    assert covers(found, rates).all() and (found.high - found.low).max() < 0.06
    assert found.confidence.mean() == pytest.approx((found.label == truth).mean(), abs=0.005)


def test_hard_items_lower_the_confidence_and_widen_the_intervals(rng):
    truth = rng.integers(2, size=2000)
    votes = panel(*with_hard_items(rng, truth))
    found = infer_classes(votes)
    is_wrong = found.label != truth
    assert found.dependence > 0.3
    assert covers(found, true_rates(votes, truth)).all()
    assert found.confidence.mean() == pytest.approx(1 - is_wrong.mean(), abs=0.06)
    assert is_wrong[found.confidence.argsort()[:200]].mean() > 2.5 * is_wrong.mean()


@pytest.mark.parametrize(("strength", "worth"), [(0, 0), (2, 1)])
def test_the_worth_of_inputs_is_learnt(rng, strength, worth):
    truth = rng.integers(3, size=2000)
    votes = panel(*(flip(rng, truth, 0.3) for _ in range(3)))
    probabilities = inputs(rng, truth if strength else rng.permutation(truth), 2)
    found, alone = infer_classes(votes, probabilities=probabilities), infer_classes(votes)
    assert found.inputs_worth == pytest.approx(worth, abs=0.15)
    gain = (found.label == truth).mean() - (alone.label == truth).mean()
    assert gain > 0.05 if strength else abs(gain) < 0.01


def test_inputs_that_saw_the_votes_are_ignored_but_perfect_ones_are_not(rng):
    truth = rng.integers(3, size=1000)
    votes = panel(*(flip(rng, truth, 0.3) for _ in range(3)))
    alone = infer_classes(votes)
    echoed = infer_classes(votes, probabilities=np.eye(3)[alone.label])
    assert echoed.inputs_echo and (echoed.confidence == alone.confidence).all()
    perfect = infer_classes(votes, probabilities=np.eye(3)[truth])
    assert not perfect.inputs_echo and (perfect.label == truth).mean() > 0.99


def test_a_source_exported_twice_changes_nothing(rng):
    truth = rng.integers(3, size=500)
    once = panel(*(flip(rng, truth, rate) for rate in (0.05, 0.05, 0.3)))
    rows = np.append(np.arange(1500), np.flatnonzero(once.sources == 2))
    twice = Votes.of(once.items[rows], once.sources[rows], once.labels[rows])
    assert infer_classes(twice).rate == pytest.approx(infer_classes(once).rate, abs=1e-3)


@pytest.mark.parametrize("slips", [0, 0.01])
def test_copies_are_named_and_do_not_outvote_the_others(rng, slips):
    truth = rng.integers(3, size=600)
    bot = flip(rng, truth, 0.3)
    copies = [flip(rng, bot, slips) for _ in range(3)]
    votes = panel(flip(rng, truth, 0.05), flip(rng, truth, 0.05), *copies)
    found = infer_classes(votes)
    assert found.groups == [Group("copies", [2, 3, 4])]
    assert found.rate == pytest.approx(true_rates(votes, truth), abs=0.025)


def test_sources_that_are_always_right_are_not_called_copies(rng):
    truth = rng.integers(3, size=500)
    found = infer_classes(panel(truth, truth, flip(rng, truth, 0.3)))
    assert found.groups == [Group("identical", [0, 1])]
    assert (found.label == truth).all() and found.low[2] > 0.2


def test_two_camps_stay_in_doubt_until_gold_decides(rng):
    truth = rng.integers(3, size=900)
    other = np.where(rng.random(900) < 0.25, (truth + 1) % 3, truth)
    votes = panel(*(flip(rng, view, 0.05) for view in [truth] * 3 + [other] * 4))
    found, rates = infer_classes(votes), true_rates(votes, truth)
    assert found.groups == [Group("camp", [0, 1, 2], [3, 4, 5, 6])]
    assert covers(found, rates).all() and found.low.max() < 0.1
    assert np.median(found.confidence[other != truth]) < 0.6

    gold = np.full(900, np.nan)
    gold[found.confidence.argsort()[:60]] = truth[found.confidence.argsort()[:60]]
    settled = infer_classes(votes, gold=gold)
    assert (settled.label == truth).mean() > 0.97
    assert covers(settled, rates).all() and settled.low[3:].min() > 0.15


def test_rules_are_not_blamed_for_giving_one_label(rng):
    truth = rng.integers(2, size=3000)
    rules = [
        np.where(rng.random(3000) < np.where(truth == k, 0.5, 0.03), k, np.nan)
        for k in (0, 0, 1, 1, 1)
    ]
    has_vote = ~np.isnan(rules).all(axis=0)
    votes = classes_panel(*np.array(rules)[:, has_vote])
    found = infer_classes(votes)
    assert found.is_rule.all()
    assert found.rate.max() < 0.15 and covers(found, true_rates(votes, truth[has_vote])).all()


def test_one_label_out_of_laziness_is_no_rule(rng):
    truth = rng.integers(2, size=600)
    found = infer_classes(panel(*(flip(rng, truth, 0.1, 2) for _ in range(3)), 0 * truth))
    assert not found.is_rule.any()
    assert found.rate[3] == pytest.approx(truth.mean(), abs=0.02)


def test_two_sources_cannot_say_which_is_wrong(rng):
    truth = rng.integers(3, size=1000)
    votes = panel(truth, flip(rng, truth, 0.3))
    found = infer_classes(votes)
    assert found.checked.tolist() == [0, 0]
    assert found.low.max() == 0 and found.high.min() > 0.29
    trusting = infer_classes(votes, trusted=[True, False])
    assert trusting.rate == pytest.approx(true_rates(votes, truth))


def test_lone_votes_are_kept_but_not_vouched_for(rng):
    labels = rng.choice(5, 300, p=[0.9, 0.04, 0.03, 0.02, 0.01])
    found = infer_classes(Votes.of(np.arange(300), np.arange(300) % 100, labels))
    assert (found.label == labels).all()
    assert found.confidence.max() <= 0.9 and found.high.min() == 1


def test_inputs_rank_sources_that_share_no_items(rng):
    truth, sources = rng.integers(3, size=4000), np.arange(4000) % 4
    votes = Votes.of(np.arange(4000), sources, flip(rng, truth, sources * 0.15))
    found = infer_classes(votes, probabilities=inputs(rng, truth, 2.5))
    assert (np.diff(found.rate) > 0).all()
    assert found.rate == pytest.approx(true_rates(votes, truth), abs=0.04)


def test_a_crowd_that_errs_together_does_not_overrule_a_trusted_source(rng):
    truth = rng.integers(2, size=1000)
    found = infer_classes(panel(truth, *with_hard_items(rng, truth)), trusted=np.arange(8) == 0)
    assert (found.label == truth).all() and not found.doubted
    assert found.confidence.min() == 0.99 and not found.is_gold.any()


def test_a_bad_trusted_source_is_doubted(rng):
    truth = rng.integers(3, size=600)
    votes = panel(*(flip(rng, truth, rate) for rate in (0.4, 0.05, 0.05, 0.05)))
    found = infer_classes(votes, trusted=np.arange(4) == 0)
    assert found.doubted == [0]
    assert found.rate == pytest.approx(true_rates(votes, truth), abs=0.02)


@pytest.mark.parametrize("classes", [13, 10_000])
def test_many_classes(rng, classes):
    truth, items = rng.integers(classes, size=3000), np.arange(3000).repeat(4)
    sources = (rng.integers(40, size=3000)[:, None] + [0, 1, 3, 7]).ravel() % 40
    votes = Votes.of(items, sources, flip(rng, truth[items], sources / 80, classes))
    found = infer_classes(votes, classes)
    assert found.belief.shape[1] <= 5
    assert np.abs(found.rate - true_rates(votes, truth)).mean() < 0.01
    assert found.confidence.mean() == pytest.approx((found.label == truth).mean(), abs=0.015)


def test_inputs_can_name_one_of_many_classes_that_nobody_voted_for(rng):
    truth = rng.integers(50, size=2000)
    columns = np.array([flip(rng, truth, 0.5, 50) for _ in range(3)])
    found = infer_classes(panel(*columns), probabilities=inputs(rng, truth, 5, 50))
    assert (found.label == truth)[(columns != truth).all(axis=0)].mean() > 0.9


def test_one_stray_label_changes_nothing(rng):
    truth = rng.integers(3, size=400)
    columns = np.array([flip(rng, truth, rate) for rate in (0.05, 0.05, 0.4)])
    before = infer_classes(panel(*columns)).rate
    columns[0, 0] = 3
    assert infer_classes(panel(*columns)).rate == pytest.approx(before, abs=0.01)


def test_ratings_show_offset_scale_and_noise(rng):
    truth = rng.normal(50, 10, 500)
    clean = [truth + rng.normal(0, 2, 500) for _ in range(6)]
    sentinel = np.where(rng.random(500) < 0.2, -999, clean[5])
    votes = panel(
        *clean[:3], clean[3] + 15, clean[4] * 0.5, sentinel, truth + rng.normal(0, 2, 500)
    )
    found = infer_ratings(votes)
    assert np.sqrt(np.mean((found.label - truth) ** 2)) < 1.1
    assert found.offset[3] + 50 * found.slope[3] == pytest.approx(65, abs=0.5)
    assert found.slope[4] == pytest.approx(0.5, abs=0.03)
    rates = votes.by_source(np.abs(votes.labels - truth[votes.items]) > found.tolerance)
    assert found.rate == pytest.approx(rates, abs=0.03) and found.rate[3:5].min() > 0.95
    assert (found.chance_wrong[2500:3000][sentinel == -999] > 0.99).all()


def test_wild_ratings_from_every_source_barely_move_the_values(rng):
    truth = rng.normal(50, 10, 500)
    ratings = np.where(rng.random((5, 500)) < 0.02, -999, truth + rng.normal(0, 2, (5, 500)))
    found = infer_ratings(panel(*ratings))
    assert np.abs(found.label - truth).max() < 5 and found.tolerance < 7
    assert (found.chance_wrong[ratings.ravel() == -999] > 0.99).all()


def test_gold_corrects_a_bias_that_all_raters_share(rng):
    truth = rng.normal(0, 10, 300)
    votes = panel(*(0.5 * truth + 5 + rng.normal(0, 1, 300) for _ in range(4)))
    found = infer_ratings(votes, gold=np.where(np.arange(300) < 40, truth, np.nan))
    assert (found.label[:40] == truth[:40]).all() and (found.confidence[:40] == 1).all()
    assert np.sqrt(np.mean((found.label - truth) ** 2)) < 1.5


def test_predictions_sharpen_ratings_only_if_they_are_of_use(rng):
    truth = rng.normal(0, 10, 1000)
    votes = panel(*(truth + rng.normal(0, 8, 1000) for _ in range(3)))
    options = None, rng.normal(0, 10, 1000), truth + rng.normal(0, 3, 1000)
    alone, useless, useful = (
        np.std(infer_ratings(votes, predictions=p).label - truth) for p in options
    )
    assert useless == pytest.approx(alone, rel=0.02) and useful < 0.7 * alone


@pytest.mark.parametrize("infer", [infer_classes, infer_ratings])
@pytest.mark.parametrize("columns", [[[0]], [[1, 1], [1, 1]], [[0, 1, 0]], [[0], [1]]])
def test_tiny_panels_give_numbers(infer, columns):
    found = infer(panel(*columns))
    assert (found.low <= found.rate).all() and (found.rate <= found.high).all()
    assert np.isfinite(found.label).all() and np.isfinite(found.confidence).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gold": [0]}, "for each of 2 items"),
        ({"gold": [0.5, 1]}, "whole numbers"),
        ({"classes": 2, "gold": [0, 2]}, "from 0 to 1"),
        ({"probabilities": [[0.5, 0.5]]}, "2 rows"),
        ({"probabilities": [[0.5, 0.5], [np.nan, 1]]}, "from 0 to 1"),
        ({"trusted": [0]}, "True or False"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        infer_classes(panel([0, 1], [0, 1]), **options)


def test_items_must_be_numbered_without_gaps():
    with pytest.raises(InputError, match="items must be numbered"):
        Votes.of([0, 2, 2], [0, 0, 1], [0, 1, 1])
