"""Every figure of the report, by the name of its file."""

from collections.abc import Callable

from matplotlib.figure import Figure

from lapfed.results.results import Results
from lapfed.results.summary import Summary

from . import scores, sources, sweeps, traces
from .layout import CaptionedFigure

FIGURES: dict[str, Callable[[Summary], CaptionedFigure | None]] = {
    "sweep": sweeps.sweep_test,
    "sweep-validation": sweeps.sweep_validation,
    "box-plots": scores.box_plots,
    "learning-curves": scores.learning_curves,
    "trust": sources.trust_maps,
    "multipliers": traces.multipliers,
    "first-losses": traces.first_losses,
    "loss-histograms": traces.loss_histograms,
    "label-mix": sources.label_mix,
    "examples": sources.examples,
}


def figures(results: Results) -> dict[str, Figure]:
    """The figures that apply to these results. pyplot does not know of them."""
    return {name: captioned.figure for name, captioned in draw_figures(Summary(results)).items()}


def draw_figures(summary: Summary) -> dict[str, CaptionedFigure]:
    return {name: captioned for name, paint in FIGURES.items() if (captioned := paint(summary))}
