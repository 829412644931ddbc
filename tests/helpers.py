"""Small pieces that the tests of several packages share."""

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from scipy.optimize import minimize

import lapfed
from lapfed import Dataset
from lapfed.data.builtin.datasets import Digits
from lapfed.data.conditions import Conditions
from lapfed.data.corrupt import Sources
from lapfed.data.partitions import Iid

rng = np.random.default_rng(0)

X = rng.integers(256, size=(4000, 3, 20, 20), dtype=np.uint8)
Y = rng.integers(10, size=4000)
HUMAN = np.where(rng.random(4000) < 0.4, (Y + 1) % 10, Y)
DATASET = Dataset(X, Y, X[:10], Y[:10], human_labels=HUMAN)


def conditions(*corruptions, partition=None, seed=0):
    return Conditions(seed, Digits(trusted=100), partition or Iid(sources=4), corruptions, 50, 4)


def before_and_after(corruption, dataset=DATASET):
    sources = Sources(dataset)
    return sources.rows(conditions(), 0, 0), sources.rows(conditions(corruption), 0, 0)


def stock(name, **settings):
    return {"name": f"flwr.serverapp.strategy:{name}", **settings}


sources = st.lists(st.tuples(st.floats(0, 1), st.integers(1, 5000)), min_size=1, max_size=8)


def assert_minimises(weights, objective):
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    general = minimize(
        objective,
        np.full(len(weights), 1 / len(weights)),
        method="SLSQP",
        bounds=[(0, 1)] * len(weights),
        constraints={"type": "eq", "fun": lambda alpha: alpha.sum() - 1},
        options={"ftol": 1e-14, "maxiter": 1000},
    )
    best = objective(general.x / general.x.sum())
    assert objective(weights) <= best + 1e-9 * max(1, best)
    assert objective(weights) == pytest.approx(best, rel=1e-4, abs=1e-5)


QUICK = ["--set", "seeds=[0, 1]", "--set", "training.epochs=2"]


def problems(plugin):
    return {
        verdict.requirement: verdict.problem for verdict in lapfed.check(plugin) if verdict.problem
    }


class Uniform(lapfed.Federated):
    def init(self, federation):
        return lapfed.State(np.ones(len(federation.sizes)))


class NeedsTwoRows(lapfed.Pooled):
    name = "needs-two-rows"

    def init(self, federation):
        return lapfed.State(np.ones(len(federation.sizes)))

    def objective(self, state, batch):
        losses = torch.nn.functional.cross_entropy(batch.outputs, batch.labels, reduction="none")
        return losses / (len(losses) - 1)
