"""Discrepancy weighting for a user's own Flower app: the strategy, and the client's side of it."""

from collections.abc import Callable, Iterable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.serverapp.exception import AggregationError

from lapfed.data.corrupted_dataset import as_rows, count_classes
from lapfed.engines.flower import serialization
from lapfed.errors import InputError
from lapfed.strategies.discrepancy.strategy import FedDiscrepancy
from lapfed.utils.trees import Tree

from .replies import is_finite, shapes_of
from .weighted_fedavg import WeightedFedAvg, WeightedModel, answers_query

ACTION = "discrepancy"

TrainingRows = Callable[[Context], Any]


def answers_discrepancy(app: ClientApp) -> Callable[[TrainingRows], TrainingRows]:
    """Decorate a function that gives the training rows: (inputs, labels), or a Dataset of pairs.

    Only sums and error rates over the rows leave the node.
    """
    return answers_query(app, ACTION, _answer)


def _answer(training_rows: TrainingRows, sent: RecordDict, context: Context) -> tuple[Tree, int]:
    rows, payload = as_rows(training_rows(context)), serialization.decode(sent)
    count_classes(rows.y, payload["cross"].shape[-1])
    if (own := rows.inputs.values[0].size) != (features := len(payload["centre"])):
        raise InputError(f"a row here has {own} values, but a trusted row has {features}")
    return FedDiscrepancy().answer(rows, payload), len(rows)


class DiscrepancyWeighting(WeightedFedAvg):
    """Weight nodes by how like the `trusted` rows theirs are (Konstantinov and Lampert).

    `trusted` is (inputs, labels), or a Dataset of pairs. Those rows earn a weight too. If
    `train_trusted` is given, it trains the global model on them each round, as one more node;
    otherwise the nodes share their weight. Clients need `answers_discrepancy`.
    """

    def __init__(
        self,
        trusted: Any,
        *,
        train_trusted: Callable[[ArrayRecord, ConfigRecord], ArrayRecord] | None = None,
        classes: int | None = None,
        components: int = FedDiscrepancy.model_fields["components"].default,
        penalty: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._rule = FedDiscrepancy(components=components, penalty=penalty)
        self._trusted, self._train_trusted = as_rows(trusted), train_trusted
        if (classes := count_classes(self._trusted.y, classes)) < 2:
            raise InputError("discrepancy weighting needs two or more classes, as whole numbers")
        if len(self._trusted) < (needed := self._rule.trusted_rows_needed):
            raise InputError(f"discrepancy weighting needs at least {needed} trusted rows")
        self._payload = self._rule.summarise(self._trusted, classes)
        self._answer_shapes = shapes_of(self._rule.answer(self._trusted, self._payload))
        self.trusted_weight = 0.0
        """With `weights`, it sums to 1."""
        self.discrepancies: dict[int, float] = {}
        """By node id."""
        self._trusted_models: list[WeightedModel] = []

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = super().configure_train(server_round, arrays, config, grid)
        if self._train_trusted is not None:
            model = self._train_trusted(arrays.copy(), config.copy())
            if not is_finite(model):
                raise AggregationError(
                    f"train_trusted gave NaN or infinity in round {server_round}"
                )
            self._trusted_models = [(self.trusted_weight, model)]
        return messages

    def _weighted(self, models: dict[int, ArrayRecord]) -> list[WeightedModel]:
        return super()._weighted(models) + self._trusted_models

    def _register_nodes(self, nodes: list[int], arrays: ArrayRecord, grid: Grid) -> None:
        # The payload depends on the trusted rows alone, so earlier answers still hold.
        self._query(ACTION, serialization.encode(self._payload), nodes, grid)
        answers, sizes = self._answers.values(), self._column("rows")
        state = self._rule.solve(self._trusted, self._payload, answers, sizes)
        self.discrepancies = self._by_node(state.discrepancies)
        if self._train_trusted is not None:
            self.weights, self.trusted_weight = self._by_node(state.weights), state.trusted
        elif state.weights.any():
            self.weights = self._by_node(state.weights / state.weights.sum())
        else:
            raise AggregationError(
                "only the trusted rows have any weight: pass train_trusted, or a larger penalty"
            )
