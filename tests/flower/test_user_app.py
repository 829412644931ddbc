"""lapfed's strategies and mod in a user's app: in this process, and once under `flwr run`."""

import os
import re
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
import torch
from conftest import BIN, ROOT, command
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Context,
    Error,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode
from flwr.serverapp.exception import AggregationError
from flwr.serverapp.strategy import FedAvg
from flwr.superlink.grid.http_grid import HttpGrid
from sklearn.datasets import load_digits
from torch import tensor
from torch.utils.data import DataLoader, TensorDataset

import lapfed
from lapfed import InputError
from lapfed.data.corrupted_dataset import as_rows
from lapfed.diagnosis.corrections import RepairState
from lapfed.engines.flower import launch, serialization
from lapfed.flower import (
    ARFL,
    CorruptionMod,
    DiscrepancyWeighting,
    FedRepair,
    answers_arfl,
    answers_discrepancy,
    answers_repair,
    repair_loss,
)
from lapfed.flower.fake_grid import seeded_globals
from lapfed.strategies.discrepancy.strategy import FedDiscrepancy

X, Y = load_digits(return_X_y=True)
TRUSTED = X[:300] / 16, Y[:300]


@pytest.fixture(autouse=True)
def messages_outside_flower():
    with seeded_globals(np.random.default_rng(0)):
        yield


class FakeGrid:
    """Calls a ClientApp directly. Like Flower, it draws node ids and mixes up the replies."""

    def __init__(self, app, nodes=3, seed=0, late=0):
        self.app, self.rng, self.late = app, np.random.default_rng(seed), late
        self.nodes = self.rng.integers(2, 2**63, size=nodes).tolist()
        self.log = []

    def get_node_ids(self):
        """The `late` nodes connect once some training has been done."""
        return self.nodes if self.asked("train") else self.nodes[: len(self.nodes) - self.late]

    def asked(self, kind):
        return [partition for sent, partition in self.log if sent == kind]

    def send_and_receive(self, messages, timeout=None):
        replies = [reply for reply in map(self.deliver, messages) if reply is not None]
        return [replies[position] for position in self.rng.permutation(len(replies))]

    def deliver(self, message):
        node = message.metadata.dst_node_id
        place = {"partition-id": self.nodes.index(node), "num-partitions": len(self.nodes)}
        self.log.append((message.metadata.message_type, place["partition-id"]))
        try:
            return self.app(message, Context(1, node, place, RecordDict(), {}))
        except TimeoutError:
            return None
        except Exception as error:
            code = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
            return Message(Error(code, str(error)), reply_to=message)


def model(weight=0.0, steps=0):
    values = {"weight": np.float32([weight]), "running_var": np.float32([steps]), "steps": steps}
    return ArrayRecord({name: Array(np.asarray(value)) for name, value in values.items()})


def value(arrays, name="weight"):
    return arrays[name].numpy().item()


def digits_of(partition):
    """Partition 0 has shifted labels."""
    x, y = X[300 + partition :: 4] / 16, Y[300 + partition :: 4]
    return x, (y + (partition == 0)) % 10


def client_app(step=lambda p: p + 1, loss=lambda p: [0.5, 1, 4, 1][p], rows=digits_of, mods=None):
    """Partition p has ten rows, and training there adds `step(p)` to the weight."""
    app = ClientApp(mods=mods)

    def partition(context):
        return context.node_config["partition-id"]

    @app.train()
    def train(message, context):
        sent = message.content["arrays"]
        trained = model(value(sent) + step(partition(context)), value(sent, "steps") + 1)
        content = {"arrays": trained, "metrics": MetricRecord({"num-examples": 10})}
        return Message(RecordDict(content), reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        metrics = MetricRecord({"num-examples": 10, "partition": partition(context)})
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    answers_arfl(app)(lambda arrays, context: (loss(partition(context)), 10))
    answers_discrepancy(app)(lambda context: rows(partition(context)))
    return app


def train(strategy, grid, rounds=1):
    return strategy.start(grid=grid, initial_arrays=model(), num_rounds=rounds)


def by_partition(values, grid):
    return [values[node] for node in grid.nodes]


def fifth_of_digits(partition):
    """Partition 0 has shifted labels, and partition 1 has random ones."""
    x, y = X[300 + partition :: 5] / 16, Y[300 + partition :: 5]
    wrong = {0: (y + 1) % 10, 1: np.random.default_rng(0).permutation(y)}
    return x, wrong.get(partition, y)


def repair_app(mods=None):
    """A linear model at five nodes, which also answer ARFL."""
    app = ClientApp(mods=mods)

    def rows_and_model(arrays, context):
        x, y = fifth_of_digits(context.node_config["partition-id"])
        linear = torch.nn.Linear(64, 10)
        linear.load_state_dict(arrays.to_torch_state_dict())
        return tensor(x).float(), tensor(y), linear

    @answers_repair(app)
    def examination(arrays, context):
        x, y, linear = rows_and_model(arrays, context)
        return x, y, linear(x)

    @answers_arfl(app)
    def training_loss(arrays, context):
        x, y, linear = rows_and_model(arrays, context)
        return torch.nn.functional.cross_entropy(linear(x), y).item(), len(y)

    @app.train()
    def fit(message, context):
        x, y, linear = rows_and_model(message.content["arrays"], context)
        optimizer, loss = torch.optim.SGD(linear.parameters(), lr=1.0), repair_loss(message)
        for _ in range(10):
            optimizer.zero_grad()
            loss(linear(x), y).backward()
            optimizer.step()
        content = {"arrays": ArrayRecord(linear.state_dict())}
        content["metrics"] = MetricRecord({"num-examples": len(y)})
        return Message(RecordDict(content), reply_to=message)

    return app


def repair(grid, rounds, kind=FedRepair, **options):
    strategy = kind(fraction_evaluate=0.0, **options)
    initial = ArrayRecord({"weight": torch.zeros(10, 64), "bias": torch.zeros(10)})
    return strategy, strategy.start(grid=grid, initial_arrays=initial, num_rounds=rounds).arrays


def test_repair_learns_from_a_node_with_shifted_labels_and_drops_a_random_one():
    grid = FakeGrid(repair_app(), nodes=5)
    strategy, final = repair(grid, rounds=8)
    assert strategy.flagged == set(grid.nodes[:2])
    assert by_partition(strategy.weights, grid) == pytest.approx([0.2, 0, 0.2, 0.2, 0.2], abs=0.03)
    assert by_partition(strategy.error_rates, grid) == pytest.approx([1, 0.9, 0, 0, 0], abs=0.08)
    outputs = TRUSTED[0] @ final["weight"].numpy().T + final["bias"].numpy()
    assert (outputs.argmax(axis=1) == TRUSTED[1]).mean() > 0.88


class Fifths(lapfed.Data):
    name = "fifths"

    def load(self):
        y = Y[300:].copy()
        for partition in range(5):
            y[partition::5] = fifth_of_digits(partition)[1]
        return lapfed.Dataset(np.float32(X[300:] / 16), y, np.float32(TRUSTED[0]), TRUSTED[1])


class InTurn(lapfed.Partition):
    name = "in-turn"

    def assign(self, pool):
        return pool.row_ids % self.sources


class ZeroLinear(lapfed.Model):
    name = "zero-linear"

    def build(self, shape, outputs):
        linear = torch.nn.Linear(*shape, outputs)
        linear.load_state_dict({"weight": 0 * linear.weight, "bias": 0 * linear.bias})
        return linear


@pytest.mark.parametrize(("name", "kind"), [("arfl", ARFL), ("fed-repair", FedRepair)])
def test_an_app_learns_the_same_model_as_an_experiment(run, name, kind):
    training = {"epochs": 6, "local_epochs": 10, "batch_size": 300, "optimizer": "sgd", "lr": 1.0}
    twin = run(
        strategies=[name],
        data=Fifths(train_fraction=1),
        partition=InTurn(sources=5),
        model=ZeroLinear(),
        scenarios=[{"name": "s"}],
        **{f"training__{key}": value for key, value in training.items()},
    )
    _, final = repair(FakeGrid(repair_app(), nodes=5), rounds=6, kind=kind)
    for part, values in twin.record("s", name, 0)["model"].items():
        np.testing.assert_allclose(final[part].numpy(), values, atol=1e-3)


class Deployed(FakeGrid, HttpGrid):
    """Has the class of a deployment's grid, and opens no connection."""


def source_call(change, partitions):
    """A mod that makes `change` to these partitions' answers to queries."""

    def mod(message, context, call_next):
        reply = call_next(message, context)
        is_query = message.metadata.message_type.startswith("query")
        if is_query and context.node_config["partition-id"] in partitions:
            reply.content = serialization.encode(serialization.decode(reply.content) | change)
        return reply

    return mod


@pytest.fixture
def logged(monkeypatch):
    lines = []
    monkeypatch.setattr(
        "lapfed.flower.repair.log", lambda _, text, *args: lines.append(text % args)
    )
    return lines


@pytest.fixture
def trusted_sources(monkeypatch):
    """The places of the nodes that repair took to be clean, in each round."""
    seen, review = [], RepairState.review

    def spy(chart, evidence, trusted, *args, **options):
        seen.append(set(trusted))
        return review(chart, evidence, trusted, *args, **options)

    monkeypatch.setattr(RepairState, "review", spy)
    return seen


def test_a_simulation_trusts_a_partition_id_unless_two_nodes_claim_it(trusted_sources, logged):
    repair(FakeGrid(repair_app(), nodes=5), rounds=2, trusted=[3])
    liar = source_call({"partition-id": 3}, partitions=[1])
    repair(FakeGrid(repair_app([liar]), nodes=5), rounds=2, trusted=[3])
    assert trusted_sources == [{3}, set()] and "claim partition 3" in logged[0]


def test_a_deployment_trusts_node_ids_and_never_a_nodes_own_word(trusted_sources):
    grid = Deployed(repair_app(), nodes=5)
    repair(grid, rounds=2, trusted=[grid.nodes[3]])
    assert trusted_sources == [{3}]
    with pytest.raises(InputError, match="Give node ids"):
        repair(grid, rounds=2, trusted=[3])


def test_a_trusted_id_that_names_no_node_is_never_passed_over_in_silence(logged):
    nameless = source_call({"partition-id": None}, partitions=range(5))
    with pytest.raises(InputError, match="names none of the nodes"):
        repair(FakeGrid(repair_app([nameless]), nodes=5), rounds=1, trusted=[3])
    repair(FakeGrid(repair_app(), nodes=5), rounds=1, trusted=[7])
    assert "trusted node 7 has not connected" in logged[-1]


class Losing(FakeGrid):
    """After the first training, only the first `left` nodes are connected."""

    left, looks = 2, 0

    def get_node_ids(self):
        self.looks += 1
        assert self.looks < 12, "the strategy is waiting for a lost node"
        return self.nodes[: self.left] if self.asked("train") else self.nodes


def test_a_lost_node_does_not_stall_the_run():
    grid = Losing(client_app())
    least = {f"min_{what}_nodes": 3 for what in ("available", "train", "evaluate")}
    train(ARFL(**least), grid, rounds=3)
    assert grid.asked("train") == [0, 1, 2, 0, 1, 0, 1]
    assert grid.asked("evaluate") == [0, 1] * 3


def test_losing_every_node_ends_the_run():
    grid = Losing(client_app())
    grid.left = 0
    with pytest.raises(AggregationError, match="every node was lost before round 2"):
        train(ARFL(query_timeout=0), grid, rounds=2)


def replying(key, record):
    """A mod that puts `record` into the training replies of partition 0."""

    def mod(message, context, call_next):
        reply = call_next(message, context)
        if (message.metadata.message_type, context.node_config["partition-id"]) == ("train", 0):
            reply.content[key] = record
        return reply

    return mod


def model_with(**changed):
    return ArrayRecord(dict(model()) | {name: Array(value) for name, value in changed.items()})


@pytest.mark.parametrize(
    ("mod", "reason"),
    [
        (replying("arrays", model_with(weight=np.zeros(2))), r"'weight' is \(2,\), where \(1,\)"),
        (replying("arrays", model_with(more=np.zeros(1))), "'more'"),
        (replying("arrays", model_with(weight=np.array(["a"]))), ""),
        (replying("arrays", ArrayRecord()), "is none"),
        (replying("second", model()), "one ArrayRecord"),
        (replying("metrics", MetricRecord()), "num-examples"),
        (replying("metrics", MetricRecord({"num-examples": 10, "more": 1})), "more"),
        (source_call({"loss": np.ones(2)}, partitions=[0]), "'loss'"),
        (source_call({"loss": float("nan")}, partitions=[0]), "NaN"),
        (source_call({"rows": -5}, partitions=[0]), "rows"),
    ],
)
def test_a_reply_of_the_wrong_shape_is_a_failed_one(mod, reason):
    grid = FakeGrid(client_app(mods=[mod], loss=lambda partition: 1.0))
    with pytest.raises(AggregationError, match=f"node {grid.nodes[0]}.* round 1: .*{reason}"):
        train(ARFL(), grid)
    strategy = ARFL(skip_failures=True)
    assert value(train(strategy, grid).arrays) == 2.5
    assert {lapse.node for lapse in strategy.lapses} == {grid.nodes[0]}


def test_repair_goes_on_without_a_node_whose_sums_have_other_shapes():
    grid = FakeGrid(repair_app([source_call({"evidence": {"counts": np.ones(3)}}, [0])]), nodes=5)
    strategy, _ = repair(grid, rounds=2, skip_failures=True)
    assert set(strategy.weights) == set(grid.nodes[1:])


def test_arfl_starts_as_fedavg_and_then_weights_by_loss():
    strategy, grid = ARFL(penalty=2 / 3), FakeGrid(client_app())
    result = train(strategy, grid, rounds=2)
    assert by_partition(strategy.weights, grid) == pytest.approx([0.625, 0.375, 0])
    assert by_partition(strategy.partition_ids, grid) == [0, 1, 2]
    assert value(result.arrays) == pytest.approx(2 + 0.625 * 1 + 0.375 * 2)
    assert [array.dtype for array in result.arrays.values()] == ["float32", "float32", "int64"]
    assert result.evaluate_metrics_clientapp[2]["partition"] == pytest.approx(1)


def test_arfl_asks_for_the_loss_of_the_new_global_model():
    app, seen = client_app(), []
    app._registered_funcs.pop("query.arfl")
    answers_arfl(app)(lambda arrays, context: (seen.append(value(arrays)) or 1.0, 10))
    train(ARFL(), FakeGrid(app), rounds=2)
    assert seen == [0] * 3 + [2] * 3 + [4] * 3


def test_a_partial_sample_repeats_whatever_the_node_ids_and_always_has_weight():
    grids = [FakeGrid(client_app(), nodes=4, seed=seed) for seed in range(3)]
    options = {"fraction_train": 0.25, "min_train_nodes": 1, "penalty": 0.5}
    weights = {value(train(ARFL(**options), grid, rounds=12).arrays) for grid in grids}
    assert len(weights) == 1
    assert grids[0].asked("train") == grids[1].asked("train")
    assert set(grids[0].asked("train")[1:]) == {0, 1, 3}
    assert grids[0].asked("query.arfl")[4:] == grids[0].asked("train")


def test_a_late_node_is_judged_before_it_counts():
    strategy, grid = ARFL(penalty=2 / 3), FakeGrid(client_app(), late=1)
    result = train(strategy, grid, rounds=2)
    assert strategy.losses[grid.nodes[2]] == 4
    assert value(result.arrays) == pytest.approx(1.5 + 0.625 * 1 + 0.375 * 2)


def failing(error):
    def at_partition_1(partition):
        if partition == 1:
            raise error
        return 1.0

    return at_partition_1


def nan_at_partition_1(partition):
    return np.nan if partition == 1 else 1.0


@pytest.mark.parametrize("part", ["step", "loss"])
@pytest.mark.parametrize(
    ("fault", "reason"), [(failing(OSError("disk full")), "disk full"), (nan_at_partition_1, "NaN")]
)
def test_a_failure_stops_the_run_unless_it_may_be_skipped(part, fault, reason):
    grid = FakeGrid(client_app(**{part: fault}))
    with pytest.raises(AggregationError, match=f"node {grid.nodes[1]}.* round 1: .*{reason}"):
        train(ARFL(), grid)
    strategy = ARFL(skip_failures=True)
    assert np.isfinite(value(train(strategy, grid, rounds=2).arrays))
    assert [(lapse.round, lapse.node) for lapse in strategy.lapses] == [
        (1, grid.nodes[1]),
        (2, grid.nodes[1]),
    ]


def test_a_silent_node_is_recorded_and_left_out():
    strategy = ARFL()
    assert value(train(strategy, FakeGrid(client_app(step=failing(TimeoutError())))).arrays) == 1
    assert [(lapse.reason, lapse.absent) for lapse in strategy.lapses] == [("no reply", True)]


def test_an_app_without_the_helper_is_refused_even_when_skipping():
    with pytest.raises(AggregationError, match="no node answered the query 'arfl'"):
        train(ARFL(skip_failures=True), FakeGrid(ClientApp()))


def lapfeds_own_weighting():
    rule, sources = FedDiscrepancy(), [as_rows(digits_of(partition)) for partition in range(4)]
    sizes, trusted = np.array([len(rows) for rows in sources]), as_rows(TRUSTED)

    def query(payload):
        return [rule.answer(rows, payload) for rows in sources]

    return rule.init(lapfed.Federation(sizes, 10, trusted, None, {}, None, query, epochs=1))


def test_discrepancy_trains_the_trusted_rows_as_one_more_node():
    expected, grid = lapfeds_own_weighting(), FakeGrid(client_app(), nodes=4)
    strategy = DiscrepancyWeighting(TRUSTED, train_trusted=lambda arrays, config: model(100, 1))
    result = train(strategy, grid)
    assert by_partition(strategy.weights, grid) == pytest.approx(expected.weights)
    assert np.argmax(by_partition(strategy.discrepancies, grid)) == 0
    average = expected.weights @ [1, 2, 3, 4] + 100 * expected.trusted
    assert value(result.arrays) == pytest.approx(average)


def test_discrepancy_asks_each_node_once_and_shares_out_the_trusted_weight():
    app = client_app(rows=lambda partition: TensorDataset(*map(tensor, digits_of(partition))))
    strategy, grid = DiscrepancyWeighting(TRUSTED), FakeGrid(app, nodes=4, late=1)
    train(strategy, grid, rounds=3)
    expected = lapfeds_own_weighting().weights
    assert by_partition(strategy.weights, grid) == pytest.approx(expected / expected.sum())
    assert sorted(grid.asked("query.discrepancy")) == [0, 1, 2, 3]


def test_discrepancy_takes_the_batch_that_a_dataloader_gives():
    def batch(x, y):
        return next(iter(DataLoader(TensorDataset(tensor(x), tensor(y)), batch_size=len(y))))

    strategy = DiscrepancyWeighting(batch(*TRUSTED))
    grid = FakeGrid(client_app(rows=lambda partition: batch(*digits_of(partition))), nodes=4)
    train(strategy, grid)
    expected = lapfeds_own_weighting().weights
    assert by_partition(strategy.weights, grid) == pytest.approx(expected / expected.sum())
    assert as_rows([(X[0], 3), (X[1], 4)]).y.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("options", "rows", "complaint"),
    [
        ({"penalty": 0.0}, digits_of, "only the trusted rows"),
        ({"train_trusted": lambda *_: model(np.nan)}, digits_of, "train_trusted gave NaN"),
        ({}, lambda _: (X[:, :5], Y), "5 values"),
        ({}, lambda _: (X, Y + 1), "classes is 10"),
        ({}, lambda _: (X * np.nan, Y), "NaN"),
    ],
)
def test_discrepancy_stops_at_what_it_cannot_weigh(options, rows, complaint):
    with pytest.raises(AggregationError, match=complaint):
        train(DiscrepancyWeighting(TRUSTED, **options), FakeGrid(client_app(rows=rows)))


@pytest.mark.parametrize("trusted", [(X[:4], Y[:4]), (X, Y / 2), (X * np.nan, Y)])
def test_unfit_trusted_rows_are_refused(trusted):
    with pytest.raises(InputError):
        DiscrepancyWeighting(trusted)


def replies_under(corruption, server_round=1):
    grid = FakeGrid(client_app(mods=[CorruptionMod(corruption)]))
    messages = FedAvg().configure_train(server_round, model(10), ConfigRecord(), grid)
    replies = {reply.metadata.src_node_id: reply for reply in grid.send_and_receive(messages)}
    return by_partition(replies, grid)


@pytest.mark.parametrize(
    ("corruption", "server_round", "weights"),
    [
        ("sign-flip", 1, [9, 8, 7]),
        ({"name": "sign-flip", "sources": [1], "scale": 3.0}, 1, [11, 4, 13]),
        ({"name": "ipm", "sources": [1], "epsilon": 0.5}, 1, [11, 9, 13]),
        ({"name": "sign-flip", "sources": [0, 1], "level": [0.0, 1.0]}, 1, [11, 8, 13]),
        ({"name": "sign-flip", "start": 1}, 1, [11, 12, 13]),
        ({"name": "sign-flip", "start": 1}, 2, [9, 8, 7]),
    ],
)
def test_the_mod_attacks_the_chosen_updates_and_spares_buffers(corruption, server_round, weights):
    models = [reply.content["arrays"] for reply in replies_under(corruption, server_round)]
    assert [value(arrays) for arrays in models] == weights
    assert {value(arrays, name) for arrays in models for name in ("running_var", "steps")} == {1}


def test_noise_repeats_but_differs_by_round_and_partition():
    first, again, second = (
        [value(reply.content["arrays"]) % 1 for reply in replies_under("update-noise", number)]
        for number in (1, 1, 2)
    )
    assert first == again
    assert len({*first, *second}) == 6


def test_dropout_is_absence_and_not_failure():
    mod = CorruptionMod({"name": "dropout", "sources": [2], "level": 0.5})
    strategy, grid = ARFL(), FakeGrid(client_app(mods=[mod]))
    train(strategy, grid, rounds=20)
    assert {(lapse.node, lapse.absent) for lapse in strategy.lapses} == {(grid.nodes[2], True)}
    assert 4 < len(strategy.lapses) < 16


@pytest.mark.parametrize(
    ("corruption", "complaint"),
    [
        ("alie", "honest updates"),
        ("random-label", "CorruptedDataset"),
        ({"name": "sign-flip", "drift_to": 0.0}, "needs a stop"),
    ],
)
def test_the_mod_refuses_what_a_client_cannot_do(corruption, complaint):
    with pytest.raises(InputError, match=complaint):
        CorruptionMod(corruption)


def test_the_mod_refuses_a_partition_that_does_not_exist():
    assert "no partition 3" in replies_under({"name": "ipm", "sources": [3]})[0].error.reason


def test_importing_is_light_and_changes_nothing():
    script = """
import os, sys
import lapfed.flower, lapfed.data.flower_partitions
assert not {"flwr", "torch", "flwr_datasets"} & set(sys.modules)
import flwr.serverapp.strategy  # Flower itself sets GRPC_VERBOSITY
before = dict(os.environ)
from lapfed.flower import ARFL, answers_arfl
assert not {"ray", "torch"} & set(sys.modules)
from lapfed.flower import *
assert "ray" not in sys.modules
assert dict(os.environ) == before, os.environ.keys() - before.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, env={}, cwd=ROOT)


@pytest.fixture
def superlink(tmp_path):
    """The environment in which `flwr` reaches a SuperLink of this test's own."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes for cloud metadata
    port = launch._free_port()
    (tmp_path / "config.toml").write_text(
        f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "127.0.0.1:{port}"\n'
        "insecure = true\n"
    )
    path = os.pathsep.join([str(BIN), os.environ["PATH"]])
    private = {"HOME": str(tmp_path), "FLWR_HOME": str(tmp_path), "PATH": path}
    environment = os.environ | launch.ENVIRONMENT | private
    flags = "--insecure --simulation --isolation subprocess --control-api-address 127.0.0.1:0"
    process = psutil.Popen(
        [BIN / "flower-superlink", *flags.split(), "--host", "127.0.0.1", "--port", str(port)],
        env=environment,
        cwd=tmp_path,
    )
    try:
        deadline = time.monotonic() + launch.START_SECONDS
        while not launch._is_listening(port):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        yield environment
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def test_the_example_gives_the_corrupt_clients_the_least_weight(superlink):
    federation = "num-supernodes=6 client-resources-num-cpus=1 init-args-num-cpus=1"
    done = command(
        *("run", ROOT / "examples/flower-arfl", "--stream", "--federation-config", federation),
        program="flwr",
        env=superlink,
    )
    output = done.stdout + done.stderr
    weights = {int(p): float(w) for p, w in re.findall(r"partition (\d): weight ([\d.]+)", output)}
    assert list(weights) == list(range(6)), output
    assert max(weights[0], weights[1]) < 0.01
    assert min(weights[partition] for partition in range(2, 6)) > 0.2
