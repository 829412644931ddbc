"""Turn stored results into tables, figures and one page. Needs neither torch nor the data."""

from .detection_scores import detection
from .page import write_report
from .plots.registry import figures
from .plots.saving import save_figure
from .statistics import comparison, worst_cases

__all__ = ["comparison", "detection", "figures", "save_figure", "worst_cases", "write_report"]
