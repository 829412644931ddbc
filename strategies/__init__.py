"""The built-in strategies, a file or a folder for each. They use lapfed's public API alone."""

from typing import TYPE_CHECKING

import lazy_loader

from .arfl import Arfl
from .baselines import FedAvg, FedOracle, Oracle, Standard, TrustedOnly
from .discrepancy.strategy import Discrepancy, FedDiscrepancy
from .fednoro import FedNoRo
from .fltrust import FlTrust
from .geometric_median import GeometricMedian
from .krum import Krum
from .lap.mixed import LapMixed
from .lap.optimizer import LAPOptimizer
from .lap.strategy import Lap
from .median import Median
from .repair.strategy import FedRepair, Repair
from .trimmed_mean import TrimmedMean

if TYPE_CHECKING:
    from .lap.loss import LAPLoss
    from .repair.loss import RepairLoss
else:  # these two are torch modules, and naming a strategy should not wait for torch
    __getattr__, *_ = lazy_loader.attach(
        __name__, submod_attrs={"lap.loss": ["LAPLoss"], "repair.loss": ["RepairLoss"]}
    )

__all__ = [
    "Arfl",
    "Discrepancy",
    "FedAvg",
    "FedDiscrepancy",
    "FedNoRo",
    "FedOracle",
    "FedRepair",
    "FlTrust",
    "GeometricMedian",
    "Krum",
    "LAPLoss",
    "LAPOptimizer",
    "Lap",
    "LapMixed",
    "Median",
    "Oracle",
    "Repair",
    "RepairLoss",
    "Standard",
    "TrimmedMean",
    "TrustedOnly",
]
