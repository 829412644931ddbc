"""ARFL for a user's own Flower app: the strategy, and the client's side of it."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from lapfed.strategies.arfl import Arfl, ArflState
from lapfed.utils.trees import Tree

from .replies import shapes_of
from .weighted_fedavg import WeightedFedAvg, answers_query

ACTION = "arfl"

TrainingLoss = Callable[[ArrayRecord, Context], tuple[float, int]]


def answers_arfl(app: ClientApp) -> Callable[[TrainingLoss], TrainingLoss]:
    """Decorate a function that gives a model's mean loss on the training rows, and their count."""
    return answers_query(app, ACTION, _answer)


def _answer(training_loss: TrainingLoss, sent: RecordDict, context: Context) -> tuple[Tree, int]:
    loss, rows = training_loss(sent.array_records["arrays"], context)
    return {"loss": np.array(float(loss))}, int(rows)  # as an array, it is checked for NaN


class ARFL(WeightedFedAvg):
    """Give less weight to nodes at which the global model's loss is high (Li et al.).

    `penalty` is λ, as a multiple of the total number of rows; large values approach FedAvg.
    Clients need `answers_arfl`.
    """

    def __init__(self, *, penalty: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self._rule = Arfl(penalty=penalty)
        self._answer_shapes = shapes_of({"loss": 0.0})
        self.losses: dict[int, float] = {}
        """By node id: the global model's loss when the node was last asked."""

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        # This is the first that a strategy sees of the grid once the new model is made.
        self._reweigh(self._trained, arrays, grid)
        return super().configure_evaluate(server_round, arrays, config, grid)

    def _register_nodes(self, nodes: list[int], arrays: ArrayRecord, grid: Grid) -> None:
        self._reweigh(nodes, arrays, grid)

    def _reweigh(self, nodes: list[int], arrays: ArrayRecord, grid: Grid) -> None:
        self._query(ACTION, RecordDict({"arrays": arrays}), nodes, grid)
        sizes, losses = self._column("rows"), self._column("loss")
        state = ArflState(sizes / sizes.sum(), sizes, losses)
        if self.weights:  # the initial model's losses are only stored: round one is FedAvg
            self._rule.reweigh(state, np.arange(len(sizes)), losses)
        self.weights, self.losses = self._by_node(state.weights), self._by_node(losses)
