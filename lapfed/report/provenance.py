"""Tables of how the results came about: what was disclosed, how long it took, what was served."""

from collections.abc import Iterable

import numpy as np

from lapfed.results.results import RUN
from lapfed.results.summary import Summary

from .tables import NOTHING, Cell, Row, Table, count


def cost_table(summary: Summary) -> Table:
    groups = []
    for strategy in summary.strategies:
        records = [run.record for run in summary.of(strategy) if run.finished]
        seconds = [record["seconds"][-1] for record in records]
        texts = [
            summary.families[strategy] + (", oracle" if strategy in summary.oracles else ""),
            _listed(record["disclosed"] for record in records),
            _listed(f"{record.get('engine', '')} {record['device']}" for record in records),
            f"{len(records)} of {len(summary.of(strategy))}",
            f"{np.median(seconds):.2f}" if seconds else NOTHING,
        ]
        groups.append([Row(summary.marked(strategy), [Cell(text) for text in texts])])
    return Table(
        "Time is the median over runs. Runs that train together share their time equally.",
        ["Strategy", "Family", "What left the sources", "Ran on", "Finished", "Seconds a run"],
        groups,
    )


def fingerprints(summary: Summary) -> dict[tuple[str, int], dict[str, list[str]]]:
    """For each scenario and seed, the strategies that have each fingerprint."""
    found: dict[tuple[str, int], dict[str, list[str]]] = {}
    for run in summary.finished:
        here = found.setdefault((run.scenario, run.seed), {})
        here.setdefault(run.record["fingerprint"], []).append(run.strategy)
    return found


def fingerprint_table(summary: Summary) -> Table:
    groups = [
        [Row(scenario, [Cell(str(seed)), Cell(fingerprint), Cell(", ".join(strategies))])]
        for (scenario, seed), found in fingerprints(summary).items()
        for fingerprint, strategies in found.items()
    ]
    return Table(
        "A fingerprint hashes the rows and labels that the sources served, the trusted rows and "
        "the initial weights.",
        ["Scenario", "Seed", "Fingerprint", "Strategies"],
        groups,
    )


def conditions_verdict(summary: Summary) -> str:
    """Whether the fingerprints bear out that strategies met identical conditions."""
    excused = {strategy for strategy, sections in summary.departures.items() if sections}
    found = fingerprints(summary).values()
    if all(len(here) == 1 for here in found):
        return "Within each scenario and seed, all finished runs have the same fingerprint."
    if broken := sum(sum(not excused >= {*s} for s in here.values()) > 1 for here in found):
        where = count(broken, "pair")
        return f"Strategies did not meet identical conditions in {where} of scenario and seed."
    return "Within each scenario and seed, only strategies marked † differ in their fingerprint."


def failure_table(summary: Summary) -> Table | None:
    seeds: dict[tuple[str, str, str], list[str]] = {}
    for run in summary.runs:
        if not run.finished:
            cause = run.scenario, run.strategy, run.record["error"]
            seeds.setdefault(cause, []).append(str(run.seed))
    groups = [
        [Row(scenario, [Cell(strategy), Cell(", ".join(listed)), Cell(error)])]
        for (scenario, strategy, error), listed in seeds.items()
    ]
    header = ["Scenario", "Strategy", "Seeds", "Reason"]
    return Table("The same command trains these again.", header, groups) if groups else None


def lapse_table(summary: Summary) -> Table | None:
    groups = []
    for keys, lapses in summary.results.lapses.groupby([*RUN, "source", "sent"], sort=False):
        scenario, *texts = map(str, keys)
        groups.append([Row(scenario, [*map(Cell, texts), Cell(_spans(lapses["round"]))])])
    header = ["Scenario", "Strategy", "Seed", "Source", "Sent", "Rounds"]
    caption = "The source had no weight in those rounds, and the run went on with the others."
    return Table(caption, header, groups) if groups else None


def _spans(rounds: Iterable[int]) -> str:
    """Such as "1–3, 7"."""
    numbers = np.unique(list(rounds))
    spans = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ", ".join(f"{span[0]}" + f"–{span[-1]}" * (len(span) > 1) for span in spans)


def _listed(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts)) or NOTHING
