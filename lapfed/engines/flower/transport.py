"""The server's `Ask`, over a Flower Grid."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid

from lapfed.data.preprocess.embedding import embedding_on
from lapfed.engines.base import Events
from lapfed.errors import EngineError, InputError
from lapfed.harness.messages import ClientError, Request
from lapfed.harness.server import serve
from lapfed.harness.stack import Stack
from lapfed.harness.timeout import timeout_message
from lapfed.interfaces.dataset import Dataset
from lapfed.training.hardware import Hardware
from lapfed.utils.trees import Tree

from . import serialization

POLL_SECONDS = 0.005
START_SECONDS = 300
GRACE_SECONDS = 30
MOST_VALUES_IN_FLIGHT = 50_000_000
NO_ANSWER = "Flower's nodes did not answer"


def train_on_grid(
    grid: Grid, stacks: list[Stack], datasets: dict[str, Dataset], hardware: Hardware
) -> Events:
    nodes = _find_nodes(grid, needed=max(len(stack.sources) for stack in stacks))
    for stack in stacks:
        dataset, device = datasets[stack.data], hardware.server_device
        with embedding_on(device):
            yield from serve(stack, dataset, device, lambda s: partial(_ask, grid, nodes, s))


def _find_nodes(grid: Grid, needed: int) -> dict[int, int]:
    """Each source's node id. Nodes register as the server starts; only they know how many."""
    deadline = time.monotonic() + START_SECONDS
    nodes: dict[int, int] = {}
    while not all(source in nodes for source in range(needed)):
        new = list(set(grid.get_node_ids()) - set(nodes.values()))
        messages = {n: Message(serialization.encode({}), n, serialization.IDENTIFY) for n in new}
        identities = _exchange(grid, messages, START_SECONDS, lambda _: NO_ANSWER)
        for node, identity in zip(new, identities, strict=True):
            if identity["nodes"] < needed:
                raise InputError(
                    f"the experiment has {needed} sources, but Flower has only {identity['nodes']} "
                    f'nodes: pass --federation-config "num-supernodes={needed}"'
                )
            nodes[identity["source"]] = node
        if time.monotonic() > deadline:
            raise EngineError(NO_ANSWER)
        time.sleep(POLL_SECONDS)
    return nodes


def _ask(
    grid: Grid, nodes: dict[int, int], stack: Stack, sources: Sequence[int], request: Request
) -> Iterator[Tree]:
    def message(source: int) -> Message:
        per_source = request.per_source.get(source)
        content = serialization.encode(vars(request) | {"per_source": per_source})
        logical = bool(stack.resources.logical_gpus)
        content["stack"] = ConfigRecord({"packed": stack.pickled, "logical-gpus": logical})
        kind = serialization.MESSAGE_TYPES[request.kind]
        return Message(content, nodes[source], kind, group_id=str(request.epoch))

    size = max(1, MOST_VALUES_IN_FLIGHT // (stack.width * stack.architecture.values))
    # A node keeps the time limit itself, unless it is frozen.
    patience = 2 * stack.resources.timeout + GRACE_SECONDS
    late = partial(timeout_message, epoch=request.epoch, seconds=stack.resources.timeout)
    for start in range(0, len(sources), size):
        messages = {source: message(source) for source in sources[start : start + size]}
        for reply in _exchange(grid, messages, patience, late):
            if "error" in reply:
                raise ClientError(reply["error"])
            yield reply["answer"]


def _exchange(
    grid: Grid, messages: dict[int, Message], patience: float, late: Callable[[list[int]], str]
) -> Iterator[Tree]:
    """Replies in order. After `patience` seconds with none, `late` describes the keys that wait."""
    sent = dict(zip(grid.push_messages(list(messages.values())), messages, strict=True))
    heard = time.monotonic()
    replies: dict[str, Message] = {}
    while missing := [message_id for message_id in sent if message_id not in replies]:
        if time.monotonic() - heard > patience:
            raise EngineError(late([sent[message_id] for message_id in missing]))
        time.sleep(POLL_SECONDS * (1 + len(missing) / 10))  # each poll scans them all
        for reply in grid.pull_messages(missing):
            if reply.has_error():
                raise EngineError(f"a Flower node broke down: {reply.error.reason}")
            replies[reply.metadata.reply_to_message_id], heard = reply, time.monotonic()
    return (serialization.decode(replies.pop(message_id).content) for message_id in sent)
