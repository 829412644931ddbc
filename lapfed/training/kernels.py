"""Everything that lapfed asks of torch and libc beyond their public interfaces."""

import ctypes
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from lapfed.utils.arrays import Array
from lapfed.utils.threads import using_threads

# Called directly, because torch.optim spends longer in Python than a small step takes.
fused_adam = torch._fused_adam_
fused_adamw = torch._fused_adamw_
fused_sgd = torch._fused_sgd_
BatchNorm = nn.modules.batchnorm._BatchNorm

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_ONEDNN_PAYS_FROM = 300_000  # multiply-adds; below that, its set-up costs more than it saves
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def times_transposed(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.T, by oneDNN where that is quicker: on AMD processors, twice as quick as MKL."""
    if _HAS_ONEDNN and a.is_cpu and a.numel() * b.shape[0] > _ONEDNN_PAYS_FROM:
        product: Tensor = torch.ops.mkldnn._linear_pointwise.default(a, b, None, "none", [], "")
        return product
    return nn.functional.linear(a, b)


def relu_backward(gradient: Tensor, output: Tensor) -> Tensor:
    masked: Tensor = torch.ops.aten.threshold_backward.default(gradient, output, 0)
    return masked


def has_hooks(module: nn.Module) -> bool:
    return any(hooks for name, hooks in vars(module).items() if name.endswith("_hooks"))


def shared_tensor(array: Array) -> Tensor:
    """A tensor over the array's memory, which may be read-only: never write to it."""
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array)


@cache
def _keep_freed_pages() -> None:
    """Stop glibc from handing each step's activations back to the kernel, to fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


@contextmanager
def tuned(threads: int) -> Iterator[None]:
    """Set the process up for training; afterwards, undo that and what a plug-in set in torch."""
    _keep_freed_pages()
    before = torch.backends.cudnn.deterministic
    dtype, autocast = torch.get_default_dtype(), torch.is_autocast_enabled("cpu")
    torch.backends.cudnn.deterministic = True
    torch.set_default_dtype(torch.float32)
    np.finfo(np.float32), np.finfo(np.float64)  # older NumPy measures these once, with denormals
    # The moments of a depressed or dead unit decay into denormals, which are slow.
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), using_threads(threads):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_default_dtype(dtype)
        torch.set_autocast_enabled("cpu", autocast)
        torch.backends.cudnn.deterministic = before
