"""Choose each strategy's settings in each scenario. Only validation scores are read."""

from dataclasses import dataclass

import numpy as np

from lapfed.utils.trees import Tree

from . import scores
from .stored_run import StoredRun


@dataclass
class Candidate:
    """One choice of settings, with its run under each seed."""

    runs: list[StoredRun]
    metric: str = ""
    validation: float = np.nan
    """The mean over the seeds that have a score."""
    scored: int = 0
    chosen: bool = False


def candidates(runs: list[StoredRun], report: Tree) -> list[Candidate]:
    """A strategy that is not tuned has one, which is chosen."""
    cells: dict[tuple[str, str], dict[str, Candidate]] = {}
    for run in runs:
        rivals = cells.setdefault((run.scenario, run.strategy), {})
        rivals.setdefault(repr(run.tuned), Candidate([])).runs.append(run)
    for rivals in cells.values():
        # `max` takes the first of equals, so a tie goes to the value that is listed first.
        max(rivals.values(), key=lambda rival: _score(rival, report)).chosen = True
    return [candidate for rivals in cells.values() for candidate in rivals.values()]


def _score(candidate: Candidate, report: Tree) -> tuple[int, float]:
    """Fill in its score, and return its merit. Seeds count first: a failure may raise a mean."""
    records = [run.record for run in candidate.runs if run.finished]
    if not records or not candidate.runs[0].tuned:
        return 0, len(records)
    name = candidate.metric = scores.on_validation(scores.leading_metric(records[0], report))
    values = np.array([scores.score(record, name, report["score"]) for record in records])
    if not len(values := values[~np.isnan(values)]):
        return 0, len(records)
    candidate.scored, candidate.validation = len(values), float(values.mean())
    return len(values), round(candidate.validation * scores.describe(name, records[0]).sign, 12)
