"""Write the report: one page that opens offline, and its tables and figures as files."""

import json
from base64 import b64encode
from pathlib import Path

from lapfed.results.results import Results
from lapfed.utils.output_folder import replace_outputs
from lapfed.utils.templating import render as render_page

from . import markup, provenance
from .findings import findings
from .plots.registry import draw_figures
from .plots.saving import render
from .statistics import comparison
from .tables import count, detection_table, published_table, score_table


def write_report(results: Results) -> Path:
    """Write report.html, table.md, table.tex and figures/ beside the results; return the first."""
    summary, folder = results.overview, results.folder
    compared = comparison(results)
    scores, published = score_table(summary, compared), published_table(results, compared)
    printed = [table for table in (scores, published) if table]
    files: dict[str, bytes | str] = {
        "table.md": "\n".join(map(markup.markdown, printed)),
        "table.tex": "\n".join(["% Needs \\usepackage{booktabs}", *map(markup.latex, printed)]),
    }
    pictures = {}
    for name, captioned in draw_figures(results).items():
        rendered = render(captioned.figure)
        files |= {f"figures/{name}.{suffix}": content for suffix, content in rendered.items()}
        pictures[name] = {"caption": captioned.caption, "png": b64encode(rendered["png"]).decode()}

    page = render_page(
        "report.html",
        title=summary.settings["report"].get("title") or summary.settings["name"],
        summary=summary,
        count=count,
        findings=findings(summary, compared),
        failed=(results.runs["status"] == "failed").sum(),
        training=provenance.training_table(summary),
        scores=scores,
        published=published,
        failures=provenance.failure_table(results),
        lapses=provenance.lapse_table(results),
        detection=detection_table(results),
        costs=provenance.cost_table(summary),
        fingerprints=provenance.fingerprint_table(results),
        conditions=provenance.conditions_sentence(results),
        pictures=pictures,
        settings=[(key, _readable(value)) for key, value in summary.settings.items() if value],
        manifest=results.manifest,
    )
    replace_outputs(folder, files | {"report.html": page}, outdated=folder.glob("figures/*"))
    return folder / "report.html"


def _readable(setting: object) -> str:
    """JSON, with a line for each strategy or scenario."""
    entries = setting if isinstance(setting, list) and isinstance(setting[0], dict) else [setting]
    return "\n".join(json.dumps(entry, ensure_ascii=False) for entry in entries)
