"""Score each strategy's trust against the truth about its sources."""

from math import nan

import numpy as np
import pandas as pd
import scipy

from lapfed.results.results import Results
from lapfed.results.summary import FLAGGED_BELOW
from lapfed.utils.arrays import Array

MEASURES = {  # each one's heading, number format and scale
    "auroc": ("AUROC", ".2f", 1),
    "false_alarms": ("false alarms (%)", ".0f", 100),
    "detected": ("detected (%)", ".0f", 100),
    "delay": ("delay (epochs)", ".1f", 1),
    "recovered": ("recovered (%)", ".0f", 100),
    "recovery": ("recovery (epochs)", ".1f", 1),
}


def detection(results: Results) -> pd.DataFrame:
    """By scenario and strategy: the mean over finished runs of what `score_trust` measures."""
    rows = [
        {"scenario": run.scenario, "strategy": run.strategy}
        | (score_trust(run.record["trust"], run.record["corrupt"]) if run.finished else {})
        | ({"false_alarms": nan} if "test_scores" in run.record else {})  # real sources may be bad
        for run in results.overview.runs
    ]
    table = pd.DataFrame(rows, columns=["scenario", "strategy", *MEASURES])
    return table.groupby(["scenario", "strategy"], sort=False).mean()


def score_trust(trust: Array, corrupt: Array) -> dict[str, float]:
    """Measure one run, from arrays of shape (epochs, sources). NaN where nothing applies.

    - `auroc`: of distrust, in the last epoch that has both corrupt and reliable sources.
    - `false_alarms`: the share of never-corrupt sources that end up flagged.
    - `detected`: the share of corrupt sources that are flagged at some time while corrupt.
    - `delay`: the epochs that those spend corrupt before the one in which they are flagged.
    - `recovered`: of the sources still flagged when they turn clean, the share that end unflagged.
    - `recovery`: the clean epochs that pass before those are unflagged for good.
    """
    flagged = trust < FLAGGED_BELOW
    ever = np.asarray(corrupt.any(axis=0))
    caught = flagged & corrupt
    detected = np.asarray(caught.any(axis=0))
    delays = (corrupt & (caught.cumsum(axis=0) == 0)).sum(axis=0)

    last_corrupt = _last(corrupt)
    now_clean = ever & ~corrupt[-1] & flagged[last_corrupt, np.arange(len(ever))]
    recovered = now_clean & ~flagged[-1]

    mixed = np.flatnonzero(corrupt.any(axis=1) & ~corrupt.all(axis=1))
    return {
        "auroc": auroc(trust[mixed[-1]], corrupt[mixed[-1]]) if len(mixed) else nan,
        "false_alarms": _mean(flagged[-1, ~ever]),
        "detected": _mean(detected[ever]),
        "delay": _mean(delays[detected]),
        "recovered": _mean(recovered[now_clean]),
        "recovery": _mean((_last(flagged) - last_corrupt)[recovered]),
    }


def auroc(trust: Array, corrupt: Array) -> float:
    """The chance that a corrupt source is trusted less than a reliable one; a tie counts half."""
    test = scipy.stats.mannwhitneyu(trust[~corrupt], trust[corrupt], method="asymptotic")
    return float(test.statistic) / int(corrupt.sum() * (~corrupt).sum())


def _last(happened: Array) -> Array:
    """For each source, the last epoch in which it happened."""
    return np.asarray(len(happened) - 1 - happened[::-1].argmax(axis=0))


def _mean(values: Array) -> float:
    return float(values.mean(dtype=np.float64)) if values.size else nan
