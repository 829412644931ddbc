"""Who gave which label to which item."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from lapfed.errors import InputError
from lapfed.utils.arrays import Array


@dataclass(frozen=True)
class Votes:
    """An entry for each vote. Items, sources and classes are numbered from 0."""

    items: Array
    sources: Array
    labels: Array
    voices: Array
    """For each source, a number that it shares only with its copies."""

    @classmethod
    def of(cls, items: ArrayLike, sources: ArrayLike, labels: ArrayLike) -> Self:
        items, sources, labels = np.asarray(items), np.asarray(sources), np.asarray(labels)
        if not (items.ndim == 1 and items.size and items.shape == sources.shape == labels.shape):
            raise InputError("items, sources and labels need one entry for each vote")
        if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
            raise InputError("labels must be finite numbers")
        for name, codes in ("items", items), ("sources", sources):
            is_code = codes.dtype.kind in "iu" and codes.min() == 0 and codes.max() < len(codes)
            if not (is_code and np.bincount(codes.astype(int)).all()):
                raise InputError(f"{name} must be numbered 0, 1, 2, ... with none left out")
        return cls(items.astype(int), sources.astype(int), labels, np.arange(sources.max() + 1))

    @cached_property
    def item_count(self) -> int:
        return int(self.items.max()) + 1

    @property
    def source_count(self) -> int:
        return len(self.voices)

    @cached_property
    def sizes(self) -> Array:
        """Each source's number of votes."""
        return np.bincount(self.sources)

    @cached_property
    def items_labelled(self) -> Array:
        """By each source. Its repeats on one item tell no more of its rate."""
        return np.bincount(
            np.unique(self.items * self.source_count + self.sources) % self.source_count
        )

    @cached_property
    def _repeats(self) -> tuple[Array, Array]:
        keys = self.items * self.source_count + self.voices[self.sources]
        _, firsts, at, counts = np.unique(keys, True, True, True)
        return firsts, counts[at]

    @property
    def distinct(self) -> Array:
        """The position of one vote for each voice on each item."""
        return self._repeats[0]

    @cached_property
    def weights(self) -> Array:
        """Votes that one source, or its copies, gave to one item share a weight of 1."""
        return np.asarray(1 / self._repeats[1])

    @cached_property
    def turnout(self) -> Array:
        """Each item's number of voices."""
        return np.bincount(self.items[self.distinct])

    @cached_property
    def partners(self) -> Array:
        """For each source, whether it shares items with 0, 1, or 2 or more other voices."""
        items, voices = self.items[self.distinct], self.voices[self.sources[self.distinct]]
        # On an item with two voices, their sum less one's own is the other.
        pairs = self.turnout[items] == 2
        others = (np.bincount(items, voices)[items] - voices)[pairs].astype(int)
        met = np.unique(voices[pairs] * self.source_count + others) // self.source_count
        count = np.bincount(met, minlength=self.source_count)
        count[voices[self.turnout[items] > 2]] = 2
        return np.asarray(np.minimum(count, 2)[self.voices])

    def merging(self, groups: list[Array]) -> Self:
        """With one voice for each of these groups of sources."""
        voices = self.voices.copy()
        for group in groups:
            voices[np.isin(voices, voices[group])] = voices[group[0]]
        return replace(self, voices=voices)

    def by_source(self, values: Array) -> Array:
        """The mean over each source's votes."""
        return np.asarray(np.bincount(self.sources, values) / self.sizes)

    def incidence(self, rows: Array, chosen: Array | bool = True) -> csr_array:
        """(rows, sources): 1 where the source has a chosen vote in that row."""
        at = np.flatnonzero(np.broadcast_to(chosen, rows.shape))
        shape = rows.max() + 1, self.source_count
        return csr_array((np.ones(len(at)), (rows[at], self.sources[at])), shape).sign()

    def per_item(self, name: str, values: ArrayLike | None) -> Array:
        """A number or NaN for each item."""
        found = np.full(self.item_count, np.nan) if values is None else np.asarray(values, float)
        if found.shape != (self.item_count,) or np.isinf(found).any():
            raise InputError(f"{name} needs a number, or NaN, for each of {self.item_count} items")
        return found
