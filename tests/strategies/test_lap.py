import io
import math

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT
from loss_adapted_plasticity import LossAdaptedPlasticity

from lapfed.strategies import Lap, LAPLoss, LAPOptimizer
from lapfed.strategies.lap.strategy import LapState


def test_replays_the_authors_log():
    trace = pd.read_csv(ROOT / "tests/data/lap-trace.csv")
    lap, memory = Lap(history=25, hold_off=250), LapState.blank(10, 25)
    ours = [lap.weigh(memory, row.source, row.loss) for row in trace.itertuples()]
    assert min(ours) < 0.01
    np.testing.assert_allclose(ours, trace["logged_multiplier"], rtol=0, atol=1e-6)


@pytest.mark.parametrize(("loss", "distrust"), [(2.79, 0), (2.81, 1)])
def test_the_threshold_is_the_peers_mean_plus_strictness_deviations(loss, distrust):
    lap, memory = Lap(history=2, strictness=0.8), LapState.blank(2, 2)
    for source, value in [(0, 1.0), (0, 3.0), (1, loss), (1, loss)]:  # μ = 2, σ = 1
        multiplier = lap.weigh(memory, source, value)
    assert multiplier == 1 - math.tanh(0.005 * distrust) ** 2


def test_peers_with_equal_losses_judge_nobody():
    lap, memory = Lap(history=2), LapState.blank(2, 2)
    assert {lap.weigh(memory, step % 2, 0.3 + step % 2) for step in range(50)} == {1.0}


def train(optimizer, weight, steps):
    for step in steps:
        sources = [("ward", 1), "clinic", torch.tensor(7)] + ["late"] * (step > 60)
        source = sources[step % len(sources)]
        optimizer.zero_grad()
        loss = weight.square().sum() * 0.01 + math.sin(step) / 9 + 3 * (source == "late")
        loss.backward()
        optimizer.step(loss, source)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.RMSprop])
def test_optimizer_finds_a_late_source_and_resumes_exactly(kind):
    def fresh(values):
        weight = values.detach().clone().requires_grad_()
        return LAPOptimizer(kind([weight], lr=0.01), history=5, depression_strength=10), weight

    unbroken, weight = fresh(torch.ones(3))
    train(unbroken, weight, range(150))
    resumed, copy = fresh(weight)
    saved = io.BytesIO()
    torch.save(unbroken.state_dict(), saved)
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    train(unbroken, weight, range(150, 400))
    train(resumed, copy, range(150, 400))

    assert torch.equal(weight, copy)
    assert resumed.weights == unbroken.weights
    assert {s for s, trust in resumed.weights.items() if trust < 0.5} == {"late"}
    assert len(resumed.weights) == 4


def test_optimizer_takes_no_step_on_a_nan_loss():
    weight = torch.ones(1, requires_grad=True)
    optimizer = LAPOptimizer(torch.optim.SGD([weight], lr=1))
    loss = weight.sum() * math.nan
    loss.backward()
    assert optimizer.step(loss, "broken") == 0
    assert weight.item() == 1


def test_optimizer_passes_a_closure_on():
    weight = torch.tensor([3.0], requires_grad=True)
    optimizer = LAPOptimizer(torch.optim.LBFGS([weight]))

    def closure():
        optimizer.zero_grad()
        loss = (weight - 1).square().sum()
        loss.backward()
        return loss

    optimizer.step(closure(), "only", closure)
    assert weight.item() == pytest.approx(1)


def mixed_batches(count):
    generator = torch.Generator().manual_seed(0)
    for _ in range(count):
        sources = torch.randint(12, (24,), generator=generator)
        yield torch.rand(24, generator=generator) + 0.5 * (sources < 3), sources


def test_loss_module_agrees_with_the_authors_package():
    ours = LAPLoss(history=10, leniency=0.8, depression_strength=2, warm_up=30)
    theirs = LossAdaptedPlasticity(10, warmup_iters=30, depression_strength=2, leniency=0.8)
    for losses, sources in mixed_batches(400):
        torch.testing.assert_close(ours(losses, sources), theirs(losses, sources).mean())
    assert {source for source, trust in ours.weights.items() if trust < 0.5} == {0, 1, 2}


def test_loss_module_saves_its_state_and_learns_nothing_in_eval_mode():
    trained, loaded = LAPLoss(history=5, warm_up=0), LAPLoss(history=5, warm_up=0)
    for losses, sources in mixed_batches(150):
        trained(losses, sources)
    loaded.load_state_dict(trained.state_dict())
    assert loaded.eval()(losses, sources) == losses.mean()
    assert loaded.train()(losses, sources) == trained(losses, sources) < losses.mean()


def test_loss_module_refuses_a_reduced_loss():
    with pytest.raises(ValueError, match="reduction='none'"):
        LAPLoss()(torch.tensor(1.0), ["a", "b"])


@pytest.mark.parametrize("data", ["digits", "diabetes"])
def test_lap_mixed_finds_random_labels_and_random_targets(run, data):
    lap = {
        "name": "lap-mixed",
        "history": 10,
        "warm_up": 20,
        "depression_strength": 4.0,
        "leniency": 0.8,
    }
    results = run(strategies=[lap], data={"name": data}, training__epochs=20)
    assert list(results.sources.query("flagged")["source"]) == [1, 3]
    assert results.metric == ("accuracy" if data == "digits" else "r2")
    assert results.runs[results.metric].item() > 0.2
