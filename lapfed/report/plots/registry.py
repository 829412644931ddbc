"""Every figure of the report, by the name of its file."""

from matplotlib.figure import Figure

from lapfed.errors import InputError
from lapfed.experiment.report_settings import NARROWEST_FIGURE, WIDEST_FIGURE
from lapfed.results.results import Results

from . import scores, sources, sweeps, traces
from .layout import FULL_WIDTH, WIDTH, CaptionedFigure


def figures(results: Results, width: float | None = None) -> dict[str, Figure]:
    """The figures that apply to these results. pyplot does not know of them.

    `width` is in inches, and by default `report.figure_width`.
    """
    return {name: captioned.figure for name, captioned in draw_figures(results, width).items()}


def draw_figures(results: Results, width: float | None = None) -> dict[str, CaptionedFigure]:
    if width is None:
        width = results.overview.settings["report"].get("figure_width", FULL_WIDTH)
    if not NARROWEST_FIGURE <= width <= WIDEST_FIGURE:
        raise InputError(f"a figure is {NARROWEST_FIGURE} to {WIDEST_FIGURE} inches, not {width}")
    before = WIDTH.set(width)
    try:
        return _draw(results)
    finally:
        WIDTH.reset(before)


def _draw(results: Results) -> dict[str, CaptionedFigure]:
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
