"""Make a user's own ClientApp misbehave in training rounds."""

from logging import WARNING

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, Context, Error, Message, MessageType
from flwr.clientapp.typing import ClientAppCallable
from flwr.common import log
from flwr.common.constant import ErrorCode

from lapfed.data.corrupted_dataset import StandaloneCorruption
from lapfed.errors import InputError
from lapfed.interfaces.corruption import Attack
from lapfed.utils.arrays import from_vector, to_vector
from lapfed.utils.rng import stream

from .replies import partition_id


class CorruptionMod:
    """A Flower mod that attacks a client's update, or makes the client miss rounds.

    `corruption` is written as in an experiment, with `sources` as a list of partition ids;
    without it, every client is corrupt. An attack knows no honest update but the client's own.
    It leaves alone integer arrays, and those whose names end with one of `buffers`.
    """

    def __init__(
        self,
        corruption: object,
        *,
        seed: int = 0,
        buffers: tuple[str, ...] = ("running_mean", "running_var"),
    ) -> None:
        self._seed, self._buffers = seed, buffers
        self._schedule = StandaloneCorruption(corruption, seed)
        self._corruption = parsed = self._schedule.corruption
        if parsed.acts_on_rows():
            raise InputError(f"{parsed.name} acts on rows: use lapfed.CorruptedDataset")
        if parsed.name == "alie":
            raise InputError("alie needs the spread of the honest updates, which no client knows")
        if parsed.drift_to is not None and parsed.stop is None:
            raise InputError("a client does not know the last round, so drift_to needs a stop")

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if message.metadata.message_type.partition(".")[0] != MessageType.TRAIN:
            return call_next(message, context)
        partition, epoch = partition_id(context), _server_round(message) - 1
        last = max(self._schedule.listed or (), default=0)
        if last >= int(context.node_config.get("num-partitions", last + 1)):
            raise InputError(f"{self._corruption.name}: there is no partition {last}")
        source = context.node_id % 2**32 if partition is None else partition
        level = self._schedule.level(partition, epoch)
        # Mods have no position, so their names keep their draws apart.
        if stream(self._seed, f"strike {self._corruption.name}", source, epoch).random() >= level:
            return call_next(message, context)
        if self._corruption.absent:
            return Message(Error(ErrorCode.NODE_UNAVAILABLE, "dropped out"), reply_to=message)
        before = _only_model(message)[1].copy()  # the app may change its message
        reply = call_next(message, context)
        if not reply.has_error():
            key, after = _only_model(reply)
            rng = stream(self._seed, f"attack {self._corruption.name}", source, epoch)
            reply.content[key] = self._attacked(before, after, rng)
        return reply

    def _attacked(
        self, before: ArrayRecord, after: ArrayRecord, rng: np.random.Generator
    ) -> ArrayRecord:
        name = self._corruption.name
        weights = [
            key
            for key, array in after.items()
            if np.dtype(array.dtype).kind == "f" and not key.endswith(self._buffers)
        ]
        if not weights or any(
            k not in before or before[k].shape != after[k].shape for k in weights
        ):
            raise InputError(f"{name} needs a reply that holds the float arrays that were sent")
        start, end = (to_vector(m[key].numpy() for key in weights) for m in (before, after))
        honest = end - start
        attack = Attack(honest[None].copy(), attackers=1, sources=1, rng=rng)
        update = self._corruption.update(honest.copy(), attack)
        if np.shape(update) != honest.shape:
            raise ValueError(f"{name} turned shape {honest.shape} into {np.shape(update)}")
        if np.array_equal(update, honest):
            log(WARNING, "%s left the update as it was", name)
        attacked = after.copy()
        for key, array in from_vector(start + update, {k: after[k].shape for k in weights}).items():
            attacked[key] = FlowerArray(array.astype(after[key].dtype))
        return attacked


def _server_round(message: Message) -> int:
    for config in message.content.config_records.values():
        if isinstance(server_round := config.get("server-round"), int):
            return server_round
    raise InputError('CorruptionMod needs "server-round" in the config, as FedAvg sends it')


def _only_model(message: Message) -> tuple[str, ArrayRecord]:
    if len(models := message.content.array_records) != 1:
        raise InputError(f"an attack needs one ArrayRecord in each message, not {len(models)}")
    return next(iter(models.items()))
