"""Discrepancy weighting for a user's own Flower app: the strategy, and the client's side of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

from flwr.app import ArrayRecord, ConfigRecord, Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.serverapp.exception import AggregationError

from lapfed.data.corrupted_dataset import as_rows, count_classes
from lapfed.engines.flower import serialization
from lapfed.errors import InputError
from lapfed.interfaces.dataset import Rows
from lapfed.interfaces.strategy import Federation, Query
from lapfed.strategies.discrepancy.strategy import FedDiscrepancy
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

from .replies import is_finite, shapes_of
from .weighted_fedavg import WeightedFedAvg, WeightedModel, reply_with

ACTION = "discrepancy"

TrainingRows = Callable[[Context], Any]


def answers_discrepancy(app: ClientApp) -> Callable[[TrainingRows], TrainingRows]:
    """Decorate a function that gives the training rows: (inputs, labels), or a Dataset of pairs.

    Only sums and error rates over the rows leave the node.
    """

    def register(training_rows: TrainingRows) -> TrainingRows:
        @app.query(ACTION)
        def answer(message: Message, context: Context) -> Message:
            rows, payload = as_rows(training_rows(context)), serialization.decode(message.content)
            _check_fit(rows, features=len(payload["centre"]), classes=payload["cross"].shape[-1])
            return reply_with(FedDiscrepancy().answer(rows, payload), len(rows), message, context)

        return training_rows

    return register


def _check_fit(rows: Rows, features: int, classes: int) -> None:
    count_classes(rows.y, classes)
    if (own := rows.inputs.values[0].size) != features:
        raise InputError(f"a row here has {own} values, but a trusted row has {features}")


@dataclass(frozen=True)
class _GridFederation:
    """A `Federation` whose sources are the nodes that answer, and so are known only afterwards."""

    trusted: Rows
    classes: int
    query: Query
    count_rows: Callable[[], Array]

    @property
    def sizes(self) -> Array:
        return self.count_rows()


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
        self._classes = count_classes(self._trusted.y, classes)
        if self._classes < 2:
            raise InputError("discrepancy weighting needs two or more classes, as whole numbers")
        if len(self._trusted) < (needed := self._rule.trusted_rows_needed):
            raise InputError(f"discrepancy weighting needs at least {needed} trusted rows")
        self.trusted_weight = 0.0
        """With `weights`, it sums to 1."""
        self.discrepancies: dict[int, float] = {}
        """By node id."""
        self._trusted_shares: list[WeightedModel] = []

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
            self._trusted_shares = [(self.trusted_weight, model)]
        return messages

    def _shares(self, models: dict[int, ArrayRecord]) -> list[WeightedModel]:
        return super()._shares(models) + self._trusted_shares

    def _register_nodes(self, nodes: list[int], arrays: ArrayRecord, grid: Grid) -> None:
        def query(payload: Tree) -> list[Tree]:
            self._answer_shapes = shapes_of(self._rule.answer(self._trusted, payload))
            # The payload depends on the trusted rows alone, so earlier answers still hold.
            self._query(ACTION, serialization.encode(payload), nodes, grid)
            return list(self._answers.values())

        federation = _GridFederation(
            self._trusted, self._classes, query, lambda: self._column("rows")
        )
        state = self._rule.init(cast(Federation, federation))
        self.discrepancies = self._by_node(state.discrepancies)
        if self._train_trusted is not None:
            self.weights, self.trusted_weight = self._by_node(state.weights), state.trusted
        elif state.weights.any():
            self.weights = self._by_node(state.weights / state.weights.sum())
        else:
            raise AggregationError(
                "only the trusted rows have any weight: pass train_trusted, or a larger penalty"
            )
