"""Tables of how the results came about: failures, time, data shared and fingerprints."""

from collections.abc import Iterable

import numpy as np

from lapfed.experiment.report_settings import assignments
from lapfed.results import scores
from lapfed.results.results import RUN, Results
from lapfed.results.stored_run import StoredRun
from lapfed.results.summary import Summary

from .tables import NOTHING, Table, count, number, text_table


def cost_table(summary: Summary) -> Table | None:
    def row(strategy: str) -> list[str]:
        runs = [run for run in summary.runs if run.strategy == strategy]
        records = [run.record for run in runs if run.finished]
        return [
            summary.marked(strategy),
            summary.families[strategy] + (", oracle" if strategy in summary.oracles else ""),
            _listed(record["disclosed"] for record in records),
            _listed(f"{record.get('engine', '')} {record['device']}" for record in records),
            f"{len(records)} of {len(runs)}",
            f"{np.median([r['seconds'][-1] for r in records]):.2f}" if records else NOTHING,
        ]

    return text_table(
        "Time is the median over runs. Runs that train together share their time equally.",
        ["Strategy", "Family", "What left the sources", "Ran on", "Finished", "Seconds a run"],
        map(row, summary.strategies),
    )


def fingerprint_table(results: Results) -> Table | None:
    alike = results.runs.groupby(["scenario", "seed", "fingerprint"], sort=False)["strategy"]
    return text_table(
        "A fingerprint hashes the rows and labels that the sources served, the trusted rows and "
        "the initial weights.",
        ["Scenario", "Seed", "Fingerprint", "Strategies"],
        ([*keys, ", ".join(strategies)] for keys, strategies in alike),
    )


def conditions_sentence(results: Results) -> str:
    """Whether the fingerprints show that the strategies met identical conditions."""
    runs = results.runs
    unmarked = runs[~runs["strategy"].isin(results.overview.departures)]
    if runs.groupby(["scenario", "seed"])["fingerprint"].nunique().max() <= 1:
        return "Within each scenario and seed, all finished runs have the same fingerprint."
    if unequal := (unmarked.groupby(["scenario", "seed"])["fingerprint"].nunique() > 1).sum():
        where = count(int(unequal), "pair")
        return f"Strategies did not meet identical conditions in {where} of scenario and seed."
    return "Within each scenario and seed, only strategies marked † differ in their fingerprint."


def training_table(summary: Summary) -> Table | None:
    def row(run: StoredRun) -> list[object]:
        name = scores.leading_metric(run.record, summary.settings["report"])
        column, score = scores.describe(name, run.record), run.record["metrics"][name]
        shown = f"{number(score)}%" if column.percent else number(score, ".3f", 1)
        strategy = f"{run.strategy} {assignments(run.tuned)}".strip()
        round = run.record["scored_rounds"][-1]
        return [run.scenario, strategy, run.seed, round, f"{column.title}: {shown}"]

    return text_table(
        "These runs are in training, or were interrupted. The same command goes on with them.",
        ["Scenario", "Strategy", "Seed", "Round", "Latest score"],
        (row(run) for run in summary.waiting if run.has_curves),
    )


def failure_table(results: Results) -> Table | None:
    failed = results.runs[results.runs["status"] == "failed"]
    causes = failed.groupby(["scenario", "strategy", "error"], sort=False)["seed"]
    return text_table(
        "The same command trains these again.",
        ["Scenario", "Strategy", "Seeds", "Reason"],
        ([*cell, ", ".join(map(str, seeds)), error] for (*cell, error), seeds in causes),
    )


def lapse_table(results: Results) -> Table | None:
    causes = results.lapses.groupby([*RUN, "source", "sent"], sort=False)["round"]
    return text_table(
        "The source had no weight in those rounds, and the run went on with the others.",
        ["Scenario", "Strategy", "Seed", "Source", "Sent", "Rounds"],
        ([*keys, _spans(rounds)] for keys, rounds in causes),
    )


def _spans(rounds: Iterable[int]) -> str:
    """Such as "1–3, 7"."""
    numbers = np.unique(list(rounds))
    spans = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ", ".join(f"{span[0]}" + f"–{span[-1]}" * (len(span) > 1) for span in spans)


def _listed(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts)) or NOTHING
