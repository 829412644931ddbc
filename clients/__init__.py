"""The built-in ways for a source to misbehave. They use lapfed's public API alone."""

from .attacks import Alie, Dropout, Ipm, SignFlip, UpdateNoise
from .cifar10n import HumanLabels
from .images import Blur, DeadPixels, RgbSwap
from .inputs import AddedNoise, ChunkShuffle, ReplaceWithNoise, ShuffledFeatures
from .labels import (
    BatchLabelFlip,
    BatchLabelShuffle,
    ClassRemap,
    LabelBias,
    LabelShift,
    PairSwap,
    RandomLabel,
    ShuffledLabels,
    TargetNoise,
)

__all__ = [
    "AddedNoise",
    "Alie",
    "BatchLabelFlip",
    "BatchLabelShuffle",
    "Blur",
    "ChunkShuffle",
    "ClassRemap",
    "DeadPixels",
    "Dropout",
    "HumanLabels",
    "Ipm",
    "LabelBias",
    "LabelShift",
    "PairSwap",
    "RandomLabel",
    "ReplaceWithNoise",
    "RgbSwap",
    "ShuffledFeatures",
    "ShuffledLabels",
    "SignFlip",
    "TargetNoise",
    "UpdateNoise",
]
