"""Trackers get every curve once, and cannot harm a run. All of them write to local files here."""

import sys
import threading
from collections import defaultdict
from typing import ClassVar

import pytest

from lapfed import InputError
from lapfed.trackers import feed, services


@pytest.fixture
def received(monkeypatch):
    """By run's name, what a stand-in for TensorBoard was given."""
    received = defaultdict(list)

    class StandIn:
        module: ClassVar = "json"

        def __init__(self, library, folder, experiment, run):
            self.given = received[run["name"]]

        def log(self, round, scores):
            self.given.append((round, scores["accuracy"]))

        def close(self, finished):
            self.given.append(finished)

    monkeypatch.setitem(services.SERVICES, "tensorboard", StandIn)
    return received


def test_each_curve_is_sent_once_and_only_if_asked(run, tmp_path, received):
    run(out=tmp_path)
    assert not received
    for _ in range(2):
        results = run(out=tmp_path, seeds=[0, 1], trackers=["tensorboard"])
    assert received == {
        f"noisy / standard / seed {seed}": [*zip(own["round"], own["accuracy"], strict=True), True]
        for seed, own in results.rounds.groupby("seed")
    }


@pytest.mark.parametrize("fault", ["ZeroDivisionError", "does not answer"])
def test_a_tracker_that_fails_loses_no_run(run, tmp_path, received, monkeypatch, fault):
    def log(*_):
        if fault == "does not answer":
            threading.Event().wait()
        raise ZeroDivisionError

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match=fault):
        patch.setattr(feed, "PATIENCE_SECONDS", 0.2 if fault == "does not answer" else 60)
        patch.setattr(services.SERVICES["tensorboard"], "log", log)
        assert run(out=tmp_path, trackers=["tensorboard"]).failures.empty
    run(out=tmp_path, trackers=["tensorboard"])
    assert len(received["noisy / standard / seed 0"]) == 4


def test_a_tracker_that_is_not_installed_is_refused_before_training(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match=r"lapfed\[wandb\]"):
        run(out=tmp_path / "out", trackers=["wandb"])
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_tensorboard_reads_the_curves(run):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    results = run(trackers=["tensorboard"], scenarios=[{"name": "../../up"}])
    [file] = (results.folder / "tensorboard").rglob("events.*")
    events = reader.EventAccumulator(str(file)).Reload().Scalars("auroc")
    assert [event.step for event in events] == [1, 2, 3]
    assert [event.value for event in events] == pytest.approx(results.rounds["auroc"].tolist())


@pytest.mark.slow
def test_mlflow_reads_the_curves(run, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    mlflow = pytest.importorskip("mlflow")
    results = run(trackers=["mlflow"], tune={"training.lr": [0.01]})
    client = mlflow.MlflowClient((results.folder / "mlruns").as_uri())
    [stored] = client.search_runs([client.get_experiment_by_name("experiment").experiment_id])
    assert (stored.info.status, stored.data.params["training.lr"]) == ("FINISHED", "0.01")
    history = client.get_metric_history(stored.info.run_id, "accuracy")
    assert [point.value for point in history] == results.rounds["accuracy"].tolist()


@pytest.mark.slow
def test_wandb_stores_the_curves_offline(run, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb = pytest.importorskip("wandb")
    results = run(trackers=["wandb"], strategies=["standard", "oracle"])
    wandb.teardown()
    logs = [path.read_bytes() for path in results.folder.glob("wandb/offline-run-*/*.wandb")]
    assert len(logs) == 2
    for strategy, rounds in results.rounds.groupby("strategy"):
        [log] = [log for log in logs if f"noisy / {strategy} / seed 0".encode() in log]
        assert all(repr(score).encode() in log for score in rounds["auroc"])
