"""The base of lapfed's strategies in a user's app: FedAvg with weights of their own."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from logging import INFO, WARNING
from typing import Any, TypeVar

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import (
    ArrayRecord,
    ConfigRecord,
    Context,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.exception import AggregationError
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import sample_nodes

from lapfed.engines.flower import serialization
from lapfed.errors import InputError
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream
from lapfed.utils.trees import Tree

from .replies import (
    Lapse,
    Shapes,
    answer_shapes,
    partition_id,
    result_shapes,
    shapes_of,
    validate_replies,
)

WeightedModel = tuple[float, ArrayRecord]
"""A model, after its weight in the average."""
Handler = TypeVar("Handler")


def answers_query(
    app: ClientApp, action: str, answer: Callable[[Handler, RecordDict, Context], tuple[Tree, int]]
) -> Callable[[Handler], Handler]:
    """A decorator for a node's side of `WeightedFedAvg._query`.

    `answer` calls the decorated function, and gives the reply and the node's number of rows.
    """

    def register(handler: Handler) -> Handler:
        @app.query(action)
        def reply(message: Message, context: Context) -> Message:
            tree, rows = answer(handler, message.content, context)
            if rows < 1:
                raise InputError(f"a node needs at least one training row, not {rows}")
            about = {"rows": rows, "partition-id": partition_id(context)}
            return Message(serialization.encode(tree | about), reply_to=message)

        return handler

    return register


class WeightedFedAvg(FedAvg):
    """Average the nodes' models by `weights`. Other arguments are those of Flower's `FedAvg`.

    A node that raises, or sends NaN, stops the run unless `skip_failures`. `seed` decides which
    nodes train in each round. A query waits for up to `query_timeout` seconds.
    """

    def __init__(
        self,
        *,
        skip_failures: bool = False,
        seed: int = 0,
        query_timeout: float = 3600,
        **fedavg: Any,
    ) -> None:
        super().__init__(**fedavg)
        self.skip_failures, self.seed, self.query_timeout = skip_failures, seed, query_timeout
        self.weights: dict[int, float] = {}
        """By node id."""
        self.partition_ids: dict[int, int] = {}
        """By node id, for the nodes that have one."""
        self.lapses: list[Lapse] = []
        self._round = 0
        self._answers: dict[int, Tree] = {}
        """Each node's latest answer to a query, in a repeatable order."""
        self._answer_shapes: Shapes | None = None
        self._model_shapes: Shapes = frozenset()
        self._asked: list[int] = []
        self._trained: list[int] = []

    @abstractmethod
    def _register_nodes(self, nodes: list[int], arrays: ArrayRecord, grid: Grid) -> None:
        """Query new nodes, and give a weight to those that answer."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._round, self._model_shapes = server_round, shapes_of(arrays)
        connected = self._connected(grid)
        if new := [node for node in connected if node not in self.weights]:
            self._register_nodes(self._in_order(new), arrays, grid)
        self._asked = self._sample(self._in_order(self.weights.keys() & connected))
        log(INFO, "configure_train: Sampled %s nodes (out of %s)", len(self._asked), len(connected))
        config["server-round"] = server_round
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        return self._construct_messages(content, self._asked, MessageType.TRAIN)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        read = partial(result_shapes, weighted_by=self.weighted_by_key, model=self._model_shapes)
        usable = self._usable(self._asked, replies, read)
        self._trained = list(usable)
        self._check_and_log_replies(list(usable.values()), is_train=True)
        contents = [reply.content for reply in usable.values()]
        metrics = self.train_metrics_aggr_fn(contents, self.weighted_by_key) if usable else None
        models = [next(iter(content.array_records.values())) for content in contents]
        if shares := self._weighted(dict(zip(usable, models, strict=True))):
            return _average(shares), metrics
        log(WARNING, "No node with any weight trained in round %s: the model stays", server_round)
        return None, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        # FedAvg's own would wait for a lost node to come back.
        nodes = self._in_order(grid.get_node_ids()) if self.fraction_evaluate else []
        size = max(int(len(nodes) * self.fraction_evaluate), self.min_evaluate_nodes)
        turns = stream(self.seed, "evaluate", epoch=server_round - 1).permutation(len(nodes))
        self._asked = [node for node, turn in zip(nodes, turns, strict=True) if turn < size]
        config["server-round"] = server_round
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        return self._construct_messages(content, self._asked, MessageType.EVALUATE)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        read = partial(result_shapes, weighted_by=self.weighted_by_key)
        usable = self._usable(self._asked, replies, read)
        return super().aggregate_evaluate(server_round, list(usable.values()))

    def _connected(self, grid: Grid) -> list[int]:
        """Only the first round waits for the minimum: a node that is lost may never come back."""
        if self._round == 1:
            evaluating = self.min_evaluate_nodes if self.fraction_evaluate else 0
            least = max(self.min_available_nodes, self.min_train_nodes, evaluating)
            return sample_nodes(grid, least, 0)[1]
        deadline = time.monotonic() + self.query_timeout
        while not (connected := list(grid.get_node_ids())):
            if time.monotonic() > deadline:
                raise AggregationError(f"every node was lost before round {self._round}")
            time.sleep(1)
        return connected

    def _weighted(self, models: dict[int, ArrayRecord]) -> list[WeightedModel]:
        """The models with any weight, scaled up to make good the weight of the absent nodes."""
        present, total = sum(self.weights[node] for node in models), sum(self.weights.values())
        return [
            (self.weights[node] * total / present, model)
            for node, model in models.items()
            if self.weights[node] > 0
        ]

    def _query(self, action: str, content: RecordDict, nodes: list[int], grid: Grid) -> list[int]:
        """Bring `_answers` up to date for those of the nodes that answer, and return them."""
        messages = self._construct_messages(content, nodes, f"{MessageType.QUERY}.{action}")
        replies = grid.send_and_receive(messages, timeout=self.query_timeout)
        usable = self._usable(nodes, replies, answer_shapes, self._answer_shapes)
        for node, reply in usable.items():
            self._answer_shapes = answer_shapes(reply.content)
            self._answers[node] = answer = serialization.decode(reply.content)
            if answer["partition-id"] is not None:
                self.partition_ids.setdefault(node, answer["partition-id"])
        if not self._answers:
            raise AggregationError(f"no node answered the query {action!r}")
        self._answers = {node: self._answers[node] for node in self._in_order(self._answers)}
        return list(usable)

    def _column(self, key: str) -> Array:
        return np.array([answer[key] for answer in self._answers.values()])

    def _by_node(self, values: Array) -> dict[int, float]:
        return dict(zip(self._answers, values.tolist(), strict=True))

    def _in_order(self, nodes: Iterable[int]) -> list[int]:
        """Node ids are drawn anew in every simulation, so partition ids come first."""
        return sorted(nodes, key=lambda node: (self.partition_ids.get(node, np.inf), node))

    def _sample(self, nodes: list[int]) -> list[int]:
        """Uniform, but drawn again if none of it has any weight."""
        size = max(int(len(nodes) * self.fraction_train), self.min_train_nodes)
        has_weight = np.array([self.weights[node] > 0 for node in nodes], bool)
        rng = stream(self.seed, "sample", epoch=self._round - 1)
        while True:
            sampled = rng.permutation(len(nodes)) < size
            if has_weight[sampled].any() or not (size and has_weight.any()):
                return [nodes[position] for position in np.flatnonzero(sampled)]

    def _usable(
        self,
        asked: list[int],
        replies: Iterable[Message],
        read_shapes: Callable[[RecordDict], Shapes],
        expected: Shapes | None = None,
    ) -> dict[int, Message]:
        usable, lapses = validate_replies(self._round, asked, replies, read_shapes, expected)
        self.lapses += lapses
        for lapse in lapses:
            place = self.partition_ids.get(lapse.node)
            who = f"node {lapse.node}" + ("" if place is None else f" (partition {place})")
            if not (lapse.absent or self.skip_failures):
                raise AggregationError(
                    f"{who} failed in round {lapse.round}: {lapse.reason}\n"
                    "Pass skip_failures=True to go on without such replies."
                )
            log(WARNING, "Round %s goes on without %s: %s", lapse.round, who, lapse.reason)
        return usable


def _average(shares: list[WeightedModel]) -> ArrayRecord:
    """Each array keeps its type, so that a counter stays a whole number."""
    weights, models = zip(*shares, strict=True)
    averaged = ArrayRecord()
    for name in models[0]:
        values = np.stack([model[name].numpy() for model in models])
        mean = np.average(values, axis=0, weights=weights)
        exact = mean if values.dtype.kind == "f" else np.rint(mean)
        averaged[name] = FlowerArray(np.asarray(exact, values.dtype))
    return averaged
