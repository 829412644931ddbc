"""Keep inputs on the device that trains on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import Tensor

from lapfed.interfaces.dataset import PIXEL_SCALE, Inputs
from lapfed.utils.arrays import Array

from .kernels import shared_tensor


@dataclass(frozen=True)
class _Resident:
    array: Array
    """Held so that no other array can take its id."""
    tensor: Tensor


class Device:
    """Where training happens. Keeps each array of inputs there for as long as it is in use."""

    def __init__(self, name: str) -> None:
        self.torch = torch.device(name)
        self._is_cpu = self.torch.type == "cpu"
        self._resident: WeakKeyDictionary[Inputs, _Resident] = WeakKeyDictionary()
        self._by_array: WeakValueDictionary[int, _Resident] = WeakValueDictionary()
        self._buffers: dict[int, Tensor] = {}
        self._pixel_scale = torch.tensor(PIXEL_SCALE)

    def put(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
        return tensor if self._is_cpu else tensor.to(self.torch, non_blocking=True)

    def seed(self, seed: int) -> None:
        """Seed torch's own draws, such as dropout's."""
        torch.default_generator.manual_seed(seed)
        if self.torch.type == "cuda":
            torch.cuda.default_generators[self.torch.index or 0].manual_seed(seed)

    def take(self, inputs: Inputs, rows: Array | slice, slot: int) -> Tensor:
        """Some rows as float32, to be read only, and only until `slot` is next used."""
        values = self._values(inputs)
        if isinstance(rows, slice) and inputs.is_whole:
            x = values[rows]
        elif values.dtype == torch.uint8:
            x = values.index_select(0, self.put(inputs.index[rows]))
        else:
            index = inputs.index[rows]
            out = self._buffer(slot, (len(index), *values.shape[1:]))
            return torch.index_select(values, 0, self.put(index), out=out)
        if x.dtype != torch.uint8:
            return x
        return self._buffer(slot, x.shape).copy_(x).mul_(self._pixel_scale)

    def _values(self, inputs: Inputs) -> Tensor:
        if (resident := self._resident.get(inputs)) is None:
            array = inputs.values
            if (resident := self._by_array.get(id(array))) is None:
                resident = _Resident(array, shared_tensor(array).to(self.torch))
            self._resident[inputs] = self._by_array[id(array)] = resident
        return resident.tensor

    def _buffer(self, slot: int, shape: Sequence[int]) -> Tensor:
        """Memory that is used again and again is still in the cache; a fresh tensor's is not."""
        buffer = self._buffers.get(slot)
        if buffer is None or buffer.shape[0] < shape[0]:
            with torch.inference_mode(False):
                buffer = self._buffers[slot] = torch.empty(shape, device=self.torch)
        return buffer if buffer.shape[0] == shape[0] else buffer[: shape[0]]
