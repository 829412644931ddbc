"""A Ray actor that stays warm: it trains whole stacks, or answers as some of a stack's sources."""

import pickle
from collections.abc import Iterator
from dataclasses import replace

import ray
import torch

from ..arrays import Tree
from ..data.dataset import Dataset
from ..data.devices import choose_device
from ..data.features import embedding_on
from ..harness.client import WarmClient
from ..harness.messages import ClientError, Event, Request
from ..harness.server import serve_in_process
from ..training.kernels import tuned


def placement(logical_gpus: bool) -> Tree:
    """What Ray gave the actor that calls this, and the device that follows from it."""
    context = ray.get_runtime_context()
    given = context.get_assigned_resources()
    has_card = given.get("GPU") and not logical_gpus
    return {
        "device": choose_device("auto" if has_card else "cpu"),
        "cpus": given.get("CPU", 0),
        "gpus": given.get("GPU", 0),
        "cards": context.get_accelerator_ids()["GPU"],
        "node": context.get_node_id()[:8],
    }


class Worker:
    """A `dataset` argument is a view of the one copy in the node's object store."""

    def __init__(self, logical_gpus: bool) -> None:
        self._placement = placement(logical_gpus)
        self._client = WarmClient(self._placement)

    def greet(self) -> None:
        """Returns once the worker has started."""

    def serve(self, packed: bytes, dataset: Dataset, checkpoint: Tree | None) -> Iterator[Event]:
        stack = replace(pickle.loads(packed), checkpoint=checkpoint)
        with embedding_on(self._placement["device"]):
            yield from serve_in_process(stack, dataset, self._placement)
        torch.cuda.empty_cache()  # other workers share the card

    def ask(
        self, packed: bytes, dataset: Dataset, sources: list[int], request: Request
    ) -> list[Tree] | ClientError:
        try:
            with embedding_on(self._placement["device"]):
                client = self._client.serving(packed, lambda _: dataset)
                with tuned(client.stack.threads):
                    return list(client.ask(sources, request))
        except ClientError as error:
            return error
