"""The plug-in that deals rows out to sources."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from lapfed.plugins.base import Plugin
from lapfed.plugins.settings import Count
from lapfed.utils.arrays import Array, read_only
from lapfed.utils.limits import MAX_SOURCES

from .dataset import Data, Dataset


@dataclass(frozen=True)
class Pool:
    """The rows to be dealt out, already in random order."""

    dataset: Dataset
    row_ids: Array
    """Each row's position in the data set's training rows."""
    corruption_order: Array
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
