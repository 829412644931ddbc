"""The built-in augmentations of images."""

from typing import TYPE_CHECKING

import numpy as np

from lapfed.errors import InputError
from lapfed.interfaces.dataset import Dataset
from lapfed.interfaces.transform import Transform
from lapfed.plugins.settings import Count

if TYPE_CHECKING:
    from torch import Tensor


class _OfImages(Transform):
    def check(self, dataset: Dataset) -> None:
        if len(dataset.shape) != 3:
            raise InputError(f"{self.name} needs images, but a row has shape {dataset.shape}")


class Crop(_OfImages):
    """Pad each image with zeros, and cut a random window of its old size."""

    name = "crop"

    padding: Count = 4

    def apply(self, x: "Tensor", rng: np.random.Generator) -> "Tensor":
        import torch

        padded, (height, width) = torch.nn.functional.pad(x, [self.padding] * 4), x.shape[2:]
        corners = rng.integers(2 * self.padding + 1, size=(len(x), 2)).tolist()
        return torch.stack(
            [padded[i, :, y : y + height, z : z + width] for i, (y, z) in enumerate(corners)]
        )


class Flip(_OfImages):
    """Mirror each image from left to right, with probability one half."""

    name = "flip"

    def apply(self, x: "Tensor", rng: np.random.Generator) -> "Tensor":
        mirrored = x.new_tensor(rng.random((len(x), 1, 1, 1)) < 0.5).bool()
        return x.flip(3).where(mirrored, x)
