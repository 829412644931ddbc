"""The built-in strategies, a file or a folder for each. They use lapfed's public API alone."""

from typing import TYPE_CHECKING

import lazy_loader

from .arfl import Arfl as Arfl
from .baselines import FedAvg as FedAvg
from .baselines import FedOracle as FedOracle
from .baselines import Oracle as Oracle
from .baselines import Standard as Standard
from .baselines import TrustedOnly as TrustedOnly
from .cdr import Cdr as Cdr
from .co_teaching import CoTeaching as CoTeaching
from .discrepancy.strategy import Discrepancy as Discrepancy
from .discrepancy.strategy import FedDiscrepancy as FedDiscrepancy
from .fednoro import FedNoRo as FedNoRo
from .fedprox import FedProx as FedProx
from .fltrust import FlTrust as FlTrust
from .geometric_median import GeometricMedian as GeometricMedian
from .krum import Krum as Krum
from .lap.mixed import LapMixed as LapMixed
from .lap.optimizer import LAPOptimizer as LAPOptimizer
from .lap.strategy import Lap as Lap
from .median import Median as Median
from .repair.strategy import FedRepair as FedRepair
from .repair.strategy import Repair as Repair
from .scaffold import Scaffold as Scaffold
from .trimmed_mean import TrimmedMean as TrimmedMean

if TYPE_CHECKING:
    from .lap.loss import LAPLoss as LAPLoss
    from .repair.loss import RepairLoss as RepairLoss
else:  # these two are torch modules, and naming a strategy should not wait for torch
    __getattr__, *_ = lazy_loader.attach(
        __name__, submod_attrs={"lap.loss": ["LAPLoss"], "repair.loss": ["RepairLoss"]}
    )
