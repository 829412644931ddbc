"""The training loop and the evaluation loop, for server and clients alike."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lapfed.interfaces.loss import LabelNoise, Loss
from lapfed.interfaces.strategy import Minibatch
from lapfed.utils.arrays import Array, read_only

from .batches import Batch, SourceBatcher, Step, zip_batches
from .gradients import corrected_loss_and_gradient, loss_and_gradient
from .network import Network
from .optimizers import Optimizer, clip


@dataclass
class LossSpec:
    """What the members of a stack minimise."""

    loss: Loss
    objectives: dict[int, Callable[[Minibatch], Tensor | None]] = field(default_factory=dict)
    """By member, in place of `loss`."""
    noise: dict[tuple[int, int], LabelNoise] = field(default_factory=dict)
    """By member and source."""
    clip_norm: float | None = None
    source_ids: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    """By member, if batches mix sources: each row's source, and its position there."""
    reweigh: Callable[[Step, Array], None] | None = None
    """Sees each step's losses and may change its scale. Only this makes the host wait for a GPU."""


def train(
    network: Network, optimizer: Optimizer, seed_groups: Iterable[Iterable[Batch]], spec: LossSpec
) -> None:
    # Inference mode spares each of a dense step's many small operations its bookkeeping.
    with torch.inference_mode(not (network.uses_autograd or spec.objectives)):
        _take_steps(network, optimizer, seed_groups, spec)


def _take_steps(
    network: Network, optimizer: Optimizer, seed_groups: Iterable[Iterable[Batch]], spec: LossSpec
) -> None:
    put = network.device.put
    logs = {key: noise.in_logs(put(np.zeros(0, np.float32))) for key, noise in spec.noise.items()}

    def measure(step: Step, outputs: Tensor) -> tuple[Tensor, Tensor]:
        labels = put(step.labels)
        losses, gradient = loss_and_gradient(spec.loss, outputs, labels)
        for batch in step.batches if logs else ():
            for member in range(batch.members.start, batch.members.stop):
                for source, rows in _by_source(spec, batch, member):
                    if (member, source) in logs:
                        own = slice(member, member + 1)
                        given = outputs[own, :, rows], labels[own, rows], *logs[member, source]
                        corrected = corrected_loss_and_gradient(spec.loss, *given)
                        losses[own, rows], gradient[own, :, rows] = corrected
        if spec.objectives:
            _apply_objectives(spec, step, outputs, labels, losses, gradient)
        return losses, gradient

    for step in zip_batches(seed_groups, network.width):
        outputs = network.forward(step, training=True)
        losses, gradient = measure(step, outputs)
        if step.batches[0].mixup:
            partners, shares = _partners(step)
            their_losses, their_gradient = measure(partners, outputs)
            losses = their_losses.lerp(losses, put(shares))
            gradient = their_gradient.lerp(gradient, put(shares[:, None]))
        if spec.reweigh is not None:
            spec.reweigh(step, losses.cpu().numpy())
        gradients = network.backward(gradient.mul_(put(step.scale[:, None])))
        if spec.clip_norm:
            for member in step.active:
                clip(gradients[member], spec.clip_norm)
        optimizer.step(gradients, step.active)


def _partners(step: Step) -> tuple[Step, Array]:
    """Under mixup: the step with the rows that were mixed in, and each member's own rows' share."""
    labels, shares = step.labels.copy(), np.ones((len(step.labels), 1), np.float32)
    batches = []
    for batch in step.batches:
        assert batch.mixup is not None
        shares[batch.members], partners = batch.mixup
        labels[batch.members, : len(batch)] = batch.labels[:, partners]
        batches.append(replace(batch, rows=batch.rows[partners]))
    return replace(step, batches=batches, labels=labels), shares


def _by_source(spec: LossSpec, batch: Batch, member: int) -> list[tuple[int, slice | list[int]]]:
    """The sources in a batch, each with the places of its rows."""
    if member not in spec.source_ids:
        return [(batch.source, slice(None))]
    sources = spec.source_ids[member][0][batch.rows]
    return [(s, np.flatnonzero(sources == s).tolist()) for s in np.unique(sources).tolist()]


def _apply_objectives(
    spec: LossSpec, step: Step, outputs: Tensor, labels: Tensor, losses: Tensor, gradient: Tensor
) -> None:
    """Overwrite some members' losses and gradients, by autograd from their outputs onwards."""
    for batch in step.batches:
        rows = len(batch.rows)
        for member in range(batch.members.start, batch.members.stop):
            if member not in spec.objectives or not step.scale[member, 0]:
                continue
            origin: list[Any] = [batch.source, read_only(batch.rows.copy())]
            if member in spec.source_ids:
                origin = [read_only(part[batch.rows]) for part in spec.source_ids[member]]
            own, y = outputs[member, :, :rows].T.clone().requires_grad_(), labels[member, :rows]
            minibatch = Minibatch(origin[0], origin[1], own, y.clone())
            if (values := spec.objectives[member](minibatch)) is None:
                if not minibatch.labels.equal(y):
                    raise ValueError("`objective` changed batch.labels, so it must return the loss")
                continue
            if values.shape != (rows,):
                raise ValueError(f"`objective` must give a loss per row, not {tuple(values.shape)}")
            if [id(leaf) for leaf in _leaves(values)] != [id(own)]:
                raise ValueError(
                    "the loss of `objective` is differentiated in batch.outputs alone: it must "
                    "depend on them, and every other tensor in it must be detached"
                )
            losses[member, :rows] = values.detach()
            gradient[member, :, :rows] = torch.autograd.grad(values.sum(), own)[0].T


def _leaves(values: Tensor) -> list[Tensor]:
    """The tensors to which autograd would carry a gradient."""
    seen: set[Any] = {None}
    waiting: list[Any] = [values.grad_fn]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


def average(
    measure: Callable[[Tensor, Tensor], Tensor], network: Network, batchers: Iterable[SourceBatcher]
) -> Array:
    """Each member's mean of `measure` over its batcher's rows; NaN if it has none."""
    put, counts = network.device.put, np.zeros(network.width)
    totals = put(np.zeros(network.width))
    with torch.inference_mode(not network.uses_autograd):
        for step, outputs in _evaluate(network, batchers):
            real = step.scale > 0
            totals += (measure(outputs, put(step.labels)) * put(real)).sum(1)
            counts += real.sum(axis=1)
    return np.asarray(totals.cpu().numpy() / np.where(counts, counts, np.nan))


def predict(network: Network, batcher: SourceBatcher) -> Tensor:
    """(the batcher's members, rows, outputs)"""
    return torch.cat(
        [outputs[batcher.members] for _, outputs in _evaluate(network, [batcher])], 2
    ).mT


def _evaluate(network: Network, batchers: Iterable[SourceBatcher]) -> Iterator[tuple[Step, Tensor]]:
    seed_groups = (batcher.batches(network.device, network.evaluation_rows) for batcher in batchers)
    for step in zip_batches(seed_groups, network.width):
        yield step, network.forward(step, training=False)
