"""`lapfed check` passes the built-in plug-ins, and catches broken ones."""

import itertools

import numpy as np
import pytest
from conftest import SMALL
from helpers import NeedsTwoRows, Uniform, problems

import lapfed
from lapfed.data.partitions import ByHumanError
from lapfed.experiment.load import load_experiment
from lapfed.plugins import base, loading

NEED_FILES = {"mnist", "fashion-mnist", "cifar10", "cifar100", "cifar10-features", "features"}
NEED_SETTINGS = {
    "by-human-error": ByHumanError(sources=5, noisy=1),
    "by-source": None,
    "own": None,
    # These have tests of their own: the checks' images are too many or too small for them.
    **dict.fromkeys(["resnet18", "resnet20", "resnet8", "conv1d", "torchvision", "timm"]),
    "flower": None,
    "flwr-datasets": None,
}
BUILT_IN = {
    name: NEED_SETTINGS.get(name, plugin)
    for known in loading.registered().values()
    for name, plugin in known.items()
    if base.is_built_in(plugin) and name not in NEED_FILES and NEED_SETTINGS.get(name, plugin)
}


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.slow
def test_built_ins_keep_the_contract(name):
    assert problems(BUILT_IN[name]) == {}


def test_a_flower_strategy_keeps_the_contract_except_that_it_cannot_be_saved():
    [entry] = load_experiment(SMALL, {"strategies": ["flwr.serverapp.strategy:FedAdam"]}).strategies
    assert set(problems(entry.strategy)) == {"saves and loads its state"}


class GlobalRandomness(Uniform):
    name = "global-randomness"

    def begin_epoch(self, state, epoch):
        state.weights = np.random.random(len(state.weights))  # noqa: NPY002


class Secretive(Uniform):
    name = "secretive"

    def begin_epoch(self, state, epoch):
        state.counter = getattr(state, "counter", itertools.count(1))
        state.weights[0] = next(state.counter)


class Scribbles(lapfed.Corruption):
    name = "scribbles"

    def labels(self, y, source):
        source.dataset.x_test[0] = 0
        return y[::-1]


class Hoards(Uniform):
    name = "hoards"
    seen: list[int] = []  # noqa: RUF012

    def begin_epoch(self, state, epoch):
        self.seen.append(epoch)


class SendsTensors(Uniform):
    name = "sends-tensors"

    def prepare(self, site):
        site.reply["loss"] = site.losses().mean()


class Weightless(lapfed.Federated):
    name = "weightless"

    def init(self, federation):
        return lapfed.State(np.zeros(len(federation.sizes)))


class Idle(lapfed.Corruption):
    name = "idle"

    def inputs(self, x, source):
        return x


@pytest.mark.parametrize(
    ("plugin", "broken"),
    [
        (GlobalRandomness, "is repeatable"),
        (Secretive, "saves and loads its state"),
        (Scribbles, "runs and stays finite"),
        (Hoards, "leaves shared input alone"),
        (SendsTensors, "runs and stays finite"),
        (NeedsTwoRows, "handles one-row batches"),
        (Idle, "changes something"),
        (Weightless, "trains the model"),
    ],
)
@pytest.mark.slow
def test_the_contract_catches(plugin, broken):
    assert broken in problems(plugin)
