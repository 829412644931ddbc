"""A small neural network for each fold, with early stopping."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from math import prod

import numpy as np
import torch
from torch import Tensor

from lapfed.auditing.audit_data import evenly
from lapfed.diagnosis.forward_correction import losses_through
from lapfed.interfaces.dataset import Inputs, Rows
from lapfed.interfaces.model import Model
from lapfed.interfaces.strategy import Minibatch
from lapfed.training.architecture import Architecture
from lapfed.training.batches import Batch, SourceBatcher, Step
from lapfed.training.device import Device
from lapfed.training.kernels import tuned
from lapfed.training.loop import LossSpec, predict, train
from lapfed.training.network import Network, as_vector
from lapfed.training.optimizers import make_optimizer
from lapfed.training.settings import Training
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream
from lapfed.utils.threads import usable_cpus

from .base import Fit, TrainingSpec, losses
from .folds import make_folds

TRAINING = Training(lr=0.003, optimizer={"name": "adamw"})
ROWS_SCORED = 6000
PATIENCE, LEAST_GAIN = 3, 0.002


def outputs_of_each(model: Model, models: Array, x: Array, classes: int) -> list[Array]:
    architecture = Architecture.of(model, TRAINING, x.shape[1:], classes)
    network = architecture.network(1, Device("cpu"), seed=0)
    with tuned(1 if architecture.dense else usable_cpus()):
        return [_outputs_of(network, values, x, np.arange(len(x))) for values in models]


def _outputs_of(network: Network, model: Array, x: Array, rows: Array) -> Array:
    """From a network of width 1."""
    network.load(model[None])
    view = SourceBatcher(0, slice(0, 1), [Rows(Inputs(x, rows), np.zeros(len(rows), np.int64))])
    return predict(network, view)[0].cpu().numpy()


class NetworkLearner:
    """A dense model's folds train as one stack on shared batches, each blind to its own rows."""

    def __init__(self, x: Array, classes: int, groups: Array, model: Model, device: str) -> None:
        self.x, self._classes, self._device = x, classes, Device(device)
        self.folds = make_folds(groups, 3 if len(x) >= 10_000 or x.ndim == 4 else 5)
        self._architecture = Architecture.of(model, TRAINING, x.shape[1:], classes)
        self._single = self._architecture.network(1, self._device, seed=0)
        is_large = not self._architecture.dense or prod(x.shape[1:]) > 300
        self._threads = usable_cpus() if is_large else 1

    def fit(self, spec: TrainingSpec, scored: Array) -> Fit:
        with tuned(self._threads):
            return self._fit(spec, scored)

    def outputs(self, models: Array, x: Array, folds: Array) -> Array:
        with tuned(self._threads):
            return self._outputs(models, x, np.arange(len(x)), folds)

    def _fit(self, spec: TrainingSpec, scored: Array) -> Fit:
        """Training stops when the loss on the held-out ones of the `scored` rows stops falling."""
        folds = np.arange(self.folds.max() + 1)
        stacks = [folds] if self._architecture.dense else np.split(folds, len(folds))
        rows = evenly(np.flatnonzero(scored), ROWS_SCORED // len(stacks))
        best, least, waited, average = np.empty(0), np.inf, 0, None
        for snapshots in zip(*(self._snapshots(spec, some) for some in stacks), strict=True):
            # The running mean of the weights stands in for a falling learning rate.
            models = np.concatenate(snapshots)
            average = models if average is None else 0.6 * average + 0.4 * models
            loss = losses(self._outputs(average, self.x, rows, self.folds[rows]), spec.y[rows])
            waited = 0 if loss.mean() < least * (1 - LEAST_GAIN) else waited + 1
            if loss.mean() < least:
                best, least = average, loss.mean()
            if waited == PATIENCE:
                break
        return Fit(best, self._outputs(best, self.x, np.arange(len(self.x)), self.folds))

    def _outputs(self, models: Array, x: Array, rows: Array, folds: Array) -> Array:
        """For these rows of `x`, each by its fold's model."""
        outputs = np.zeros((len(rows), self._classes or 1), np.float32)
        for fold, model in enumerate(models):
            if (own := folds == fold).any():
                outputs[own] = _outputs_of(self._single, model, x, rows[own])
        return outputs

    def _snapshots(self, spec: TrainingSpec, folds: Array) -> Iterator[Array]:
        """These folds' models, after each stretch of training."""
        architecture, count = self._architecture, int(spec.kept.sum())
        network = architecture.network(len(folds), self._device, seed=0)
        network.load(np.array([as_vector(architecture.module(int(fold))) for fold in folds]))
        optimizer = make_optimizer(network, TRAINING)
        rows = np.flatnonzero(spec.kept & ((self.folds != folds[0]) | (len(folds) > 1)))
        size = int(np.clip(count // 40, 32, 256 if architecture.dense else 64))
        steps = int(np.clip(count // size, 20, 100 if count < 300_000 else 300))

        def blind(step: Step, _: Array) -> None:
            step.scale *= self.folds[rows[step.batches[0].rows]] != folds[:, None]

        loss_spec = LossSpec(TRAINING.loss, reweigh=blind)
        if spec.noise or not self._classes:
            loss_spec.objectives = dict.fromkeys(range(len(folds)), partial(_losses, spec, rows))
        taught = Rows(Inputs(self.x, rows), spec.y[rows])
        batches = self._endless(SourceBatcher(0, slice(0, len(folds)), [taught] * len(folds)), size)
        for _ in range(25 if architecture.dense else 15):
            train(network, optimizer, [islice(batches, steps)], loss_spec)
            yield network.models()

    def _endless(self, view: SourceBatcher, size: int) -> Iterator[Batch]:
        rng = stream(0, "batches")
        while len(view):
            yield from view.batches(self._device, size, rng, shuffle=True)


def _losses(spec: TrainingSpec, rows: Array, batch: Minibatch) -> Tensor:
    outputs, rows = batch.outputs, rows[batch.rows]
    if spec.noise:
        return losses_through(outputs, *spec.noise(rows))
    # Squared error would let a source in other units take the model over.
    targets = outputs.new_tensor(spec.y[rows])
    return torch.nn.functional.huber_loss(outputs[:, 0], targets, reduction="none")
