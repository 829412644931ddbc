"""What a process keeps between messages. Flower pickles the ClientApp anew for each one."""

from functools import cache
from typing import cast

from flwr.app import RecordDict

from lapfed.data.preprocess.embedding import embedding_on
from lapfed.engines.ray.worker import placement
from lapfed.errors import EngineError
from lapfed.harness.client import CachedClient
from lapfed.harness.messages import ClientError, Request
from lapfed.harness.stack import Stack
from lapfed.interfaces.dataset import Dataset
from lapfed.training.kernels import tuned
from lapfed.utils.trees import Tree

from . import serialization

_datasets: dict[str, Dataset] = {}


def reply(source: int, content: RecordDict) -> RecordDict:
    pickled = cast(bytes, content.config_records["stack"]["packed"])
    placed, client = _placed(bool(content.config_records["stack"]["logical-gpus"]))
    sent = serialization.decode(content)
    per_source = {source: sent["per_source"]} if sent["per_source"] else {}
    request = Request(sent["kind"], sent["epoch"], sent["body"], per_source)
    try:
        with tuned(threads=int(placed["cpus"])), embedding_on(placed["device"]):
            [answer] = client.serving(pickled, dataset_of).ask([source], request)
    except ClientError as error:
        return serialization.encode({"error": str(error)})
    return serialization.encode({"answer": answer})


@cache
def _placed(logical_gpus: bool) -> tuple[Tree, CachedClient]:
    placed = placement(logical_gpus)
    return placed, CachedClient(placed)


def dataset_of(stack: Stack) -> Dataset:
    """Each of Flower's processes loads it for itself; a built-in one maps the cached copy."""
    if stack.data_digest not in _datasets:
        data = stack.conditions[0].data
        if (dataset := data.load()).digest != stack.data_digest:
            raise EngineError(f"{data.name} loaded other rows in another process: seed its `load`")
        _datasets[stack.data_digest] = dataset
    return _datasets[stack.data_digest]
