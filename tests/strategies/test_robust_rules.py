"""Byzantine-robust rules: by hand, against Flower's, and where float32 would not do."""

import numpy as np
import pytest
import torch
from conftest import assert_same_models

import lapfed
from lapfed.strategies import FlTrust, GeometricMedian, Krum, Median, TrimmedMean
from lapfed.strategies.geometric_median import median_weights

MODELS = [[0, 4], [1, 0], [2, 1], [6, 2], [100, -50]]


def aggregate(strategy, models, state=None, start=0, trainable=True):
    models = np.array(models, np.float32)
    start, trainable = (np.broadcast_to(part, models.shape[1]) for part in (start, trainable))
    models, trusted = (models[:-1], models[-1]) if strategy.trusted_rows_needed else (models, None)
    sources, rng = np.arange(len(models)), np.random.default_rng(0)
    round = lapfed.Round(0, sources, start.astype(np.float32), trainable, rng, trusted)
    return strategy.aggregate(state or lapfed.State(np.ones(len(models))), round, models)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (Median(), [2, 1]),
        (TrimmedMean(trim=0.2), [3, 1]),
        # Squared distances to the two nearest: 13 + 17, 2 + 17, 2 + 13, 17 + 29, and far.
        (Krum(byzantine=1), [2, 1]),
        (Krum(byzantine=1, keep=3), [1, 5 / 3]),
    ],
)
def test_by_hand(strategy, expected):
    assert aggregate(strategy, MODELS) == pytest.approx(expected)


@pytest.mark.parametrize("sources", [5, 6])
@pytest.mark.parametrize(
    ("ours", "name", "settings"),
    [
        (Median(), "FedMedian", {}),
        (TrimmedMean(trim=0.2), "FedTrimmedAvg", {"beta": 0.2}),
        (Krum(byzantine=1), "Krum", {"num_malicious_nodes": 1}),
        (
            Krum(byzantine=1, keep=3),
            "MultiKrum",
            {"num_malicious_nodes": 1, "num_nodes_to_select": 3},
        ),
    ],
)
def test_against_flowers(run, ours, name, settings, sources):
    flowers = {"name": f"flwr.serverapp.strategy:{name}", "label": ours.name, **settings}
    # Flower's multi-Krum weights by rows, so the sources get 180 each.
    equal = {"partition__sources": sources, "data__train_fraction": 180 * sources / 1438}
    assert_same_models(run(strategies=[ours], **equal), run(strategies=[flowers], **equal), 1e-5)


def test_krum_tells_small_updates_apart_on_large_weights():
    rng = np.random.default_rng(0)
    for _ in range(30):
        start = rng.normal(size=5000).astype(np.float32)
        updates = 1e-4 * (rng.normal(size=5000) + 0.3 * rng.normal(size=(10, 5000)))
        updates[:3] *= -1
        models = (start + updates).astype(np.float32)
        assert (aggregate(Krum(byzantine=3), models, start=start) == models[3:]).all(axis=1).any()


@pytest.mark.parametrize("rule", [Median(), TrimmedMean(), Krum(), GeometricMedian(), FlTrust()])
@pytest.mark.parametrize("size", [1e19, 3e38])
def test_a_huge_update_does_not_overflow(rule, size):
    models = [[size, -size], [1, 1], [1.1, 1], [1, 1.1], [0.9, 1], [1, 0.9]]
    assert aggregate(rule, models, lapfed.State(np.ones(5))) == pytest.approx([1, 1], abs=0.11)


def test_the_geometric_median_leaves_a_start_that_is_one_of_the_points():
    # The coordinate-wise median is the corner; the sides of this triangle subtend 120° elsewhere.
    expected = (3 - 3**0.5) / 6
    assert aggregate(GeometricMedian(), [[0, 0], [1, 0], [0, 1]]) == pytest.approx(
        [expected] * 2, abs=1e-4
    )


def test_fltrust():
    state = lapfed.State(np.ones(3))
    # Cosines with the trusted (2, 0) are 1, 0.6 and −1; each is rescaled to length 2.
    merged = aggregate(FlTrust(), [[10, 0], [3, 4], [-1, 0], [2, 0]], state)
    assert state.weights == pytest.approx([1, 0.6, 0])
    assert merged == pytest.approx([(2 + 0.6 * 1.2) / 1.6, 0.6 * 1.6 / 1.6])


def test_statistics_do_not_count_as_agreement():
    state, trainable = lapfed.State(np.ones(2)), [True, False]
    merged = aggregate(FlTrust(), [[1, 90], [-1, 100], [1, 100]], state, trainable=trainable)
    assert (list(state.weights), list(merged)) == ([1, 0], [1, 90])
    models = [[1, 0], [1.1, 50], [1.3, 100], [-1, 50], [-2, 50]]
    assert aggregate(Krum(byzantine=1), models, trainable=trainable) == pytest.approx([1.1, 50])


class FrozenBody(lapfed.Model):
    name = "frozen-body"

    def build(self, shape, outputs):
        body = torch.nn.Linear(64, 16).requires_grad_(False)
        return torch.nn.Sequential(torch.nn.Flatten(), body, torch.nn.Linear(16, outputs))


def test_frozen_weights_stay_as_they_are(run):
    attack = [{"name": "update-noise", "sources": 2}]
    names = ["standard", "fedavg", "geometric-median"]
    before = run(strategies=names[:1], model=FrozenBody).record("noisy", "standard", 0)["model"]
    results = run(strategies=names[1:], model=FrozenBody, scenarios__0__corruptions=attack)
    for name in names[1:]:
        after = results.record("noisy", name, 0)["model"]
        assert np.array_equal(after["1.weight"], before["1.weight"])
        assert not np.array_equal(after["2.weight"], before["2.weight"])


def test_geometric_median_of_a_triangle_is_its_fermat_point():
    corners = np.array([[-1.0, 0], [1, 0], [0, 50]])
    assert median_weights(corners) @ corners == pytest.approx([0, 3**-0.5], abs=1e-3)
