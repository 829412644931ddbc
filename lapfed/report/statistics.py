"""Compare strategies. Seeds are the replicates, and runs of the same seed are pairs."""

from math import nan, sqrt
from typing import NamedTuple

import numpy as np
import pandas as pd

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
    from scipy.special import stdtrit  # slow to import, and one seed has no use for it

    error = values.std(ddof=1) / sqrt(count)
    return Estimate(float(values.mean()), float(stdtrit(count - 1, 1 - ALPHA / 2) * error), count)


def paired_p(differences: Array) -> float:
    """The two-sided p of a paired t-test, over the differences that are not NaN."""
    differences = differences[~np.isnan(differences)]
    count = len(differences)
    if count < 2:
        return nan
    mean, sd = abs(differences.mean()), differences.std(ddof=1)
    if sd < ROUNDING:
        # Accuracies are discrete, so a few seeds can tie by luck, and t would then claim
        # certainty. The sign test is what such data support.
        return 1.0 if mean < ROUNDING else 0.5 ** (count - 1)
    from scipy.special import stdtr

    return float(2 * stdtr(count - 1, -mean / sd * sqrt(count)))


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
    return compare(Summary(results, baseline))


def worst_cases(results: Results) -> pd.DataFrame:
    """By strategy: the scenario with its lowest mean, and that with its widest gap to an oracle."""
    return find_worst(comparison(results))


def compare(summary: Summary) -> pd.DataFrame:
    table = pd.DataFrame([_compare_cell(summary, *cell) for cell in summary.cells])
    corrected = holm(table["p"].to_numpy())
    table = table.assign(p_holm=corrected, significant=corrected < ALPHA)
    return table.set_index(["scenario", "strategy"])


def find_worst(compared: pd.DataFrame) -> pd.DataFrame:
    rows = {}
    for strategy, cells in compared.groupby("strategy", sort=False):
        scenarios = cells.index.get_level_values("scenario").tolist()
        means, gaps = cells["mean"].to_numpy(), cells["oracle_gap"].to_numpy()
        missing = np.isnan(means)
        rows[strategy] = {
            "scenario": None if missing.all() else scenarios[np.nanargmin(means)],
            "mean": cells["mean"].min(),
            "gap_scenario": None if np.isnan(gaps).all() else scenarios[np.nanargmax(gaps)],
            "oracle_gap": cells["oracle_gap"].max(),
            "scenarios_missing": int(missing.sum()),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("strategy")


def oracle_for(summary: Summary, strategy: str) -> str | None:
    """The oracle of the strategy's own family, else any. An oracle is held to none."""
    if strategy in summary.oracles:
        return None
    kin = [
        oracle
        for oracle in summary.oracles
        if summary.families[oracle] == summary.families[strategy]
    ]
    return next(iter(kin + summary.oracles), None)


def _compare_cell(summary: Summary, scenario: str, strategy: str) -> Tree:
    scores = summary.scores(scenario, strategy)

    def lead_over(other: str | None) -> Array:
        if other is None or other == strategy:
            return np.empty(0)
        return np.asarray(scores - summary.scores(scenario, other))

    oracle, lead = oracle_for(summary, strategy), lead_over(summary.baseline)
    score, difference, p = estimate(scores), estimate(lead), paired_p(lead)
    if scenario in summary.disputed and len(lead):
        # A difference counts only if it holds whether or not the disputed test labels are right.
        ours, theirs = (
            summary.undisputed_scores(scenario, s) for s in (strategy, summary.baseline)
        )
        agrees = estimate(ours - theirs).mean * difference.mean > 0
        p = float(np.maximum(p, paired_p(ours - theirs) if agrees else 1))
    return {
        "scenario": scenario,
        "strategy": strategy,
        "runs": score.runs,
        "failed": len(scores) - score.runs,
        "mean": score.mean,
        "low": score.mean - score.margin,
        "high": score.mean + score.margin,
        "oracle": oracle,
        "oracle_gap": estimate(-lead_over(oracle)).mean,
        "pairs": difference.runs,
        "difference": difference.mean,
        "difference_low": difference.mean - difference.margin,
        "difference_high": difference.mean + difference.margin,
        "p": p,
    }
