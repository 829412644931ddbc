"""The data and model on which plug-ins are tried. None is registered under a name."""

from typing import Any

import numpy as np
from torch import nn

from lapfed.interfaces.dataset import Data, Dataset
from lapfed.interfaces.model import Model
from lapfed.utils.rng import stream

CLASSES = 10


class Blobs(Data):
    """Colour images of noisy class patterns; or, for regression, rows with a linear target."""

    regression: bool = False

    def load(self) -> Dataset:
        rng = stream(0, "blobs")
        y = np.arange(500) % CLASSES
        shape = 3, 20, 20
        x = (rng.random((CLASSES, *shape))[y] + rng.random((500, *shape))).astype(np.float32) / 2
        labels: Any = y.astype(np.float32) / CLASSES if self.regression else y
        human = None if self.regression else np.where(rng.random(400) < 0.4, 0, y[:400])
        return Dataset(x[:400], labels[:400], x[400:], labels[400:], human_labels=human)


class Normalised(Model):
    def build(self, shape: tuple[int, ...], outputs: int) -> nn.Module:
        layers = nn.Flatten(), nn.Linear(int(np.prod(shape)), 8), nn.BatchNorm1d(8), nn.ReLU()
        return nn.Sequential(*layers, nn.Linear(8, outputs))


Blobs.name, Normalised.name = "blobs", "normalised"
