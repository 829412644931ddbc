"""The choice of a device, and training on a stand-in for a card. None of this needs a GPU."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import assert_same_models
from fake_card import FakeCard, is_on_card
from torch import nn

import lapfed
from lapfed import InputError
from lapfed.data.preprocess import embedding
from lapfed.engines.flower import launch
from lapfed.engines.ray import worker
from lapfed.interfaces.dataset import Inputs
from lapfed.plugins import base, loading
from lapfed.training.device import Device
from lapfed.training.hardware import Hardware
from lapfed.training.settings import Resources


@pytest.fixture
def card(monkeypatch):
    """Within `with card:`, this process has one working card."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "default_generators", (torch.default_generator,))
    return FakeCard()


@pytest.fixture
def broken_card(card):
    class CheckFailed(FakeCard):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if "cuda" in str((kwargs or {}).get("device")):
                raise RuntimeError("The NVIDIA driver on your system is too old")
            return func(*args, **kwargs or {})

    with CheckFailed():
        yield


def test_the_stand_in_copies_and_does_not_mix(card):
    with card:
        here = torch.zeros(3)
        there = here.to("cuda:0")
        here += 1
        assert there.cpu().tolist() == [0, 0, 0] and (there * 2).device.type == "cuda"
        with pytest.raises(RuntimeError, match="two devices"):
            there + here
        with pytest.raises(TypeError, match="numpy"):
            there[1:].numpy()


def test_auto_passes_over_a_card_that_does_not_work(run, broken_card):
    with pytest.warns(UserWarning, match="using the CPU.*driver on your system is too old"):
        assert run(device="auto").failures.empty
    with pytest.raises(InputError, match=r"cuda:0 cannot be used.*too old"):
        run(device="cuda")


@pytest.fixture
def given_a_card(monkeypatch):
    context = SimpleNamespace(
        get_assigned_resources=lambda: {"CPU": 1, "GPU": 0.5},
        get_accelerator_ids=lambda: {"GPU": ["0"]},
        get_node_id=lambda: "node",
    )
    monkeypatch.setattr(worker.ray, "get_runtime_context", lambda: context)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_a_worker_passes_over_a_card_that_does_not_work(given_a_card, broken_card):
    with pytest.warns(UserWarning, match="using the CPU"):
        assert worker.placement(logical_gpus=False)["device"] == "cpu"


def test_logical_gpus_leave_a_real_card_alone(given_a_card, card):
    with card:
        assert worker.placement(logical_gpus=False)["device"] == "cuda:0"
        assert worker.placement(logical_gpus=True)["device"] == "cpu"
        assert Hardware.find(Resources(logical_gpus=2), "auto", None, False).device == "cpu"


@pytest.mark.parametrize(("share", "actors"), [(0.6, 2), (0.4, 4), (0.25, 8), (0.0, 10)])
def test_flower_is_asked_for_no_more_actors_than_fit_on_two_cards(share, actors):
    hardware = Hardware(16, 2, "cpu", None, Resources(client_gpus=share), cpu_only=False)
    assert f"init-args-num-cpus={actors} " in launch._federation_config(10, hardware)


def test_a_new_array_never_gets_the_rows_of_a_freed_one(card):
    with card:
        device, taken = Device("cuda:0"), []
        for value in range(20):  # Python soon gives a new array the id of a freed one
            inputs = Inputs.whole(np.full((4, 2), value, np.float32))
            taken.append(device.take(inputs, slice(0, 2), slot=0))
            del inputs
        assert [rows[0, 0].item() for rows in taken] == list(range(20))


class Normed(lapfed.Model):
    name = "normed"

    def build(self, shape, outputs):
        body = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1), nn.Flatten()
        return nn.Sequential(*body, nn.Linear(144, outputs))


@pytest.mark.parametrize("model", ["mlp", Normed()], ids=["stacked", "conv"])
def test_every_strategy_gives_on_a_card_what_it_gives_on_the_cpu(run, card, model):
    loading.load_installed()
    named = loading.registered()["strategy"]
    strategies = [
        {"name": name, "warm_up": 1} if name == "fednoro" else name
        for name, kind in named.items()
        if base.is_built_in(kind) and kind.__name__ != "FlowerStrategy"
    ]
    assert len(strategies) >= 15
    corruptions = [{"name": "random-label", "sources": [1]}]
    corruptions += [{"name": "added-noise", "sources": [3], "start": 1}]
    settings = {"model": model, "strategies": strategies, "training__batch_size": 128}
    settings |= {"scenarios": [{"name": "bad", "corruptions": corruptions}]}
    with card:
        results = run(device="auto", **settings)
    assert card.operations > 1000
    assert_same_models(results, run(**settings), 1e-3)


def test_the_protocol_gives_on_a_card_what_it_gives_on_the_cpu(run, card):
    training = {"epochs": 2, "batch_size": 128, "augment": ["crop", "flip"], "mixup": 1}
    training |= {"clip_norm": 0.1, "normalize": {"mean": [0.3], "std": [0.4]}}
    settings = {"strategies": ["fedavg", "co-teaching"], "training": training}
    with card:
        results = run(device="auto", **settings)
    assert_same_models(results, run(**settings), 1e-4)


def test_an_audit_finds_on_a_card_what_it_finds_on_the_cpu(card):
    x, source = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 5
    table = pd.DataFrame(x).assign(source=source, label=(x[:, 0] > 0) ^ (source == 0))
    with card:
        audit = lapfed.audit(table, device="cuda")
    assert card.operations > 1000
    pd.testing.assert_frame_equal(
        audit.sources, lapfed.audit(table, device="cpu").sources, atol=0.02
    )


class Embedded(lapfed.Data):
    name = "embedded"

    def load(self):
        images = np.random.default_rng(0).random((400, 3, 4, 4), np.float32)
        x, y = embedding.embed(images, "tiny", 4), np.arange(400) % 2
        return lapfed.Dataset(x, y, x, y)


@pytest.mark.parametrize("job", ["run", "audit"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_pretrained_features_follow_the_device(run, card, monkeypatch, tmp_path, job, device):
    seen, backbone = set(), nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    backbone.pretrained_cfg = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    backbone.register_forward_pre_hook(lambda _, inputs: seen.add(is_on_card(inputs[0])))
    monkeypatch.setitem(sys.modules, "timm", SimpleNamespace(create_model=lambda *_, **k: backbone))
    monkeypatch.setenv("LAPFED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(embedding, "_backbone", embedding._backbone.__wrapped__)
    with card:
        if job == "run":
            run(data=Embedded(), device=device, training__epochs=1)
        else:
            rows, images = np.arange(24), np.random.default_rng(0).random((24, 3, 4, 4))
            data = {"x": images, "label": rows % 2, "source": rows % 3}
            lapfed.audit(data, model="pretrained", device=device)
    assert seen == {device == "cuda"}
