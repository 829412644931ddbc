import numpy as np
import pytest
import torch
from conftest import assert_same_models
from torch import nn

import lapfed
from lapfed.contract.fixtures import Blobs
from lapfed.training.architecture import Architecture
from lapfed.training.batches import SourceBatcher
from lapfed.training.dense_network import DenseShape
from lapfed.training.device import Device
from lapfed.training.loop import LossSpec, train
from lapfed.training.models import Conv, Mlp, PaperMlp
from lapfed.training.optimizers import make_optimizer
from lapfed.training.settings import Training


class Viewing(nn.Module):
    """Its `view` refuses the channels-last layout."""

    def __init__(self, outputs):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.head = nn.Sequential(
            nn.Dropout(0.1), nn.LazyLinear(16), nn.BatchNorm1d(16), nn.Linear(16, outputs)
        )
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return self.head(self.body(x).view(len(x), -1))


class Recurrent(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.gru, self.head = nn.GRU(8, 32, batch_first=True), nn.Linear(32, outputs)

    def forward(self, x):
        return self.head(self.gru(x[:, 0])[1][0])


class Own(lapfed.Model):
    name = "own"
    recurrent: bool = False

    def build(self, shape, outputs):
        return (Recurrent if self.recurrent else Viewing)(outputs)


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_users_module_trains_unchanged_and_repeatably(run, recurrent):
    settings = {
        "model": Own(recurrent=recurrent),
        "strategies": ["lap", "arfl"],
        "scenarios": [{"name": "clean"}],
        "training__batch_size": 43,  # sources of 216 rows end with a batch of one
        "training__epochs": 6,
    }
    results = run(**settings)
    assert results.runs["accuracy"].min() > 0.5
    assert_same_models(results, run(**settings))


def test_the_oracles_batch_norm_never_sees_a_corrupt_row(run):
    def under(corruption):
        scenario = {"name": "bad", "corruptions": [{"name": corruption, "sources": 2}]}
        return run(model=Own(), strategies=["oracle", "fed-oracle"], scenarios=[scenario])

    assert_same_models(under("added-noise"), under("random-label"))


class Probing(lapfed.Model):
    """Fails in training unless its products have this type."""

    name = "probing"
    dtype: str

    def build(self, shape, outputs):
        def check(layer, inputs, output):
            assert not layer.training or str(output.dtype) == f"torch.{self.dtype}"

        module = Mlp().build(shape, outputs)
        module[-1].register_forward_hook(check)
        return module


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_precision_is_used_and_learns(run, precision):
    results = run(model=Probing(dtype=precision), training__precision=precision, training__epochs=8)
    assert results.failures.empty and results.runs["accuracy"].item() > 0.6


def test_bfloat16_is_not_lost_by_stacking():
    assert not Architecture.of(Mlp(), Training(precision="bfloat16"), (4,), 2).dense


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (1, 21, 30)])
def test_conv_is_the_papers_function(shape):
    ours = Conv().build(shape, 10)
    a, b, c, dense, last = (layer for layer in ours if isinstance(layer, nn.Conv2d | nn.Linear))
    relu, pool = nn.ReLU(), nn.MaxPool2d(2)
    papers = nn.Sequential(a, relu, pool, b, relu, pool, c, relu, nn.Flatten(), dense, relu, last)
    x = torch.rand(4, *shape)
    torch.testing.assert_close(ours(x), papers(x))


def test_sizes_are_the_papers():
    def size(model, shape):
        return sum(parameter.numel() for parameter in model.build(shape, 10).parameters())

    assert size(PaperMlp(), (1, 28, 28)) == 785 * 16 + 17 * 16 + 17 * 10
    assert size(Conv(), (3, 32, 32)) == 28 * 32 + 289 * 64 + 577 * 64 + 1025 * 64 + 65 * 10


def test_only_plain_dense_networks_are_stacked():
    assert DenseShape.of(Mlp().build((1, 8, 8), 10), 3) == DenseShape(
        (64, 16, 16, 10), (0.2, 0.2), False
    )
    tied, hooked, frozen = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4).requires_grad_(False)
    hooked.register_forward_hook(lambda *_: None)
    for layers in (
        [nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)],
        [nn.Linear(4, 4), nn.Linear(4, 4)],
        [nn.Linear(4, 4, bias=False)],
        [tied, nn.ReLU(), tied],
        [hooked],
        [frozen],
    ):
        assert DenseShape.of(nn.Sequential(*layers), 1) is None


@pytest.mark.parametrize("model", [PaperMlp(), Conv()])
def test_training_stays_on_the_device_and_never_waits_for_it(model):
    """Reading a value from the meta device raises, and so does mixing it with the CPU."""
    dataset, training = Blobs().load(), Training()
    architecture = Architecture.of(model, training, dataset.shape, dataset.classes)
    width = 3 if architecture.dense else 1
    network = architecture.network(width, Device("meta"), seed=0)
    views = [
        SourceBatcher(m, slice(m, m + 1), [dataset.training_rows(np.arange(50 + m))])
        for m in range(width)
    ]
    lanes = [
        view.batches(network.device, 20, np.random.default_rng(0), shuffle=True) for view in views
    ]
    train(network, make_optimizer(network, training), lanes, LossSpec(training.loss))
    assert all(next(lane, None) is None for lane in lanes)
    assert all(tensor.is_meta for member in network.parameters for tensor in member)
