"""Put together what is stored of a finished run."""

from typing import Any

import numpy as np

from lapfed.experiment.expand import Run
from lapfed.interfaces.dataset import Dataset
from lapfed.training.network import Network
from lapfed.utils.arrays import Array, digest
from lapfed.utils.trees import Tree

from .evaluation import scores, scores_by_source
from .run_state import RunState
from .stack import Stack


class Descriptions:
    """What the sources said of their rows under each of a stack's conditions."""

    def __init__(self, stack: Stack, replies: list[Tree]) -> None:
        self._stack, self._replies = stack, replies
        self.placements = list({str(r["placement"]): r["placement"] for r in replies}.values())

    def column(self, run: Run, key: str) -> list[Any]:
        position = self._stack.conditions.index(run.conditions)
        return [reply["summaries"][position][key] for reply in self._replies]

    def usable(self, run: Run) -> Array:
        """By epoch and source, whether the rows are finite."""
        epochs = run.training.epochs
        by_phase = np.array(self.column(run, "not_finite")).T
        return ~by_phase.repeat(np.diff(run.conditions.phases(epochs), append=epochs), axis=0)


def final_scores(
    stack: Stack, dataset: Dataset, states: list[RunState], network: Network
) -> list[Tree]:
    """The part of each member's record that takes a last pass over held-out rows."""
    metric, everyone = "accuracy" if dataset.classes else "r2", slice(0, stack.width)
    validation = [
        scores(network, states[m.start].split.validation, m) for m, _ in stack.seed_groups
    ]
    columns = {f"validation_{metric}": np.concatenate(validation)}
    if dataset.classes > 5:
        columns["top5_accuracy"] = scores(network, dataset.test, everyone, top=5)
    by_source: list[Tree] = [{}] * stack.width
    if (ids := dataset.test_source_ids) is not None and states[0].run.conditions.partition.names(
        dataset
    ):
        by_source = scores_by_source(network, dataset.test, ids, len(stack.sources))
    last = (state.history.scores[-1] if state.history.scores else np.nan for state in states)
    return [
        {"metrics": {metric: score} | {name: columns[name][m] for name in columns}} | by_source[m]
        for m, score in enumerate(last)
    ]


def provenance(
    run: Run, state: RunState, dataset: Dataset, described: Descriptions, initial: Array
) -> Tree:
    """What the run was given. Its fingerprint proves that strategies met identical conditions."""
    trusted, epochs = state.split.trusted, run.training.epochs
    left_out = [f"{epoch} {sources.tolist()}" for epoch, sources in state.history.left_out]
    served = described.column(run, "digest")
    not_finite = np.argwhere(~described.usable(run)).tolist()
    counts: list[Any] = [
        np.bincount(r.y, minlength=dataset.classes) if dataset.classes else []
        for r in state.split.sources
    ]
    return {
        "fingerprint": digest(*served, trusted.inputs.digest, trusted.y, initial, *left_out),
        "selects_sources": bool(left_out),
        "corrupt": run.conditions.corrupt(epochs),
        "level": run.conditions.levels(epochs).max(axis=0),
        "lapses": [(*at, "rows with NaN or infinity") for at in not_finite] + state.history.lapses,
        "source_names": run.conditions.partition.names(dataset),
        "class_names": dataset.class_names,
        "label_counts": np.array(counts, np.int32),
        "clients": described.placements,
    } | {
        rate: np.array(described.column(run, rate)) for rate in ("label_error_rate", "changed_rate")
    }
