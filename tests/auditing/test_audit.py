import html

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, command, real_data

import lapfed
from lapfed import InputError
from lapfed.utils import output_folder

NAMES = np.array(["007", "7", "NA", "São Paulo", "<script>x</script>", "=1+1"])
CLASSES = np.array(["coat", "shirt", "T-shirt"])


def world(rows=2400, sources=6, seed=0):
    """Three classes, each told by a column; two more columns are noise."""
    rng = np.random.default_rng(seed)
    truth, x = rng.integers(3, size=rows), rng.normal(size=(rows, 5))
    x[np.arange(rows), truth] += 3
    frame = pd.DataFrame(x.round(3), columns=list("abcde"))
    frame = frame.assign(source=np.arange(rows) % sources, label=truth)
    return frame, truth, rng


def by_source(audit, column="verdict"):
    return audit.sources.set_index("source")[column].sort_index().to_dict()


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """Through the command line: one source confuses two classes, one is careless, one is blind."""
    frame, truth, rng = world()
    source, draw = frame["source"], rng.random(len(frame))
    frame.loc[(source == 4) & (truth == 1) & (draw < 0.6), "label"] = 2
    frame.loc[(source == 5) & (draw < 0.6), "label"] = rng.integers(3, size=len(frame))[
        (source == 5) & (draw < 0.6)
    ]
    frame.loc[source == 3, "a"] = 0
    wrong = pd.Series(frame["label"] != truth)
    frame = frame.assign(id=frame.index + 100, source=NAMES[source], label=CLASSES[frame["label"]])
    frame.loc[[0, 1], "label"], frame.loc[2, "source"] = "", ""
    folder = tmp_path_factory.mktemp("audit")
    frame.to_csv(folder / "data.csv", index=False)
    before = (folder / "data.csv").read_bytes()
    done = command("audit", folder / "data.csv", "--out", folder / "out")
    assert done.returncode == 0, done.stderr
    assert (folder / "data.csv").read_bytes() == before
    return folder, done.stdout, wrong.groupby(NAMES[source]).mean(), truth


def test_verdicts_rates_and_reasons(audited):
    folder, printed, rates, _ = audited
    sources = pd.read_csv(folder / "out/sources.csv", dtype={"source": str}, keep_default_na=False)
    assert list(sources) == ["source", "rows", "verdict", "error_rate", "low", "high", "reason"]
    assert list(sources["source"][:3]) == ["'=1+1", NAMES[4], "São Paulo"]
    assert set(sources["source"][3:]) == {"007", "7", "NA"}
    assert list(sources["verdict"]) == ["bad-labels"] * 2 + ["different-inputs"] + ["ok"] * 3
    truth = rates[sources["source"].str.lstrip("'")].to_numpy()
    assert sources["error_rate"].to_numpy() == pytest.approx(truth, abs=0.03)
    assert ((sources["low"] - 0.01 <= truth) & (truth <= sources["high"] + 0.01)).all()
    assert sources["reason"][1].startswith("labels shirt as T-shirt in ")
    assert sources["reason"][2].startswith("a is 0 in every row")
    page = (folder / "out/report.html").read_text()
    assert "<script" not in page and html.escape(NAMES[4]) in page
    for said in (
        "Left out 2 rows with no label",
        "1 row with no source",
        "row id: id",
        "--trusted",
    ):
        assert said in printed and said in page


def test_suspects_are_mostly_wrong_and_their_suggestions_right(audited):
    folder, _, rates, truth = audited
    suspects = pd.read_csv(folder / "out/suspects.csv")
    assert (suspects["id"] == suspects["row"] + 99).all()
    assert (suspects["suggested"] == CLASSES[truth[suspects["row"] - 1]]).mean() > 0.85
    assert len(suspects) > 0.8 * rates.sum() * 400


def test_predict_keeps_the_order_and_counts_what_it_cannot_use(audited, tmp_path):
    new, truth, _ = world(300, seed=1)
    new = new[list("edcba")].astype({"e": object})
    new.loc[0, "e"] = "broken"
    new.to_csv(tmp_path / "new.csv", index=False)
    done = command("predict", audited[0] / "out", tmp_path / "new.csv", "--out", tmp_path / "p.csv")
    assert "note: In e, a value such as 'broken' is not a number" in done.stderr
    assert (pd.read_csv(tmp_path / "p.csv")["prediction"] == CLASSES[truth]).mean() > 0.93
    with pytest.raises(InputError, match="unknown column 'a'"):
        lapfed.predict(audited[0] / "out", new.drop(columns="a"))
    with pytest.raises(InputError, match="overwrite their input"):
        lapfed.predict(audited[0] / "out", tmp_path / "new.csv", tmp_path / "new.csv")
    with pytest.raises(InputError, match="something other than predictions"):
        lapfed.predict(audited[0] / "out", new, tmp_path / "new.csv")


def test_a_stored_audit_still_predicts():
    new, truth, _ = world(100, seed=2)
    predicted = lapfed.predict(ROOT / "tests/data/audit-format-1", new)["prediction"]
    assert (predicted == truth).mean() > 0.9


def test_a_folder_loses_nothing(tmp_path):
    frame = world(300)[0]
    (tmp_path / "sources.csv").write_text("mine")
    with pytest.raises(InputError, match="not lapfed's to overwrite"):
        lapfed.audit(frame, out=tmp_path)
    out = tmp_path / "out"
    for _ in range(2):
        lapfed.audit(frame, out=out)
    assert not (out / "earlier").exists()
    (out / "suspects.csv").write_text("checked by hand")
    with pytest.warns(UserWarning, match="files are kept in"):
        lapfed.audit(frame, out=out)
    assert [p.read_text() for p in out.glob("earlier/*/suspects.csv")] == ["checked by hand"]
    with pytest.raises(InputError, match="overwrite its input"):
        lapfed.audit(out / "suspects.csv", out=out)
    with (
        output_folder.locked(out, "audit.json", ()),
        pytest.raises(InputError, match="another lapfed"),
    ):
        lapfed.audit(frame, out=out)
    (out / "model.safetensors").write_bytes(b"\x80\x04cos\nsystem\n.")
    with pytest.raises(InputError, match="damaged"):
        lapfed.predict(out, frame)


def test_another_class_mix_or_a_small_size_is_no_fault():
    frame, truth, _ = world(3000)
    frame["source"] = np.where(frame.index % 20 == 0, frame.index % 3, truth)
    frame.loc[:4, "source"] = 9
    audit = lapfed.audit(frame)
    assert by_source(audit) == {"0": "ok", "1": "ok", "2": "ok", "9": "too-few-rows"}
    assert audit.headline == "No source looks bad. Too few rows to judge: 9."
    assert audit.suspects.empty and list(audit.comparison.index) == ["pool"]


def test_a_trusted_source_overrules_a_majority_that_shares_one_mistake():
    frame, truth, _ = world()
    frame["label"] = np.where(frame["source"] < 4, np.array([1, 0, 2])[truth], truth)
    audit = lapfed.audit(frame, trusted=5)
    assert list(by_source(audit).values()) == ["bad-labels"] * 4 + ["ok"] * 2
    scores = audit.comparison["accuracy"]
    assert scores["repair"] > 0.93 and scores["pool"] < 0.6 and scores.is_monotonic_decreasing
    assert (audit.predict(frame)["prediction"] == truth).mean() > 0.93


def test_with_two_classes_a_base_rate_is_no_fault_but_missed_cases_are():
    rng = np.random.default_rng(0)
    x, source = rng.normal(size=(9000, 3)), np.arange(9000) % 6
    y = 2.5 * x[:, 0] + rng.logistic(size=9000) > np.array([0, 0, 0, 0, 2, 4])[source]
    y &= (source != 0) | (rng.random(9000) < 0.5)
    audit = lapfed.audit({"x": x, "label": y, "source": source})
    assert list(by_source(audit).values()) == ["bad-labels"] + ["ok"] * 5
    assert by_source(audit, "reason")["0"].startswith("labels True as False in ")


def test_two_sources_share_the_blame_unless_the_inputs_side_with_one():
    frame, truth, rng = world(900, sources=2)
    first = frame["source"] == 0
    swapped = lapfed.audit(frame.assign(label=np.where(first, np.array([1, 0, 2])[truth], truth)))
    assert swapped.sources["reason"].str.startswith("the two sources disagree").all()
    assert swapped.suspects.empty and not swapped.sources["low"].any()
    careless = np.where(first & (rng.random(900) < 0.5), rng.permutation(truth), truth)
    assert by_source(lapfed.audit(frame.assign(label=careless))) == {"0": "bad-labels", "1": "ok"}


def test_what_cannot_be_checked_is_not_cleared():
    frame, truth, rng = world(900)
    assert "could not be checked" in lapfed.audit(frame, ignore=list("abc")).headline
    careless = frame.assign(label=np.where(frame.index % 12, truth, rng.permutation(truth)))
    assert lapfed.audit(careless, trusted=0).headline == "Trusted, yet looks bad: 0."
    with pytest.raises(InputError, match="only 0 uses the labels '3', '4' and '5'"):
        lapfed.audit(frame.assign(label=truth + 3 * (frame["source"] == 0)))


def test_mildly_noisy_inputs_are_not_taken_for_wrong_labels():
    frame, _, rng = world(6000)
    frame[list("abcde")] += rng.normal(size=(6000, 5)) * (frame[["source"]] == 0).to_numpy()
    assert list(by_source(lapfed.audit(frame)).values()) == ["different-inputs"] + ["ok"] * 5


@pytest.mark.parametrize("shift", [3, 60])
def test_a_shifted_column_does_not_hide_bad_labels(shift):
    frame, truth, rng = world()
    frame.loc[frame["source"] < 2, "e"] += shift
    frame["label"] = np.where(frame["source"] == 0, rng.permutation(truth), truth)
    verdicts = by_source(lapfed.audit(frame))
    assert list(verdicts.values()) == ["bad-labels", "different-inputs"] + ["ok"] * 4


@pytest.mark.parametrize("columns", [list("abcde"), []])
def test_repeated_items_give_whole_error_rates(columns):
    frame, truth, rng = world(600)
    item, source = np.tile(np.arange(600), 4), np.repeat(np.arange(4), 600)
    is_wrong = rng.random(2400) < np.array([0.08, 0.08, 0.08, 0.35])[source]
    label = (truth[item] + is_wrong * rng.integers(1, 3, 2400)) % 3
    votes = frame.loc[item, columns].assign(item=item, source=source, label=label)
    audit = lapfed.audit(votes, item="item")
    assert list(by_source(audit).values()) == ["ok", "ok", "ok", "bad-labels"]
    rates = list(by_source(audit, "error_rate").values())
    assert rates == pytest.approx(is_wrong.reshape(4, -1).mean(axis=1), abs=0.02)
    assert is_wrong[audit.suspects.index].mean() > 0.9


def test_regression():
    frame, _, rng = world()
    truth = 50 + 4 * frame["a"] - 2 * frame["d"]
    y, source = truth + rng.normal(size=len(truth)), frame["source"]
    y = y.mask(source == 0, 2.2 * y).mask(source == 1, y + 8)
    y = y.mask((source == 2) & (rng.random(len(y)) < 0.4), rng.permutation(truth))
    audit = lapfed.audit(frame.assign(label=y))
    assert list(by_source(audit).values()) == ["bad-labels"] * 3 + ["ok"] * 3
    reasons = by_source(audit, "reason")
    assert "another scale: about 2.2" in reasons["0"] and "above what is expected" in reasons["1"]
    assert by_source(audit, "error_rate")["2"] == pytest.approx(0.4, abs=0.07)
    assert (audit.predict(frame)["prediction"] - truth).std() < 0.7


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.slow
def test_images(channels):
    rng = np.random.default_rng(0)
    truth, source = rng.integers(2, size=400), np.arange(400) % 4
    x = rng.integers(60, size=(400, 18, 18, channels)).astype(np.uint8)
    x[truth == 1, :9] += 80
    x[source == 0] += rng.integers(110, size=x[source == 0].shape, dtype=np.uint8)
    label = np.where(source == 1, 1 - truth, truth)
    audit = lapfed.audit({"x": x, "label": label, "source": source})
    assert list(by_source(audit).values()) == ["different-inputs", "bad-labels", "ok", "ok"]
    assert "graininess" in by_source(audit, "reason")["0"]
    assert "pretrained" not in audit.recommendation and audit.images
    assert audit.predictor.network.name == ("conv" if channels == 3 else "mlp")
    assert (audit.predict(x)["prediction"] == truth)[source > 0].all()


def test_a_network_that_is_weak_on_photographs_advises_pretrained_features():
    rng = np.random.default_rng(0)
    x = rng.integers(256, size=(60, 18, 18, 3)).astype(np.uint8)
    audit = lapfed.audit({"x": x, "label": rng.integers(3, size=60), "source": np.arange(60) % 3})
    assert "--model pretrained" in audit.recommendation


def test_heart_disease():
    audit = lapfed.audit(real_data("heart-disease.csv"), "dataset", "HeartDisease")
    assert "bad-labels" not in by_source(audit).values()
    reasons = by_source(audit, "reason")
    assert reasons["Switzerland"].startswith("chol is 0 in every row")
    assert "ca (99%), thal (90%) and slope (65%) are often missing" in reasons["Hungary"]
    assert by_source(audit)["Cleveland"] == "ok"


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"source": "x"}, {}, "only one source"),
        ({}, {"trusted": ["77"]}, "unknown source '77'"),
        ({}, {"label": "source"}, "must be different columns"),
        ({}, {"ignore": list("abcde")}, "no column is left"),
        ({}, {"model": "conv"}, "needs images"),
        ({}, {"task": "guess"}, "unknown task"),
        ({"label": lambda rows: "note " + rows["a"].astype(str)}, {}, "too few of each"),
        ({"source": lambda rows: rows.index}, {}, "the limit is 5,000"),
        ({"sex": lambda rows: rows["a"] > 0}, {"item": "sex"}, "only 2 values"),
    ],
)
def test_bad_input(change, options, message):
    with pytest.raises(InputError, match=message):
        lapfed.audit(world(5001)[0].assign(**change), **options)
