"""The built-in strategies, one method per file. They use lapfed's public API alone."""

from importlib import import_module
from typing import TYPE_CHECKING

from .arfl import Arfl
from .baselines import FedAvg, FedOracle, Oracle, Standard, TrustedOnly
from .discrepancy import Discrepancy, FedDiscrepancy
from .fednoro import FedNoRo
from .fltrust import FlTrust
from .geometric_median import GeometricMedian
from .krum import Krum
from .lap import Lap
from .lap_mixed import LapMixed
from .lap_optimizer import LAPOptimizer
from .median import Median
from .repair import FedRepair, Repair
from .trimmed_mean import TrimmedMean

if TYPE_CHECKING:
    from .lap_loss import LAPLoss
    from .repair_loss import RepairLoss
else:

    def __getattr__(name):
        """These two are torch modules, and naming a strategy should not wait for torch."""
        homes = {"LAPLoss": ".lap_loss", "RepairLoss": ".repair_loss"}
        if name not in homes:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(homes[name], __name__), name)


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
