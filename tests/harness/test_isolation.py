"""Nothing that a plug-in is handed changes another run, and no edit is silently ignored."""

import numpy as np
import pytest
import torch
from conftest import assert_same_models, final_models
from torch.nn.functional import cross_entropy

import lapfed
import lapfed.report
from lapfed.strategies import FedAvg, Standard

WEIGHT = torch.ones(1, requires_grad=True)


def strategy(base, **methods):
    return type("Mine", (base,), {"name": "mine", "__module__": __name__} | methods)


def zero(array):
    array[...] = 0


def per_row(batch):
    return cross_entropy(batch.outputs, batch.labels, reduction="none")


def queries(self, federation):
    federation.query({})
    return lapfed.State(np.ones(5))


def sets(name, value):
    return {"train": lambda _, site: setattr(site, name, value)}


EDITS = {
    "labels": ("read-only", FedAvg, {"prepare": lambda _, site: zero(site.rows.y)}),
    "inputs": ("read-only", FedAvg, {"prepare": lambda _, site: zero(site.rows.x)}),
    "labels through torch": (
        "read-only",
        FedAvg,
        {"prepare": lambda _, site: zero(torch.from_numpy(site.rows.y))},
    ),
    "rows": (
        "site.rows would have no effect",
        FedAvg,
        {"prepare": lambda _, site: setattr(site, "rows", None)},
    ),
    "lr": (
        "site.lr would have no effect",
        FedAvg,
        {"prepare": lambda _, site: setattr(site, "lr", 0)},
    ),
    "late setting": (
        "in `prepare`",
        FedAvg,
        {"objective": lambda _, site, batch: setattr(site, "label_noise", lapfed.LabelNoise())},
    ),
    "late prediction": (
        "in `prepare`",
        FedAvg,
        {"objective": lambda _, site, batch: site.predict()},
    ),
    "global model": ("read-only", FedAvg, {"brief": lambda _, state, round: zero(round.model)}),
    "sample": ("read-only", FedAvg, {"brief": lambda _, state, round: zero(round.sources)}),
    "unknown source": ("some of round.sources", FedAvg, {"select": lambda _, state, round: [7]}),
    "trusted rows": ("read-only", Standard, {"init": lambda _, known: zero(known.trusted.y)}),
    "examined rows": ("read-only", Standard, {"examine": lambda _, rows, outputs: zero(rows.y)}),
    "queried rows": (
        "read-only",
        Standard,
        {"init": queries, "answer": lambda _, rows, sent: zero(rows.y)},
    ),
    "batch order": ("read-only", Standard, {"objective": lambda _, state, batch: zero(batch.rows)}),
    "batch labels": (
        "must return the loss",
        Standard,
        {"objective": lambda _, state, batch: zero(batch.labels)},
    ),
    "batch counts": (
        "read-only",
        Standard,
        {"multipliers": lambda _, state, batches, trusted: zero(batches)},
    ),
    "other tensor": (
        "batch.outputs alone",
        Standard,
        {"objective": lambda _, state, batch: per_row(batch) + WEIGHT},
    ),
    "no gradient": (
        "batch.outputs alone",
        Standard,
        {"objective": lambda _, state, batch: per_row(batch).detach()},
    ),
    "own loop's model": ("site.model would have no", FedAvg, sets("model", None)),
    "own loop's optimiser": ("site.optimizer would have no", Standard, sets("optimizer", None)),
    "own loop's noise": ("no effect", FedAvg, sets("label_noise", lapfed.LabelNoise())),
    "pooled reply": ("nothing collects", Standard, sets("reply", {"a": 1})),
    "own loop's labels": (
        "read-only",
        Standard,
        {"train": lambda _, site: zero(torch.from_numpy(site.rows.y))},
    ),
    "own loop's layers": (
        "which tensors",
        FedAvg,
        {"train": lambda _, site: site.model.add_module("more", torch.nn.Linear(1, 1))},
    ),
    "returned model": ("not return it", FedAvg, {"train": lambda _, site: site.model}),
    "settings": ("frozen", FedAvg, {"train": lambda _, site: setattr(site.training, "lr", 1)}),
    "optimiser's settings": (
        "update",
        Standard,
        {"init": lambda _, known: known.training.optimizer.update(name="sgd")},
    ),
    "unknown source queried": (
        "some of round.sources",
        FedAvg,
        {"brief": lambda _, state, round: round.query({}, [7])},
    ),
    "short column": (
        "one number or text a source",
        Standard,
        {"source_columns": lambda _, state: {"a": np.ones(2)}},
    ),
    "odd column": (
        "one number or text",
        Standard,
        {"run_columns": lambda _, state: {"a": object()}},
    ),
    "taken column": ("needs a name", Standard, {"run_columns": lambda _, state: {"accuracy": 1.0}}),
    "short trust": ("one value for each source", Standard, {"trust": lambda _, state, sizes: 1}),
}


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.slow
def test_an_edit_is_refused_and_the_run_beside_it_is_untouched(run, edit):
    message, base, methods = EDITS[edit]
    beside = run(strategies=[strategy(base, **methods), base.name])
    assert list(beside.failures["strategy"]) == ["mine"]
    assert message in beside.failures["error"].item()
    assert_same_models(run(strategies=[base.name]), beside)


def test_a_tensor_may_be_a_column(run):
    columns = {"run_columns": lambda _, state: {"norm": torch.tensor(2.0)}}
    assert run(strategies=[strategy(Standard, **columns)]).runs["norm"].item() == 2


def test_a_corruption_cannot_change_the_shared_rows(run):
    class Scribbles(lapfed.Corruption):
        name = "scribbles-on-test-rows"

        def labels(self, y, source):
            zero(source.dataset.y_test)

    scenarios = [{"name": "bad", "corruptions": [Scribbles(sources=1)]}, {"name": "clean"}]
    results = run(scenarios=scenarios, data={"name": "diabetes"})
    assert list(results.runs["status"]) == ["failed", "ok"]


def test_runs_share_no_strategy_object_state_or_layer(run):
    weights, layer = np.ones(5), torch.nn.Linear(64, 10)

    class Remembers(lapfed.Federated):
        name = "remembers"
        calls: list[int] = []  # noqa: RUF012

        def init(self, federation):
            return lapfed.State(weights)

        def begin_epoch(self, state, epoch):
            self.calls.append(epoch)
            state.weights[0] += len(self.calls)

    class OneLayer(lapfed.Model):
        name = "one-layer"

        def build(self, shape, outputs):
            return torch.nn.Sequential(torch.nn.Flatten(), layer, torch.nn.Tanh())

    shared = {"strategies": [Remembers()], "model": OneLayer}
    assert_same_models(run(seeds=[1], **shared), run(seeds=[0, 1, 2], **shared), 1e-5)


def test_the_inherited_average_is_the_default_one(run):
    def aggregate(self, state, round, models):
        return FedAvg.aggregate(self, state, round, models)

    trusting = {"trusted_weight": lambda _, state: 0.5}
    plain, spelled = strategy(FedAvg, **trusting), strategy(FedAvg, **trusting, aggregate=aggregate)
    assert_same_models(
        *(run(strategies=[mine], training__participation=0.4) for mine in (plain, spelled)), 1e-5
    )


def test_the_federated_oracle_learns_nothing_from_corrupt_sources(run):
    def under(name):
        kept = {"training__keep_optimizer": True, "training__shared_optimizers": 2}
        return run(strategies=["fed-oracle"], scenarios__0__corruptions__0__name=name, **kept)

    assert_same_models(under("random-label"), under("added-noise"))


def test_shared_optimizers_do_not_depend_on_the_rest_of_the_stack(run):
    absent = {"name": "absent", "corruptions": [{"name": "dropout", "sources": [0, 2]}]}
    kept = {
        "strategies": ["fedavg"],
        "training__keep_optimizer": True,
        "training__shared_optimizers": 2,
    }
    both = run(scenarios=[absent, {"name": "clean"}], **kept)
    assert_same_models(run(scenarios=[absent], **kept), both, 1e-5)


def test_a_strategy_that_samples_for_itself_is_marked(run):
    flowers = [
        {"name": "flwr.serverapp.strategy:FedAvg", "label": label, "fraction_train": share}
        for label, share in [("all", 1.0), ("some", 0.5)]
    ]
    results = run(strategies=["fedavg", *flowers])
    plain, everyone, some = results.runs["fingerprint"]
    assert plain == everyone != some
    lapfed.report.write_report(results)
    header = (results.folder / "table.md").read_text()
    assert "some†" in header
    assert "all†" not in header


class Even(lapfed.Mixed):
    def init(self, federation):
        return lapfed.State(np.ones(5))

    def weigh_rows(self, state, sources, losses):
        return np.ones(len(sources))


def test_mixed_batches_give_each_row_its_own_sources_noise(run):
    shift = np.roll(np.eye(10), 1, axis=1) + 1e-9

    def label_noise(self, state, source):
        return lapfed.LabelNoise(shift) if source in (1, 3) else None

    def objective(self, state, batch):
        labels = (batch.labels - torch.tensor(np.isin(batch.source, [1, 3])).long()) % 10
        return cross_entropy(batch.outputs, labels, reduction="none")

    clean = run(strategies=[strategy(Even)], scenarios__0__corruptions=[])
    for methods in {"label_noise": label_noise}, {"objective": objective}:
        mine = strategy(Even, **methods)
        shifted = run(strategies=[mine], scenarios__0__corruptions__0__name="label-shift")
        assert_same_models(shifted, clean, 1e-2)


def test_mixed_batches_are_traced_by_source(run):
    record = run(strategies=["lap-mixed"], training__trace=True).record("noisy", "lap-mixed", 0)
    sources, losses, _ = record["steps"][-50:].T
    assert losses[np.isin(sources, [1, 3])].mean() > losses[sources == 0].mean() + 0.3


@pytest.mark.parametrize("hook", ["weigh", "multipliers", "trusted_weight"])
def test_a_hook_that_mixed_batches_cannot_honour_is_refused(run, hook):
    with pytest.raises(lapfed.InputError, match=f"`{hook}`"):
        run(strategies=[strategy(Even, **{hook: lambda *_: 1})])


def test_starting_over_needs_no_examination(run):
    late = strategy(Standard, starts_over=lambda _, state, done: done > 0.5)
    fixed = {"training__shuffle": False, "model__dropout": 0.0}
    [restarted] = final_models(run(strategies=[late], **fixed)).values()
    [one_epoch] = final_models(run(training__epochs=1, **fixed)).values()
    np.testing.assert_allclose(restarted, one_epoch, atol=1e-6)


def test_local_epochs_of_a_lone_source_are_pooled_epochs(run):
    lone = {"partition__sources": 1, "scenarios__0__corruptions": [], "model__dropout": 0.0}
    lone["training__shuffle"] = False
    local = run(
        strategies=[{"name": "fedavg", "label": "standard"}],
        training__epochs=1,
        training__local_epochs=3,
        **lone,
    )
    assert_same_models(local, run(**lone), 1e-5)


def test_a_users_loss_is_trained_on(run):
    class Doubled(lapfed.Loss):
        name = "doubled"

        def of(self, surprise):
            return 2 * surprise, torch.full_like(surprise, 2)

    doubled = run(training__optimizer="sgd", training__loss=Doubled)
    assert_same_models(doubled, run(training__optimizer="sgd", training__lr=0.02), 1e-5)


def test_state_keyed_by_source_is_checkpointed_and_sent():
    def prepare(self, site):
        site.state[site.source] = site.state.get(site.source, 0) + 1
        site.reply[site.source] = site.state[site.source]

    def collect(self, state, source, reply):
        state.weights[source] = reply[source] + source

    verdicts = lapfed.check(strategy(FedAvg, prepare=prepare, collect=collect))
    assert [verdict.problem for verdict in verdicts if verdict.problem] == []


def test_the_trusted_rows_are_never_shown_as_a_source(run):
    def review(self, state, findings):
        assert (list(findings), findings.trusted) == ([0, 1, 2, 3, 4], {"rows": 100})

    def aggregate(self, state, round, models):
        assert (len(round.sources), len(models), round.trusted_model.shape) == (
            5,
            5,
            models[0].shape,
        )
        return round.trusted_model

    def objective(self, state, batch):
        assert batch.source in (None, 0, 1, 2, 3, 4)

    both = {
        "trusted_weight": lambda *_: 1.0,
        "examine": lambda _, rows, outputs: {"rows": len(rows)},
    }
    for base, methods in (FedAvg, {"aggregate": aggregate}), (Standard, {"objective": objective}):
        assert run(strategies=[strategy(base, review=review, **both, **methods)]).failures.empty


@pytest.mark.parametrize(
    "leak",
    [
        lambda: torch.set_grad_enabled(False),
        lambda: torch.set_default_dtype(torch.float64),
        lambda: torch.set_autocast_enabled("cpu", True),
    ],
)
def test_a_mode_that_a_plugin_sets_in_torch_reaches_no_other_run(run, leak):
    def begin_epoch(self, state, epoch):
        leak()

    beside = run(strategies=[strategy(FedAvg, begin_epoch=begin_epoch), "fedavg", "fedprox"])
    assert_same_models(run(strategies=["fedavg", "fedprox"]), beside, 1e-5)


def test_a_layer_that_train_replaces_is_refused(run):
    def train(self, site):
        site.model[3] = torch.nn.Sigmoid()

    assert (
        "not its layers" in run(strategies=[strategy(FedAvg, train=train)]).failures["error"].item()
    )


def test_state_that_cannot_be_checkpointed_is_pointed_out(run):
    keeps = strategy(FedAvg, prepare=lambda _, site: site.state.update(kept=torch.nn.ReLU()))
    with pytest.warns(UserWarning, match="mine will start again.*ReLU"):
        run(strategies=[keeps], resources__checkpoint_seconds=0)
