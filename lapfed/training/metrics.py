"""The scores that every run gets, and the built-in Metric plug-ins.

The functions score many models at once, from outputs of (models, classes, rows).
"""

import numpy as np

from lapfed.interfaces.metric import Metric, Predictions
from lapfed.utils.arrays import Array

STANDARD = "accuracy", "top5_accuracy", "balanced_accuracy", "macro_f1", "auroc", "r2"


def label_ranks(outputs: Array, labels: Array) -> Array:
    """(models, rows): 1 where the label has the highest output. A tie or NaN counts against it."""
    own = outputs[:, labels, np.arange(len(labels))]
    return np.asarray(outputs.shape[1] - (outputs < own[:, None]).sum(axis=1, dtype=np.int32))


def classification_scores(outputs: Array, probabilities: Array, labels: Array) -> dict[str, Array]:
    """As scikit-learn's, except that no class wins a tie."""
    classes, ranks = outputs.shape[1], label_ranks(outputs, labels)
    rows = np.bincount(labels, minlength=classes)
    hits = np.array([np.bincount(labels, right, classes) for right in ranks == 1])
    guesses = (outputs == outputs.max(axis=1, keepdims=True)).sum(axis=2, dtype=np.int32)
    f1 = 2 * hits / np.maximum(rows + guesses, 1)
    top5 = {"top5_accuracy": (ranks <= 5).mean(axis=1)} if classes > 5 else {}
    return {
        "accuracy": hits.sum(axis=1) / len(labels),
        **top5,
        "balanced_accuracy": (hits[:, rows > 0] / rows[rows > 0]).mean(axis=1),
        "macro_f1": f1.sum(axis=1) / (rows + guesses > 0).sum(axis=1),
        "auroc": auroc(probabilities, labels),
    }


def auroc(probabilities: Array, labels: Array) -> Array:
    """Each class against the rest, averaged over the classes that occur. Ties count half."""
    rows = np.bincount(labels, minlength=probabilities.shape[1])
    if len(present := np.flatnonzero(rows)) < 2:
        return np.full(len(probabilities), np.nan)
    present = present[1:] if len(rows) == 2 else present
    # Probabilities sort as their bits do. A last bit marks the class's own rows, so that plain
    # sorts, which are many times quicker than argsort, give their ranks: ties last, then first.
    keys = probabilities[:, present].astype(np.float32, order="C", copy=False).view(np.uint32)
    keys <<= 1
    keys |= labels == present[:, None]
    keys.sort()
    ranks = _sum_of_odd_positions(keys).astype(float)
    tied = ((keys[..., 1:] ^ keys[..., :-1]) == 1).any(axis=2)
    ranks[tied] = (ranks[tied] + _sum_of_odd_positions(np.sort(keys[tied] ^ 1) ^ 1)) / 2
    own = rows[present]
    areas = (ranks - own * (own - 1) / 2) / (own * (len(labels) - own))
    return np.where(np.isnan(probabilities).any(axis=(1, 2)), np.nan, areas.mean(axis=1))


def _sum_of_odd_positions(keys: Array) -> Array:
    positions = np.arange(keys.shape[-1], dtype=np.uint32)
    return np.asarray(((keys & 1) * positions).sum(axis=-1, dtype=np.uint64))


def r2_by_row(outputs: Array, targets: Array) -> Array:
    """(models, rows), whose mean over the rows is R²."""
    variance = targets.var(dtype=np.float64) or np.nan
    return np.asarray(1 - np.square(outputs[:, 0] - targets, dtype=np.float64) / variance)


class LogLoss(Metric):
    """The mean of −log p, where p is the probability given to the label."""

    name = "log-loss"
    needs_classes = True
    higher_is_better = False
    percent = False

    def score(self, predictions: Predictions) -> float:
        outputs, labels = predictions.outputs.astype(np.float64), predictions.labels
        own = outputs[np.arange(len(labels)), labels]
        return float(np.mean(np.logaddexp.reduce(outputs, axis=1) - own))


class WorstClassRecall(Metric):
    """The accuracy on the class that the model gets right least often."""

    name = "worst-class-recall"
    needs_classes = True

    def score(self, predictions: Predictions) -> float:
        labels = predictions.labels
        rows, hits = np.bincount(labels), np.bincount(labels, predictions.predicted == labels)
        return float(np.min(hits[rows > 0] / rows[rows > 0]))
