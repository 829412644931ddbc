"""labels.csv and review.csv, gold labels, and the user's own probabilities."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from audit_helpers import ANIMALS, bad, flip, of, table, votes
from conftest import command
from scipy.special import softmax

import lapfed
from lapfed import InputError

audit = partial(lapfed.audit, model="linear")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def crowd(rng):
    truth = rng.integers(3, size=600)
    return votes(**{s: ANIMALS[flip(rng, truth, 0.25)] for s in "abc"}), ANIMALS[truth]


def test_each_item_gets_a_label_with_a_calibrated_confidence(rng):
    gaps = []
    for _ in range(10):
        truth = rng.integers(3, size=600)
        found = audit(votes(**{s: flip(rng, truth, 0.25) for s in "abc"}), item="item")
        is_right = found.labels["label"] == truth
        gaps.append(found.labels["confidence"].mean() - is_right.mean())
        assert is_right.mean() > max(0.8, is_right[found.review["item"][:60]].mean() + 0.15)
    assert abs(np.mean(gaps)) < 0.03
    assert found.labels["item"].tolist() == sorted(found.review["item"]) == list(range(600))
    assert found.review["label"].isna().all()


def test_without_items_each_row_gets_one(rng):
    frame, truth = table(rng, signal=3)
    frame.loc[0, "label"] = None
    labels = audit(frame).labels
    is_right = labels["label"] == truth[1:]
    assert labels["row"].tolist() == list(range(2, 801))
    assert is_right.mean() > 0.97 > (frame["label"] == truth).mean() + 0.05
    assert labels["confidence"].mean() == pytest.approx(is_right.mean(), abs=0.04)


def test_a_filled_in_review_works_in_place_and_is_never_lost(crowd, tmp_path):
    cast, truth = crowd
    cast["item"] = "-0" + cast["item"].astype(str) + "x"  # which a spreadsheet would run
    cast.to_csv(data := tmp_path / "votes.csv", index=False)
    out, file = tmp_path / "out", tmp_path / "out/review.csv"
    wrong = [(audit(data, item="item", out=out).labels["label"] != truth).sum()]
    for done in (60, 120):
        review = pd.read_csv(file, dtype=str)
        review.loc[:59, "label"] = truth[review["item"][:60].str[2:-1].astype(int)]
        review.to_csv(file, index=False)
        filled = file.read_bytes()
        ran = command("audit", data, "--item", "item", "--gold", file, "--out", out)
        assert ran.returncode == 0, ran.stderr
        assert filled in [path.read_bytes() for path in out.glob("earlier/*/review.csv")]
        assert pd.read_csv(file)["label"].notna().tolist() == [False] * (600 - done) + [True] * done
        wrong.append((pd.read_csv(out / "labels.csv")["label"] != truth).sum())
    assert wrong[2] < wrong[1] < 0.7 * wrong[0]
    with pytest.raises(InputError, match="overwrite its input"):
        audit(data, item="item", gold=out / "labels.csv", out=out)


def test_a_review_finds_rows_that_name_no_item(crowd, tmp_path):
    cast = crowd[0].assign(item=crowd[0]["item"].mask(crowd[0].index % 50 == 0))
    audit(cast, item="item").review.assign(label="dog").to_csv(tmp_path / "gold.csv", index=False)
    assert (audit(cast, item="item", gold=tmp_path / "gold.csv").labels["label"] == "dog").all()


def test_a_column_for_each_annotator_gives_the_same_audit(crowd):
    cast, truth = crowd
    wide = cast.pivot(index="item", columns="source", values="label").reset_index(drop=True)
    p = pd.DataFrame(0.2 + 0.4 * (np.roll(truth, 1)[:, None] == ANIMALS), columns=ANIMALS)
    gold = pd.DataFrame({"row": range(1, 51), "label": truth[:50]})
    found = audit(wide, annotators="a,b,c", gold=gold, probabilities=p)
    long = audit(
        cast, item="item", gold=pd.Series(truth[:50]), probabilities=p.reset_index(names="item")
    )
    pd.testing.assert_frame_equal(found.sources, long.sources)
    assert found.labels["label"].equals(long.labels["label"])
    assert all(wide[s.source][s.row - 1] == s.label for s in found.suspects.itertuples())


def test_gold_is_never_overruled(rng):
    frame, truth = table(rng)
    against = (truth[:8] + 1) % 3
    found = audit(frame, gold=pd.DataFrame({"row": range(1, 9), "label": against}))
    assert found.labels["label"][:8].tolist() == against.tolist()
    assert (found.labels["confidence"][:8] == 1).all()
    ratings = votes(**{name: truth + rng.normal(size=800) for name in "abc"})
    assert audit(ratings, item="item", gold={5: 99.5}).labels["label"][5] == 99.5


@pytest.mark.parametrize("columns", [[], ["x5"]])
def test_gold_alone_measures_sources_that_share_no_item(rng, columns):
    frame, truth = table(rng, 1600)
    gold = pd.DataFrame({"row": range(1, 241), "label": truth[:240]})
    found = audit(frame[["source", "label", *columns]], gold=gold)
    assert bad(found) == ["s3"] and of(found, "s0")["high"] < 0.25
    assert of(found, "s3")["low"] < 4 * np.mean(frame["label"] != truth) < of(found, "s3")["high"]
    assert (found.labels["label"] == truth).mean() >= (frame["label"] == truth).mean()


def test_gold_shows_a_mistake_that_every_source_makes(rng):
    frame, truth = table(rng)
    gold = pd.DataFrame({"row": range(1, 161), "label": truth[:160]})
    found = audit(frame.assign(label=np.array([1, 0, 2])[truth]), gold=gold)
    assert len(bad(found)) == 4 and (found.labels["label"] == truth).mean() > 0.95
    assert (found.predict(frame)["prediction"] == truth).mean() > 0.95
    cast = votes(**{name: flip(rng, np.array([1, 0, 2])[truth], 0.1) for name in "abc"})
    found = audit(cast, item="item", gold=pd.Series(truth[:80]))
    assert len(bad(found)) == 3 and (found.labels["label"] == truth).mean() > 0.9


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        ({"item": [1], "label": ["dgo"]}, "unknown gold label 'dgo'. Did you mean 'dog'"),
        ({"item": [1, 1], "label": ["dog", "Cat"]}, "item 1 has two different gold labels"),
        ({"item": ["x"], "label": ["dog"]}, "no item of the gold labels is in the data"),
        ({"item": [1], "truth": ["dog"]}, "need the columns item and label"),
    ],
)
def test_bad_gold(crowd, gold, message):
    with pytest.raises(InputError, match=message):
        audit(crowd[0], item="item", gold=pd.DataFrame(gold))


def test_probabilities_in_any_usual_form(rng, tmp_path):
    frame, truth = table(rng, signal=3)
    p = pd.DataFrame(softmax(3 * frame.to_numpy()[:, :3].astype(float), axis=1), columns=ANIMALS)
    frame = frame[["source"]].assign(label=ANIMALS[frame["label"]])
    frame.loc[3, "label"] = None
    p.add_prefix("p_").assign(row=p.index + 1)[::-1].to_csv(tmp_path / "p.csv", index=False)
    np.save(tmp_path / "p.npy", p[sorted(ANIMALS)])
    first, *rest = (
        audit(frame, probabilities=g) for g in (p, tmp_path / "p.csv", tmp_path / "p.npy")
    )
    assert bad(first) == ["s3"] and first.predictor is None
    assert (first.labels["label"] == ANIMALS[np.delete(truth, 3)]).mean() > 0.97
    for other in rest:
        pd.testing.assert_frame_equal(other.sources, first.sources)
    for wrong, message in (
        (p[:9], "have 9 rows"),
        (2 * p, "add up to 1"),
        (p[["cat"]], "each class"),
    ):
        with pytest.raises(InputError, match=message):
            audit(frame, probabilities=wrong)


def test_probabilities_by_item_improve_the_labels(rng, crowd):
    cast, truth = crowd
    p = softmax(2 * (2 * (truth[:, None] == ANIMALS) + rng.normal(size=(600, 3))), axis=1)
    given = pd.DataFrame(p, columns=ANIMALS).assign(item=range(600))[::-1]
    assert (audit(cast, item="item", probabilities=given).labels["label"] == truth).mean() > 0.92


def test_votes_alone_import_nothing_slow_and_leave_no_stale_model(rng, crowd, tmp_path):
    frame, _ = table(rng, 200)
    expected = audit(frame, out=tmp_path).predict(frame)
    assert json.loads((tmp_path / "audit.json").read_text())["lapfed_format"] == 2
    assert (expected["prediction"] == frame["label"]).mean() > 0.8
    pd.testing.assert_frame_equal(lapfed.predict(tmp_path, frame), expected)
    crowd[0].to_csv(tmp_path / "votes.csv", index=False)
    script = """
import sys
from lapfed.cli.app import app
app(["audit", "votes.csv", "--item", "item", "--out", "."], standalone_mode=False)
assert not {"torch", "sklearn", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("earlier/*/model.safetensors"))) == 1
    with pytest.raises(InputError, match="trains no model"):
        lapfed.predict(tmp_path, frame)
