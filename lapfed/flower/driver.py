"""Drive a Flower strategy through lapfed's rounds."""

from collections.abc import Iterable

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy

from lapfed.interfaces.strategy import Round
from lapfed.utils.arrays import Array, from_vector, to_vector
from lapfed.utils.trees import Tree

from .fake_grid import grid_of, seeded_globals

FIRST_NODE = 2  # source 0's node id; Flower keeps the ids below for itself


class FlowerDriver:
    """Replies come in source order, and look like those of Flower's own quickstart client."""

    def __init__(self, strategy: Strategy, sizes: Array, layout: Tree) -> None:
        self._strategy, self._sizes, self._layout = strategy, sizes, layout
        self._sent: dict[int, Message] = {}
        self._last: tuple[Round, Array] | None = None

    def configure(self, round: Round) -> dict[int, Tree]:
        """The config that the strategy sends to each source that it picks."""
        arrays, grid = self._record(round.model), grid_of((round.sources + FIRST_NODE).tolist())
        with seeded_globals(round.rng):
            messages = self._strategy.configure_train(round.epoch + 1, arrays, ConfigRecord(), grid)
            self._sent = _by_source(messages)
        for message in self._sent.values():
            for sent in message.content.array_records.values():
                if sent is not arrays and not np.array_equal(self._vector(sent), round.model):
                    raise NotImplementedError("lapfed sends the sources only the global model")
        return {
            source: {k: v for part in m.content.config_records.values() for k, v in part.items()}
            for source, m in self._sent.items()
        }

    def aggregate(self, round: Round, models: Array, train_losses: dict[int, float]) -> Array:
        model_of = dict(zip(round.sources.tolist(), models, strict=True))
        replies = []
        for source in sorted(self._sent.keys() & model_of.keys()):
            message = self._sent[source]
            metrics = {"train_loss": train_losses[source]} if source in train_losses else {}
            content = self._metrics(source, metrics)
            content[next(iter(message.content.array_records))] = self._record(model_of[source])
            replies.append(Message(content, reply_to=message))
        with seeded_globals(round.rng):
            arrays, _ = self._strategy.aggregate_train(round.epoch + 1, replies)
        self._last = round, round.model if arrays is None else self._vector(arrays)
        return self._last[1]

    def evaluate(self, sources: Array, losses: Array) -> None:
        if self._last is None:  # Flower has no federated evaluation before its first round
            return
        (round, model), loss_of = self._last, dict(zip(sources.tolist(), losses, strict=True))
        arrays, grid = self._record(model), grid_of((sources + FIRST_NODE).tolist())
        with seeded_globals(round.rng):
            asked = self._strategy.configure_evaluate(round.epoch + 1, arrays, ConfigRecord(), grid)
            replies = [
                Message(self._metrics(source, {"eval_loss": float(loss_of[source])}), reply_to=m)
                for source, m in _by_source(asked).items()
            ]
            self._strategy.aggregate_evaluate(round.epoch + 1, replies)

    def _metrics(self, source: int, values: dict[str, float]) -> RecordDict:
        count = getattr(self._strategy, "weighted_by_key", "num-examples")
        return RecordDict({"metrics": MetricRecord({count: int(self._sizes[source]), **values})})

    def _record(self, vector: Array) -> ArrayRecord:
        arrays = from_vector(vector, self._layout)
        return ArrayRecord({name: FlowerArray(array) for name, array in arrays.items()})

    def _vector(self, record: ArrayRecord) -> Array:
        # Some strategies rename the tensors to their positions.
        names = self._layout if record.keys() == self._layout.keys() else record
        return to_vector(record[name].numpy() for name in names).astype(np.float32)


def _by_source(messages: Iterable[Message]) -> dict[int, Message]:
    return dict(sorted((m.metadata.dst_node_id - FIRST_NODE, m) for m in messages))
