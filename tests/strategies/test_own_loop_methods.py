"""FedProx, SCAFFOLD, co-teaching and CDR against their papers' algorithms in plain PyTorch."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from conftest import SMALL, final_models
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from lapfed.data.corrupt import Sources
from lapfed.experiment.expand import expand
from lapfed.experiment.load import load_experiment
from lapfed.training.architecture import Architecture
from lapfed.utils.rng import stream

LR, EPOCHS = 0.1, 3
SETTINGS = {
    "partition": {"name": "unequal", "sources": 5, "ratio": 3},
    "model.dropout": 0.0,
    "training": {
        "epochs": EPOCHS,
        "batch_size": 32,
        "lr": LR,
        "optimizer": "sgd",
        "shuffle": False,
    },
}


@pytest.fixture
def setting(run):
    """A strategy's final weights; and the architecture and rows for a loop to start from."""

    def setting(strategy):
        overrides = SETTINGS | {"strategies": [strategy]}
        [ours] = final_models(run(**overrides)).values()
        [only] = expand(load_experiment(SMALL, overrides))
        data = only.conditions.data.load()
        held = [Sources(data).rows(only.conditions, source, 0) for source in range(5)]
        architecture = Architecture.of(only.model, only.training, data.shape, data.classes)
        return ours, architecture, [(torch.tensor(r.x), torch.tensor(r.y)) for r in held]

    return setting


def batches(x, y):
    return list(zip(x.split(32), y.split(32), strict=True))


def vector(model):
    return parameters_to_vector(model.parameters())


def descend(model, loss, shift=0):
    gradient = parameters_to_vector(torch.autograd.grad(loss, list(model.parameters())))
    vector_to_parameters((vector(model) - LR * (gradient + shift)).detach(), model.parameters())


def shares(sources):
    sizes = torch.tensor([len(y) for _, y in sources])
    return sizes / sizes.sum()


def test_fedprox(setting):
    ours, architecture, sources = setting({"name": "fedprox", "mu": 0.7})
    model = architecture.module(0)
    for _ in range(EPOCHS):
        start, ends = vector(model).detach(), []
        for rows in sources:
            local = deepcopy(model)
            for x, y in batches(*rows):
                pull = 0.7 / 2 * (vector(local) - start).square().sum()
                descend(local, cross_entropy(local(x), y) + pull)
            ends.append(vector(local).detach())
        vector_to_parameters(shares(sources) @ torch.stack(ends), model.parameters())
    np.testing.assert_allclose(ours, vector(model).detach(), atol=1e-5)


def test_scaffold(setting):
    ours, architecture, sources = setting("scaffold")
    model = architecture.module(0)
    controls = torch.zeros(5, len(ours))
    for _ in range(EPOCHS):
        start, control, ends = vector(model).detach(), shares(sources) @ controls, []
        for i, rows in enumerate(sources):
            local = deepcopy(model)
            for x, y in batches(*rows):
                descend(local, cross_entropy(local(x), y), control - controls[i])
            ends.append(vector(local).detach())
            controls[i] += (start - ends[i]) / (len(batches(*rows)) * LR) - control
        vector_to_parameters(shares(sources) @ torch.stack(ends), model.parameters())
    np.testing.assert_allclose(ours, vector(model).detach(), atol=1e-5)


def test_scaffold_beats_fedavg_under_strong_label_skew(run):
    training = {"epochs": 20, "batch_size": 16, "lr": 0.1, "optimizer": "sgd"}
    skewed = {"partition": {"name": "sorted", "sources": 10}, "scenarios__0__corruptions": []}
    skewed["model"] = {"hidden": [64], "dropout": 0.0}
    runs = run(strategies=["fedavg", "scaffold"], training=training, **skewed).runs
    fedavg, scaffold = runs["accuracy"]
    assert scaffold > fedavg + 0.1


def test_co_teaching(setting):
    ours, architecture, sources = setting({"name": "co-teaching", "forget_rate": 0.5, "ramp": 2})
    first, second = architecture.module(0), architecture.module(0, "network peer")
    assert not vector(first).equal(vector(second))
    inputs, labels = map(torch.cat, zip(*sources, strict=True))
    for epoch, remembered in enumerate([1, 0.75, 0.5]):
        order = stream(0, "mixed batches", epoch=epoch).permutation(len(labels))
        for x, y in batches(inputs[order], labels[order]):
            a, b = (
                cross_entropy(net(x), y, reduction="none").argsort()[: round(remembered * len(y))]
                for net in (first, second)
            )
            descend(first, cross_entropy(first(x[b]), y[b]))
            descend(second, cross_entropy(second(x[a]), y[a]))
    np.testing.assert_allclose(ours, vector(first).detach(), atol=1e-5)


def test_cdr(setting):
    ours, architecture, sources = setting({"name": "cdr", "noise_rate": 0.75})
    model = architecture.module(0)
    optimizer = torch.optim.SGD(model.parameters(), LR)
    matrices = [layer.weight for layer in model if isinstance(layer, torch.nn.Linear)]
    queues = [batches(*rows) for rows in sources]
    in_turn = [q[turn] for turn in range(len(queues[-1])) for q in queues if turn < len(q)]
    for x, y in in_turn * EPOCHS:
        optimizer.zero_grad()
        cross_entropy(model(x), y).backward()
        scores = torch.cat([(w * w.grad).abs().flatten() for w in matrices])
        threshold = scores.topk(len(scores) // 4).values[-1]
        for w in matrices:
            w.grad = torch.where((w * w.grad).abs() >= threshold, 0.25 * w.grad, 0)
        optimizer.step()
    np.testing.assert_allclose(ours, vector(model).detach(), atol=1e-5)
