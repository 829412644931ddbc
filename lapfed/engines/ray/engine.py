"""The `ray` engine: stacks, or one stack's clients, spread over long-lived workers."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import psutil
import ray
from ray._private import ray_constants

from lapfed.engines.base import Events
from lapfed.engines.select import spreads_clients, uses_cluster
from lapfed.engines.watchdog import Watchdog
from lapfed.errors import EngineError, InputError
from lapfed.harness.server import serve
from lapfed.harness.stack import Stack
from lapfed.interfaces.dataset import Dataset
from lapfed.training.hardware import Hardware, gpu_share, workers_that_fit
from lapfed.utils.threads import allowed_threads

from .local_only import stay_local
from .scheduling import spread_clients, spread_stacks
from .worker import Worker
from .worker_pool import WorkerPool


def train_on_ray(stacks: list[Stack], datasets: dict[str, Dataset], hardware: Hardware) -> Events:
    with _connected(hardware):
        slots, cpus, gpus = _fit_workers(stacks, hardware)
        by_client = spreads_clients(stacks, slots)
        actor = ray.remote(Worker).options(num_cpus=cpus, num_gpus=gpus)
        stored = {identity: ray.put(dataset) for identity, dataset in datasets.items()}
        count = min(slots, stacks[0].client_groups if by_client else len(stacks))
        start = partial(actor.remote, bool(hardware.resources.logical_gpus))
        with closing(WorkerPool(start, count)) as pool:
            pool.ready(everyone=True)
            if not by_client:
                yield from spread_stacks(pool, stored, stacks)
            for stack in stacks if by_client else ():
                dataset, device = datasets[stack.data], hardware.server_device
                yield from serve(
                    stack, dataset, device, lambda s: partial(spread_clients, pool, stored, s)
                )


@contextmanager
def _connected(hardware: Hardware) -> Iterator[None]:
    """Use the caller's Ray, or the cluster at RAY_ADDRESS, or else start one and stop it again."""
    if ray.is_initialized():
        yield
        return
    options: dict[str, Any] = {"logging_level": logging.ERROR}
    if not uses_cluster("ray"):
        stay_local()
        options |= {"address": "local", "num_cpus": hardware.cpus, "num_gpus": hardware.gpus}
    earlier = set(psutil.Process().children())
    try:
        with _keeping_sigterm():
            context: Any = ray.init(include_dashboard=False, **options)
    except (OSError, ValueError) as error:
        raise EngineError(
            f"cannot start or reach Ray ({os.environ.get('RAY_ADDRESS', 'local')}): {error}"
        ) from error
    with closing(Watchdog()) as watchdog:  # Ray's agents would linger after a killed driver
        for process in set(psutil.Process().children()) - earlier:
            with suppress(psutil.Error):
                if context.address_info["session_dir"] in " ".join(process.cmdline()):
                    watchdog.follow(process.pid)
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """`ray.init` replaces the program's handler by two: one prints a C++ trace, and one exits."""
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True
    handler, is_caught = signal.getsignal(signal.SIGTERM), False
    try:
        yield
    except SystemExit:
        is_caught = True
        raise
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)
        if is_caught:
            signal.raise_signal(signal.SIGTERM)


def _fit_workers(stacks: list[Stack], hardware: Hardware) -> tuple[int, int, float]:
    """How many workers fit, and the CPUs and GPUs that each is given."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cores = [int(node.get("CPU", 0)) for node in nodes]
    cards = [0 if hardware.cpu_only else int(node.get("GPU", 0)) for node in nodes]
    resources = hardware.resources
    threads = allowed_threads(max(stack.threads for stack in stacks))
    cpus = max(resources.client_cpus, min(threads, max(cores)))
    most = min(hardware.workers or sum(cores), sum(cores) // cpus)
    asked = {resources.client_gpus if s.is_federated else resources.server_gpus for s in stacks}
    gpus = max(gpu_share(share, sum(cards), max(most, 1)) for share in asked)
    fitting = sum(workers_that_fit(*node, cpus, gpus) for node in zip(cores, cards, strict=True))
    if not fitting:
        raise InputError(f"no Ray node has room for a worker with {cpus} CPUs and {gpus} GPUs")
    return min(most, fitting), cpus, gpus
