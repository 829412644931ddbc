"""Cut sources into batches, and join the batches that a stack trains on at once.

A *seed group* holds consecutive members that step through the same rows, such as all runs of
one seed at one source. Its members may still see different inputs or labels, by their scenarios.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

import numpy as np
from torch import Tensor

from lapfed.interfaces.dataset import Inputs, Rows
from lapfed.utils.arrays import Array

from .device import Device

SharedInput = tuple[slice, Tensor]
"""Inputs, and the members that see them."""


@dataclass(slots=True)
class Batch:
    source: int
    members: slice
    rows: Array
    inputs: list[SharedInput]
    labels: Array
    """(members, rows)"""
    multipliers: Array
    """(members,); a member at 0 skips the step."""
    rng: np.random.Generator | None
    """For dropout."""
    mixup: tuple[float, Array] | None = None
    """Each row's own share of its inputs, and the position of the row that gave the rest."""

    def __len__(self) -> int:
        return len(self.rows)


class SourceBatcher:
    """One source's rows, as each member of a seed group sees them."""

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
        skip: int = 0,
    ) -> Iterator[Batch]:
        """One pass over the rows, without its first `skip` batches."""
        order = rng.permutation(len(self)) if rng and shuffle else np.arange(len(self))
        if multipliers is None:
            multipliers = np.ones(len(self.labels), np.float32)
        wanted = [(self._trimmed(members, multipliers), x) for members, x in self.inputs]
        wanted = [(members, x) for members, x in wanted if members.stop > members.start]
        for start in range(skip * size, len(order), size):
            rows = order[start : start + size]
            picked = rows if shuffle else slice(start, start + len(rows))
            inputs = [(members, device.take(x, picked, members.start)) for members, x in wanted]
            yield Batch(
                self.source, self.members, rows, inputs, self.labels[:, picked], multipliers, rng
            )


@dataclass(slots=True)
class Step:
    """A batch from each seed group that has one left, padded to one length."""

    batches: list[Batch]
    labels: Array
    """(members, rows)"""
    scale: Array
    """(members, rows): each row's part in its member's objective; 0 for padding."""
    active: list[int]

    @property
    def inputs(self) -> list[SharedInput]:
        return [shared for batch in self.batches for shared in batch.inputs]


def zip_batches(seed_groups: Iterable[Iterable[Batch]], width: int) -> Iterator[Step]:
    """Walk through the seed groups of a stack of `width` members together."""
    for heads in zip_longest(*seed_groups):
        batches = [batch for batch in heads if batch is not None]
        shape = width, max(len(batch.rows) for batch in batches)
        labels, scale = np.zeros(shape, batches[0].labels.dtype), np.zeros(shape, np.float32)
        for batch in batches:
            labels[batch.members, : len(batch.rows)] = batch.labels
            scale[batch.members, : len(batch.rows)] = batch.multipliers[:, None] / len(batch.rows)
        yield Step(batches, labels, scale, scale[:, 0].nonzero()[0].tolist())
