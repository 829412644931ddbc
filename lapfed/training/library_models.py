"""The image classifiers of torchvision and timm, by name."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pydantic import Field

from lapfed.errors import InputError, unknown
from lapfed.interfaces.model import Model

if TYPE_CHECKING:
    from torch import nn


class _FromLibrary(Model):
    replaceable = True

    architecture: str
    arguments: dict[str, Any] = Field({})
    """For the library's constructor."""


class Torchvision(_FromLibrary):
    """Any classifier of torchvision for colour images, as "torchvision:NAME"."""

    name = "torchvision"

    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Module":
        from torchvision import models

        if self.architecture not in (known := models.list_models(models)):
            raise unknown("torchvision model", self.architecture, known)
        if len(shape) != 3 or shape[0] != 3:
            raise InputError(f"torchvision needs colour images, but a row has shape {shape}")
        arguments = {"num_classes": outputs} | self.arguments
        if self.architecture in ("googlenet", "inception_v3"):  # they would return several outputs
            arguments = {"aux_logits": False, "init_weights": True} | arguments
        module: nn.Module = models.get_model(self.architecture, **arguments)
        return module


class Timm(_FromLibrary):
    """Any model of timm, as "timm:NAME"."""

    name = "timm"

    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Module":
        if not find_spec("timm"):
            raise InputError("timm is not installed: pip install 'lapfed[features]'")
        import timm

        if not timm.is_model(self.architecture):
            raise unknown("timm model", self.architecture, timm.list_models())
        if len(shape) != 3:
            raise InputError(f"timm needs images, but a row has shape {shape}")
        arguments: dict[str, Any] = {"num_classes": outputs, "in_chans": shape[0], **self.arguments}
        module: nn.Module = timm.create_model(self.architecture, **arguments)
        return module
