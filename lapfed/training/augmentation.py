"""Augment and mix training batches, with draws that no strategy or stack can change."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from lapfed.utils.rng import stream

from .batches import Batch
from .settings import Training


def augmented(
    batches: Iterator[Batch], training: Training, seed: int, source: int, epoch: int
) -> Iterator[Batch]:
    """One source's batches in one epoch, after `training.augment` and `training.mixup`."""
    if not (training.augment or training.mixup):
        return batches
    return _augmented(batches, training, stream(seed, "augment", source, epoch))


def _augmented(
    batches: Iterable[Batch], training: Training, rng: np.random.Generator
) -> Iterator[Batch]:
    for batch in batches:
        draw = int(rng.integers(2**63))  # one for all versions of the inputs
        inputs = [(members, _transformed(x, training, draw)) for members, x in batch.inputs]
        if training.mixup:
            share, partners = rng.beta(training.mixup, training.mixup), rng.permutation(len(batch))
            inputs = [(members, x[partners.tolist()].lerp_(x, share)) for members, x in inputs]
            batch.mixup = share, partners
        batch.inputs = inputs
        yield batch


def _transformed(x: Tensor, training: Training, draw: int) -> Tensor:
    rng, shape, x = np.random.default_rng(draw), x.shape, x.clone()
    with torch.random.fork_rng(devices=[]):  # torchvision's transforms draw from torch
        torch.default_generator.manual_seed(draw)
        for transform in training.augment:
            x = transform.apply(x, rng)
            if not isinstance(x, Tensor) or (x.shape, x.dtype) != (shape, torch.float32):
                raise ValueError(f"{transform.name} must return a float32 tensor shaped like `x`")
    return x.contiguous()
