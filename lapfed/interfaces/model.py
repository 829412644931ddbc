"""The plug-in that builds a network."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Self

from lapfed.plugins.base import Plugin, registry

if TYPE_CHECKING:  # torch takes a second to import, and checking an experiment does not need it
    from torch import nn


class Model(Plugin):
    kind = "model"

    @classmethod
    def parse(cls, entry: object, context: object = None, like: Plugin | None = None) -> Self:
        """The name "timm:resnet50" stands for "timm" with `architecture = "resnet50"`."""
        table = {"name": entry} if isinstance(entry, str) else entry
        name = table.get("name") if isinstance(table, dict) else None
        if isinstance(table, dict) and isinstance(name, str) and name not in registry[cls.kind]:
            library, _, architecture = name.partition(":")
            entry = (
                table | {"name": library, "architecture": architecture} if architecture else entry
            )
        return super().parse(entry, context, like)

    @abstractmethod
    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Module":
        """A module from a batch of inputs, each of `shape`, to `outputs` logits a row."""
