"""Repair: its estimates on made-up outputs, whole runs on digits, and the loss module."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import assert_same_models, real_data
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import lapfed
from lapfed.diagnosis.corrections import RepairState
from lapfed.diagnosis.forward_correction import losses_through
from lapfed.diagnosis.label_noise import diagnose
from lapfed.diagnosis.statistics import SourceStatistics, sketch
from lapfed.strategies import RepairLoss
from lapfed.training.gradients import corrected_loss_and_gradient
from lapfed.training.losses import CrossEntropy, Gce

DIGITS = {
    "partition": {"sources": 10},
    "model": {"hidden": [32]},
    "training": {"epochs": 16, "batch_size": 16, "lr": 0.01},
}
BOTH = [{"name": name, "use_trusted": False} for name in ("repair", "fed-repair")]


def source(rng, mix, relabel=lambda y: y, rows=2000, sharpness=1.0):
    """A weak model's view of a source: the true class's logit stands out by two SDs."""
    classes = rng.choice(len(mix), rows, p=mix)
    outputs = 2 * np.eye(len(mix))[classes] + rng.standard_normal((rows, len(mix)))
    return SourceStatistics.of(sharpness * outputs, relabel(classes), sketch(outputs))


def judged(parts, trusted_sources=()):
    chart = RepairState.blank(np.array([part.counts.sum() for part in parts]))
    chart.review(dict(enumerate(parts)), set(trusted_sources), apart=False)
    return chart


def scenario(name, sources, **settings):
    return [{"name": name, "corruptions": [{"name": name, "sources": sources, **settings}]}]


def assert_flags_the_corrupt(results):
    sources = results.sources[results.sources["strategy"].str.endswith("repair")]
    assert len(sources) and sources["flagged"].tolist() == sources["corrupted"].tolist()


@pytest.mark.parametrize("sharpness", [0.01, 1.0, 5.0])
def test_the_mistakes_are_recovered_however_the_model_is_calibrated(sharpness):
    rng, even = np.random.default_rng(0), np.full(3, 1 / 3)

    def calls_half_the_zeros_one(y):
        return np.where((y == 0) & (rng.random(len(y)) < 0.5), 1, y)

    parts = [source(rng, even, rows=20_000, sharpness=sharpness) for _ in range(3)]
    parts.append(source(rng, even, calls_half_the_zeros_one, 20_000, sharpness))
    chart = judged(parts)
    assert chart.flagged.tolist() == [False, False, False, True]
    assert chart.error_rate[3] == pytest.approx(1 / 6, abs=0.015)
    expected = [[0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(chart.label_noise(3).confusion, expected, atol=0.05)


def test_another_class_mix_is_no_fault_and_the_standard_errors_are_honest():
    rng = np.random.default_rng(0)
    parts = [source(rng, rng.dirichlet(np.full(5, 0.3)), rows=300) for _ in range(200)]
    assert judged(parts).flagged.sum() <= 2
    found = diagnose(SourceStatistics.stack(parts), np.ones(200, bool), np.zeros(200, bool))
    assert not found.foreign.any()
    assert np.std(found.error_rate / found.standard_error) == pytest.approx(1, abs=0.25)


def test_a_clean_minority_is_found_but_a_shared_mistake_takes_an_anchor():
    rng, even = np.random.default_rng(0), np.full(4, 0.25)
    clean = [source(rng, even) for _ in range(2)]
    random = [source(rng, even, rng.permutation) for _ in range(8)]
    chart = judged(clean + random)
    assert chart.flagged.tolist() == [False] * 2 + [True] * 8
    assert not chart.worth[2:].any()
    shifted = [source(rng, even, lambda y: (y + 1) % 4) for _ in range(8)]
    assert judged(clean + shifted).flagged.tolist() == [True] * 2 + [False] * 8
    assert judged(clean + shifted, trusted_sources=[0]).flagged.tolist() == [False] * 2 + [True] * 8


@pytest.mark.parametrize(("classes", "strays"), [(2, 2), (3, 2), (5, 1), (3, 10)])
def test_stray_rows_of_a_new_class_hide_no_bad_source(classes, strays):
    rng, owner = np.random.default_rng(0), np.arange(1200) % 4
    y = rng.integers(classes, size=1200)
    x = 5 * np.eye(6)[y] + rng.standard_normal((1200, 6))
    wrong = (owner == 3) & (rng.random(1200) < 0.6)
    y[wrong] = (y[wrong] + rng.integers(1, classes, wrong.sum())) % classes
    y[: 4 * strays : 4] = classes
    outputs = LogisticRegression(max_iter=500).fit(x, y).predict_log_proba(x)
    parts = [SourceStatistics.of(outputs[s::4], y[s::4], sketch(x[s::4])) for s in range(4)]
    chart = judged(parts)
    assert chart.flagged.tolist() == [False, False, False, True]
    assert chart.error_rate[3] == pytest.approx(wrong.sum() / 300, abs=0.03)


@pytest.mark.parametrize("erasers", [1, 6])
def test_an_erased_class_is_told_from_an_absent_one(erasers):
    rng, mix = np.random.default_rng(0), [0.48, 0.48, 0.04]
    parts = [source(rng, mix, lambda y: y % 2, rows=5000) for _ in range(erasers)]
    parts += [source(rng, other, rows=5000) for other in (mix, mix, [0.5, 0.5, 0], [0.9, 0.1, 0])]
    chart = judged(parts)
    assert chart.flagged.tolist() == [True] * erasers + [False] * 4
    assert chart.label_noise(0).confusion[2, 0] > 0.9


def test_sources_that_lost_a_rare_outcome_are_flagged(run):
    rng = np.random.default_rng(0)
    y = (rng.random(9000) < 0.03).astype(int)
    rows = pd.DataFrame(rng.normal(size=(9000, 4)) + 2 * y[:, None]).add_prefix("x").assign(label=y)
    results = run(
        strategies=BOTH,
        data={"rows": rows},
        partition={"sources": 10},
        training={"epochs": 20, "batch_size": 32, "lr": 0.01},
        scenarios=scenario("label-bias", 6, label=0),
    )
    assert_flags_the_corrupt(results)


def test_sums_that_are_not_finite_spoil_no_other_verdict():
    rng, even = np.random.default_rng(0), np.full(4, 0.25)
    parts = [source(rng, even), source(rng, even), source(rng, even, rng.permutation)]
    broken = SourceStatistics.of(np.zeros((20, 4)), np.arange(20) % 4, np.full((20, 32), np.nan))
    assert judged([*parts, broken]).flagged.tolist() == [False, False, True, False]


def test_no_sum_of_a_few_rows_inputs_leaves_a_source():
    evidence = SourceStatistics.of(
        np.zeros((12, 3)), np.repeat([0, 1, 2], [6, 5, 1]), np.ones((12, 1))
    )
    # The five are withheld too, or the lone row would be the total less the rest.
    assert evidence.sketch_sums.ravel().tolist() == [6, 0, 0, 12]


@pytest.mark.parametrize("loss", [CrossEntropy(), Gce()])
def test_the_written_out_gradient_is_autograds(loss):
    rng = np.random.default_rng(0)
    noise = lapfed.LabelNoise(rng.dirichlet(np.ones(4), 4), rng.random(4) + 0.5)
    outputs = torch.tensor(rng.standard_normal((7, 4)), requires_grad=True)
    labels = rng.integers(4, size=7)
    expected = loss.of(losses_through(outputs, noise.confusion.T[labels], noise.prior_ratio))[0]
    values, gradient = corrected_loss_and_gradient(
        loss, outputs.detach().T[None], torch.tensor(labels)[None], *noise.in_logs(outputs)
    )
    torch.testing.assert_close(values[0], expected)
    torch.testing.assert_close(gradient[0].T, torch.autograd.grad(expected.sum(), outputs)[0])


def test_on_clean_sources_repair_is_standard_training(run):
    settings = DIGITS | {"partition": {"name": "dirichlet", "alpha": 0.3}}
    settings["scenarios"] = [{"name": "skewed"}]
    standard = run(strategies=[{"name": "standard", "label": "x"}], **settings)
    assert_same_models(standard, run(strategies=[BOTH[0] | {"label": "x"}], **settings))


@pytest.mark.parametrize(
    ("name", "sources", "repaired"),
    [("label-shift", 4, True), ("label-bias", 4, False), ("added-noise", 8, False)],
)
@pytest.mark.parametrize("shuffle", [True, False])
def test_bad_sources_are_flagged_and_used_only_if_that_helps(run, name, sources, repaired, shuffle):
    strategies = ["oracle", "fed-oracle", *BOTH]
    results = run(
        strategies=strategies,
        scenarios=scenario(name, sources),
        **DIGITS,
        training__shuffle=shuffle,
    )
    assert_flags_the_corrupt(results)
    bad = results.sources.query("strategy == 'repair' and corrupted")
    assert (bad["weight"] == repaired).all()
    assert (bad["odd_inputs"] == (name == "added-noise")).all()
    accuracy = results.runs["accuracy"].to_numpy()
    assert (accuracy[2:] > accuracy[:2] - 0.04).all()


class Inverted(lapfed.Corruption):
    name = "inverted"

    def inputs(self, x, source):
        return 1 - x


@pytest.mark.parametrize(
    "other", [{"name": "shuffled-features", "sources": 7}, Inverted(sources=7)], ids=str
)
def test_sources_with_other_but_learnable_inputs_are_kept(run, other):
    settings = DIGITS | {"scenarios": [{"name": "other", "corruptions": [other]}]}
    results = run(strategies=["standard", "fedavg", *BOTH], **settings)
    assert (results.sources["weight"] > 0).all()
    accuracy = results.runs["accuracy"].to_numpy()
    assert (accuracy[2:] > accuracy[:2] - 0.01).all()


def test_wrong_labels_are_found_among_sources_with_other_inputs(run):
    corruptions = [
        {"name": "shuffled-features", "sources": [0, 1, 2, 3, 4]},
        {"name": "label-shift", "sources": [0, 9]},
        {"name": "added-noise", "sources": [8]},
    ]
    results = run(strategies=BOTH, scenarios=[{"name": "x", "corruptions": corruptions}], **DIGITS)
    assert results.sources.query("flagged")["source"].tolist() == [0, 8, 9] * 2


def test_inputs_that_teach_nothing_of_the_trusted_rows_are_left_out_from_the_start(run):
    settings = DIGITS | {"scenarios": scenario("shuffled-features", 6)}
    oracle = run(strategies=[{"name": "fed-oracle", "label": "x"}], **settings)
    repair = run(strategies=[{"name": "fed-repair", "label": "x"}], **settings)
    assert repair.record("shuffled-features", "x", 0)["trust"][0].sum() == 4
    assert repair.runs["accuracy"][0] > oracle.runs["accuracy"][0] - 0.01


def test_inputs_that_occur_among_the_trusted_rows_are_kept(run):
    x, y = load_digits(return_X_y=True)
    rng, owner = np.random.default_rng(0), np.arange(len(y)) % 5
    x[owner == 0] = x[owner == 0][:, rng.permutation(64)]
    groups = [np.flatnonzero(owner[300:] == s) + 300 for s in range(5)] + [np.arange(300)]
    parts = [SourceStatistics.of(np.zeros((len(g), 10)), y[g], sketch(x[g])) for g in groups]
    chart = RepairState.blank(np.array([len(g) for g in groups[:5]]))
    chart.review(dict(enumerate(parts[:5])), set(), apart=True, trusted_rows=parts[5])
    assert not chart.flagged.any()
    chart.review(dict(enumerate(parts[:5])), set(), apart=True, trusted_rows=parts[1])
    assert chart.flagged.tolist() == [True] + [False] * 4


def test_trusted_rows_outweigh_a_majority(run):
    shared = scenario("label-shift", 7)
    results = run(strategies=["repair", "fed-repair"], scenarios=shared, **DIGITS)
    assert_flags_the_corrupt(results)
    assert (results.runs["accuracy"] > 0.9).all()


def test_a_source_is_flagged_only_while_it_is_bad(run):
    results = run(
        strategies=BOTH, scenarios=scenario("random-label", [2], start=4, stop=9), **DIGITS
    )
    for strategy in ("repair", "fed-repair"):
        flagged = results.record("random-label", strategy, 0)["trust"][:, 2] < 0.5
        assert flagged[4:9].all() and not flagged[:4].any() and not flagged[-3:].any()


def test_a_sample_of_the_sources_is_enough(run):
    bad = scenario("random-label", 3)
    results = run(strategies=BOTH[1:], scenarios=bad, **DIGITS, training__participation=0.5)
    assert_flags_the_corrupt(results)


class ManyClasses(lapfed.Data):
    name = "hundred-blobs"

    def load(self):
        rng = np.random.default_rng(0)
        y = rng.integers(100, size=42_000)
        x = (rng.standard_normal((100, 30))[y] + rng.standard_normal((len(y), 30))).astype("f4")
        return lapfed.Dataset(x[2000:], y[2000:], x[:2000], y[:2000])


def test_a_hundred_classes_and_a_thousand_sources(run):
    results = run(
        strategies=BOTH[:1],
        data=ManyClasses(train_fraction=1.0),
        partition={"sources": 1000},
        model={"name": "linear"},
        training={"epochs": 3, "lr": 0.01},
        scenarios=scenario("class-remap", 300),
    )
    flagged = results.sources.groupby("corrupted")["flagged"].mean()
    assert flagged[True] >= 0.95 and flagged[False] <= 0.02


def test_similar_classes_swapped_at_skewed_fashion_mnist_sources(run):
    results = run(
        strategies=["standard", *BOTH],
        data={"name": "fashion-mnist", "path": real_data("fashion-mnist")},
        partition={"name": "dirichlet", "alpha": 3.0, "sources": 10},
        training={"epochs": 10},
        scenarios=scenario("pair-swap", 3, pairs=[[0, 6], [2, 4], [7, 9]]),
    )
    assert_flags_the_corrupt(results)
    standard, repair, _ = results.runs["accuracy"]
    assert repair > standard + 0.02


def own_loop(criterion, model, epochs):
    """Mixed batches of digits from three clean sources and three bad ones."""
    x, y = (torch.tensor(part) for part in load_digits(return_X_y=True))
    x, generator = x.float() / 16, torch.Generator().manual_seed(0)
    names = np.resize(["a", "b", "c", "shifted", "random", "noisy"], len(y))
    labels = torch.where(torch.tensor(names == "shifted"), (y + 1) % 10, y)
    labels[names == "random"] = torch.randint(10, (299,), generator=generator)
    x[names == "noisy"] += torch.randn(299, 64, generator=generator)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for epoch in epochs:
        for rows in np.array_split(np.random.default_rng(epoch).permutation(len(y)), 50):
            optimizer.zero_grad()
            criterion(model(x[rows]), labels[rows], names[rows], x[rows]).backward()
            optimizer.step()
    return (model(x).argmax(1) == y)[names == "shifted"].float().mean()


def test_the_loss_module_repairs_in_a_plain_loop_and_resumes_exactly():
    def fresh():
        torch.manual_seed(0)
        return torch.nn.ModuleList([RepairLoss(rows=1700), torch.nn.Linear(64, 10)])

    unbroken, first, second = fresh(), fresh(), fresh()
    assert own_loop(*unbroken, range(8)) > 0.92
    assert unbroken[0].flagged == {"shifted", "random", "noisy"}
    assert unbroken[0].error_rates["random"] == pytest.approx(0.9, abs=0.07)

    own_loop(*first, range(4))
    torch.save(first.state_dict(), saved := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    own_loop(*second, range(4, 8))
    assert torch.equal(second[1].weight, unbroken[1].weight)


def test_the_loss_module_names_what_it_cannot_use():
    with pytest.raises(ValueError, match="a label and a source for each row"):
        RepairLoss(10)(torch.zeros(4, 3), torch.zeros(4).long(), ["a"])
    with pytest.raises(ValueError, match="from 0 to 2"):
        RepairLoss(10)(torch.zeros(1, 3), torch.tensor([-100]), ["a"])
