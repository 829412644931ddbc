"""Optimisers over a stack. Each member has its own state, step count included."""

import inspect
from collections.abc import Iterable
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from lapfed.errors import InputError, unknown
from lapfed.utils.trees import Tree

from . import kernels
from .network import Gradients, Network
from .settings import Training

_FUSED_OPTIONS = {
    "adam": {"betas", "eps", "weight_decay"},
    "adamw": {"betas", "eps", "weight_decay"},
    "sgd": {"momentum", "nesterov", "weight_decay"},
}


class Optimizer(Protocol):
    def step(self, gradients: Gradients, members: list[int]) -> None:
        """Move these members, and leave the others and their state alone."""

    def reset(self) -> None: ...

    def set_lr(self, lr: float) -> None:
        """Until the next `reset`, at least."""

    def state(self, member: int) -> Tree: ...

    def load(self, member: int, state: Tree) -> None: ...


def is_fused(training: Training) -> bool:
    name, options = _split(training)
    return name in _FUSED_OPTIONS and options.keys() <= _FUSED_OPTIONS[name]


def make_optimizer(network: Network, training: Training) -> Optimizer:
    return (FusedOptimizer if is_fused(training) else TorchOptimizer)(network, training)


def check_optimizer(training: Training) -> None:
    name, options = _split(training)
    if is_fused(training) and not options:
        return  # nothing to get wrong, and torch's first optimiser takes a second to make
    kind = _torch_class(name)
    arguments = set(inspect.signature(kind).parameters) - {"params", "lr"}
    for option in options.keys() - arguments:
        raise unknown(f"setting of {name}", option, arguments)
    probe = torch.zeros(2, 2, requires_grad=True)
    probe.grad = torch.ones(2, 2)
    try:
        kind([probe], lr=training.lr, **options).step()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"training.optimizer: {name} cannot be used: {error}") from error


def _split(training: Training) -> tuple[str, dict[str, Any]]:
    options = dict(training.optimizer)
    return options.pop("name"), options


def _torch_class(name: str) -> Any:
    classes = {
        key.lower(): value
        for key, value in vars(torch.optim).items()
        if isinstance(value, type) and value is not torch.optim.Optimizer
    }
    if name not in classes:
        raise unknown("optimizer", name, classes)
    return classes[name]


class FusedOptimizer:
    """Adam, AdamW or SGD, for all members in one call of torch's fused kernel."""

    def __init__(self, network: Network, training: Training) -> None:
        self._name, options = _split(training)
        decay = float(options.get("weight_decay", 0.01 if self._name == "adamw" else 0))
        self._options = {"lr": training.lr, "weight_decay": decay, "maximize": False}
        if self._name == "sgd":
            momentum, nesterov = options.get("momentum", 0.0), options.get("nesterov", False)
            self._options |= {"momentum": momentum, "nesterov": nesterov}
            moments = 1 if momentum else 0
        else:
            beta1, beta2 = options.get("betas", (0.9, 0.999))
            self._options |= {"beta1": beta1, "beta2": beta2, "eps": options.get("eps", 1e-8)}
            moments = 2
        self._device = network.device
        self._steps = torch.zeros(network.width, device=network.device.torch)
        self._members: list[int] = []
        self._increments = torch.zeros_like(self._steps)
        # For each member and tensor: the tensor, its step count, then its moments.
        self._slots = [
            [(p.detach(), count, *(torch.zeros_like(p) for _ in range(moments))) for p in tensors]
            for tensors, count in zip(network.parameters, self._steps, strict=True)
        ]

    def step(self, gradients: Gradients, members: list[int]) -> None:
        if members != self._members:
            self._members = members
            self._increments = self._device.put(
                np.bincount(members, minlength=len(self._slots))
            ).float()
        self._steps.add_(self._increments)
        work = (
            (gradient, *slot)
            for member in members
            for gradient, slot in zip(gradients[member], self._slots[member], strict=True)
            if gradient is not None
        )
        grads, tensors, counts, *moments = zip(*work, strict=True)
        options: dict[str, Any] = self._options
        if self._name == "sgd":
            velocity = moments[0] if moments else ()
            kernels.fused_sgd(tensors, grads, velocity, dampening=0, is_first_step=False, **options)
        else:
            kernel = kernels.fused_adam if self._name == "adam" else kernels.fused_adamw
            kernel(tensors, grads, moments[0], moments[1], (), counts, amsgrad=False, **options)

    def set_lr(self, lr: float) -> None:
        self._options["lr"] = lr

    def reset(self) -> None:
        self._steps.zero_()
        for member in range(len(self._slots)):
            for moment in self._moments(member):
                moment.zero_()

    def state(self, member: int) -> Tree:
        moments = [moment.cpu().numpy().copy() for moment in self._moments(member)]
        return {"steps": self._steps[member].item(), "moments": moments}

    def load(self, member: int, state: Tree) -> None:
        self._steps[member] = state["steps"]
        for moment, saved in zip(self._moments(member), state["moments"], strict=True):
            moment.copy_(torch.tensor(saved))

    def _moments(self, member: int) -> list[Tensor]:
        return [moment for slot in self._slots[member] for moment in slot[2:]]


class TorchOptimizer:
    """Any other class of `torch.optim`, for a single module."""

    def __init__(self, network: Network, training: Training) -> None:
        [parameters] = network.parameters
        self._make = partial(torch_optimizer, parameters, training, training.lr)
        self.reset()

    def step(self, gradients: Gradients, members: list[int]) -> None:
        self._optimizer.step()  # a module's gradients already sit on its parameters

    def reset(self) -> None:
        self._optimizer = self._make()

    def set_lr(self, lr: float) -> None:
        self._optimizer.param_groups[0]["lr"] = lr

    def state(self, member: int) -> Tree:
        return state_of(self._optimizer)

    def load(self, member: int, state: Tree) -> None:
        load_state(self._optimizer, state)


def torch_optimizer(weights: Iterable[Tensor], training: Training, lr: float) -> Any:
    name, options = _split(training)
    return _torch_class(name)(weights, lr=lr, **options)


def state_of(optimizer: torch.optim.Optimizer) -> Tree:
    return {
        str(position): {
            key: value.cpu().numpy().copy() if isinstance(value, Tensor) else value
            for key, value in entries.items()
        }
        for position, entries in optimizer.state_dict()["state"].items()
    }


def load_state(optimizer: torch.optim.Optimizer, state: Tree) -> None:
    restored = {
        int(position): {key: torch.tensor(value) for key, value in entries.items()}
        for position, entries in state.items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": restored})


def clip(gradients: Iterable[Tensor | None], most: float) -> None:
    """Scale one model's gradients down to a joint norm of `most`, as `clip_grad_norm_` does."""
    if present := [gradient for gradient in gradients if gradient is not None]:
        norm = torch.stack([gradient.norm() for gradient in present]).norm()
        factor = (most / (norm + 1e-6)).clamp(max=1)
        for gradient in present:
            gradient.mul_(factor)
