"""Write the report: one page that opens offline, and its tables and figures as files."""

import json
from base64 import b64encode
from pathlib import Path

from lapfed.report.plots.registry import draw_figures
from lapfed.report.plots.saving import render
from lapfed.results.results import Results
from lapfed.results.summary import Summary
from lapfed.utils.output_folder import replace_outputs
from lapfed.utils.templating import render as render_page

from . import markup, provenance
from .findings import findings
from .statistics import compare
from .tables import count, detection_table, published_table, score_table


def write_report(results: Results) -> Path:
    """Write report.html, table.md, table.tex and figures/ beside the results; return the first."""
    summary, folder = Summary(results), results.folder
    compared = compare(summary)
    scores, published = score_table(summary, compared), published_table(summary, compared)
    printed = [table for table in (scores, published) if table]
    files: dict[str, bytes | str] = {
        "table.md": "\n".join(map(markup.markdown, printed)),
        "table.tex": "\n".join(["% Needs \\usepackage{booktabs}", *map(markup.latex, printed)]),
    }
    pictures = {}
    for name, captioned in draw_figures(summary).items():
        rendered = render(captioned.figure)
        files |= {f"figures/{name}.{suffix}": content for suffix, content in rendered.items()}
        pictures[name] = {"caption": captioned.caption, "png": b64encode(rendered["png"]).decode()}

    page = render_page(
        "report.html",
        title=summary.settings["report"].get("title") or summary.settings["name"],
        extent=_extent(summary),
        metric=summary.metric_title,
        findings=findings(summary, compared),
        unfinished=len(summary.runs) - len(summary.finished),
        scores=scores,
        published=published,
        failures=provenance.failure_table(summary),
        lapses=provenance.lapse_table(summary),
        detection=detection_table(summary),
        costs=provenance.cost_table(summary),
        fingerprints=provenance.fingerprint_table(summary),
        conditions=provenance.conditions_verdict(summary),
        pictures=pictures,
        settings=[(key, _readable(value)) for key, value in summary.settings.items() if value],
        manifest=results.manifest,
    )
    replace_outputs(folder, files | {"report.html": page}, outdated=folder.glob("figures/*"))
    return folder / "report.html"


def _extent(summary: Summary) -> str:
    sizes = (
        count(len(summary.scenarios), "scenario"),
        count(len(summary.strategies), "strategy", "strategies"),
        count(len(summary.seeds), "seed"),
    )
    return " × ".join(sizes)


def _readable(setting: object) -> str:
    """JSON, with a line for each strategy or scenario."""
    entries = setting if isinstance(setting, list) and isinstance(setting[0], dict) else [setting]
    return "\n".join(json.dumps(entry, ensure_ascii=False) for entry in entries)
