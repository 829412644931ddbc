"""Robust losses, by hand."""

import math

import pytest
import torch
from conftest import final_models

from lapfed.training.gradients import loss_and_gradient
from lapfed.training.losses import CrossEntropy, Gce, Sce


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
