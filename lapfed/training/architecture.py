"""Build a run's model, and find the quickest right way to train it."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import nn

from lapfed.errors import InputError
from lapfed.interfaces.model import Model
from lapfed.plugins.base import is_built_in
from lapfed.plugins.user_code import describe
from lapfed.utils.arrays import Array
from lapfed.utils.limits import check_memory
from lapfed.utils.rng import stream

from .dense_network import DenseNetwork, DenseShape
from .device import Device
from .kernels import has_hooks
from .layers import Normalize
from .network import ModuleNetwork, Network, as_vector
from .optimizers import check_optimizer, is_fused
from .settings import Normalization, Training


class Masks(NamedTuple):
    """Over a model's vector. What is neither trainable nor frozen is a buffer, like BatchNorm's."""

    trainable: Array
    frozen: Array
    floats: Array


@dataclass(frozen=True)
class Architecture:
    model: Model
    shape: tuple[int, ...]
    outputs: int
    values: int
    """The length of a model's vector."""
    dense: DenseShape | None
    """Set if runs of this model can be stacked."""
    channels_last: bool
    bfloat16: bool
    normalize: Normalization | None = None

    @classmethod
    def of(
        cls, model: Model, training: Training, shape: tuple[int, ...], classes: int
    ) -> "Architecture":
        check_optimizer(training)
        outputs, normalize = classes or 1, training.normalize
        if normalize and not {len(normalize.mean), len(normalize.std)} <= {1, shape[0]}:
            raise InputError(
                f"training.normalize needs one mean and std, or {shape[0]} for rows of {shape}"
            )
        if is_built_in(type(model)):  # others may not allow being built without memory
            with torch.device("meta"):
                weights = sum(p.numel() for p in model.build(shape, outputs).parameters())
            check_memory(32 * weights, f"a model of {weights:,} weights")
        try:
            module = _normalized(
                _build(model, shape, outputs, stream(0, "weights")), normalize, shape
            )
            got = module.eval()(torch.zeros(2, *shape)).shape
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the model {model.name} failed: {describe(error)}") from error
        if got != (2, outputs) and (outputs, got) != (1, (2,)):
            raise InputError(f"the model {model.name} gives {tuple(got[1:])}, not ({outputs},)")
        bfloat16 = training.precision == "bfloat16"
        stackable = is_fused(training) and not bfloat16
        dense = DenseShape.of(module, len(shape)) if stackable else None
        values = len(as_vector(module))
        channels_last = _suits_channels_last(module, shape)
        return cls(model, shape, outputs, values, dense, channels_last, bfloat16, normalize)

    def module(self, seed: int, purpose: str = "weights") -> nn.Module:
        """The module with the seed's initial weights, or others for another purpose."""
        module = _build(self.model, self.shape, self.outputs, stream(seed, purpose))
        return _normalized(module, self.normalize, self.shape)

    def layout(self) -> dict[str, tuple[int, ...]]:
        """The names and shapes of the tensors that `Masks.floats` picks."""
        state = self.module(0).state_dict()
        return {name: tuple(t.shape) for name, t in state.items() if t.is_floating_point()}

    def masks(self) -> Masks:
        tensors = self.module(0).state_dict(keep_vars=True).values()
        kinds = [(t.requires_grad, _is_frozen(t), t.is_floating_point()) for t in tensors]
        return Masks(*np.repeat(kinds, [t.numel() for t in tensors], axis=0).T)

    def network(self, width: int, device: Device, seed: int) -> Network:
        if self.dense:
            return DenseNetwork(self.dense, width, device)
        return ModuleNetwork(self.module(seed), device, self.channels_last, self.bfloat16)


def _is_frozen(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and not tensor.requires_grad


def _normalized(module: nn.Module, by: Normalization | None, shape: tuple[int, ...]) -> nn.Module:
    if by is None:
        return module
    is_flat = type(module) is nn.Sequential and not has_hooks(module)
    layers = list(cast(nn.Sequential, module)) if is_flat else [module]
    return nn.Sequential(Normalize(by.mean, by.std, len(shape)), *layers)


def _build(
    model: Model, shape: tuple[int, ...], outputs: int, rng: np.random.Generator
) -> nn.Module:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        module = model.build(shape, outputs)
        if any(map(nn.parameter.is_lazy, module.parameters())):
            module.eval()(torch.zeros(2, *shape))
        return deepcopy(module)  # `build` may return the same layers every time


def _suits_channels_last(module: nn.Module, shape: tuple[int, ...]) -> bool:
    """Convolutions are quicker in that layout, but a forward that calls `view` may refuse it."""
    if len(shape) == 3 and any(isinstance(part, nn.Conv2d) for part in module.modules()):
        with suppress(RuntimeError):
            module.to(memory_format=torch.channels_last)
            module(torch.zeros(2, *shape).to(memory_format=torch.channels_last)).sum().backward()
            return True
    return False
