"""The built-in ways for a source to misbehave. They use lapfed's public API alone."""

from .attacks import Alie as Alie
from .attacks import Dropout as Dropout
from .attacks import Ipm as Ipm
from .attacks import SignFlip as SignFlip
from .attacks import UpdateNoise as UpdateNoise
from .images import Blur as Blur
from .images import DeadPixels as DeadPixels
from .images import RgbSwap as RgbSwap
from .inputs import AddedNoise as AddedNoise
from .inputs import ChunkShuffle as ChunkShuffle
from .inputs import ReplaceWithNoise as ReplaceWithNoise
from .inputs import ShuffledFeatures as ShuffledFeatures
from .labels import BatchLabelFlip as BatchLabelFlip
from .labels import BatchLabelShuffle as BatchLabelShuffle
from .labels import ClassRemap as ClassRemap
from .labels import HumanLabels as HumanLabels
from .labels import LabelBias as LabelBias
from .labels import LabelShift as LabelShift
from .labels import PairSwap as PairSwap
from .labels import RandomLabel as RandomLabel
from .labels import ShuffledLabels as ShuffledLabels
from .labels import TargetNoise as TargetNoise
