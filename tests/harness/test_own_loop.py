"""Strategies that define `train`, against the stacked loop."""

import numpy as np
import pytest
import torch
from conftest import assert_same_models, final_models
from helpers import problems
from torch.nn.functional import cross_entropy
from travelling_plugins import Mutual

import lapfed
from lapfed.contract.fixtures import Normalised

SGD = {"name": "sgd", "momentum": 0.9}


def strategy(base, **methods):
    return type("Mine", (base,), {"name": "mine", "__module__": __name__} | methods)


def plain(self, site):
    for batch in site.batches():
        site.optimizer.zero_grad()
        cross_entropy(site.model(batch.inputs), batch.labels).backward()
        site.optimizer.step()


def assert_all_equal(results, tolerance=1e-5):
    assert results.failures.empty, results.failures["error"].tolist()
    assert results.runs["fingerprint"].nunique() == 1
    first, *others = final_models(results).values()
    assert others
    for other in others:
        np.testing.assert_allclose(other, first, rtol=0, atol=tolerance)


PROTOCOLS = {
    "adam and dropout": {},
    "kept moments": {"optimizer": SGD, "keep_optimizer": True, "participation": 0.6},
    "local epochs": {"optimizer": SGD, "local_epochs": 2, "schedule": "cosine"},
    "everything": {
        "optimizer": SGD,
        "lr": 0.1,
        "augment": [{"name": "crop", "padding": 1}, "flip"],
        "mixup": 1.0,
        "clip_norm": 0.1,
        "local_steps": 9,
    },
}


@pytest.mark.parametrize("base", [lapfed.Federated, lapfed.Pooled, lapfed.Mixed])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_plain_loop_equals_the_stacked_one(run, base, protocol):
    stacked = {"name": "fedavg" if base is lapfed.Federated else "standard"}
    stacked = strategy(base, name="even") if base is lapfed.Mixed else stacked
    training = {"epochs": 2, "batch_size": 32, "lr": 0.01} | PROTOCOLS[protocol]
    if base is lapfed.Mixed:
        training.pop("mixup", None)
    both = [stacked, strategy(base, train=plain)]
    assert_all_equal(run(strategies=both, training=training), 1e-4)


class Dropping(lapfed.Model):
    name = "dropping"

    def build(self, shape, outputs):
        return Normalised().build(shape, outputs).insert(3, torch.nn.Dropout(0.3))


def test_it_does_so_with_any_module_and_a_last_batch_of_one_row(run):
    both = ["fedavg", strategy(lapfed.Federated, train=plain)]
    size = int(run(training__epochs=1).sources["rows"].min()) - 1
    settings = {"training__batch_size": size, "training__optimizer": SGD}
    assert_all_equal(run(strategies=both, model=Dropping, **settings))


@pytest.mark.parametrize(
    "settings",
    [{"training__loss": loss} for loss in ("gce", "label-smoothing")]
    + [{"data": {"name": "diabetes"}, "scenarios__0__corruptions": []}],
)
@pytest.mark.parametrize("mixup", [0, 1])
def test_the_inherited_loop_uses_the_experiments_loss(run, settings, mixup):
    mine = strategy(lapfed.Pooled, train=lambda self, site: lapfed.Pooled.train(self, site))
    shared = {"training__optimizer": "sgd", "training__mixup": mixup, "training__epochs": 1}
    assert_all_equal(run(strategies=["standard", mine], **shared, **settings))


@pytest.mark.parametrize("base", [lapfed.Federated, lapfed.Pooled])
def test_weights_trusted_rows_and_starting_over_apply_to_an_own_loop(run, base):
    hooks = {
        "init": lambda _, known: lapfed.State(np.array([1, 0, 0.5, 2, 1])),
        "trusted_weight": lambda _, state: 0.5,
        "starts_over": lambda _, state, done: done < 0.5,
    }
    both = [strategy(base, name="stacked", **hooks), strategy(base, train=plain, **hooks)]
    assert_all_equal(run(strategies=both, training__optimizer=SGD))


@pytest.mark.parametrize("base", [lapfed.Federated, lapfed.Pooled, lapfed.Mixed])
def test_a_batch_names_its_rows_and_a_spoilt_source_is_left_out(run, base):
    def train(self, site):
        for batch in site.batches():
            assert np.array_equal(batch.inputs, site.rows.x[batch.rows])
            assert np.array_equal(batch.labels, site.rows.y[batch.rows])
            assert not np.isin(batch.source, 1).any()
            batch.inputs.zero_(), batch.labels.zero_()  # copies, so the next epoch is unharmed

    spoilt = [{"name": "spoilt", "sources": [1]}]
    mine = strategy(base, train=train)
    assert run(strategies=[mine], scenarios__0__corruptions=spoilt).failures.empty


def test_an_edit_to_one_sources_module_reaches_no_other(run):
    def train(self, site):
        assert site.model.training and all(w.requires_grad for w in site.model.parameters())
        assert site.optimizer.param_groups[0]["lr"] == site.lr == site.training.lr
        plain(self, site)
        site.model.eval().requires_grad_(False).register_forward_hook(lambda *_: 1 / 0)
        site.optimizer.param_groups[0]["lr"] = 0

    assert_all_equal(run(strategies=["fedavg", strategy(lapfed.Federated, train=train)]), 1e-4)


def test_a_source_whose_loop_diverges_lapses_and_keeps_its_old_state(run):
    def train(self, site):
        plain(self, site)
        site.state["visits"] = site.reply["visits"] = site.state.get("visits", 0) + 1
        if (site.source, site.epoch) == (2, 1):
            site.model[-1].bias.data.fill_(torch.nan)

    def collect(self, state, source, reply):
        state.weights[source] = reply["visits"]

    results = run(strategies=[strategy(lapfed.Federated, train=train, collect=collect)])
    assert list(results.sources["weight"]) == [3, 3, 2, 3, 3]


def test_frozen_weights_cannot_be_trained(run):
    class Frozen(lapfed.Model):
        name = "frozen-first-layer"

        def build(self, shape, outputs):
            module = Normalised().build(shape, outputs)
            module[1].requires_grad_(False)
            return module

    def train(self, site):
        site.model[1].weight.add_(1)

    results = run(strategies=[strategy(lapfed.Pooled, train=train)], model=Frozen)
    assert "frozen" in results.failures["error"].item()


def test_a_hook_that_an_own_loop_replaces_is_refused(run):
    with pytest.raises(lapfed.InputError, match="nothing would call its `weigh`"):
        run(strategies=[strategy(lapfed.Pooled, train=plain, weigh=lambda *_: 1)])


def test_predictions_follow_training_and_a_pooled_loop_sets_the_weights(run):
    def train(self, site):
        before = site.losses().mean()
        plain(self, site)
        assert site.losses().mean() < before and site.model.training
        site.strategy_state.weights[1] = 0.25

    results = run(strategies=[strategy(lapfed.Pooled, train=train)])
    assert list(results.sources["weight"]) == [1, 0.25, 1, 1, 1]


def test_a_query_sees_the_rows_of_its_round(run):
    def select(self, state, round):
        return [s for s, reply in round.query({}).items() if reply["classes"] > 1]

    def answer(self, rows, payload):
        return {"classes": len(set(rows.y))}

    late = {"sources": [1], "start": 1}
    mine = strategy(lapfed.Federated, select=select, answer=answer)
    ours = run(strategies=[mine], scenarios__0__corruptions=[{"name": "label-bias"} | late])
    absent = run(strategies=["fedavg"], scenarios__0__corruptions=[{"name": "dropout"} | late])
    np.testing.assert_allclose(*final_models(ours).values(), *final_models(absent).values())


@pytest.mark.slow
def test_a_second_network_and_tensors_in_state_are_sent_and_resumed():
    assert problems(Mutual) == {}


def test_an_own_loop_is_trained_again_when_its_transform_changes(run, tmp_path):
    def scaled(by):
        apply = {"name": "scaled", "__module__": __name__, "apply": lambda _, x, rng: x * by}
        return [type("Scaled", (lapfed.Transform,), apply)]

    settings = {"strategies": [strategy(lapfed.Pooled, train=plain)], "training__epochs": 1}
    run(out=tmp_path / "same", training__augment=scaled(0), **settings)
    assert_same_models(
        run(out=tmp_path / "same", training__augment=scaled(1), **settings), run(**settings)
    )


def test_gradients_from_a_closure_are_clipped_too(run):
    def train(self, site):
        for batch in site.batches():
            site.optimizer.zero_grad()
            site.optimizer.step(
                lambda b=batch: cross_entropy(site.model(b.inputs), b.labels).backward()
            )

    both = ["standard", strategy(lapfed.Pooled, train=train)]
    assert_all_equal(run(strategies=both, training__optimizer=SGD, training__clip_norm=0.01))


def test_tensors_in_the_state_come_back_as_they_were(run):
    def train(self, site):
        if site.epoch:
            counts, [labels] = site.state["counts"], site.state["labels"]
            assert (counts.dtype, counts.requires_grad, counts.item()) == (torch.int64, False, 3)
            assert labels.requires_grad and labels.equal(torch.ones(2))
        site.state = {"counts": torch.tensor(3), "labels": [torch.ones(2, requires_grad=True)]}

    assert run(strategies=[strategy(lapfed.Pooled, train=train)]).failures.empty
