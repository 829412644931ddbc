"""A stand-in for a GPU, so that code which only works on the CPU fails without one.

Its tensors are CPU tensors with marked memory. As on a real card, they say that they are on
`cuda:0`, moving one makes a copy, and they mix with neither NumPy nor the CPU's tensors.
"""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD = torch.device("cuda:0")
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def is_on_card(tensor):
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "on_card")


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def placed(result, on_card):
    for tensor in tensors_in(result) if on_card else ():
        tensor.untyped_storage().on_card = True
    return result


class FakeCard(TorchFunctionMode):
    operations = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, *args, **kwargs)
        if name != "_parse_to" and kwargs.get("device") is not None:
            if torch.device(kwargs["device"]).type == "meta":
                return func(*args, **kwargs)
            to_card = torch.device(kwargs["device"]).type == "cuda"
            made = func(*args, **kwargs | {"device": "cpu"})
            if name in ("as_tensor", "asarray") and is_on_card(made) != to_card:
                made = made.clone()
            return placed(made, to_card)
        given = tensors_in((args, kwargs))
        if not any(map(is_on_card, given)):
            return func(*args, **kwargs)
        self.operations += 1
        if name == "__get__" and (asked := func.__self__.__name__) in ("device", "is_cpu"):
            return CARD if asked == "device" else False
        if name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            return func(*args, **kwargs).copy()
        indexes_card = name in ("__getitem__", "__setitem__") and is_on_card(args[0])
        on_cpu = [tensor for tensor in given if tensor.ndim and not is_on_card(tensor)]
        if on_cpu and not (indexes_card or name in MAY_MIX):
            raise RuntimeError(f"{name} got tensors on two devices, cuda:0 and cpu")
        return placed(func(*args, **kwargs), name != "copy_")

    def move(self, name, tensor, *args, **kwargs):
        here, copy = is_on_card(tensor), kwargs.pop("copy", False)
        if name in ("cpu", "cuda"):
            args = (name,)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        there = here if device is None else device.type == "cuda"
        if args and isinstance(args[0], torch.Tensor):
            there = is_on_card(args[0])
        options = {"copy": copy or here != there, "memory_format": layout or torch.preserve_format}
        return placed(tensor.to(dtype or tensor.dtype, **options), there)
