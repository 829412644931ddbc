"""How many threads a process computes with, and whether they spin while they wait."""

import ctypes
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from threading import Event
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

SAMPLE_SECONDS = 0.1
BUSY_SHARE = 0.3
"""Other work that takes less of a core than this does not make the machine a shared one."""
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
        if threads > 1:
            runtimes = [pool.dynlib for pool in pools.select(user_api="openmp").lib_controllers]
            for runtime in runtimes:
                if hasattr(runtime, "kmp_set_blocktime"):  # LLVM's and Intel's, set by each thread
                    undo.callback(runtime.kmp_set_blocktime, runtime.kmp_get_blocktime())
                    runtime.kmp_set_blocktime(0)
            done = Event()
            undo.enter_context(ThreadPoolExecutor(1)).submit(
                _manage_waiting, runtimes, threads, done
            )
            undo.callback(done.set)
        yield


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    """Finding them is slow, and only an import adds one."""
    return ThreadpoolController()


def _manage_waiting(runtimes: list[Any], threads: int, done: Event) -> None:
    """Let idle threads spin only while there is a free core for each.

    Spinning can double the speed of short steps. On a shared machine, though, a thread that spins
    takes the core from the one that it waits for.
    """
    while not done.is_set():
        with ExitStack() as undo:
            for runtime in runtimes:
                _stop_spinning(runtime, undo)
            while not done.is_set() and _free_cores(done) < threads - BUSY_SHARE:
                pass
        while not done.is_set() and _free_cores(done) >= threads - BUSY_SHARE:
            pass


def _free_cores(done: Event) -> float:
    """How many of this process's cores no other one uses, over the next moment."""
    process = psutil.Process()
    cores = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None

    def free_seconds() -> float:
        times = psutil.cpu_times(percpu=True)
        idle = (own.idle for core, own in enumerate(times) if cores is None or core in cores)
        return sum(idle) + time.process_time()

    start, before = time.monotonic(), free_seconds()
    done.wait(SAMPLE_SECONDS)
    return min((free_seconds() - before) / (time.monotonic() - start), usable_cpus())


def _stop_spinning(openmp: Any, undo: ExitStack) -> None:
    """OMP_WAIT_POLICY cannot be used: it is read once, when torch is imported."""
    if hasattr(openmp, "GOMP_parallel") and not hasattr(openmp, "kmp_set_blocktime"):
        # GNU's runtime does not spin while it has more threads than there are cores. So make
        # that many, which sleep until the thread that made them ends.
        owner, sleepers = undo.enter_context(ThreadPoolExecutor(1)), (os.cpu_count() or 1) + 1
        owner.submit(openmp.GOMP_parallel, _DO_NOTHING, None, sleepers, 0).result()
