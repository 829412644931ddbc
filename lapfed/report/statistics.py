"""Compare strategies. Seeds are the replicates, and runs of the same seed are pairs."""

from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # loads scipy.stats on first use, which one seed never needs

from lapfed.errors import unknown
from lapfed.results.results import Results
from lapfed.results.summary import Summary
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

ALPHA = 0.05
ROUNDING = 1e-12
"""Scores closer than this are the same score."""


class Estimate(NamedTuple):
    mean: float
    margin: float
    """Half the width of Student's 95% interval; NaN with fewer than two values."""
    runs: int


def estimate(values: Array) -> Estimate:
    """The mean of the values that are not NaN."""
    values = values[~np.isnan(values)]
    count = len(values)
    if count < 2:
        return Estimate(float(values[0]) if count else nan, nan, count)
    margin = scipy.stats.t.ppf(1 - ALPHA / 2, count - 1) * scipy.stats.sem(values)
    return Estimate(float(values.mean()), float(margin), count)


def paired_p(differences: Array) -> float:
    """The two-sided p of a paired t-test, over the differences that are not NaN."""
    differences = differences[~np.isnan(differences)]
    if len(differences) < 2:
        return nan
    if differences.std(ddof=1) < ROUNDING:
        # Accuracies are discrete, so a few seeds can tie by luck, and t would then claim
        # certainty. The sign test is what such data support.
        return 1.0 if abs(differences.mean()) < ROUNDING else 0.5 ** (len(differences) - 1)
    return float(scipy.stats.ttest_1samp(differences, 0).pvalue)


def holm(p: Array) -> Array:
    """Holm's step-down correction. A NaN is no test, and does not count."""
    tests = np.count_nonzero(~np.isnan(p))
    order = np.argsort(p)[:tests]
    corrected = np.full(len(p), nan)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(tests, 0, -1)).clip(max=1)
    return corrected


def comparison(results: Results, baseline: str | None = None) -> pd.DataFrame:
    """By scenario and strategy: the mean, the difference from a baseline, the gap to an oracle.

    Scores run from 0 to 1. `baseline` defaults to `report.baseline`, else the first strategy.
    """
    summary = results.overview
    if (baseline := baseline or summary.baseline) not in summary.strategies:
        raise unknown("baseline", baseline, summary.strategies)
    table = pd.DataFrame([_compare_cell(summary, *cell, baseline) for cell in summary.cells])
    corrected = holm(table["p"].to_numpy())
    table = table.assign(p_holm=corrected, significant=corrected < ALPHA)
    return table.set_index(["scenario", "strategy"])


def worst_cases(results: Results) -> pd.DataFrame:
    """By strategy: the scenario with its worst mean, and that with its widest gap to an oracle."""
    return find_worst(comparison(results), results.overview.sign)


def find_worst(compared: pd.DataFrame, sign: int) -> pd.DataFrame:
    rows = {}
    for strategy in compared.index.unique("strategy"):
        cells = compared.xs(strategy, level="strategy")
        means, gaps = cells["mean"], cells["oracle_gap"]
        rows[strategy] = {
            "scenario": (sign * means).idxmin() if means.count() else None,
            "mean": sign * (sign * means).min(),
            "gap_scenario": gaps.idxmax() if gaps.count() else None,
            "oracle_gap": gaps.max(),
            "scenarios_missing": means.isna().sum(),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("strategy")


def oracle_for(summary: Summary, strategy: str) -> str | None:
    """The oracle of the strategy's own family, or else the first. An oracle itself has none."""
    if strategy in summary.oracles:
        return None
    family = summary.families
    return min(summary.oracles, key=lambda oracle: family[oracle] != family[strategy], default=None)


def _compare_cell(summary: Summary, scenario: str, strategy: str, baseline: str) -> Tree:
    scores, sign = summary.scores(scenario, strategy), summary.column(scenario).sign

    def difference_from(other: str | None) -> Array:
        if other is None or other == strategy:
            return np.empty(0)
        return np.asarray(scores - summary.scores(scenario, other))

    runs = summary.cells[scenario, strategy]
    oracle, paired = oracle_for(summary, strategy), difference_from(baseline)
    score, difference, p = estimate(scores), estimate(paired), paired_p(paired)
    if scenario in summary.disputed and len(paired):
        # A difference counts only if it holds whether or not the disputed test labels are right.
        undisputed = summary.undisputed_scores(scenario, strategy)
        undisputed -= summary.undisputed_scores(scenario, baseline)
        agrees = estimate(undisputed).mean * sign * difference.mean > 0
        p = float(np.maximum(p, paired_p(undisputed) if agrees else 1))
    return {
        "scenario": scenario,
        "strategy": strategy,
        "runs": score.runs,
        "failed": sum(run.record["status"] == "failed" for run in runs),
        "unfinished": sum(run.is_waiting for run in runs),
        "mean": score.mean,
        "sd": pd.Series(scores).std(),
        "low": score.mean - score.margin,
        "high": score.mean + score.margin,
        "oracle": oracle,
        "oracle_gap": estimate(-sign * difference_from(oracle)).mean,
        "pairs": difference.runs,
        "difference": difference.mean,
        "difference_low": difference.mean - difference.margin,
        "difference_high": difference.mean + difference.margin,
        "p": p,
    }
