"""The results folder, and runs that fail."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, SMALL, assert_same_models
from filelock import FileLock

import lapfed
from lapfed.experiment.expand import expand
from lapfed.experiment.load import load_experiment
from lapfed.experiment.report_settings import Report
from lapfed.experiment.run_key import RunKeys
from lapfed.experiment.validate import load_data
from lapfed.harness.planner import CPU, plan


class Raises(lapfed.Corruption):
    name = "raises"

    def labels(self, y, source):
        raise ZeroDivisionError("on purpose")


class Overflows(lapfed.Corruption):
    name = "overflows"

    def inputs(self, x, source):
        return np.full_like(x, 3e38)


def stamps(results):
    return {file.name: file.stat().st_mtime_ns for file in (results.folder / "runs").iterdir()}


def test_tables_have_the_promised_rows_and_columns(run):
    results = run(seeds=[0, 1], strategies=["oracle", {"name": "arfl", "label": "mine"}])
    runs, sources, rounds = (
        pd.read_csv(results.folder / f"{n}.csv") for n in ("results", "sources", "rounds")
    )
    assert (
        " ".join(runs.columns[:8])
        == "scenario strategy seed status accuracy validation_accuracy fingerprint seconds"
    )
    assert (
        " ".join(sources.columns[:8])
        == "scenario strategy seed source rows corrupted weight flagged"
    )
    assert list(runs["strategy"]) == ["oracle", "oracle", "mine", "mine"]
    assert list(rounds.query("round == 3")["accuracy"]) == list(runs["accuracy"])
    assert list(sources["weight"][:5]) == [1, 0, 1, 0, 1]
    assert list(sources["label_error_rate"][:2]) == pytest.approx([0, 0.9], abs=0.06)
    assert results.record("noisy", "mine", 1)["weights"].shape == (3, 5)
    assert results.summary().loc[("noisy", "mine"), "sd"] == pytest.approx(
        runs["accuracy"][2:].std()
    )


@pytest.mark.parametrize(
    ("corruption", "message"),
    [
        (
            "raises",
            r"round 1, source 0 raised ZeroDivisionError: on purpose \(.*results.py, line \d+\)",
        ),
        ("overflows", "diverged in epoch 0"),
    ],
)
def test_a_failing_run_fails_loudly_and_spares_its_stack(run, corruption, message):
    strategies = ["lap", "arfl"]
    bad = {"name": "bad", "corruptions": [{"name": corruption, "sources": 5}]}
    results = run(strategies=["standard", "fedavg"], scenarios=[bad, {"name": "clean"}])
    assert list(results.runs["status"]) == ["failed", "failed", "ok", "ok"]
    assert results.failures["error"].str.contains(message).all()
    assert list(results.summary()["runs"]) == [0, 0, 1, 1]
    beside = run(strategies=strategies, scenarios=[bad, {"name": "clean"}])
    assert_same_models(run(strategies=strategies, scenarios=[{"name": "clean"}]), beside, 1e-4)


def test_only_new_or_damaged_runs_are_trained(run):
    first = run(strategies=["standard", "fedavg"])
    (kept, before), (damaged, _) = stamps(first).items()
    (first.folder / "runs" / damaged).write_bytes(b"damaged")
    again = run(strategies=["standard", "fedavg", "lap"], out=first.folder)
    assert (len(stamps(again)), stamps(again)[kept]) == (3, before)
    assert again.failures.empty
    assert not (first.folder / "earlier").exists()


def test_a_changed_setting_trains_anew_and_keeps_the_earlier_results(run):
    first = run()
    accuracy = first.runs["accuracy"].item()
    assert run(out=first.folder, training__lr=0.001).runs["accuracy"].item() != accuracy
    [earlier] = (first.folder / "earlier").iterdir()
    assert lapfed.Results(earlier).runs["accuracy"].item() == accuracy


@pytest.mark.parametrize("name", ["results.csv", "experiment.json"])
def test_a_users_file_is_never_overwritten(run, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(lapfed.InputError, match=name):
        run(out=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_second_command_on_a_folder_is_refused(run, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(lapfed.InputError, match="another lapfed"):
        run(out=tmp_path)


def test_formulas_stay_text_in_spreadsheets(run):
    results = run(scenarios=[{"name": "=1+1"}])
    assert pd.read_csv(results.folder / "sources.csv")["scenario"][0] == "'=1+1"
    assert results.runs["scenario"].item() == "=1+1"


def test_the_published_figures_are_read_once(run, tmp_path, monkeypatch):
    def read_then_delete(report):
        cells = read(report)
        path.unlink()
        return cells

    path, read = tmp_path / "published.csv", Report.read_published
    path.write_text("scenario,strategy,mean,sd,runs\nnoisy,standard,90,1,3")
    monkeypatch.setattr(Report, "read_published", read_then_delete)
    assert run(report__published=path).published["mean"].item() == 90


def test_a_later_format_is_refused(run):
    path = run().folder / "experiment.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"lapfed_format": 99}))
    with pytest.raises(lapfed.InputError, match="upgrade lapfed"):
        lapfed.Results(path.parent)


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_each_format_opens_whole(folder):
    results = lapfed.Results(ROOT / "tests/data" / folder)
    for name, table in {
        "results": results.runs,
        "sources": results.sources,
        "rounds": results.rounds,
    }.items():
        stored = pd.read_csv(results.folder / f"{name}.csv").drop(columns="error", errors="ignore")
        pd.testing.assert_frame_equal(table[stored.columns], stored, check_dtype=False)
    assert results.record("noisy", "lap", 0)["model"]["1.weight"].shape == (10, 64)
    assert results.examples[0]["corruption"] == "random-label"


def test_an_oracle_fails_only_under_the_corruption_that_raises(run):
    scenarios = [
        {"name": c, "corruptions": [{"name": c, "sources": 2}]} for c in ("raises", "blur")
    ]
    assert list(run(strategies=["oracle"], scenarios=scenarios).runs["status"]) == ["failed", "ok"]


def test_identical_work_is_planned_once():
    runs = expand(load_experiment("demo", {"seeds": [0], "strategies": ["standard", "oracle"]}))
    datasets = load_data(runs)
    [stack] = plan(dict(zip("abcdef", runs, strict=True)), RunKeys(datasets), datasets, CPU, cpus=2)
    assert [list(member) for member in stack.members] == [["a", "b"], ["c"], ["e"], ["d", "f"]]


def test_tables_that_the_user_edited_are_kept(tmp_path):
    def again(**overrides):
        lapfed.run(SMALL, tmp_path, overrides=overrides, engine="local", progress=False)

    again()
    again(seeds=[0, 1])
    assert not (tmp_path / "earlier").exists()
    edited = "table.tex", "results.csv", "figures/learning-curves.png"
    for name in edited:
        (tmp_path / name).write_text("mine")
    again(seeds=[0, 1])
    for name in edited:
        assert [path.read_text() for path in tmp_path.glob(f"earlier/*/{name}")] == ["mine"]
        assert (tmp_path / name).read_bytes() != b"mine"


def test_the_summary_scores_each_scenario_by_its_own_task(run):
    results = run(
        scenarios=[
            {"name": "classes"},
            {"name": "values", "data": {"name": "diabetes", "trusted": 0}},
        ]
    )
    expected = [results.runs["accuracy"][0], results.runs["r2"][1]]
    assert list(results.summary()["mean"]) == expected
