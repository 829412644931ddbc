"""How many threads a process computes with, and that they sleep while they wait."""

import ctypes
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_DO_NOTHING = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)


def usable_cpus() -> int:
    """Cores, less what CPU affinity or a container's quota takes away."""
    import joblib

    return int(joblib.cpu_count())


def allowed_threads(wanted: int) -> int:
    """No more than OMP_NUM_THREADS, of which the first number is for the outermost loop."""
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(wanted, int(cap) or wanted) if cap.isdecimal() else wanted


@contextmanager
def using_threads(wanted: int) -> Iterator[None]:
    """Give torch as many threads as are allowed, and NumPy's BLAS, which always spins, one."""
    import torch

    threads, pools = allowed_threads(wanted), _thread_pools(len(sys.modules))
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.enter_context(pools.limit(limits={"blas": 1, "openmp": threads}))
        torch.set_num_threads(threads)
        for runtime in pools.select(user_api="openmp").lib_controllers if threads > 1 else ():
            _stop_spinning(runtime.dynlib, undo)
        yield


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    """Finding them is slow, and only an import adds one."""
    return ThreadpoolController()


def _stop_spinning(openmp: Any, undo: ExitStack) -> None:
    """A thread that spins takes the core from the one it waits for, if the machine is busy.

    OMP_WAIT_POLICY cannot be used: it is read when torch is imported, which may have come first.
    """
    if hasattr(openmp, "kmp_set_blocktime"):  # LLVM's and Intel's
        undo.callback(openmp.kmp_set_blocktime, openmp.kmp_get_blocktime())
        openmp.kmp_set_blocktime(0)
    elif hasattr(openmp, "GOMP_parallel"):
        # GNU's has no such call, but does not spin while it has more threads than there are
        # cores. So make that many, which sleep until the thread that made them ends.
        owner, sleepers = undo.enter_context(ThreadPoolExecutor(1)), (os.cpu_count() or 1) + 1
        owner.submit(openmp.GOMP_parallel, _DO_NOTHING, None, sleepers, 0).result()
