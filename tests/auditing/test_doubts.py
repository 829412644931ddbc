"""Mistakes that sources share, and gold labels or probabilities that do not fit the data."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from audit_helpers import ANIMALS, bad, flip, of, table, votes
from scipy.special import softmax

import lapfed
from lapfed import InputError

audit = partial(lapfed.audit, model="linear")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def crowd(rng):
    truth = rng.integers(3, size=200)
    return votes(**{s: ANIMALS[flip(rng, truth, 0.1)] for s in "abc"}), pd.Series(ANIMALS[truth])


def outvoted(rng, seen_as, others="abc"):
    truth = rng.integers(3, size=600)
    rest = {name: flip(rng, np.array(seen_as)[truth], 0.03) for name in others}
    return votes(**rest, expert=flip(rng, truth, 0.03)), pd.Series(truth)


@pytest.mark.parametrize("others", ["abc", "abcdefg"])
@pytest.mark.parametrize("seen_as", [[0, 1, 1], [0, 2, 1]])
def test_the_top_of_the_review_or_trust_settles_a_systematic_dissent(rng, seen_as, others):
    cast, truth = outvoted(rng, seen_as, others)
    first = audit(cast, item="item")
    if seen_as == [0, 1, 1]:
        assert not bad(first) and first.labels["confidence"][truth == 2].median() < 0.6
    for known in ({"gold": truth[first.review["item"][:30]]}, {"trusted": "expert"}):
        found = audit(cast, item="item", **known)
        assert bad(found) == list(others) and (found.labels["label"] == truth).mean() > 0.93


@pytest.mark.parametrize(("shares", "slips"), [([0.45, 0.42, 0.13], 0.03), (None, 0.1)])
def test_a_missed_class_may_be_rare_or_amid_noise(rng, shares, slips):
    truth = rng.choice(3, 900, p=shares)
    rest = {name: np.where(truth == 2, 1, flip(rng, truth, slips)) for name in "abc"}
    cast = votes(**rest, expert=flip(rng, truth, slips))
    first = audit(cast, item="item")
    assert not bad(first) and (first.labels["label"] == truth)[truth < 2].mean() > 0.95
    assert bad(audit(cast, item="item", trusted="expert")) == list("abc")


def test_gold_can_also_side_with_the_many(rng):
    truth = rng.integers(2, size=600)
    odd = np.where((truth == 1) & (rng.random(600) < 0.6), 2, truth)
    cast = votes(**{name: flip(rng, truth, 0.03, 2) for name in "abc"}, odd=odd)
    gold = pd.Series(truth)[audit(cast, item="item").review["item"][:20]]
    assert bad(audit(cast, item="item", gold=gold)) == ["odd"]


def test_a_trusted_rater_decides_against_a_shared_offset(rng):
    truth = rng.normal(50, 10, 300)
    cast = votes(**{name: truth + 15 + rng.normal(size=300) for name in "abc"}, expert=truth)
    assert bad(audit(cast, item="item", trusted="expert")) == list("abc")


def test_gold_measures_unanimous_mistakes(rng):
    truth = rng.integers(2, size=1000)
    seen = flip(rng, truth, 0.2, 2)
    cast = votes(**{name: flip(rng, seen, 0.02, 2) for name in "abc"})
    found = audit(cast, item="item", gold=pd.Series(truth[:200]))
    assert found.sources["error_rate"].between(0.16, 0.27).all()
    assert found.sources["low"].min() > 0.1 and found.sources["high"].max() < 0.35


def test_a_review_of_other_rows_is_refused(rng):
    frame, truth = table(rng, 200)
    review = audit(frame).review
    review["label"] = truth[review["row"] - 1]
    for changed in (frame[1:], frame.assign(label=np.roll(frame["label"], 4))):
        with pytest.raises(InputError, match="made for other rows"):
            audit(changed, gold=review)
    assert not bad(audit(frame.assign(label=truth), gold=review))


def test_gold_finds_ids_that_lost_their_zeros(crowd):
    cast, truth = crowd
    found = audit(cast.assign(item=cast["item"].map("{:03}".format)), item="item", gold=truth)
    assert found.review["label"].notna().all()


def test_gold_may_add_a_class_but_not_a_shrug(rng, crowd):
    assert audit(crowd[0], item="item", gold={7: "owl"}).labels["label"][7] == "owl"
    with pytest.raises(InputError, match=r"row 2 of the gold labels.*Leave the label empty"):
        audit(crowd[0], item="item", gold={6: "cat", 7: "Not sure"})
    frame, truth = table(rng)
    for p in (None, softmax(frame.to_numpy()[:, :3].astype(float), axis=1)):
        found = audit(frame, gold={1: 7, 2: truth[1]}, probabilities=p)
        assert found.labels["label"][0] == 7 and bad(found) == ["s3"]


def test_unused_answers_are_pointed_out(crowd, tmp_path):
    review = audit(crowd[0], item="item", out=tmp_path).review
    review.assign(label="cat").to_csv(tmp_path / "review.csv", index=False)
    with pytest.warns(UserWarning, match="earlier"):
        assert "200 filled-in labels" in audit(crowd[0], item="item", out=tmp_path).notes[-1]


def test_probabilities_that_cannot_be_right_are_not_used(rng):
    frame, _ = table(rng)
    p = softmax(frame.to_numpy()[:, :3].astype(float), axis=1)
    for wrong in (rng.permutation(p), p[:, [2, 0, 1]], np.eye(3)[frame["label"]]):
        found = audit(frame, probabilities=wrong)
        assert "were not used" in found.notes[0] and bad(found) == ["s3"]
    with pytest.raises(InputError, match="no better than chance"):
        audit(frame[["source", "label"]], probabilities=p[:, [2, 0, 1]])


def test_tiny_sources_and_a_pair_are_not_blamed(rng):
    truth = rng.integers(3, size=300)
    cast = votes(a=truth, b=flip(rng, truth, 0.15))
    pair = audit(cast, item="item")
    assert not bad(pair) and len(pair.unclear) == 2
    assert pair.sources["high"].max() == pytest.approx(
        np.mean(cast["label"][300:] != truth), abs=1e-3
    )
    more = votes(c=flip(rng, truth, 0.05), tiny=(truth[:6] + 1) % 3)
    found = audit(pd.concat([cast, more]), item="item")
    assert found.sources.iloc[-1][["source", "verdict"]].tolist() == ["tiny", "too-few-rows"]
    assert of(found, "tiny")["error_rate"] > 0.5 and found.suspects["chance_wrong"].max() <= 1


def test_ratings_get_a_spread_that_allows_for_shared_error(rng):
    truth = rng.normal(50, 10, 300)
    seen = truth + rng.normal(0, 2, 300)
    labels = audit(votes(**{s: seen + rng.normal(0, 2, 300) for s in "abcde"}), item="item").labels
    assert labels["confidence"].max() < 0.99
    assert np.mean((labels["label"] - truth).abs() < 2 * labels["spread"]) > 0.9


def test_hints(rng, crowd):
    cast, quality = crowd[0], rng.uniform(1, 5, 200)
    stars = votes(**{s: rng.normal(quality, 0.5).round().clip(1, 5) for s in "abc"})
    for frame, item, hint in (
        (cast.assign(x=rng.normal(size=600)), None, "pass --item item"),
        (pd.concat([cast, cast]), "item", "exported twice"),
        (stars, "item", "--task regression"),
    ):
        assert any(hint in note for note in audit(frame, item=item).notes)
    assert not audit(cast, item="item").notes
    with pytest.raises(InputError, match="No item was labelled by two"):
        audit(cast.assign(item=range(600)), item="item")
