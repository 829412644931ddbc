"""Turn stored results into tables, figures and one page. Needs neither torch nor the data."""

from lapfed.report.plots.registry import figures
from lapfed.report.plots.saving import save_figure

from .detection_scores import detection
from .page import write_report
from .statistics import comparison, worst_cases

__all__ = ["comparison", "detection", "figures", "save_figure", "worst_cases", "write_report"]
