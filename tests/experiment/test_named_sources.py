"""Experiments on data that names its own sources and classes."""

import numpy as np
import pandas as pd
import pytest

import lapfed
from lapfed import report


def table(sources, classes, rows=600):
    rng = np.random.default_rng(0)
    y = rng.integers(len(classes), size=rows)
    frame = pd.DataFrame(np.eye(6)[y] * 5 + rng.normal(size=(rows, 6))).add_prefix("x")
    return frame.assign(source=np.resize(sources, rows), label=np.array(classes)[y])


@pytest.fixture
def corrupt(run):
    def corrupt(frame, **corruption):
        data = {"rows": frame, "source": "source"}
        return run(data=data, partition="by-source", scenarios__0__corruptions=[corruption])

    return corrupt


@pytest.mark.parametrize(
    ("names", "listed", "expected"),
    [
        (range(1, 13), [2, 3], ["2", "3"]),
        (["01", "02", "10"], [10, 1], ["01", "10"]),
        (["north", "east", "west"], ["west"], ["west"]),
        (["north", "east", "west"], [0], ["east"]),
    ],
)
def test_sources_are_listed_as_the_data_names_them(corrupt, names, listed, expected):
    results = corrupt(table(names, [0, 1]), name="random-label", sources=listed)
    assert list(results.sources.query("corrupted")["source"]) == expected


@pytest.mark.parametrize(("classes", "label"), [([1, 2, 10], 1), ([-1, 1], -1), (["a", "b"], "a")])
def test_classes_are_named_as_the_data_spells_them(corrupt, classes, label):
    frame = table(["one", "two"], classes)
    frame["label"] = frame["label"].where(frame.index % 5 == 0, label)
    results = corrupt(frame, name="label-bias", sources=["one"], label=label)
    assert 0 < results.sources["label_error_rate"].max() < 0.25


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sources": [0]}, "unknown source 0"),
        ({"sources": ["north"]}, "unknown source 'north'"),
        ({"sources": [1, "1"]}, "listed twice"),
        ({"sources": 1, "label": 0}, "unknown class 0"),
    ],
)
def test_a_name_that_the_data_lacks_is_refused(corrupt, settings, message):
    with pytest.raises(lapfed.InputError, match=message):
        corrupt(table([1, 2, 3], [1, 2]), name="label-bias", **settings)


def test_finding_bad_sources_is_not_held_against_a_strategy(run):
    frame = table(range(5), range(3), rows=3000)
    bad = frame["source"] > 2
    frame.loc[bad, "label"] = (frame["label"] + 1) % 3
    frame.loc[bad, "x5"] += 4
    results = run(
        data={"rows": frame, "source": "source"},
        partition="by-source",
        strategies=["standard", Skips()],
        scenarios=[{"name": "as it is"}],
        seeds=[0, 1, 2],
    )
    compared = report.comparison(results).loc["as it is"]
    assert compared["difference_high"]["skips"] < 0
    assert not compared["significant"].any()
    assert report.detection(results)["false_alarms"].isna().all()
    assert "the test labels of 3, 4 may be wrong" in report.write_report(results).read_text()


class Skips(lapfed.Pooled):
    name = "skips"

    def init(self, federation):
        return lapfed.State(np.array([1.0, 1, 1, 0, 0]))


def test_copies_of_training_rows_are_not_validation_rows(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 20)).repeat(4, axis=0)).add_prefix("x")
    frame["label"] = rng.integers(2, size=400).repeat(4)
    model = {"hidden": [128], "dropout": 0.0}
    results = run(data={"rows": frame}, model=model, training__epochs=20, scenarios=[{"name": "x"}])
    assert 0.35 < results.runs["validation_accuracy"].item() < 0.65
