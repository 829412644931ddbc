"""Sort the replies of a user's nodes into those that can be used and those that cannot."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.common.constant import ErrorCode

from lapfed.engines.flower import serialization

Shapes = frozenset[tuple[str, tuple[int, ...]]]
"""The name and shape of each array or number in a reply."""


@dataclass(frozen=True)
class Lapse:
    """A reply that was left out."""

    round: int
    node: int
    reason: str
    absent: bool
    """The node was away or too slow, rather than broken."""


def validate_replies(
    server_round: int,
    asked: list[int],
    replies: Iterable[Message],
    read_shapes: Callable[[RecordDict], Shapes],
    expected: Shapes | None = None,
) -> tuple[dict[int, Message], list[Lapse]]:
    """The usable replies by node, in the order of `asked`, and a lapse for every other node.

    Where no shapes are `expected`, those that most nodes sent are taken to be right.
    """
    # The SuperLink answers for a lost node under its own id, so that node shows as silent.
    received = {reply.metadata.src_node_id: reply for reply in replies}
    shapes, lapses = {}, []
    for node in asked:
        if (reply := received.get(node)) is None:
            lapses.append(Lapse(server_round, node, "no reply", absent=True))
        elif reply.has_error():
            absent = reply.error.code == ErrorCode.NODE_UNAVAILABLE
            lapses.append(Lapse(server_round, node, reply.error.reason or "an error", absent))
        else:
            try:
                if not all(map(is_finite, reply.content.array_records.values())):
                    raise ValueError("it sent NaN or infinity")
                shapes[node] = read_shapes(reply.content)
            except Exception as error:  # a node can send any bytes at all
                lapses.append(Lapse(server_round, node, str(error), absent=False))
    right = expected or max(
        counts := Counter(shapes.values()), key=counts.__getitem__, default=None
    )
    for node, sent in shapes.items():
        if right is not None and sent != right:
            lapses.append(Lapse(server_round, node, _difference(sent, right), absent=False))
    return {node: received[node] for node in shapes if shapes[node] == right}, lapses


def shapes_of(tree: Mapping[str, Any], prefix: str = "") -> Shapes:
    shapes: set[tuple[str, tuple[int, ...]]] = set()
    for name, value in tree.items():
        if isinstance(value, Mapping):
            shapes |= shapes_of(value, f"{prefix}{name}.")
            continue
        array = value.numpy() if hasattr(value, "numpy") else np.asarray(value)
        if array.dtype.kind not in "biufc":
            raise ValueError(f"it sent something other than numbers as {prefix + name!r}")
        shapes.add((prefix + name, array.shape))
    return frozenset(shapes)


def answer_shapes(content: RecordDict) -> Shapes:
    """Of the reply to a query."""
    answer = serialization.decode(content)
    rows, place = answer.pop("rows", None), answer.pop("partition-id", "")
    if not (isinstance(rows, int) and rows > 0 and isinstance(place, int | None)):
        raise ValueError("it sent no valid number of rows or partition id")
    if not all(np.isfinite(number) for number in answer.values() if isinstance(number, float)):
        raise ValueError("it sent NaN or infinity")
    return shapes_of(answer)


def result_shapes(content: RecordDict, weighted_by: str, model: Shapes | None = None) -> Shapes:
    """Of the reply to an evaluation, or to training if the shapes of the `model` are given."""
    metrics, models = content.metric_records.values(), content.array_records.values()
    if [isinstance(record.get(weighted_by), int | float) for record in metrics] != [True]:
        raise ValueError(f"it must send one MetricRecord, with the number {weighted_by!r}")
    if model is None:
        return shapes_of(content.metric_records)
    if len(models) != 1:
        raise ValueError(f"it must send one ArrayRecord, not {len(models)}")
    if model and (sent := shapes_of(next(iter(models)))) != model:  # a run may start with no arrays
        raise ValueError(_difference(sent, model))
    return shapes_of(content.metric_records) | shapes_of(content.array_records)


def _difference(sent: Shapes, right: Shapes) -> str:
    name = min(sent ^ right)[0]
    got, wanted = (dict(shapes).get(name, "none") for shapes in (sent, right))
    return f"the shape of its {name!r} is {got}, where {wanted} was expected"


def is_finite(record: ArrayRecord) -> bool:
    return all(np.isfinite(array.numpy()).all() for array in record.values())


def partition_id(context: Context) -> int | None:
    """A node's place in a simulation. Unlike its node id, it is the same in every run."""
    given = context.node_config.get("partition-id")
    return None if given is None else int(given)
