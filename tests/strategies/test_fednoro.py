"""Robust rules, losses and attacks on cases that can be worked by hand; Flower's strategies."""

import math

import numpy as np
import pytest
import torch

import lapfed
from lapfed.strategies import FedNoRo, fednoro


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
    site = lapfed.Site(0, 0, None, 2, None, payload, {}, None, None)
    batch = lapfed.Minibatch(0, np.array([0]), torch.zeros(1, 2), torch.tensor([0]))
    divergence = 0.5 * math.log(0.5 / 0.25) + 0.5 * math.log(0.5 / 0.75)
    assert FedNoRo().objective(site, batch).item() == pytest.approx((math.log(4) + divergence) / 2)


def test_fednoro_finds_random_labels(run):
    results = run(strategies=["fednoro"], training__epochs=10)
    assert list(results.sources["flagged"]) == list(results.sources["corrupted"])


def test_a_warm_up_that_outlasts_fednoro_is_refused(run):
    assert "outlast" in run(strategies=[{"name": "fednoro", "warm_up": 3}]).failures["error"].item()
