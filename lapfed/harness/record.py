"""Put together what is stored of a finished run."""

from typing import Any

import numpy as np

from lapfed.experiment.expand import Run
from lapfed.interfaces.dataset import Dataset
from lapfed.training.metrics import label_ranks, r2_by_row
from lapfed.training.network import Network
from lapfed.utils.arrays import Array, digest
from lapfed.utils.trees import Tree

from .evaluation import Evaluation, outputs_on, standard_scores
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
    stack: Stack, dataset: Dataset, states: list[RunState], network: Network, evaluation: Evaluation
) -> list[Tree]:
    """The part of each member's record that comes from held-out rows."""
    if all(state.error for state in states):
        return [{}] * stack.width
    last = evaluation.final()
    curves = {name: np.array(curve).T for name, curve in evaluation.curves.items()}
    outputs = outputs_on(network, dataset.test, slice(0, stack.width))
    shared = about_scores(stack.runs[0], dataset) | _majority(dataset)
    shared["scored_rounds"] = np.array(evaluation.rounds)
    return [
        shared
        | {"metrics": {name: last[name][m] for name in last}}
        | {"curves": {name: curves[name][m] for name in curves}}
        | ({} if state.error else _by_source(dataset, state, outputs[m : m + 1]))
        for m, state in enumerate(states)
    ]


def about_scores(run: Run, dataset: Dataset) -> Tree:
    """What a reader needs to choose among a run's scores, and to show them."""
    counts = np.bincount(dataset.y_train) if dataset.classes else np.ones(1)
    return {
        "imbalance": counts.max() / counts[counts > 0].min(),
        "metric_traits": {
            metric.name: {"percent": metric.percent, "sign": 1 if metric.higher_is_better else -1}
            for metric in run.scoring.metrics
        },
    }


def _majority(dataset: Dataset) -> Tree:
    """The scores of always guessing the training rows' commonest class."""
    if not dataset.classes:
        return {}
    guess = np.zeros((1, dataset.classes, len(dataset.y_test)), np.float32)
    guess[0, np.bincount(dataset.y_train).argmax()] = 1
    scores = standard_scores(guess, dataset.y_test)
    return {"majority": {name: scores[name][0] for name in scores if name != "top5_accuracy"}}


def _by_source(dataset: Dataset, state: RunState, outputs: Array) -> Tree:
    """Each source's score on its own test rows. If none has any, each class's, to weigh by."""
    y, classes, ids = dataset.y_test, dataset.classes, dataset.test_source_ids
    values = (label_ranks(outputs, y) == 1 if classes else r2_by_row(outputs, y))[0]
    if ids is None or not state.run.conditions.partition.names(dataset):
        return {"class_scores": _means(y, values, classes, np.nan)} if classes else {}
    sources = len(state.sizes)
    ids, y, values = ids[ids >= 0], y[ids >= 0], values[ids >= 0]
    found = {
        "test_rows": np.bincount(ids, minlength=sources),
        "test_scores": _means(ids, values, sources, 0),
    }
    for name, weights in {"test_class_rows": None, "test_hits": values}.items() if classes else ():
        counts = np.bincount(ids * classes + y, weights, sources * classes)
        found[name] = counts.reshape(sources, classes).astype(np.int32)
    return found


def _means(groups: Array, values: Array, count: int, if_empty: float) -> Array:
    rows = np.bincount(groups, minlength=count)
    return np.where(rows, np.bincount(groups, values, count) / np.maximum(rows, 1), if_empty)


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
        "architecture": {
            "model": run.model.model_dump(mode="json", fallback=repr),
            "training": run.training.model_dump(mode="json", include={"normalize"}),
            "shape": dataset.shape,
            "classes": dataset.classes,
        },
    } | {
        rate: np.array(described.column(run, rate)) for rate in ("label_error_rate", "changed_rate")
    }
