"""Every figure of the report, by the name of its file."""

from matplotlib.figure import Figure

from lapfed.results.results import Results

from . import scores, sources, sweeps, traces
from .layout import CaptionedFigure


def figures(results: Results) -> dict[str, Figure]:
    """The figures that apply to these results. pyplot does not know of them."""
    return {name: captioned.figure for name, captioned in draw_figures(results).items()}


def draw_figures(results: Results) -> dict[str, CaptionedFigure]:
    summary = results.overview
    drawn = {
        "sweep": sweeps.sweep(summary),
        "sweep-validation": sweeps.sweep(summary, validation=True),
        "box-plots": scores.box_plots(summary),
        "learning-curves": scores.learning_curves(summary),
        "trust": sources.trust_maps(summary),
        "multipliers": traces.per_source(summary, traces.MULTIPLIER),
        "first-losses": traces.per_source(summary, traces.LOSS),
        "loss-histograms": traces.loss_histograms(summary),
        "label-mix": sources.label_mix(summary),
        "examples": sources.examples(summary, results.examples),
    }
    return {name: captioned for name, captioned in drawn.items() if captioned}
