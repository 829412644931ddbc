"""What can go wrong overnight, in one process. test_engines.py does it on Ray and Flower."""

import resource
import signal
import subprocess
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
from conftest import BIN, ROOT, assert_same_models, command, final_models

import lapfed
from lapfed import InputError
from lapfed.plugins import loading

PLUGINS = [str(ROOT / "tests/travelling_plugins.py")]
POOLED = ["standard", "oracle", "lap", "lap-mixed", "discrepancy", "repair"]
FEDERATED = "fedavg arfl fed-discrepancy fed-repair median krum geometric-median fltrust".split()
FEDERATED += [{"name": "fednoro", "warm_up": 1}, "flwr.serverapp.strategy:FedAdam"]


def faulty(run, strategies, corruption, **overrides):
    scenarios = [{"name": "bad", "corruptions": [corruption | {"sources": [2]}]}]
    return run(plugins=PLUGINS, strategies=strategies, scenarios=scenarios, **overrides)


@pytest.mark.parametrize("start", [0, 2])
def test_rows_with_nan_are_left_out_by_every_strategy(run, start):
    results = faulty(run, POOLED + FEDERATED, {"name": "spoilt", "start": start})
    assert results.failures.empty
    assert all(np.isfinite(model).all() for model in final_models(results).values())
    assert set(map(tuple, results.lapses[["source", "round"]].to_numpy())) == {
        (2, round) for round in range(start + 1, 4)
    }
    flagged = results.sources.query("flagged")
    assert (flagged["source"] == 2).sum() == len(results.runs)
    assert flagged.query("source != 2 and strategy in ('lap', 'arfl', 'repair', 'fedavg')").empty
    models = final_models(results)
    assert np.allclose(models["bad", "standard", 0], models["bad", "oracle", 0], atol=1e-4)


@pytest.mark.parametrize(
    ("how", "sent"),
    [("nan", "with NaN"), ("inf", "or infinity"), ("short", "of shape"), ("none", "no update")],
)
def test_an_unusable_update_counts_as_an_absence(run, how, sent):
    timing = {"start": 1, "stop": 2}
    results = faulty(run, FEDERATED, {"name": "garbled", "how": how} | timing)
    assert results.failures.empty and results.lapses["sent"].str.contains(sent).all()
    assert results.lapses[["source", "round"]].to_numpy().tolist() == [[2, 2]] * len(FEDERATED)
    assert_same_models(results, faulty(run, FEDERATED, {"name": "dropout"} | timing), 1e-3)


class Huge(lapfed.Corruption):
    name = "huge"

    def inputs(self, x, source):
        return np.full_like(x, 3e38)


def test_a_source_whose_training_overflows_is_left_out(run):
    strategies = ["fedavg", "arfl", "fed-repair", "fed-oracle"]
    results = faulty(run, strategies, {"name": "huge"}, training__keep_optimizer=True)
    assert results.failures.empty and set(results.lapses["source"]) == {2}
    assert set(results.sources.query("flagged")["source"]) == {2}
    models = final_models(results)
    assert np.allclose(models["bad", "fedavg", 0], models["bad", "fed-oracle", 0], atol=1e-3)


def test_check_refuses_a_plugin_that_sends_nan():
    loading.load(PLUGINS[0])
    garbled = loading.registered()["corruption"]["garbled"]
    assert "sent an update with NaN" in lapfed.check(garbled)[0].problem


QUICK = ["seeds=[0, 1]", "training.epochs=12", "resources.checkpoint_seconds=0"]
QUICK = ["run", "demo", "--engine=local", *(f"--set={change}" for change in QUICK)]


@pytest.mark.slow
def test_kills_and_a_full_disk_lose_nothing(tmp_path):
    assert command(*QUICK, "--out", tmp_path / "unbroken").returncode == 0
    out = tmp_path / "out"

    def checkpoints():
        files = set(out.glob(".unfinished/*.safetensors")) - {out / ".unfinished/plan.safetensors"}
        with suppress(FileNotFoundError):  # its stack has just finished
            return {(file, file.stat().st_mtime_ns) for file in files}
        return set()

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    full = command(*QUICK, "--out", out, preexec_fn=fill_disk)
    assert full.returncode == 1 and "the same command" in full.stderr
    assert not list(out.rglob("*.partial"))
    for wanted in (1, 3, 5):
        seen = checkpoints()
        wanted += len(seen)
        with subprocess.Popen([BIN / "lapfed", *QUICK, "--out", out]) as process:
            while len(seen) < wanted and process.poll() is None:
                time.sleep(0.005)
                seen |= checkpoints()
            process.send_signal(signal.SIGKILL)
        assert process.returncode == -signal.SIGKILL
        assert (lapfed.Results(out).runs["status"] != "ok").any()
    assert command(*QUICK, "--out", out).returncode == 0
    unbroken, resumed = lapfed.Results(tmp_path / "unbroken"), lapfed.Results(out)
    assert_same_models(unbroken, resumed)
    assert resumed.sources.equals(unbroken.sources)


def test_a_changed_data_file_is_never_stale(run, tmp_path):
    x, accuracies = np.random.default_rng(0).normal(size=(400, 2)), []
    for label in (x[:, 0] > 0, np.arange(400) % 7 < 3):
        pd.DataFrame(x).assign(label=label).to_csv(tmp_path / "a.csv", index=False)
        data = {"name": "own", "path": tmp_path / "a.csv", "trusted": 0}
        results = run(data=data, scenarios=[{"name": "s"}], out=tmp_path / "out")
        accuracies.append(results.runs["accuracy"].item())
    assert accuracies[0] > 0.85 > accuracies[1]


class Wide(lapfed.Data):
    name = "wide"
    classes: int

    def load(self):
        x, y = np.zeros((200_000, 1), np.float32), np.arange(200_000) % self.classes
        return lapfed.Dataset(x, y, x, y)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"partition__sources": 100_001}, "100000"),
        ({"seeds": list(range(100_001))}, "100,?000"),
        ({"data": Wide(classes=10_001)}, "the limit is 10,000"),
        ({"model__hidden": [10**6, 10**6]}, "weights would take about .* GB of memory"),
        ({"data": Wide(classes=9999), "strategies": ["repair"], "partition__sources": 9999}, "GB"),
        (
            {"data": Wide(classes=2), "strategies": ["median"], "partition__sources": 100_000}
            | {"model__hidden": [3000, 3000]},
            "with its sources' models",
        ),
    ],
)
def test_what_is_too_large_is_refused(run, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        run(**overrides)
    assert not list(tmp_path.iterdir())


class Weighed(lapfed.Federated):
    name = "weighed"

    def init(self, federation):
        return lapfed.State(np.ones(len(federation.sizes)))

    def source_columns(self, state):
        return {"bytes": state.weights}

    def begin_epoch(self, state, epoch):
        state.weights[:] = psutil.Process().memory_info().rss


@pytest.mark.slow
def test_memory_stays_level_over_rounds_and_runs(run):
    """To keep one model from each round, or from each run, would take four times the margin."""
    settings = {"strategies": [Weighed()], "training__batch_size": 300, "partition__sources": 4}
    settings |= {"model__hidden": [700, 700]}
    model_bytes = 4 * 700 * 700
    by_round = run(**settings, training__epochs=40).record("noisy", "weighed", 0)["weights"][:, 0]
    by_run = run(**settings, training__epochs=1, seeds=list(range(40))).sources["bytes"][::4]
    for used in (by_round, by_run.to_numpy()):
        assert used[-5:].min() - used[5:10].min() < 30 / 4 * model_bytes
