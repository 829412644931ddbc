"""Attacks on updates, and sources that drop out."""

import numpy as np
import pytest
from conftest import assert_same_models
from helpers import stock

import lapfed
from lapfed import clients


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
