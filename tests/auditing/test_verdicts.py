"""Data that could mislead an audit. Most use the linear model, which is quick."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from audit_helpers import ANIMALS, bad, flip, of, table, votes
from conftest import real_data

import lapfed
from lapfed.diagnosis import RepairState, SourceStatistics

audit = partial(lapfed.audit, model="linear")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_copies_of_one_source_do_not_outvote_the_others(rng):
    frame, truth = table(rng, 400, wrong=0)
    bot = flip(rng, truth, 0.3)
    cast = votes(h1=flip(rng, truth, 0.05), h2=flip(rng, truth, 0.05), bot=bot, c1=bot, c2=bot)
    found = audit(cast.join(frame.filter(like="x"), on="item"), item="item")
    assert bad(found) == ["bot", "c1", "c2"]
    assert of(found, "bot")["error_rate"] == pytest.approx(np.mean(bot != truth), abs=0.03)
    assert any(note.startswith("bot, c1 and c2 are copies") for note in found.notes)
    alone = audit(cast, item="item")
    assert bad(alone) == ["bot", "c1", "c2"] and "bot, c1 and c2" in alone.notes[0]


def test_rows_exported_twice_change_nothing(rng):
    truth = rng.integers(3, size=500)
    cast = votes(a=flip(rng, truth, 0.05), b=flip(rng, truth, 0.05), d=flip(rng, truth, 0.3))
    once = audit(cast, item="item")
    twice = audit(pd.concat([cast, cast.query("source == 'd'")]), item="item")
    assert bad(once) == bad(twice) == ["d"]
    for figure in ("error_rate", "low", "high"):
        assert of(twice, "d")[figure] == pytest.approx(of(once, "d")[figure], abs=0.003)


def test_two_camps_are_named_and_neither_is_cleared_or_blamed(rng):
    truth = rng.integers(3, size=400)
    views = {"a": truth, "b": np.array([1, 0, 2])[truth]}
    cast = votes(
        **{f"{c}{n}": flip(rng, views[c], 0.05) for c in "ab" for n in range(3 + (c == "a"))}
    )
    found = audit(cast, item="item")
    assert not bad(found) and len(found.unclear) == 7
    assert "looks bad" not in found.headline and found.notes[0].startswith("Two camps")
    gold = pd.Series(views["b"][:40])
    assert bad(audit(cast, item="item", gold=gold)) == ["a0", "a1", "a2", "a3"]


def test_two_sources_that_only_disagree_share_the_blame(rng):
    truth = rng.integers(3, size=300)
    found = audit(votes(a=truth, b=flip(rng, truth, 0.3)), item="item")
    assert found.sources["reason"].str.startswith("the two sources disagree on").all()
    assert not found.sources["low"].any() and found.suspects.empty


@pytest.mark.parametrize(("blur", "options"), [(0.01, {}), (0.4, {"group": "patient"})])
def test_a_patients_rows_do_not_give_each_other_away(rng, blur, options):
    x, site = rng.normal(size=(300, 20)), np.arange(300) % 4
    frame = pd.DataFrame(x.repeat(4, 0) + blur * rng.normal(size=(1200, 20))).add_prefix("x")
    frame = frame.assign(patient=[f"P{row // 4}" for row in range(1200)], source=site.repeat(4))
    coins = lapfed.audit(frame.assign(label=rng.integers(2, size=300).repeat(4)), **options)
    assert coins.comparison["accuracy"].max() < 0.6 and "could not be checked" in coins.headline
    assert any("--group" in note for note in coins.notes) == (not options)
    y = flip(rng, (x[:, 0] > 0).astype(int), 0.5 * (site == 3), 2)
    assert bad(audit(frame.assign(label=y.repeat(4)), **options)) == ["3"]


def test_a_stray_label_hides_nothing(rng):
    frame, truth = table(rng)
    rate = (frame["label"] != truth).mean() * 4
    frame["label"] = ANIMALS[frame["label"]]
    frame.loc[0, "label"] = "dgo"
    found = audit(frame)
    assert bad(found) == ["s3"] and of(found, "s3")["error_rate"] == pytest.approx(rate, abs=0.03)
    assert "'dgo' (1 row) may be a slip for 'dog'." in found.notes


@pytest.mark.parametrize("word", ["cats", "feline"])
def test_a_sources_own_word_for_a_class_is_named_and_mended(rng, word):
    frame, truth = table(rng, wrong=0)
    is_own = (frame["source"] == "s3") & (truth == 0)
    found = audit(frame.assign(label=np.where(is_own, word, ANIMALS[truth])))
    assert of(found, "s3")["reason"] == f"writes '{word}' where others write 'cat'"
    assert bad(found) == ["s3"] and len(found.suspects) == is_own.sum()
    assert (found.labels["label"] == ANIMALS[truth]).all()


def test_a_class_that_one_source_alone_holds_is_no_spelling(rng):
    frame, truth = table(rng, wrong=0, classes=4)
    frame["source"] = np.where(truth == 3, "s3", np.where(truth == 0, "s0", frame["source"]))
    found = audit(frame)
    assert not bad(found) and any("only s3 uses the label 3" in n.lower() for n in found.notes)


def test_noisier_inputs_do_not_hide_wrong_labels(rng):
    truth, source = rng.integers(3, size=2400), np.arange(2400) % 4
    x = (rng.normal(size=(3, 12)) * 1.5)[truth] + rng.normal(size=(2400, 12))
    x[source == 3] += 0.6 * rng.normal(size=(600, 12))
    assert not bad(audit({"x": x, "source": source, "label": truth}))
    found = audit({"x": x, "source": source, "label": flip(rng, truth, 0.5 * (source == 3))})
    assert bad(found) == ["3"] and of(found, "3")["error_rate"] == pytest.approx(0.5, abs=0.06)


def test_sources_that_lost_a_rare_outcome_are_found(rng):
    y, source = (rng.random(6000) < 0.03).astype(int), np.arange(6000) % 10
    x = rng.normal(size=(6000, 4)) + 2 * y[:, None]
    found = audit({"x": x, "source": source, "label": y * (source > 5)})
    assert bad(found) == list("012345")
    assert found.sources["error_rate"][:6].mean() == pytest.approx(y[source < 6].mean(), abs=0.007)


@pytest.mark.parametrize(
    ("code", "share", "senders"),
    [(-999, 0.04, "5"), (9999, 0.01, "5"), (0, 0.04, "5"), (-999, 0.2, "012")],
)
def test_a_sensors_error_code_is_found(rng, code, share, senders):
    x, source = rng.normal(size=(3000, 4)), np.arange(3000) % 6
    y = 20 + x @ [3, -2, 1, 0] + rng.normal(size=3000)
    is_code = np.isin(source, list(map(int, senders))) & (rng.random(3000) < share)
    found = audit({"x": x, "source": source, "label": np.where(is_code, code, y)})
    assert bad(found) == list(senders) and f"such as {code}" in of(found, senders[0])["reason"]
    assert sorted(found.suspects.index) == np.flatnonzero(is_code).tolist()
    assert found.comparison["r2"].max() > 0.9 and (found.labels["label"] - y).abs().max() < 4


def test_a_raters_error_code_is_found(rng):
    truth, is_code = rng.normal(50, 10, 300), rng.random(300) < 0.04
    ratings = {name: truth + rng.normal(size=300) for name in "abcd"}
    ratings["a"][is_code] = -999
    found = audit(votes(**ratings), item="item")
    assert bad(found) == ["a"] and "such as -999" in of(found, "a")["reason"]


def test_a_long_tail_is_no_error_code(rng):
    x, source = rng.normal(size=(6000, 3)), np.arange(6000) % 6
    y = np.exp(x[:, 0] + rng.normal(size=6000) + 0.5 * (source == 0))
    assert not bad(audit({"x": x, "source": source, "label": y}))


def test_ratings_are_judged_by_agreement(rng):
    truth = rng.normal(50, 10, 300)
    ratings = {name: truth + rng.normal(size=300) for name in "abcd"}
    cast = votes(**ratings, high=truth + 8, wild=truth + 7 * rng.normal(size=300))
    found = audit(cast, item="item")
    assert bad(found) == ["high", "wild"] and "above what" in of(found, "high")["reason"]
    assert (found.labels["label"] - truth).std() < 0.7


@pytest.mark.parametrize("wrong", [0.4, 0.8])
def test_a_careless_trusted_source_is_blamed_and_the_others_are_not(rng, wrong):
    frame, truth = table(rng, wrong=wrong)
    cast = votes(**{f"s{n}": flip(rng, truth, wrong if n == 3 else 0.05) for n in range(4)})
    for found in audit(frame, trusted="s3"), audit(cast, item="item", trusted="s3"):
        assert bad(found) == ["s3"] and found.headline == "Trusted, yet looks bad: s3."


def test_the_headline_says_when_all_blame_rests_on_trust(rng):
    frame, truth = table(rng)
    frame["label"] = np.where(frame["source"] == "s0", (truth + 1) % 3, truth)
    assert "blamed because you trust s0" in audit(frame, trusted="s0").headline


def test_the_headline_says_when_it_could_not_tell(rng):
    frame, _ = table(rng, 400)
    tiny = audit(frame.head(36).assign(source=np.arange(36) % 6))
    assert tiny.headline.startswith("The labels could not be checked")
    odd = frame["source"] == "s3"
    frame.loc[odd, [f"x{n}" for n in range(6)]] = 9 * rng.normal(size=(100, 6))
    found = audit(frame)
    assert found.unclear == ["s3"] and found.rate_text("s3") == "cannot tell"
    assert "No " not in found.headline and "Could not tell" in found.headline


def test_sentences_are_true_without_inputs(rng):
    truth = rng.integers(3, size=300)
    cast = votes(**{name: flip(rng, truth, 0.05) for name in "abc"}, d=rng.permutation(truth))
    found = audit(cast, item="item")
    assert bad(found) == ["d"] and "inputs" not in repr(found) and "model" not in repr(found)
    with pytest.raises(lapfed.InputError, match="trains no model"):
        found.predict(cast)


def test_a_columns_usual_gaps_say_where_they_were_counted():
    found = audit(real_data("heart-disease.csv"), "dataset", "HeartDisease")
    assert set(found.columns.query("column == 'ca'")["usually"]) == {"2% at Cleveland"}


def test_with_many_bad_sources_the_worst_come_first(rng):
    truth = rng.integers(3, size=400)
    good = {name: flip(rng, truth, 0.05) for name in "abcde"}
    sloppy = {"x": flip(rng, truth, 0.3), "y": flip(rng, truth, 0.4), "z": rng.permutation(truth)}
    found = audit(votes(**good, **sloppy), item="item")
    words = [word for word in found.advice.split() if word in ("drop", "retrain", *sloppy)]
    assert words == ["drop", "z", "retrain", "y", "x"]
    assert list(found.confusions) == ["z", "y", "x"]
    true = pd.crosstab(truth, sloppy["y"]).to_numpy()
    assert found.confusions["y"].to_numpy() == pytest.approx(true, abs=3)


def test_the_audit_and_repair_give_a_source_one_rate(rng):
    frame, truth = table(rng, 2000, signal=1.5)
    x, y = frame.filter(like="x").to_numpy()[:, :3], frame["label"].to_numpy()
    p = np.exp(1.5 * x) / np.exp(1.5 * x).sum(axis=1, keepdims=True)
    found = lapfed.audit(frame[["source", "label"]], probabilities=p)
    repairs = RepairState.blank(np.full(4, 500))
    statistics = {s: SourceStatistics.of(np.log(p[s::4]), y[s::4], x[s::4, :0]) for s in range(4)}
    repairs.review(statistics, set(), apart=False)
    assert of(found, "s3")["error_rate"] == pytest.approx(repairs.error_rate[3], abs=0.002)
    assert repairs.error_rate[3] == pytest.approx(4 * np.mean(y != truth), abs=0.07)
