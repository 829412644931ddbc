"""Fit a model for each fold, so that every row is judged by one that never saw it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import prod

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor

from lapfed.interfaces.dataset import Inputs, Rows
from lapfed.interfaces.model import Model
from lapfed.interfaces.strategy import Minibatch
from lapfed.training.architecture import Architecture
from lapfed.training.batches import Batch, SourceBatcher, Step
from lapfed.training.device import Device
from lapfed.training.loop import LossSpec, predict, train
from lapfed.training.network import Network, as_vector
from lapfed.training.optimizers import make_optimizer
from lapfed.training.settings import Training
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream

from .audit_data import evenly

TRAINING = Training(lr=0.003, optimizer={"name": "adamw"})
ROWS_SCORED = 6000
PATIENCE, LEAST_GAIN = 3, 0.002


@dataclass(frozen=True)
class TrainingSpec:
    """What a model is taught."""

    kept: Array
    """For each row."""
    y: Array
    objective: Callable[[Tensor, Array], Tensor] | None = None
    """From some rows' outputs and positions to their losses, in place of cross-entropy."""


@dataclass(frozen=True)
class Fit:
    models: Array
    """(folds, values)"""
    outputs: Array
    """(rows, outputs), each from the model that did not train on the row."""


def make_folds(x: Array, items: Array | None) -> Array:
    """Rows of one item stay together. So do copies of a row, unless repeats are the rule."""
    if items is None:
        words: Array = x.reshape(len(x), -1).view(np.uint8 if x.dtype == np.uint8 else np.uint32)
        keys = stream(0, "copies").integers(2**63, size=words.shape[1], dtype=np.uint64)
        hashes = [words[start : start + 2000] @ keys for start in range(0, len(x), 2000)]
        copies = np.unique(np.concatenate(hashes), return_inverse=True)[1]
        items = copies if copies.max() > max(len(x) / 10, 50) else np.arange(len(x))
    groups = int(items.max()) + 1
    count = min(groups, 3 if len(x) >= 10_000 or x.ndim == 4 else 5)
    return np.asarray(stream(0, "folds").permutation(groups)[items] % count)


def outputs_of(network: Network, model: Array, x: Array, rows: Array) -> Array:
    """From a network of width 1."""
    network.load(model[None])
    view = SourceBatcher(0, slice(0, 1), [Rows(Inputs(x, rows), np.zeros(len(rows), np.int64))])
    return predict(network, view)[0].cpu().numpy()


class CrossValidator:
    """A dense model's folds train as one stack on shared batches, each blind to its own rows."""

    def __init__(self, x: Array, classes: int, folds: Array, model: Model, device: str) -> None:
        self.x, self.folds, self._classes, self._device = x, folds, classes, Device(device)
        self._architecture = Architecture.of(model, TRAINING, x.shape[1:], classes)
        self._judge = self._architecture.network(1, self._device, seed=0)

    @property
    def is_large(self) -> bool:
        """Whether more threads would help."""
        return not self._architecture.dense or prod(self.x.shape[1:]) > 300

    def fit(self, lesson: TrainingSpec, scored: Array) -> Fit:
        """Training stops when the loss on the held-out ones of the `scored` rows stops falling."""
        folds = np.arange(self.folds.max() + 1)
        stacks = [folds] if self._architecture.dense else np.split(folds, len(folds))
        rows = evenly(np.flatnonzero(scored), ROWS_SCORED // len(stacks))
        best, least, waited, average = np.empty(0), np.inf, 0, None
        for snapshots in zip(*(self._snapshots(lesson, some) for some in stacks), strict=True):
            # The running mean of the weights stands in for a falling learning rate.
            models = np.concatenate(snapshots)
            average = models if average is None else 0.6 * average + 0.4 * models
            loss = losses(self.outputs(average, self.x, rows, self.folds[rows]), lesson.y[rows])
            waited = 0 if loss.mean() < least * (1 - LEAST_GAIN) else waited + 1
            if loss.mean() < least:
                best, least = average, loss.mean()
            if waited == PATIENCE:
                break
        return Fit(best, self.outputs(best, self.x, np.arange(len(self.x)), self.folds))

    def outputs(self, models: Array, x: Array, rows: Array, folds: Array) -> Array:
        """For these rows of `x`, each by its fold's model."""
        outputs = np.zeros((len(rows), self._classes or 1), np.float32)
        for fold, model in enumerate(models):
            if (own := folds == fold).any():
                outputs[own] = outputs_of(self._judge, model, x, rows[own])
        return outputs

    def _snapshots(self, lesson: TrainingSpec, folds: Array) -> Iterator[Array]:
        """These folds' models, after each stretch of training."""
        architecture, count = self._architecture, int(lesson.kept.sum())
        network = architecture.network(len(folds), self._device, seed=0)
        network.load(np.array([as_vector(architecture.module(int(fold))) for fold in folds]))
        optimizer = make_optimizer(network, TRAINING)
        rows = np.flatnonzero(lesson.kept & ((self.folds != folds[0]) | (len(folds) > 1)))
        size = int(np.clip(count // 40, 32, 256 if architecture.dense else 64))
        steps = int(np.clip(count // size, 20, 100 if count < 300_000 else 300))

        def blind(step: Step, _: Array) -> None:
            step.scale *= self.folds[rows[step.batches[0].rows]] != folds[:, None]

        aims = LossSpec(TRAINING.loss, reweigh=blind)
        if lesson.objective:
            objective = partial(_apply, lesson.objective, rows)
            aims.objectives = dict.fromkeys(range(len(folds)), objective)
        taught = Rows(Inputs(self.x, rows), lesson.y[rows])
        batches = self._endless(SourceBatcher(0, slice(0, len(folds)), [taught] * len(folds)), size)
        for _ in range(25 if architecture.dense else 15):
            train(network, optimizer, [islice(batches, steps)], aims)
            yield network.models()

    def _endless(self, view: SourceBatcher, size: int) -> Iterator[Batch]:
        rng = stream(0, "batches")
        while len(view):
            yield from view.batches(self._device, size, rng, shuffle=True)


def losses(outputs: Array, y: Array) -> Array:
    """Each row's cross-entropy, or absolute error."""
    if y.dtype.kind == "f":
        return np.asarray(np.abs(outputs[:, 0] - y))
    return np.asarray(-log_softmax(outputs, axis=1)[np.arange(len(y)), y])


def huber(y: Array) -> Callable[[Tensor, Array], Tensor]:
    """Squared error would let a source in other units take the model over."""
    return lambda outputs, rows: torch.nn.functional.huber_loss(
        outputs[:, 0], outputs.new_tensor(y[rows]), reduction="none"
    )


def _apply(objective: Callable[[Tensor, Array], Tensor], rows: Array, batch: Minibatch) -> Tensor:
    return objective(batch.outputs, rows[batch.rows])
