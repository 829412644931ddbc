"""Residual networks for small images (He, Zhang, Ren and Sun, 2016)."""

from typing import TYPE_CHECKING, ClassVar

from lapfed.errors import InputError
from lapfed.interfaces.model import Model

if TYPE_CHECKING:
    from torch import nn


class _ResNet(Model):
    """A 3×3 stem with no pooling, then stages that each halve the image but the first."""

    replaceable = True

    widths: ClassVar[tuple[int, ...]]
    blocks: ClassVar[int]
    """In each stage."""

    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Module":
        from torch import nn

        from .layers import ResidualBlock, normed_convolution

        if len(shape) != 3:
            raise InputError(f"{self.name} needs images, but a row has shape {shape}")
        before = self.widths[0]
        layers = nn.Sequential(*normed_convolution(shape[0], before, 3, 1), nn.ReLU(inplace=True))
        for width in self.widths:
            for _ in range(self.blocks):
                layers.append(ResidualBlock(before, width, stride=1 if width == before else 2))
                before = width
        return layers.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, outputs)])


class ResNet18(_ResNet):
    """ResNet-18 in its form for 32-pixel images, with 11 million weights."""

    name = "resnet18"
    widths, blocks = (64, 128, 256, 512), 2


class ResNet20(_ResNet):
    """The CIFAR-10 ResNet of He et al., with projection shortcuts and 270,000 weights."""

    name = "resnet20"
    widths, blocks = (16, 32, 64), 3


class ResNet8(_ResNet):
    """ResNet-20 with one block in each stage, and 78,000 weights."""

    name = "resnet8"
    widths, blocks = (16, 32, 64), 1
