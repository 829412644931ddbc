"""Run a strategy's own `train`, on a real module with the batches that a stack would get."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lapfed.interfaces.dataset import Rows
from lapfed.interfaces.site import Batch, Learner, TrainingSite
from lapfed.training import batches
from lapfed.training.dense_network import DropoutMasks
from lapfed.training.device import Device
from lapfed.training.gradients import differentiable_losses
from lapfed.training.kernels import BatchNorm
from lapfed.training.layers import SharedDropout
from lapfed.training.network import ModuleNetwork, as_state_dict, as_vector
from lapfed.training.optimizers import clip, load_state, state_of, torch_optimizer
from lapfed.utils.arrays import Array, read_only
from lapfed.utils.rng import stream
from lapfed.utils.trees import Tree

from .stack import Stack

Batches = Callable[[], Iterable[tuple[batches.Batch, Array, Any]]]
"""Each batch, with its rows' positions at the site, and their source."""


class OwnLoop:
    """For a stack of one. Each call has new modules, so no edit reaches another source."""

    def __init__(self, stack: Stack, device: Device, classes: int) -> None:
        self._run, self._architecture = stack.runs[0], stack.architecture
        self._device, self._classes = device, classes
        self._training = stack.training.read_only()
        self._frozen = stack.architecture.masks().frozen
        dense = stack.architecture.dense
        self._masks = DropoutMasks(dense) if dense and any(dense.dropout) else None
        self._initial: dict[str, nn.Module] = {}
        self._learners: dict[str, Learner] = {}
        self._dropouts: list[tuple[int, SharedDropout]] = []
        self._multiplier = 1.0

    def train(
        self,
        model: Array,
        source: int | None,
        epoch: int,
        rows: Rows,
        batches: Batches,
        sent: Tree,
        strategy_state: Any = None,
    ) -> tuple[Array, Tree]:
        """The trained model, and the site's "state", "reply" and "optimizer".

        `sent` may hold a "payload", and the last call's "state" and "optimizer".
        """
        strategy, rng = self._run.strategy, stream(self._run.seed, "site", source or 0, epoch)
        state, networks = (sent.get("state", {}).get(part, {}) for part in ("own", "networks"))
        self._learners, self._multiplier = {}, 1.0
        main = self._learner({"": sent | {"model": model}}, epoch, "")
        self._dropouts = self._share_dropout(main.model)
        site = TrainingSite(
            source,
            epoch,
            rows.private(),
            self._classes,
            partial(self._predict, main.model, rows),
            deepcopy(sent.get("payload", {})),
            _map_leaves(self._unpacked, state),
            self._training,
            rng,
            model=main.model,
            optimizer=main.optimizer,
            batches=partial(self._batches, batches),
            loss=partial(differentiable_losses, self._training.loss, self._classes),
            network=lambda name: self._learner(networks, epoch, f"network {name}"),
            strategy_state=strategy_state,
        )
        self._device.seed(int(stream(self._run.seed, "torch", source or 0, epoch).integers(2**63)))
        with self._precision():
            if source is not None:
                strategy.prepare(site)  # type: ignore[attr-defined]
            if strategy.train(site) is not None:  # type: ignore[func-returns-value]
                raise TypeError("`train` must leave its result in site.model, not return it")
        saved = {name: self._saved(name) for name in self._learners}
        result = saved.pop("")
        self._refuse_ignored_edits(site, rows, model, result["model"])
        kept = {"own": _map_leaves(_packed, site.state), "networks": networks | saved}
        back = {"state": kept, "reply": _map_leaves(_as_array, site.reply)}
        if source is None or self._training.keep_optimizer:
            back["optimizer"] = state_of(main.optimizer)
        return result["model"], back

    def _learner(self, saved: Tree, epoch: int, name: str) -> Learner:
        """The main model has no name."""
        if name not in self._learners:
            if name not in self._initial:
                self._initial[name] = self._architecture.module(self._run.seed, name or "weights")
            model = deepcopy(self._initial[name]).to(self._device.torch).train()
            weights = [weight for weight in model.parameters() if weight.requires_grad]
            optimizer = torch_optimizer(weights, self._training, self._training.lr_in(epoch))
            optimizer.register_step_pre_hook(self._before_step)
            if name in saved:
                model.load_state_dict(as_state_dict(saved[name]["model"], model))
                load_state(optimizer, saved[name].get("optimizer", {}))
            self._learners[name] = Learner(model, optimizer)
        return self._learners[name]

    def _saved(self, name: str) -> Tree:
        model, optimizer = self._learners[name]
        if _structure(model) != _structure(self._initial[name]):
            raise ValueError(
                "`train` may change a model's weights, but not its layers or which tensors it has"
            )
        return {"model": as_vector(model), "optimizer": state_of(optimizer) if name else {}}

    def _before_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
        """Adjust the gradients now or, if a closure is going to compute them, after that."""
        if (closure := kwargs.get("closure", (*args, None)[1])) is None:
            return self._adjust_gradients(optimizer)

        def adjusted() -> Any:
            loss = closure()
            self._adjust_gradients(optimizer)
            return loss

        return (optimizer, adjusted), {}

    def _adjust_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        gradients = [weight.grad for group in optimizer.param_groups for weight in group["params"]]
        for gradient in gradients if self._multiplier != 1 else ():
            if gradient is not None:
                gradient.mul_(self._multiplier)
        if self._training.clip_norm:
            clip(gradients, self._training.clip_norm)

    def _share_dropout(self, model: Any) -> list[tuple[int, SharedDropout]]:
        """Replace a stackable model's dropouts. Each comes with its hidden layer's number."""
        dropouts, hidden = [], -1
        for position, layer in enumerate(list(model) if self._masks else ()):
            hidden += isinstance(layer, nn.Linear)
            if isinstance(layer, nn.Dropout):
                model[position] = SharedDropout(layer.p)
                dropouts.append((hidden, model[position]))
        return dropouts

    def _batches(self, given: Batches) -> Iterator[Batch]:
        for batch, rows, source in given():
            assert batch.rng is not None
            if self._masks:
                masks = self._masks.by_layer(batch.rng, len(batch))
                for hidden, layer in self._dropouts:
                    layer.mask = self._device.put(masks[hidden].T) if layer.p else None
            elif not self._architecture.dense:
                self._device.seed(batch.rng.bit_generator.random_raw())
            self._multiplier = float(batch.multipliers[0])
            [(_, x)] = batch.inputs
            # One row has no variance, so BatchNorm then uses its running statistics.
            models = [learner.model for learner in self._learners.values() if len(batch) == 1]
            with _evaluating(p for m in models for p in m.modules() if isinstance(p, BatchNorm)):
                yield Batch(x.clone(), self._labels(batch), read_only(rows.copy()), source)
        self._multiplier = 1.0

    def _labels(self, batch: batches.Batch) -> Tensor:
        labels = self._device.put(batch.labels[0].copy())
        if batch.mixup is None:
            return labels
        share, partners = batch.mixup
        labels = one_hot(labels, self._classes).float() if self._classes else labels
        return labels[partners.tolist()].lerp_(labels, share)

    def _predict(self, model: nn.Module, rows: Rows) -> Tensor:
        batcher = batches.SourceBatcher(0, slice(0, 1), [rows])
        parts = batcher.batches(self._device, ModuleNetwork.evaluation_rows)
        with torch.no_grad(), _evaluating(model.modules()):
            outputs = torch.cat([model(part.inputs[0][1].clone()) for part in parts])
        return outputs.float().reshape(len(rows), -1)

    def _precision(self) -> Any:
        if not self._architecture.bfloat16:
            return nullcontext()
        # Cached casts would outlive the optimiser's steps.
        return torch.autocast(self._device.torch.type, torch.bfloat16, cache_enabled=False)

    def _unpacked(self, value: Any) -> Any:
        if isinstance(value, dict):
            tensor = torch.tensor(value[_TENSOR], device=self._device.torch)
            return tensor.to(getattr(torch, value["dtype"])).requires_grad_(value["is_trained"])
        return deepcopy(value)

    def _refuse_ignored_edits(self, site: TrainingSite, rows: Rows, old: Array, new: Array) -> None:
        if not np.array_equal(site.rows.y, rows.y):
            raise ValueError("site.rows is read-only; keep new labels in site.state")
        if site.label_noise is not None:
            raise ValueError("site.label_noise has no effect on a strategy that defines `train`")
        if site.source is None and site.reply:
            raise ValueError("nothing collects a pooled site.reply; use site.strategy_state")
        if not np.array_equal(old[self._frozen], new[self._frozen]):
            raise ValueError("`train` changed weights that the model has frozen")


def only_rows(batch: batches.Batch, kept: Array) -> batches.Batch:
    """Those rows of a batch for which `kept` is true."""
    inputs = [(members, x[np.flatnonzero(kept).tolist()]) for members, x in batch.inputs]
    return replace(batch, rows=batch.rows[kept], inputs=inputs, labels=batch.labels[:, kept])


def _structure(model: nn.Module) -> list[tuple[str, object]]:
    """Dropout is left out, because it acts in training alone."""
    layers = ((name, type(layer)) for name, layer in model.named_modules())
    shapes = [(name, tensor.shape) for name, tensor in model.state_dict().items()]
    return [*(pair for pair in layers if pair[1] not in (nn.Dropout, SharedDropout)), *shapes]


@contextmanager
def _evaluating(layers: Iterable[nn.Module]) -> Iterator[None]:
    changed = [layer for layer in layers if layer.training]
    for layer in changed:
        layer.training = False
    try:
        yield
    finally:
        for layer in changed:
            layer.training = True


_TENSOR = "$tensor"
"""Marks an array in a stored state that goes back to `train` as a tensor."""


def _map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict) and _TENSOR not in tree:
        return {key: _map_leaves(change, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [_map_leaves(change, value) for value in tree]
    return change(tree)


def _as_array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True).copy()


def _packed(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    dtype, is_trained = (
        str(value.dtype).removeprefix("torch."),
        value.requires_grad and value.is_leaf,
    )
    return {_TENSOR: _as_array(value), "dtype": dtype, "is_trained": is_trained}
