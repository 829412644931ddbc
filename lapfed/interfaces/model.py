"""The plug-in that builds a network."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from lapfed.plugins.base import Plugin

if TYPE_CHECKING:  # torch takes a second to import, and checking an experiment does not need it
    from torch import nn


class Model(Plugin):
    kind = "model"

    @abstractmethod
    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Module":
        """A module from a batch of inputs, each of `shape`, to `outputs` logits a row."""
