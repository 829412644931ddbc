"""The small built-in networks."""

from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from lapfed.errors import InputError
from lapfed.interfaces.model import Model
from lapfed.plugins.settings import Count

from . import library_models, resnets  # noqa: F401 (registers them)

if TYPE_CHECKING:  # torch takes a second to import, and checking an experiment does not need it
    from torch import nn

Init = Literal["torch", "glorot", "he"]


class Linear(Model):
    """Logistic regression, or least squares for regression targets."""

    name = "linear"

    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Module":
        from torch import nn

        return nn.Sequential(nn.Flatten(), nn.Linear(prod(shape), outputs))


class Mlp(Model):
    """Dense layers, each followed by dropout and ReLU, then logits."""

    name = "mlp"

    hidden: tuple[Count, ...] = (16, 16)
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    init: Init = "torch"

    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Sequential":
        from torch import nn

        widths = (prod(shape), *self.hidden)
        layers = nn.Sequential(nn.Flatten())
        for before, after in pairwise(widths):
            layers.extend([nn.Linear(before, after), nn.Dropout(self.dropout), nn.ReLU()])
        return _initialise(layers.append(nn.Linear(widths[-1], outputs)), self.init)


class PaperMlp(Mlp):
    """The LAP paper's MLP, whose softmax output the loss puts through softmax again."""

    name = "paper-mlp"
    needs_classes = True

    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Sequential":
        from torch import nn

        return super().build(shape, outputs).append(nn.Softmax(dim=1))


class Conv(Model):
    """The LAP paper's net: unpadded 3×3 convolutions, the first two pooled, and a dense layer."""

    name = "conv"

    channels: Annotated[tuple[Count, ...], Field(min_length=1)] = (32, 64, 64)
    hidden: Count = 64
    init: Init = "torch"

    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Module":
        from torch import nn

        if len(shape) != 3:
            raise InputError(f"conv needs images, but a row of this data has shape {shape}")
        pooled = [depth < 2 for depth in range(len(self.channels))]
        (height, unused_rows), (width, unused_columns) = (_reach(n, pooled) for n in shape[1:])
        if min(height, width) < 1:
            raise InputError(f"images of {shape[1]}×{shape[2]} are too small for conv; use mlp")
        # Pooling drops an odd last row or column. Cutting it off first gives the same function.
        layers = nn.Sequential(nn.ZeroPad2d((0, -unused_columns, 0, -unused_rows)))
        for channels, pool in zip(pairwise((shape[0], *self.channels)), pooled, strict=True):
            # Pooling commutes with ReLU, and going first leaves it a quarter of the work.
            layers.extend([nn.Conv2d(*channels, 3), *[nn.MaxPool2d(2)] * pool, nn.ReLU()])
        dense = nn.Linear(self.channels[-1] * height * width, self.hidden)
        layers.extend([nn.Flatten(), dense, nn.ReLU(), nn.Linear(self.hidden, outputs)])
        return _initialise(layers, self.init)


class LeNet(Model):
    """LeNet-5 with ReLU and max pooling. Images under 32 pixels are padded by 2, as MNIST's are."""

    name = "lenet"
    replaceable = True

    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Module":
        from torch import nn

        if len(shape) != 3 or min(shape[1:]) < 12:
            raise InputError(f"lenet needs images of 12×12 or more, but a row has shape {shape}")
        padding = 2 if min(shape[1:]) < 32 else 0
        pixels = prod(((side + 2 * padding - 4) // 2 - 4) // 2 for side in shape[1:])
        return nn.Sequential(
            *(nn.Conv2d(shape[0], 6, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(16 * pixels, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
            nn.Linear(84, outputs),
        )


class Conv1d(Model):
    """For (channels, time) or (time,) rows: pooled convolutions, then the mean over time."""

    name = "conv1d"
    replaceable = True

    channels: Annotated[tuple[Count, ...], Field(min_length=1)] = (32, 64, 64)
    kernel: Count = 7

    def build(self, shape: tuple[int, ...], outputs: int) -> "nn.Module":
        from torch import nn

        if len(shape) > 2:
            raise InputError(f"conv1d needs rows of (channels, time), not of shape {shape}")
        layers = nn.Sequential(nn.Flatten(), nn.Unflatten(1, (prod(shape[:-1]), shape[-1])))
        for channels in pairwise((prod(shape[:-1]), *self.channels)):
            convolution = nn.Conv1d(*channels, self.kernel, padding=self.kernel // 2)
            layers.extend([convolution, nn.MaxPool1d(2, ceil_mode=True), nn.ReLU()])
        dense = nn.Linear(self.channels[-1], outputs)
        return layers.extend([nn.AdaptiveAvgPool1d(1), nn.Flatten(), dense])


def _reach(length: int, pooled: list[bool]) -> tuple[int, int]:
    """An image side's length after the convolutions, and how many pixels never affect them."""
    output = length
    for pool in pooled:
        output = (output - 2) // (1 + pool)
    used = output
    for pool in reversed(pooled):
        used = used * (1 + pool) + 2
    return output, length - used


def _initialise(layers: "nn.Sequential", init: Init) -> "nn.Sequential":
    """Redraw the weights as Keras would, with zero biases, unless `init` is "torch"."""
    from torch import nn

    for layer in layers:
        if init != "torch" and isinstance(layer, nn.Linear | nn.Conv2d):
            draw = nn.init.xavier_uniform_ if init == "glorot" else nn.init.kaiming_uniform_
            draw(layer.weight)
            nn.init.zeros_(layer.get_parameter("bias"))
    return layers
