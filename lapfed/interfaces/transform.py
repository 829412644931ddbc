"""The plug-in for data augmentation."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from lapfed.plugins.base import Plugin

from .dataset import Dataset

if TYPE_CHECKING:
    from torch import Tensor


class Transform(Plugin):
    """Changes each training batch. Every strategy gets the same draws."""

    kind = "transform"

    @abstractmethod
    def apply(self, x: "Tensor", rng: np.random.Generator) -> "Tensor":
        """New inputs of the same shape. `x` is a copy of a batch, with pixels from 0 to 1."""

    def check(self, dataset: Dataset) -> None:
        """Raise `InputError` if this transform cannot apply to the data."""
