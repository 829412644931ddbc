"""Features of images from a frozen, pretrained network."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from lapfed.data.cache import cached_array
from lapfed.errors import InputError
from lapfed.interfaces.dataset import Inputs
from lapfed.utils.arrays import Array, digest
from lapfed.utils.devices import choose_device
from lapfed.utils.threads import usable_cpus, using_threads

IMAGES_AT_ONCE = 64
_device = ContextVar("device", default="cpu")


@contextmanager
def embedding_on(device: str) -> Iterator[None]:
    """Make `embed` use this `--device` rather than the CPU."""
    before = _device.get()
    _device.set(device)
    try:
        yield
    finally:
        _device.set(before)


def embed(images: Array, backbone: str, size: int) -> Array:
    """A frozen timm model's features of grey or RGB images."""

    def compute() -> Array:
        parts = np.array_split(np.arange(len(images)), -(-len(images) // IMAGES_AT_ONCE))
        model = _backbone(backbone, size, choose_device(_device.get()))
        with using_threads(usable_cpus()):
            return np.concatenate([model(Inputs(images, part).floats()) for part in parts])

    return cached_array(f"{backbone} {size} {digest(images)}", compute)


@cache
def _backbone(name: str, size: int, device: str) -> Callable[[Array], Array]:
    try:
        import timm
    except ImportError:
        raise InputError("pretrained features need timm: install the `features` extra") from None
    import torch

    try:
        model: Any = timm.create_model(name, pretrained=True, num_classes=0).eval()
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot fetch the pretrained model {name}: {error}") from error
    model.to(device, memory_format=torch.channels_last)
    mean, sd = (torch.tensor(model.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))

    @torch.no_grad()
    def embed(images: Array) -> Array:
        x = ((torch.from_numpy(images) - mean) / sd).to(device, memory_format=torch.channels_last)
        return np.asarray(model(torch.nn.functional.interpolate(x, size, mode="bilinear")).cpu())

    return embed
