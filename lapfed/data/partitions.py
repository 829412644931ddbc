"""Ways to deal rows out to sources."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat

from ..arrays import Array, read_only
from ..errors import InputError
from ..limits import MAX_SOURCES
from ..plugins import Plugin
from ..settings import Count
from .dataset import Data, Dataset


@dataclass(frozen=True)
class Pool:
    """The rows to be dealt out, already in random order."""

    dataset: Dataset
    row_ids: Array
    """Each row's position in the data set's training rows."""
    suspects: Array
    """The sources, in the order in which corruptions will take them."""
    rng: np.random.Generator

    @property
    def labels(self) -> Array:
        return read_only(self.dataset.y_train[self.row_ids])


class Partition(Plugin):
    kind = "partition"

    sources: Annotated[Count, Field(le=MAX_SOURCES)] = 10

    @abstractmethod
    def assign(self, pool: Pool) -> Array:
        """The source of each row in the pool; -1 leaves a row out."""

    def suited_to(self, data: Data) -> Self:
        """With any settings that follow from the data filled in."""
        return self

    def names(self, dataset: Dataset) -> tuple[str, ...]:
        """What the results call the sources, if not by number."""
        return ()


class Iid(Partition):
    """Equal random shares, dealt `block` rows at a time."""

    name = "iid"

    block: Count = 1

    def assign(self, pool: Pool) -> Array:
        return np.arange(len(pool.labels)) // self.block % self.sources


class Unequal(Partition):
    """Random shares that grow geometrically: the last source has `ratio` times the first's."""

    name = "unequal"

    ratio: Annotated[float, Field(ge=1)] = 10.0

    def assign(self, pool: Pool) -> Array:
        shares = np.geomspace(1, self.ratio, self.sources)
        sizes = 1 + _apportion(len(pool.labels) - self.sources, shares)
        return np.repeat(np.arange(self.sources), sizes)


class Dirichlet(Partition):
    """Label skew: each class is shared out in proportions drawn from Dirichlet(`alpha`).

    Sources left with fewer than `min_rows` are topped up from the largest ones.
    """

    name = "dirichlet"

    alpha: PositiveFloat = 0.5
    min_rows: Count = 10

    def assign(self, pool: Pool) -> Array:
        if pool.labels.dtype.kind == "f":
            raise InputError("the dirichlet partition needs classes, not regression targets")
        if self.sources * self.min_rows > len(pool.labels):
            raise InputError(
                f"{len(pool.labels)} rows cannot give {self.sources} sources {self.min_rows} "
                "each; lower partition.sources or partition.min_rows"
            )
        owner = np.empty(len(pool.labels), np.int64)
        for label in np.unique(pool.labels):
            rows = np.flatnonzero(pool.labels == label)
            shares = pool.rng.dirichlet(np.full(self.sources, self.alpha))
            owner[rows] = np.repeat(np.arange(self.sources), _apportion(len(rows), shares))
        return self._top_up(owner)

    def _top_up(self, owner: Array) -> Array:
        spare = np.bincount(owner, minlength=self.sources) - self.min_rows
        takers = np.repeat(np.arange(self.sources), np.maximum(-spare, 0))
        # A row's rank within its source: the highest ranks are in the largest sources.
        by_source = np.argsort(owner, kind="stable")
        rank = np.arange(len(owner)) - np.searchsorted(owner[by_source], owner[by_source])
        owner[by_source[np.argsort(-rank, kind="stable")[: len(takers)]]] = takers
        return owner


def _apportion(total: int, shares: Array) -> Array:
    """Whole numbers in proportion to `shares` that add up to `total`."""
    cumulative = np.cumsum(shares)
    edges: Array = np.rint(total * cumulative / cumulative[-1]).astype(np.int64)
    return np.diff(edges, prepend=0)
