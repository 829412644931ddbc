"""Features of images and of texts from frozen, pretrained networks."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lapfed.data.cache import cached_array, stamp
from lapfed.errors import InputError
from lapfed.interfaces.dataset import Inputs
from lapfed.utils.arrays import Array, digest
from lapfed.utils.devices import choose_device
from lapfed.utils.threads import usable_cpus, using_threads

IMAGES_AT_ONCE = 64
SENTENCE_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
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


def sentence_encoder() -> tuple[str, int]:
    """The name or folder of the encoder to use, and the length of its vectors."""
    name = os.environ.get("LAPFED_TEXT_ENCODER") or SENTENCE_ENCODER
    if Path(name).expanduser().is_dir():
        name = str(Path(name).expanduser().resolve())
    return name, embed_texts([""], name).shape[1]


def embed_texts(texts: list[str], encoder: str) -> Array:
    """A sentence encoder's vectors, of length 1."""

    def compute() -> Array:
        model = _sentence_model(encoder, choose_device(_device.get()))
        with using_threads(usable_cpus()):
            vectors = model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32)

    files = stamp(sorted(Path(encoder).rglob("*")))  # a folder's model may be trained further
    return cached_array(f"{encoder} {files} {digest(json.dumps(texts))}", compute)


@cache
def _sentence_model(name: str, device: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(
            "pretrained features of text need sentence-transformers: install the `text` extra"
        ) from None
    try:
        return SentenceTransformer(name, device=device, model_kwargs={"use_safetensors": True})
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot fetch the pretrained model {name}: {error}") from error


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
