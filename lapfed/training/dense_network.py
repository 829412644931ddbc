"""Many copies of one dense network, trained as a single wide one.

Members that see the same inputs share one product for the first layer, where nearly all the work
is. Activations are (members, units, rows), so every later layer is one batched product. The
backward pass is written out, because autograd's bookkeeping would take longer than the sums.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from lapfed.utils.arrays import Array

from .batches import Step
from .device import Device
from .kernels import has_hooks, relu_backward, shared_tensor, times_transposed
from .network import Gradients


@dataclass(frozen=True)
class DenseShape:
    units: tuple[int, ...]
    """From the inputs to the outputs."""
    dropout: tuple[float, ...]
    """After each hidden layer."""
    softmax: bool

    @classmethod
    def of(cls, module: nn.Module, input_axes: int) -> "DenseShape | None":
        """The shape of a plain Sequential of Linear, ReLU and Dropout; None for all else."""
        if type(module) is not nn.Sequential or any(map(has_hooks, module.modules())):
            return None
        letters = "".join(map(_letter, module))
        flatten = "F" if input_axes > 1 else "F?"
        if not re.fullmatch(f"{flatten}(L(R|RD|DR))*LS?", letters):
            return None
        linears = [layer for layer in module if isinstance(layer, nn.Linear)]
        if len(list(module.parameters())) != 2 * len(linears):  # tied weights, or no bias
            return None
        dropout: list[float] = []
        for layer in module:
            if isinstance(layer, nn.Linear):
                dropout.append(0.0)
            elif isinstance(layer, nn.Dropout):
                dropout[-1] = layer.p
        units = (linears[0].in_features, *(layer.out_features for layer in linears))
        return cls(units, tuple(dropout[:-1]), softmax=letters.endswith("S"))


def _letter(layer: nn.Module) -> str:
    if type(layer) is nn.Linear and all(p.requires_grad for p in layer.parameters()):
        return "L"
    if type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
        return "F"
    if type(layer) is nn.Dropout and layer.p < 1:
        return "D"
    if type(layer) is nn.Softmax and layer.dim in (1, -1):
        return "S"
    return "R" if type(layer) is nn.ReLU else "?"


class DropoutMasks:
    """Dropout for all hidden layers at once, as (units, rows)."""

    def __init__(self, shape: DenseShape) -> None:
        self._units = np.array(shape.units[1:-1], int)
        dropout = np.repeat(shape.dropout, self._units)[:, None]
        self._keep_from = (dropout * 2**16).astype(np.uint16)
        self.boost = (1 / (1 - dropout)).astype(np.float32)

    def kept(self, rng: np.random.Generator, rows: int) -> Array:
        # Four 16-bit draws from each word: ten times quicker than drawing floats.
        units = len(self.boost)
        draws = rng.bit_generator.random_raw(-(-units * rows // 4)).view(np.uint16)
        return np.asarray(draws[: units * rows].reshape(units, rows) >= self._keep_from)

    def by_layer(self, rng: np.random.Generator, rows: int) -> list[Array]:
        return np.split(self.kept(rng, rows) * self.boost, self._units.cumsum()[:-1])


class DenseNetwork:
    uses_autograd = False
    evaluation_rows = 500

    def __init__(self, shape: DenseShape, width: int, device: Device) -> None:
        self.width, self.device, self._shape = width, device, shape
        inputs, *units = shape.units
        sizes = [units[0]] + [size for a, b in pairwise(units) for size in (b * a, b)]
        # The first weights of all members lie together, to be multiplied as one matrix.
        self._first = torch.zeros(width, units[0], inputs, device=device.torch)
        self._rest = torch.zeros(width, sum(sizes), device=device.torch)
        self._rest_gradient = torch.zeros_like(self._rest)
        self._rest_gradients = self._rest_gradient.unbind()
        pieces = self._rest.split(sizes, dim=1)
        self._biases = [piece.unsqueeze(2) for piece in pieces[0::2]]
        self._weights = [
            piece.unflatten(1, (after, before))
            for piece, (before, after) in zip(pieces[1::2], pairwise(units), strict=True)
        ]
        self._transposes = [weight.mT for weight in self._weights]
        self._dropout = DropoutMasks(shape)
        self.parameters = [list(pair) for pair in zip(self._first, self._rest, strict=True)]

    def load(self, models: Array) -> None:
        loaded = shared_tensor(models).to(self.device.torch)
        first, rest = loaded.tensor_split([self._first[0].numel()], dim=1)
        self._first.view(-1, *first.shape).copy_(first)
        self._rest.view(-1, *rest.shape).copy_(rest)

    def models(self) -> Array:
        return torch.cat([self._first.flatten(1), self._rest], dim=1).cpu().numpy()

    def forward(self, step: Step, training: bool) -> Tensor:
        self._inputs = [(members, x.flatten(1)) for members, x in step.inputs]
        signal = self._first_layer(rows=step.labels.shape[1])
        masks = self._dropout_masks(step) if training and any(self._shape.dropout) else ()
        self._hidden = []
        for layer, weight in enumerate(self._weights):
            self._hidden.append(signal.relu_().mul_(masks[layer]) if masks else signal.relu_())
            signal = torch.baddbmm(self._biases[layer + 1], weight, signal)
        self._outputs = signal.softmax(1) if self._shape.softmax else signal
        return self._outputs

    def backward(self, gradient: Tensor) -> Gradients:
        if self._shape.softmax:
            gradient = gradient.mul_(self._outputs)
            gradient.addcmul_(self._outputs, gradient.sum(1, keepdim=True), value=-1)
        rest = []
        for layer in reversed(range(len(self._weights))):
            hidden, kept = self._hidden[layer], 1 - self._shape.dropout[layer]
            rest += [gradient.sum(2), torch.bmm(gradient, hidden.mT).flatten(1)]
            gradient = hidden.baddbmm(self._transposes[layer], gradient, beta=0, alpha=1 / kept)
            # A dropped unit's output is 0, so ReLU's derivative drops it here as well.
            gradient = relu_backward(gradient, hidden)
        torch.cat([gradient.sum(2), *reversed(rest)], dim=1, out=self._rest_gradient)

        units, by_unit = self._shape.units[1], gradient.flatten(0, 1)
        first: list[Tensor | None] = [None] * self.width
        for members, x in self._inputs:
            part = by_unit[members.start * units : members.stop * units, : x.shape[0]]
            first[members] = times_transposed(part, x.T).view(-1, units, x.shape[1]).unbind()
        return list(zip(first, self._rest_gradients, strict=True))

    def _first_layer(self, rows: int) -> Tensor:
        signal = self._first.new_empty((self.width, self._shape.units[1], rows))
        done = 0
        for members, x in self._inputs:
            weights, count = self._first[members].flatten(0, 1), x.shape[0]
            # oneDNN repacks its second operand, so a far smaller one is worth transposing for.
            is_narrow = weights.shape[0] <= count // 4
            product = times_transposed(x, weights).T if is_narrow else times_transposed(weights, x)
            out = signal[members]
            if members.start > done:
                signal[done : members.start] = 0
            if count < rows:
                out = out.zero_()[:, :, :count]
            torch.add(product.view(out.shape), self._biases[0][members], out=out)
            done = members.stop
        if done < self.width:
            signal[done:] = 0
        return signal

    def _dropout_masks(self, step: Step) -> tuple[Tensor, ...]:
        """One draw for each seed group, so that a run's masks do not depend on its stack."""
        alone, units = len(step.batches) == 1, len(self._dropout.boost)
        masks = np.zeros((1 if alone else self.width, units, step.labels.shape[1]), np.float32)
        for batch in step.batches:
            assert batch.rng is not None
            rows = len(batch.rows)
            kept = self._dropout.kept(batch.rng, rows)
            masks[slice(None) if alone else batch.members, :, :rows] = kept
        masks *= self._dropout.boost
        return self.device.put(masks).split_with_sizes(self._shape.units[1:-1], dim=1)
