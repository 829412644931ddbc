"""A long-lived Ray actor that trains whole stacks, or answers as some of a stack's sources."""

import pickle
from collections.abc import Iterator
from dataclasses import replace

import ray
import torch

from lapfed.data.preprocess.embedding import embedding_on
from lapfed.harness.client import CachedClient
from lapfed.harness.messages import ClientError, Event, Request
from lapfed.harness.server import serve_in_process
from lapfed.interfaces.dataset import Dataset
from lapfed.training.kernels import tuned
from lapfed.utils.devices import choose_device
from lapfed.utils.trees import Tree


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
        self._client = CachedClient(self._placement)

    def ping(self) -> None:
        """Returns once the worker has started."""

    def serve(self, pickled: bytes, dataset: Dataset, checkpoint: Tree | None) -> Iterator[Event]:
        stack = replace(pickle.loads(pickled), checkpoint=checkpoint)
        with embedding_on(self._placement["device"]):
            yield from serve_in_process(stack, dataset, self._placement)
        torch.cuda.empty_cache()  # other workers share the card

    def ask(
        self, pickled: bytes, dataset: Dataset, sources: list[int], request: Request
    ) -> list[Tree] | ClientError:
        try:
            with embedding_on(self._placement["device"]):
                client = self._client.serving(pickled, lambda _: dataset)
                with tuned(client.stack.threads):
                    return list(client.ask(sources, request))
        except ClientError as error:
            return error
