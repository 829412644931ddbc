"""Repair for a user's own Flower app: the strategy, and the client's side of it."""

from collections.abc import Callable, Iterable
from logging import WARNING
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result
from flwr.superlink.grid.http_grid import HttpGrid

from lapfed.diagnosis.corrections import RepairState
from lapfed.diagnosis.forward_correction import losses_through
from lapfed.diagnosis.statistics import SourceStatistics, label_separation, sketch
from lapfed.errors import InputError
from lapfed.strategies.source_names import SourceNames
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

from .weighted_fedavg import WeightedFedAvg, answers_query

ACTION = "repair"

Predictions = Callable[[ArrayRecord, Context], tuple[Any, Any, Any]]


def answers_repair(app: ClientApp) -> Callable[[Predictions], Predictions]:
    """Decorate a function that gives the training rows' inputs, labels and a model's logits.

    Only sums over the rows leave the node.
    """
    return answers_query(app, ACTION, _answer)


def _answer(predict: Predictions, sent: RecordDict, context: Context) -> tuple[Tree, int]:
    given = predict(sent.array_records["arrays"], context)
    x, y, outputs = (torch.as_tensor(part).detach().cpu().numpy() for part in given)
    if outputs.ndim != 2 or not (len(x),) == y.shape == (len(outputs),):
        raise InputError(
            f"expected inputs, labels and logits for the same rows, not shapes {x.shape}, "
            f"{y.shape} and {outputs.shape}"
        )
    if y.dtype.kind not in "iu" or not np.isin(y, range(outputs.shape[1])).all():
        raise InputError(f"labels must be whole numbers from 0 to {outputs.shape[1] - 1}")
    separation = label_separation(x, y, outputs.shape[1])
    return {"statistics": vars(SourceStatistics.of(outputs, y, sketch(x), separation))}, len(y)


def repair_loss(message: Message) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """The loss to train with in this round: called like `cross_entropy(logits, labels)`."""
    sent = message.content.config_records.get(ACTION, ConfigRecord())
    repairs = RepairState.blank(np.ones(1))

    def loss(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        y, classes = labels.cpu().numpy(), outputs.shape[1]
        return torch.mean(losses_through(outputs, *repairs.for_rows(y * 0, y, classes)))

    noise = repairs.noise[0] = {name: np.array(values) for name, values in sent.items()}
    if "confusion" in noise:
        noise["confusion"] = noise["confusion"].reshape(round(noise["confusion"].size ** 0.5), -1)
    return loss


class FedRepair(WeightedFedAvg):
    """Repair the nodes with wrong labels, and leave out those that cannot be repaired.

    Clients need `answers_repair`, and train with `repair_loss`. `trusted` lists the nodes that are
    known to be clean, by node id. In a simulation, partition ids will do as well.
    """

    def __init__(self, *, trusted: Iterable[int] = (), **options: Any) -> None:
        super().__init__(**options)
        self.flagged: set[int] = set()
        """The ids of the nodes that are being repaired or left out."""
        self.error_rates: dict[int, float] = {}
        """By node id: the estimated share of wrong labels, beyond that of the best nodes."""
        self._trusted = set(trusted)
        if not all(isinstance(name, int | np.integer) for name in self._trusted):
            raise InputError(f"trusted must list node ids or partition ids, not {self._trusted}")
        self._repairs = RepairState.blank(np.zeros(0))
        self._nodes = SourceNames[int]()
        self._beginning: tuple[ArrayRecord, int] | None = None

    def start(
        self, grid: Grid, initial_arrays: ArrayRecord, num_rounds: int = 3, *args: Any, **more: Any
    ) -> Result:
        self._beginning = initial_arrays, num_rounds
        return super().start(grid, initial_arrays, num_rounds, *args, **more)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        super().configure_train(server_round, arrays, config, grid)
        trusted = self._trusted_nodes(grid)
        if server_round > 1:
            self._review(trusted, arrays, grid)
        if self._beginning:
            initial, rounds = self._beginning
            if self._repairs.is_worth_starting_over((server_round - 1) / rounds):
                arrays = initial
        shared: dict[str, Any] = {self.arrayrecord_key: arrays, self.configrecord_key: config}
        return [
            Message(RecordDict(shared | {ACTION: self._noise(node)}), node, MessageType.TRAIN)
            for node in self._asked
        ]

    def _register_nodes(self, nodes: list[int], arrays: ArrayRecord, grid: Grid) -> None:
        self._query(ACTION, RecordDict({"arrays": arrays}), nodes, grid)
        for node in self._answers:
            self._nodes.position(node)
        sizes: Array = np.array([self._answers[node]["rows"] for node in self._nodes])
        self._repairs = self._repairs.grown(sizes)
        self._publish()

    def _trusted_nodes(self, grid: Grid) -> set[int]:
        """The SuperLink gives out node ids, but a partition id is only the node's own claim."""
        # A simulation's nodes all run the user's own code.
        claims = {} if isinstance(grid, HttpGrid) else self.partition_ids
        known, found = {*self._nodes, *grid.get_node_ids()}, set()
        for name in sorted(self._trusted):
            nodes = [name] if name in known else [n for n in claims if claims[n] == name]
            if len(nodes) == 1:
                found.add(nodes[0])
            elif nodes:
                log(WARNING, "Nodes %s all claim partition %s, so none is trusted", nodes, name)
            else:
                log(WARNING, "The trusted node %s has not connected by round %s", name, self._round)
        if self._trusted and not (found or claims):
            raise InputError(
                f"trusted={sorted(self._trusted)} names none of the nodes {sorted(known)}. "
                "Partition ids count only in a simulation. Give node ids, and make "
                "min_available_nodes wait for them."
            )
        return found

    def _review(self, trusted: set[int], arrays: ArrayRecord, grid: Grid) -> None:
        answered = self._query(ACTION, RecordDict({"arrays": arrays}), self._asked, grid)
        statistics = {
            self._nodes[n]: SourceStatistics(**self._answers[n]["statistics"]) for n in answered
        }
        positions = {self._nodes[node] for node in answered if node in trusted}
        self._repairs.review(statistics, positions, apart=True)
        self._publish()

    def _publish(self) -> None:
        self.weights = self._nodes.with_values(self._repairs.shares())
        self.error_rates = self._nodes.with_values(self._repairs.error_rate)
        self.flagged = {node for node, at in self._nodes.items() if self._repairs.flagged[at]}

    def _noise(self, node: int) -> ConfigRecord:
        noise = self._repairs.noise.get(self._nodes[node], {})
        return ConfigRecord({name: values.ravel().tolist() for name, values in noise.items()})
