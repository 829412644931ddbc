"""What a process keeps between messages. Flower pickles the ClientApp anew for each one."""

from functools import cache
from typing import cast

from flwr.app import RecordDict

from ..arrays import Tree
from ..data.dataset import Dataset
from ..data.features import embedding_on
from ..errors import EngineError
from ..harness.client import WarmClient
from ..harness.messages import ClientError, Request
from ..harness.stack import Stack
from ..ray.worker import placement
from ..training.kernels import tuned
from . import wire

_datasets: dict[str, Dataset] = {}


def reply(source: int, content: RecordDict) -> RecordDict:
    packed = cast(bytes, content.config_records["stack"]["packed"])
    placed, client = _placed(bool(content.config_records["stack"]["logical-gpus"]))
    sent = wire.decode(content)
    personal = {source: sent["personal"]} if sent["personal"] else {}
    request = Request(sent["verb"], sent["epoch"], sent["body"], personal)
    try:
        with tuned(threads=int(placed["cpus"])), embedding_on(placed["device"]):
            [answer] = client.serving(packed, dataset_of).ask([source], request)
    except ClientError as error:
        return wire.encode({"error": str(error)})
    return wire.encode({"answer": answer})


@cache
def _placed(logical_gpus: bool) -> tuple[Tree, WarmClient]:
    placed = placement(logical_gpus)
    return placed, WarmClient(placed)


def dataset_of(stack: Stack) -> Dataset:
    """Each of Flower's processes loads it for itself; a built-in one maps the cached copy."""
    if stack.data_digest not in _datasets:
        data = stack.conditions[0].data
        if (dataset := data.load()).digest != stack.data_digest:
            raise EngineError(f"{data.name} loaded other rows in another process: seed its `load`")
        _datasets[stack.data_digest] = dataset
    return _datasets[stack.data_digest]
