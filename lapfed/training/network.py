"""What the training loop needs of a model, and that for any single torch module."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lapfed.utils.arrays import Array, from_vector, to_vector

from .batches import Step
from .device import Device
from .kernels import BatchNorm

Gradients = Sequence[Sequence[Tensor | None]]
"""Laid out like `Network.parameters`."""


class Network(Protocol):
    """`width` copies of one architecture. A model travels as one float32 vector."""

    width: int
    device: Device
    uses_autograd: bool
    evaluation_rows: int
    parameters: list[list[Tensor]]
    """Each member's trainable tensors."""

    def load(self, models: Array) -> None:
        """From (members, values); fewer models than members are repeated to fill the stack."""

    def models(self) -> Array:
        """(members, values)"""

    def forward(self, step: Step, training: bool) -> Tensor:
        """(members, outputs, rows)"""

    def backward(self, gradient: Tensor) -> Gradients:
        """From the gradient at the last training step's outputs."""


def as_vector(module: nn.Module) -> Array:
    """The module's parameters and buffers, in the order of its `state_dict`."""
    return to_vector(tensor.float().cpu().numpy() for tensor in module.state_dict().values())


def as_state_dict(vector: Array, like: nn.Module) -> dict[str, Tensor]:
    """Undo `as_vector`."""
    state = like.state_dict()
    arrays = from_vector(vector, {name: tensor.shape for name, tensor in state.items()})
    return {
        name: torch.tensor(arrays[name] if old.is_floating_point() else arrays[name].round()).to(
            old.dtype
        )
        for name, old in state.items()
    }


class ModuleNetwork:
    """Any torch module, through autograd, as a stack of one."""

    width = 1
    uses_autograd = True
    evaluation_rows = 250  # few enough for a conv net's activations to stay in the cache

    def __init__(
        self, module: nn.Module, device: Device, channels_last: bool, bfloat16: bool
    ) -> None:
        self.device = device
        self._layout = torch.channels_last if channels_last else torch.preserve_format
        self._module = module.to(device.torch, memory_format=self._layout).train()  # type: ignore[call-overload]
        self._batch_norms = [part for part in module.modules() if isinstance(part, BatchNorm)]
        self._bfloat16 = bfloat16
        self._mode = True, True
        self._outputs: Tensor = torch.empty(0)
        self.parameters: list[list[Tensor]] = [[p for p in module.parameters() if p.requires_grad]]

    def load(self, models: Array) -> None:
        self._module.load_state_dict(as_state_dict(models[0], self._module))

    def models(self) -> Array:
        return np.expand_dims(as_vector(self._module), 0)

    def forward(self, step: Step, training: bool) -> Tensor:
        [batch] = step.batches
        [(_, x)] = batch.inputs
        self._set_mode(training, batch_statistics=training and len(x) > 1)
        if batch.rng is not None:
            self.device.seed(batch.rng.bit_generator.random_raw())
        precision = (
            torch.autocast(x.device.type, torch.bfloat16) if self._bfloat16 else nullcontext()
        )
        with torch.set_grad_enabled(training), precision:
            self._outputs = self._module(x.clone(memory_format=self._layout))
        by_row: Tensor = self._outputs.detach().float().reshape(len(x), -1)
        return by_row.T[None]

    def backward(self, gradient: Tensor) -> Gradients:
        for parameter in self.parameters[0]:
            parameter.grad = None
        self._outputs.backward(gradient[0].T.reshape(self._outputs.shape))
        return [[parameter.grad for parameter in self.parameters[0]]]

    def _set_mode(self, training: bool, batch_statistics: bool) -> None:
        """One row has no variance, so BatchNorm then uses its running statistics."""
        if (training, batch_statistics) != self._mode:
            self._mode = training, batch_statistics
            self._module.train(training)
            for layer in [] if batch_statistics else self._batch_norms:
                layer.eval()
