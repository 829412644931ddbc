"""Findings as Markdown, which reads well in a terminal and pastes into the docs, or as JSON."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from .findings import Comparison, Finding, Limit

LEGEND = (
    "Timed: *command* is the whole command; *training* includes a test after every epoch, but no "
    "start-up; *round* is the median round after the first. Accuracy is the last epoch's, lapfed "
    "/ peer, on equally many rows drawn separately. Memory is lapfed's peak PSS, over all its "
    "processes."
)
VERDICTS = {True: "met", False: "MISSED", None: ""}


def as_markdown(machine: Mapping[str, str], findings: Sequence[Finding]) -> str:
    comparisons = [finding for finding in findings if isinstance(finding, Comparison)]
    limits = [finding for finding in findings if isinstance(finding, Limit)]
    blocks = ["\n".join(f"- {topic}: {text}" for topic, text in machine.items())]
    if comparisons:
        notes = [f"{row.work}: {row.note}" for row in comparisons if row.note]
        blocks.append(_table([_comparison_cells(row) for row in comparisons]))
        blocks.extend(textwrap.fill(text, 100, break_on_hyphens=False) for text in (LEGEND, *notes))
    if limits:
        blocks.append(_table([_limit_cells(row) for row in limits]))
    return "\n\n".join(blocks)


def as_json(machine: Mapping[str, str], findings: Sequence[Finding]) -> str:
    def record(finding: Finding) -> dict[str, object]:
        ratio = {"ratio": finding.ratio} if isinstance(finding, Comparison) else {}
        return asdict(finding) | ratio | {"met": finding.met}

    return json.dumps({"machine": machine, "findings": list(map(record, findings))}, indent=2)


def _comparison_cells(row: Comparison) -> dict[str, str]:
    return {
        "Work": row.work,
        "Against": row.against,
        "Timed": row.timed,
        "lapfed, s": _seconds(row.lapfed.seconds),
        "Peer, s": _seconds(row.peer.seconds),
        "Ratio": f"{row.ratio:.2f}×",
        "Target": "" if row.target is None else f"{row.target:g}×",
        "CheckResult": VERDICTS[row.met],
        "Accuracy": f"{row.lapfed.accuracy:.1%} / {row.peer.accuracy:.1%}",
        "Memory, GB": f"{row.peak_gigabytes:.2f}",
    }


def _limit_cells(row: Limit) -> dict[str, str]:
    return {
        "Work": row.work,
        "Measured": f"{row.value:.2f} {row.unit}",
        "At most": f"{row.ceiling:g} {row.unit}",
        "CheckResult": VERDICTS[row.met],
    }


def _seconds(seconds: float) -> str:
    return f"{seconds:.3g}" if seconds < 100 else f"{seconds:,.0f}"


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    heading = {name: name for name in widths}
    rule = {name: "-" * width for name, width in widths.items()}
    return "\n".join(
        "| " + " | ".join(row[name].ljust(width) for name, width in widths.items()) + " |"
        for row in (heading, rule, *rows)
    )
