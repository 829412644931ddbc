"""Stacked runs against the same runs written as ordinary PyTorch."""

import copy

import numpy as np
import pytest
import torch
from conftest import SMALL, assert_same_models, final_models
from torch import nn
from torch.nn.functional import cross_entropy

import lapfed
from lapfed.data.corrupt import Sources
from lapfed.experiment.expand import expand
from lapfed.experiment.load import load_experiment
from lapfed.harness.planner import WIDE
from lapfed.strategies import LAPOptimizer
from lapfed.strategies.arfl import arfl_weights
from lapfed.training.architecture import Architecture
from lapfed.training.batches import SourceBatcher, zip_batches
from lapfed.training.dense_network import DenseNetwork, DenseShape
from lapfed.training.device import Device
from lapfed.training.gradients import loss_and_gradient
from lapfed.training.losses import CrossEntropy
from lapfed.training.network import as_vector

LAP = {"history": 3, "depression_strength": 20.0}
SCENARIOS = [
    {"name": "labels", "corruptions": [{"name": "random-label", "sources": [1, 3]}]},
    {"name": "inputs", "corruptions": [{"name": "added-noise", "sources": [0], "stop": 2}]},
]


def batches(run, sources, source, epoch):
    rows = sources.rows(run.conditions, source, epoch)
    x, y = torch.tensor(rows.x), torch.tensor(rows.y)
    return list(zip(x.split(32), y.split(32), strict=True))


def pooled_loop(run, sources, model, make_optimizer):
    optimizer = make_optimizer(model.parameters())
    lap = LAPOptimizer(optimizer, **LAP)
    for epoch in range(3):
        queues = [batches(run, sources, source, epoch) for source in range(5)]
        for turn in range(max(map(len, queues))):
            for source, queue in enumerate(queues):
                skipped = run.label == "oracle" and run.conditions.acting_on(source, epoch)
                if turn < len(queue) and not skipped:
                    optimizer.zero_grad()
                    loss = cross_entropy(model(queue[turn][0]), queue[turn][1])
                    loss.backward()
                    lap.step(loss, source) if run.label == "lap" else optimizer.step()
    if (run.label, run.scenario) == ("lap", "labels"):
        assert min(lap.weights.values()) < 0.99


def federated_loop(run, sources, model, make_optimizer):
    sizes = np.array([len(rows) for rows in sources.split(run.conditions).sources])
    weights = sizes / sizes.sum()
    clients = [copy.deepcopy(model) for _ in sizes]
    optimizers = [make_optimizer(client.parameters()) for client in clients]
    for epoch in range(3):
        for source, client in enumerate(clients):
            client.load_state_dict(model.state_dict())
            kept = run.training.keep_optimizer
            optimizer = optimizers[source] if kept else make_optimizer(client.parameters())
            for x, y in batches(run, sources, source, epoch):
                optimizer.zero_grad()
                cross_entropy(client(x), y).backward()
                optimizer.step()
        states = list(zip(weights, [client.state_dict() for client in clients], strict=True))
        model.load_state_dict({k: sum(w * s[k] for w, s in states) for k in model.state_dict()})
        if run.label == "arfl":
            held = [sources.rows(run.conditions, source, epoch) for source in range(5)]
            losses = [
                cross_entropy(model(torch.tensor(r.x)), torch.tensor(r.y)).item() for r in held
            ]
            weights = arfl_weights(np.array(losses), sizes, sizes.sum())


@pytest.mark.parametrize(
    ("model", "optimizer", "kind", "keep"),
    [
        ("mlp", {"name": "adam"}, torch.optim.Adam, False),
        ("paper-mlp", {"name": "adamw"}, torch.optim.AdamW, True),
        ("mlp", {"name": "sgd", "momentum": 0.9, "weight_decay": 0.01}, torch.optim.SGD, True),
        ("mlp", {"name": "adamax"}, torch.optim.Adamax, True),
    ],
)
def test_stacked_runs_agree_with_plain_loops(tmp_path, model, optimizer, kind, keep):
    overrides = {
        "strategies": ["standard", "oracle", {"name": "lap", **LAP}, "fedavg", "arfl"],
        "scenarios": SCENARIOS,
        "partition": {"name": "unequal", "sources": 5, "ratio": 3},
        "model": {"name": model, "dropout": 0.0},
        "training.shuffle": False,
        "training.optimizer": optimizer,
        "training.keep_optimizer": keep,
    }
    results = lapfed.run(
        SMALL, tmp_path, overrides=overrides, engine="local", report=False, progress=False
    )
    stacked = final_models(results)
    options = {key: value for key, value in optimizer.items() if key != "name"}
    for run in expand(load_experiment(SMALL, overrides)):
        dataset = run.conditions.data.load()
        module = Architecture.of(run.model, run.training, dataset.shape, dataset.classes).module(
            run.seed
        )
        loop = federated_loop if run.is_federated else pooled_loop
        loop(run, Sources(dataset), module, lambda weights: kind(weights, lr=0.01, **options))
        name = run.scenario, run.label, run.seed
        np.testing.assert_allclose(stacked[name], as_vector(module), atol=2e-4, err_msg=str(name))
        predicted = module(torch.tensor(dataset.x_test)).argmax(1).numpy()
        accuracy = results.record(*name)["metrics"]["accuracy"]
        assert accuracy == pytest.approx((predicted == dataset.y_test).mean(), abs=0.003)


def test_written_out_gradients_are_autograds_with_dropout_and_wide_products():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(400, 32), nn.ReLU(), nn.Dropout(0.25), nn.Linear(32, 4))
    x, y = torch.randn(100, 400), torch.randint(4, (100,))
    rows = lapfed.Dataset(x.numpy(), y.numpy(), x.numpy(), y.numpy()).test
    network = DenseNetwork(DenseShape.of(module, input_axes=1), 1, Device("cpu"))
    network.load(as_vector(module)[None])

    def step():
        view = SourceBatcher(0, slice(0, 1), [rows])
        return next(zip_batches([view.batches(network.device, 100, np.random.default_rng(0))], 1))

    _, gradient = loss_and_gradient(CrossEntropy(), network.forward(step(), training=True), y[None])
    [ours] = network.backward(gradient / 100)
    mask = network._dropout_masks(step())[0][0].T
    cross_entropy(module[3](module[:2](x) * mask), y).backward()

    assert (mask == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert mask.max() == pytest.approx(4 / 3)
    expected = torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
    torch.testing.assert_close(torch.cat([part.flatten() for part in ours]), expected)


@pytest.mark.parametrize(
    "strategy", ["lap", "oracle", "arfl", "fed-oracle", "fed-discrepancy", "median"]
)
def test_a_run_does_not_depend_on_its_stack(run, strategy):
    others = ["standard", "trusted-only", "fedavg", "geometric-median"]
    shared = {"training__participation": 0.6, "training__keep_optimizer": True}
    alone = run(strategies=[strategy], scenarios=SCENARIOS[1:], **shared)
    assert_same_models(
        alone, run(strategies=[*others, strategy], scenarios=SCENARIOS, **shared), 1e-4
    )


def test_stacking_across_seeds_changes_only_rounding(run, monkeypatch):
    settings = {
        "seeds": [0, 1, 2],
        "strategies": ["lap", "oracle", "lap-mixed", "discrepancy", "arfl", "fed-discrepancy"],
        "partition": {"name": "dirichlet", "sources": 5},
        "scenarios": SCENARIOS,
    }
    apart = run(**settings)
    monkeypatch.setattr("lapfed.engines.select.CPU", WIDE)
    together = run(**settings)
    assert together.runs["seconds"].nunique() == 3
    assert_same_models(apart, together, 1e-3)
    assert together.runs["validation_accuracy"].to_numpy() == pytest.approx(
        apart.runs["validation_accuracy"], abs=0.01
    )


def test_a_repeat_gives_the_same_bits_whatever_the_global_random_state(run):
    settings = {"strategies": ["lap", "arfl"], "scenarios": SCENARIOS}
    first = run(**settings)
    state = torch.manual_seed(123).get_state()
    assert_same_models(first, run(**settings))
    assert torch.equal(state, torch.get_rng_state())


def test_fingerprints_tell_conditions_apart_but_not_strategies(run):
    strategies = ["standard", "oracle", "lap-mixed", "fedavg", "fed-oracle"]
    same_victims = {"name": "other", "corruptions": [{"name": "class-remap", "sources": [1, 3]}]}
    runs = run(seeds=[0, 1], strategies=strategies, scenarios=[*SCENARIOS, same_victims]).runs
    assert set(runs.groupby(["scenario", "seed"])["fingerprint"].nunique()) == {1}
    assert runs["fingerprint"].nunique() == 6


def test_partial_participation_leaves_unsampled_losses_as_they_were(run):
    one_round = {"strategies": ["arfl"], "training__epochs": 1}
    initial = run(**one_round, training__lr=1e-12).sources["loss"]
    after = run(**one_round, training__participation=0.4).sources["loss"]
    assert (abs(after - initial) > 1e-5).sum() == 2


def test_shared_optimizers_carry_moments_between_sources(run):
    def model(**training):
        results = run(strategies=["fedavg"], training={"epochs": 1, "batch_size": 32} | training)
        return final_models(results)["noisy", "fedavg", 0]

    fresh = model()
    np.testing.assert_allclose(model(keep_optimizer=True, shared_optimizers=5), fresh, atol=1e-6)
    assert abs(model(keep_optimizer=True, shared_optimizers=2) - fresh).max() > 1e-4
