"""Which sources are corrupt, how much, and when."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import floor
from typing import Any

import numpy as np

from lapfed.errors import InputError
from lapfed.interfaces.corruption import Corruption
from lapfed.interfaces.dataset import Data
from lapfed.interfaces.partition import Partition
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream


def starting_levels(
    seed: int, position: int, corruption: Corruption, sources: tuple[Any, ...]
) -> dict[int, float]:
    """Each source's level in the first corrupt epoch, for the corruption at that position."""
    levels = corruption.starting_levels(len(sources), stream(seed, f"levels {position}"))
    return dict(zip(sources, levels.tolist(), strict=True))


def _as_counts(wanted: list[Any], total: int) -> list[Any]:
    """Shares are rounded as a running sum, so those that add up to 1 never ask for too many."""
    counts, shares, counted = [], 0.0, 0
    for some in wanted:
        if isinstance(some, float):
            shares += some
            count = floor(shares * total + 0.5 + 1e-9) - counted
            if some and not count:
                raise InputError(f"sources = {some} is less than one of the {total} sources")
            some, counted = count, counted + count
        counts.append(some)
    return counts


@dataclass(frozen=True, eq=False)
class Conditions:
    """All that decides what the sources hold and do. No strategy can change it."""

    seed: int
    data: Data
    partition: Partition
    corruptions: tuple[Corruption, ...]
    batch_size: int
    epochs: int

    @cached_property
    def split_key(self) -> str:
        """Equal for conditions that differ only in their corruptions."""
        return f"{self.seed} {self.data!r} {self.partition!r} {self.batch_size}"

    @cached_property
    def corruption_order(self) -> Array:
        return stream(self.seed, "suspects").permutation(self.partition.sources)

    @cached_property
    def corrupted_sources(self) -> list[dict[int, float]]:
        """For each corruption, the sources that it acts on, with their starting levels."""
        total = self.partition.sources
        wanted: list[Any] = _as_counts([c.sources for c in self.corruptions], total)
        listed = {source for some in wanted if isinstance(some, tuple) for source in some}
        count = len(listed) + sum(some for some in wanted if isinstance(some, int))
        if listed and max(listed) >= total:
            raise InputError(f"there is no source {max(listed)}: they run from 0 to {total - 1}")
        if count > total:
            raise InputError(
                f"{count} corrupt sources are asked for, but there are {total} sources"
            )
        if wanted[:1] == ["previous"]:
            raise InputError('the first corruption cannot have sources = "previous"')

        free = (source for source in self.corruption_order.tolist() if source not in listed)
        corrupted_sources: list[dict[int, float]] = []
        for position, (corruption, some) in enumerate(zip(self.corruptions, wanted, strict=True)):
            if isinstance(some, int):
                some = tuple(islice(free, some))
            sources = tuple(corrupted_sources[-1]) if some == "previous" else some
            corrupted_sources.append(starting_levels(self.seed, position, corruption, sources))
        return corrupted_sources

    def acting_on(self, source: int, epoch: int) -> dict[int, float]:
        """The level of each corruption, by position, that acts on a source in an epoch."""
        levels = {
            position: self.corruptions[position].level_in(epoch, self.epochs, by_source[source])
            for position, by_source in enumerate(self.corrupted_sources)
            if source in by_source
        }
        return {position: level for position, level in levels.items() if level > 0}

    def attackers_in(self, epoch: int) -> dict[int, list[int]]:
        """For each corruption of federated rounds, by position, the sources it acts on in one."""
        return {
            position: [
                source
                for source in self.corrupted_sources[position]
                if stream(self.seed, f"strike {position}", source, epoch).random()
                < self.acting_on(source, epoch).get(position, 0)
            ]
            for position, corruption in enumerate(self.corruptions)
            if corruption.acts_on_rounds()
        }

    def levels(self, epochs: int) -> Array:
        """The truth: each source's highest level, by (epoch, source). Absence does not count."""
        levels = np.zeros((epochs, self.partition.sources))
        for corruption, by_source in zip(self.corruptions, self.corrupted_sources, strict=True):
            sources = [] if corruption.absent else list(by_source)
            starting = np.array([by_source[source] for source in sources])
            for level in np.unique(starting).tolist():
                course = [[corruption.level_in(e, self.epochs, level)] for e in range(epochs)]
                alike = np.compress(starting == level, sources)
                levels[:, alike] = np.maximum(levels[:, alike], course)
        return levels

    def corrupt(self, epochs: int) -> Array:
        return self.levels(epochs) > 0

    def phases(self, epochs: int) -> list[int]:
        """The epochs at which some source's rows change, from 0."""
        changes = {0}
        for c in self.corruptions:
            if c.acts_on_rows():
                changes |= {c.start, c.stop or 0}
                changes |= set(range(c.start, c.stop or epochs) if c.drift_to is not None else ())
        return sorted(epoch for epoch in changes if epoch < epochs)
