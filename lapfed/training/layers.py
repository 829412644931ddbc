"""Layers that torch does not have."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Normalize(nn.Module):
    """(x − mean)/std along the first axis of a row. Neither is part of the `state_dict`."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], axes: int) -> None:
        super().__init__()
        for name, values in ("mean", mean), ("std", std):
            self.register_buffer(name, torch.tensor(values).view(-1, *[1] * (axes - 1)), False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class SharedDropout(nn.Dropout):
    """Drops the units that a stack drops, in the first pass over each batch."""

    mask: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.mask is None or self.mask.shape != input.shape:
            return super().forward(input)
        mask, self.mask = self.mask, None
        return input * mask


class ResidualBlock(nn.Module):
    """The basic block of He et al. (2016), with a projection where the shape changes."""

    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *normed_convolution(before, after, 3, stride),
            nn.ReLU(inplace=True),
            *normed_convolution(after, after, 3, 1),
        )
        projection = normed_convolution(before, after, 1, stride) if before != after else ()
        self.shortcut = nn.Sequential(*projection)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.residual(x) + self.shortcut(x))


def normed_convolution(before: int, after: int, size: int, stride: int) -> tuple[nn.Module, ...]:
    return nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)
