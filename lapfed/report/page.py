"""Write the report: one page that opens offline, and its tables and figures as files."""

import json
from base64 import b64encode
from pathlib import Path

from ..results.folders import replace_outputs
from ..results.results import Results
from ..templating import render as render_page
from . import markup, provenance
from .findings import findings
from .gallery import plates
from .saving import render
from .statistics import compare
from .study import Study
from .tables import count, detection_table, published_table, score_table


def write_report(results: Results) -> Path:
    """Write report.html, table.md, table.tex and figures/ beside the results; return the first."""
    study, folder = Study(results), results.folder
    compared = compare(study)
    scores, published = score_table(study, compared), published_table(study, compared)
    printed = [table for table in (scores, published) if table]
    files: dict[str, bytes | str] = {
        "table.md": "\n".join(map(markup.markdown, printed)),
        "table.tex": "\n".join(["% Needs \\usepackage{booktabs}", *map(markup.latex, printed)]),
    }
    pictures = {}
    for name, plate in plates(study).items():
        rendered = render(plate.figure)
        files |= {f"figures/{name}.{suffix}": content for suffix, content in rendered.items()}
        pictures[name] = {"caption": plate.caption, "png": b64encode(rendered["png"]).decode()}

    page = render_page(
        "report.html",
        title=study.settings["report"].get("title") or study.settings["name"],
        extent=_extent(study),
        metric=study.metric_title,
        findings=findings(study, compared),
        unfinished=len(study.runs) - len(study.finished),
        scores=scores,
        published=published,
        failures=provenance.failure_table(study),
        lapses=provenance.lapse_table(study),
        detection=detection_table(study),
        costs=provenance.cost_table(study),
        fingerprints=provenance.fingerprint_table(study),
        conditions=provenance.conditions_verdict(study),
        pictures=pictures,
        settings=[(key, _readable(value)) for key, value in study.settings.items() if value],
        manifest=results.manifest,
    )
    replace_outputs(folder, files | {"report.html": page}, outdated=folder.glob("figures/*"))
    return folder / "report.html"


def _extent(study: Study) -> str:
    sizes = (
        count(len(study.scenarios), "scenario"),
        count(len(study.strategies), "strategy", "strategies"),
        count(len(study.seeds), "seed"),
    )
    return " × ".join(sizes)


def _readable(setting: object) -> str:
    """JSON, with a line for each strategy or scenario."""
    entries = setting if isinstance(setting, list) and isinstance(setting[0], dict) else [setting]
    return "\n".join(json.dumps(entry, ensure_ascii=False) for entry in entries)
