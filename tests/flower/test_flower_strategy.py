"""Flower's strategies as members of a comparison."""

import numpy as np
import pytest
from conftest import final_models
from helpers import stock

from lapfed.contract.fixtures import Normalised


@pytest.mark.parametrize("model", ["mlp", Normalised()])
def test_flowers_fedavg_is_ours(run, model):
    shared = {"model": model, "partition__name": "unequal", "training__optimizer": "sgd"}
    theirs, ours = (
        run(strategies=[s], **shared) for s in (stock("FedAvg", label="fedavg"), "fedavg")
    )
    for name, value in ours.record("noisy", "fedavg", 0)["model"].items():
        if value.dtype.kind == "f":
            assert theirs.record("noisy", "fedavg", 0)["model"][name] == pytest.approx(
                value, abs=1e-5
            )
    assert theirs.runs["fingerprint"].item() == ours.runs["fingerprint"].item()


@pytest.mark.slow
def test_flowers_server_optimisers_leave_batch_norm_sound(run):
    names = [
        "FedAdam",
        "FedYogi",
        "FedAdagrad",
        "FedAvgM",
        "FedMedian",
        "Krum",
        "Bulyan",
        "QFedAvg",
    ]
    settings = {
        "FedAdam": {"eta": 1.0},
        "QFedAvg": {"client_learning_rate": 0.01},
        "FedAvgM": {"server_momentum": 0.9},
    }
    results = run(strategies=[stock(n, **settings.get(n, {})) for n in names], model=Normalised())
    assert results.failures.empty
    for name in names:
        model = results.record("noisy", name, 0)["model"]
        assert model["2.num_batches_tracked"] == 3 * 7
        assert model["2.running_var"].min() > 0


def test_fedprox_pulls_sources_towards_the_global_model(run):
    def travelled(mu):
        [model] = final_models(run(strategies=[stock("FedProx", proximal_mu=mu)])).values()
        return np.linalg.norm(model - start)

    [start] = final_models(run(training__lr=1e-12)).values()
    assert travelled(10.0) < travelled(0.0) / 2


def test_a_flower_strategys_arguments_can_be_swept(run):
    runs = run(strategies=[stock("FedAdam")], sweep={"FedAdam.eta": [0.01, 0.1]}).runs
    assert runs["accuracy"].nunique() == 2


def test_a_flower_strategy_that_waits_for_more_nodes_fails_rather_than_hangs(run, monkeypatch):
    monkeypatch.setattr("flwr.serverapp.strategy.strategy_utils.sleep", lambda seconds: None)
    assert (
        "waits for more"
        in run(strategies=[stock("FedAvg", min_train_nodes=9)]).failures["error"].item()
    )
