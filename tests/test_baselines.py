"""Robust rules, losses and attacks on cases that can be worked by hand; Flower's strategies."""

import math

import numpy as np
import pytest
import torch
from conftest import assert_same_models, final_models

import lapfed
from lapfed import clients
from lapfed.contract.fixtures import Normalised
from lapfed.losses import CrossEntropy, Gce, Sce
from lapfed.strategies import FedNoRo, fednoro
from lapfed.training.measures import loss_and_gradient


def stock(name, **settings):
    return {"name": f"flwr.serverapp.strategy:{name}", **settings}


def test_fednoro_screens_and_weighs():
    losses = np.array([[0.1, 0.2], [0.2, np.nan], [0.15, 0.3], [2.0, 2.5], [2.2, 2.0]])
    noisy = fednoro.find_noisy(losses)
    assert list(noisy) == [False, False, False, True, True]
    models = np.array([[0, 0], [1, 0], [0, 0], [3, 0], [1, 4]])
    assert fednoro.closeness(models, noisy) == pytest.approx(np.exp([0, 0, 0, -0.5, -1]))


def test_fednoro_objective():
    payload = {
        "log_prior": np.log([0.25, 0.75]),
        "distil": 0.5,
        "teacher": torch.tensor([[0.5, 0.5]]),
    }
    site = lapfed.Site(0, 0, None, 2, None, payload, {})
    batch = lapfed.Minibatch(0, np.array([0]), torch.zeros(1, 2), torch.tensor([0]))
    divergence = 0.5 * math.log(0.5 / 0.25) + 0.5 * math.log(0.5 / 0.75)
    assert FedNoRo().objective(site, batch).item() == pytest.approx((math.log(4) + divergence) / 2)


def test_fednoro_finds_random_labels(run):
    results = run(strategies=["fednoro"], training__epochs=10)
    assert list(results.sources["flagged"]) == list(results.sources["corrupted"])


def test_a_warm_up_that_outlasts_fednoro_is_refused(run):
    assert "outlast" in run(strategies=[{"name": "fednoro", "warm_up": 3}]).failures["error"].item()


@pytest.mark.parametrize(
    ("loss", "formula", "at_a_quarter"),
    [
        (CrossEntropy(), lambda p: -p.log(), math.log(4)),
        (Gce(q=0.5), lambda p: (1 - p**0.5) / 0.5, 1.0),
        (Sce(log_zero=-4), lambda p: -0.1 * p.log() + 4 * (1 - p), 0.1 * math.log(4) + 3),
        (Sce(alpha=0), lambda p: math.log(1e4) * (1 - p), 0.75 * 9.21034),
    ],
)
def test_losses_and_their_gradients(loss, formula, at_a_quarter):
    outputs = torch.tensor([[[0.0, 1], [0, -2], [0, 3], [0, 0]]], requires_grad=True)
    labels = torch.tensor([[2, 1]])
    values, gradient = loss_and_gradient(loss, outputs.detach(), labels)
    formula(outputs.softmax(1).gather(1, labels[:, None])).sum().backward()
    assert values[0, 0].item() == pytest.approx(at_a_quarter)
    torch.testing.assert_close(gradient, outputs.grad)


def test_any_strategy_takes_a_loss(run):
    entries = [
        {"name": s, "label": s + k, "loss": k} for s in ("lap", "arfl") for k in ("gce", "sce")
    ]
    assert (
        len({m.tobytes() for m in final_models(run(strategies=["lap", "arfl", *entries])).values()})
        == 6
    )


def test_attacks():
    honest = np.array([[0.0, 1], [4, 1]])
    attack, own = lapfed.Attack(honest, 1, 10, np.random.default_rng(0)), np.array([1.0, -2])
    assert clients.SignFlip(sources=1, scale=2).update(own, attack) == pytest.approx([-2, 4])
    assert clients.Ipm(sources=1, epsilon=0.5).update(own, attack) == pytest.approx([-1, -0.5])
    assert clients.Alie(sources=1).update(own, attack) == pytest.approx([2 + 1.5 * 2, 1])
    noise = clients.UpdateNoise(sources=1, sd=3).update(np.zeros(10_000), attack)
    assert noise.std() == pytest.approx(3, abs=0.1)


def scenario(**corruption):
    return [{"name": "noisy", "corruptions": [corruption]}]


def test_one_attacker_can_cancel_four_honest_updates(run):
    shared = {"strategies": ["fedavg"], "data__train_fraction": 0.8}  # five sources of 230 rows
    cancelled = run(scenarios=scenario(name="ipm", sources=1, epsilon=4), **shared)
    assert_same_models(cancelled, run(training__lr=1e-12, **shared), 1e-5)
    assert cancelled.sources["corrupted"].sum() == 1


def test_sources_that_always_drop_out_are_as_good_as_left_out(run):
    absent = run(strategies=["fedavg"], scenarios=scenario(name="dropout", sources=[1, 3]))
    assert_same_models(absent, run(strategies=[{"name": "fed-oracle", "label": "fedavg"}]), 1e-6)
    assert not absent.sources["corrupted"].any()


def test_a_round_that_everyone_misses_changes_nothing(run):
    strategies = ["arfl", "median", "fltrust", "fednoro", stock("FedAdam")]
    nobody = run(strategies=strategies, scenarios=scenario(name="dropout", sources=5))
    assert nobody.failures.empty
    assert nobody.rounds["accuracy"].nunique() == 1


def test_the_shipped_attacks_break_fedavg_but_not_the_defences(tmp_path):
    few = {"seeds": [0], "strategies": ["fedavg", "median", "fltrust"], "training.epochs": 25}
    results = lapfed.run(
        "attacks", tmp_path, overrides=few, engine="local", report=False, progress=False
    )
    table = results.summary()["mean"].unstack()
    assert table.loc[["sign-flip", "update-noise", "ipm", "alie-loud"], "fedavg"].max() < 0.7
    assert table[["median", "fltrust"]].min().min() > 0.8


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
