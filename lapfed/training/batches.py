"""Cut sources into batches, and join the batches that a stack trains on at once.

A stack's members are divided into *lanes*: consecutive members that step through the same rows,
such as all runs of one seed, or all runs at one client. Within a lane, members may still see
different inputs or labels, as their scenarios dictate.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array
from ..data.dataset import PIXEL_SCALE, Inputs, Rows
from .kernels import shared_tensor

Feed = tuple[slice, Tensor]
"""Inputs, and the members that see them."""


@dataclass(frozen=True)
class _Resident:
    array: Array
    """Held so that no other array can take its id."""
    tensor: Tensor


class Device:
    """Where training happens. Keeps each array of inputs there for as long as it is in use."""

    def __init__(self, name: str) -> None:
        self.torch = torch.device(name)
        self._is_cpu = self.torch.type == "cpu"
        self._resident: WeakKeyDictionary[Inputs, _Resident] = WeakKeyDictionary()
        self._by_array: WeakValueDictionary[int, _Resident] = WeakValueDictionary()
        self._buffers: dict[int, Tensor] = {}
        self._pixel_scale = torch.tensor(PIXEL_SCALE)

    def put(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
        return tensor if self._is_cpu else tensor.to(self.torch, non_blocking=True)

    def take(self, inputs: Inputs, rows: Array | slice, slot: int) -> Tensor:
        """Some rows as float32, to be read only, and only until `slot` is next used."""
        values = self._values(inputs)
        if isinstance(rows, slice) and inputs.is_whole:
            x = values[rows]
        elif values.dtype == torch.uint8:
            x = values.index_select(0, self.put(inputs.index[rows]))
        else:
            index = inputs.index[rows]
            out = self._buffer(slot, (len(index), *values.shape[1:]))
            return torch.index_select(values, 0, self.put(index), out=out)
        if x.dtype != torch.uint8:
            return x
        return self._buffer(slot, x.shape).copy_(x).mul_(self._pixel_scale)

    def _values(self, inputs: Inputs) -> Tensor:
        if (resident := self._resident.get(inputs)) is None:
            array = inputs.values
            if (resident := self._by_array.get(id(array))) is None:
                resident = _Resident(array, shared_tensor(array).to(self.torch))
            self._resident[inputs] = self._by_array[id(array)] = resident
        return resident.tensor

    def _buffer(self, slot: int, shape: Sequence[int]) -> Tensor:
        """Memory that is used again and again is still in the cache; a fresh tensor's is not."""
        buffer = self._buffers.get(slot)
        if buffer is None or buffer.shape[0] < shape[0]:
            with torch.inference_mode(False):
                buffer = self._buffers[slot] = torch.empty(shape, device=self.torch)
        return buffer if buffer.shape[0] == shape[0] else buffer[: shape[0]]


@dataclass(slots=True)
class Batch:
    source: int
    members: slice
    rows: Array
    feeds: list[Feed]
    labels: Array
    """(members, rows)"""
    multipliers: Array
    """(members,); a member at 0 skips the step."""
    rng: np.random.Generator | None
    """For dropout."""


class View:
    """One source's rows, as each member of a lane sees them."""

    def __init__(self, source: int, members: slice, rows: Sequence[Rows]) -> None:
        self.source, self.members = source, members
        self.labels = np.array([version.y for version in rows])
        self.inputs: list[tuple[slice, Inputs]] = []
        start = members.start
        for inputs, alike in groupby(version.inputs for version in rows):
            stop = start + len(list(alike))
            self.inputs.append((slice(start, stop), inputs))
            start = stop

    def __len__(self) -> int:
        return int(self.labels.shape[1])

    def _trimmed(self, members: slice, multipliers: Array) -> slice:
        """Without the last members, if they skip these rows."""
        stop = members.stop
        while stop > members.start and not multipliers[stop - 1 - self.members.start]:
            stop -= 1
        return slice(members.start, stop)

    def batches(
        self,
        device: Device,
        size: int,
        rng: np.random.Generator | None = None,
        shuffle: bool = False,
        multipliers: Array | None = None,
    ) -> Iterator[Batch]:
        """One pass over the rows."""
        order = rng.permutation(len(self)) if rng and shuffle else np.arange(len(self))
        if multipliers is None:
            multipliers = np.ones(len(self.labels), np.float32)
        wanted = [(self._trimmed(members, multipliers), x) for members, x in self.inputs]
        wanted = [(members, x) for members, x in wanted if members.stop > members.start]
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            picked = rows if shuffle else slice(start, start + len(rows))
            feeds = [(members, device.take(x, picked, members.start)) for members, x in wanted]
            yield Batch(
                self.source, self.members, rows, feeds, self.labels[:, picked], multipliers, rng
            )


@dataclass(slots=True)
class Step:
    """A batch from each lane that has one left, padded to one length."""

    batches: list[Batch]
    labels: Array
    """(members, rows)"""
    scale: Array
    """(members, rows): each row's part in its member's objective; 0 for padding."""
    active: list[int]

    @property
    def feeds(self) -> list[Feed]:
        return [feed for batch in self.batches for feed in batch.feeds]


def in_step(lanes: Iterable[Iterable[Batch]], width: int) -> Iterator[Step]:
    """Walk through the lanes of a stack of `width` members together."""
    for heads in zip_longest(*lanes):
        batches = [batch for batch in heads if batch is not None]
        shape = width, max(len(batch.rows) for batch in batches)
        labels, scale = np.zeros(shape, batches[0].labels.dtype), np.zeros(shape, np.float32)
        for batch in batches:
            labels[batch.members, : len(batch.rows)] = batch.labels
            scale[batch.members, : len(batch.rows)] = batch.multipliers[:, None] / len(batch.rows)
        yield Step(batches, labels, scale, scale[:, 0].nonzero()[0].tolist())
