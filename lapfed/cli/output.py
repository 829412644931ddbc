"""What the commands show in the terminal."""

from itertools import groupby
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from lapfed.errors import printable
from lapfed.experiment.load import illustrations, shipped
from lapfed.plugins import base, loading

if TYPE_CHECKING:
    from lapfed.auditing.result import Audit
    from lapfed.contract import CheckResult
    from lapfed.results.results import Results

FAILURES_SHOWN = 10
SOURCES_SHOWN = 40


def print_summary(results: "Results", console: Console) -> None:
    # These import pandas, which `lapfed list` does without.
    from lapfed.report import comparison
    from lapfed.report.findings import disputes, guessing
    from lapfed.report.tables import CHOSEN, score_table, spread_in_words

    summary = results.overview
    scores = score_table(summary, comparison(results))
    table = Table("scenario", box=box.SIMPLE_HEAD, pad_edge=False)
    for strategy in scores.header[1:]:
        table.add_column(_inert(strategy), justify="right")
    for means, *details in scores.groups:
        texts = (Text(c.text.replace("−", "-"), "red" * ("failed" in c.text)) for c in means.cells)
        table.add_row(_inert(means.label), *texts)
        for label, cells in (row for row in details if row.label == CHOSEN):
            table.add_row(f"  {label}", *(_inert(cell.text) for cell in cells), style="dim")
    spread = spread_in_words(summary) if len(summary.seeds) > 1 else "one seed"
    when = "" if summary.rule == "last" else f" {summary.when}"
    console.print()
    console.print(_inert(f"{summary.metric_title}{summary.unit}{when}, {spread}"), soft_wrap=True)
    # A long line is better than a table whose figures are cut to fit.
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.print(table, crop=False)
    for note in summary.footnotes() + disputes(summary) + guessing(summary):
        console.print(_inert(note), soft_wrap=True)
    for scenario, strategy, seed, error in results.failures.head(FAILURES_SHOWN).to_numpy():
        console.print(
            _inert(f"failed: {strategy}, {scenario}, seed {seed}: {error}", "red"), soft_wrap=True
        )
    firsts = results.lapses.drop_duplicates(["scenario", "source"]).head(FAILURES_SHOWN)
    for scenario, _, _, source, round, sent in firsts.to_numpy():
        text = f"left out: {scenario}: source {source} sent {sent}, first in round {round}"
        console.print(_inert(text, "yellow"), soft_wrap=True)
    console.print(_inert(f"Report: {results.folder / 'report.html'}"), soft_wrap=True)


def print_audit(audit: "Audit", console: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("source", overflow="fold")
    table.add_column("rows", justify="right", no_wrap=True)
    table.add_column("verdict", no_wrap=True)
    table.add_column("wrong labels", justify="right", no_wrap=True)
    table.add_column("reason", overflow="fold")
    shown = audit.sources.head(SOURCES_SHOWN)
    for name, rows, verdict, _, low, high, reason in shown.to_numpy():
        colour = {"bad-labels": "red", "different-inputs": "blue"}.get(verdict, "")
        wrong = f"{audit.rate_text(name)} ({100 * low:.0f}–{100 * high:.0f})"
        table.add_row(_inert(name), f"{rows:,}", Text(verdict, colour), wrong, _inert(reason))
    if not console.is_terminal:  # a log is read line by line
        console.width = 1000
    console.print(table)
    more = len(audit.sources) - len(shown)
    lines = [f"{more:,} more sources are in sources.csv."] * (more > 0)
    lines += [audit.headline, audit.advice, audit.recommendation, *audit.notes, audit.assumption]
    if folder := audit.folder:
        lines.append(f"Best labels: {folder / 'labels.csv'}")
        lines.append(f"For an expert to fill in, and pass as --gold: {folder / 'review.csv'}")
        lines.append(f"Report: {folder / 'report.html'}")
    for line in filter(None, lines):
        console.print(_inert(line), soft_wrap=True)


def _inert(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def print_checks(checks: list["CheckResult"], console: Console) -> None:
    for plugin, own in groupby(checks, lambda check: check.plugin):
        console.print(_inert(plugin, "bold"))
        for check in own:
            mark = ("  FAILED  ", "red") if check.problem else ("  ok      ", "green")
            problem = f": {check.problem}" if check.problem else ""
            console.print(Text.assemble(mark, check.requirement, _inert(problem)), soft_wrap=True)


def print_catalogue(console: Console) -> None:
    about = {name: path.read_text("utf-8").lstrip("# ") for name, path in shipped().items()}
    about |= {name: draw.__doc__ or "" for name, draw in illustrations().items()}
    sections = {"simulation": {name: Text(_first_line(about[name])) for name in sorted(about)}}
    for kind, known in loading.registered().items():
        sections[kind] = {name: _about(plugin) for name, plugin in known.items()}
    for kind, entries in sections.items():
        table = Table(Column(kind, min_width=20), "", box=None, pad_edge=False)
        for name, text in entries.items():
            table.add_row(_inert(name), text)
        console.print(table, "")


def _about(plugin: type[base.Plugin]) -> Text:
    settings = ", ".join(
        key if field.is_required() else f"{key}={field.get_default(call_default_factory=True)}"
        for key, field in plugin.model_fields.items()
    )
    return Text.assemble(
        _first_line(plugin.__doc__ or ""), (f"\n{settings}" if settings else "", "dim")
    )


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
