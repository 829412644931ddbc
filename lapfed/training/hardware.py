"""The CPUs and GPUs that this process may really use, and each worker's share of them."""

from dataclasses import dataclass
from math import ceil

import torch

from lapfed.errors import InputError
from lapfed.utils.devices import choose_device
from lapfed.utils.threads import usable_cpus as usable_cpus

from .settings import Resources

MOST_TO_A_CARD = 4  # by default; beyond this, the workers' CUDA contexts crowd the memory


def gpu_share(asked: float | None, gpus: float, workers: int) -> float:
    """The fraction of a card that was asked for, or else a fair one."""
    if asked is not None or not gpus:
        return asked or 0.0
    to_a_card = min(ceil(workers / gpus), MOST_TO_A_CARD)
    return (100 // to_a_card) / 100


def workers_that_fit(cpus: int, cards: int, cpus_each: int, share: float) -> int:
    """On one machine. A worker's share cannot be pieced together from two cards."""
    return min(cpus // cpus_each, cards * int(1 / share)) if share else cpus // cpus_each


@dataclass(frozen=True)
class Hardware:
    cpus: int
    gpus: int
    """Cards that Ray may schedule here: real ones, or logical ones."""
    device: str
    """Where this process trains."""
    workers: int | None
    resources: Resources
    cpu_only: bool

    @classmethod
    def find(
        cls, resources: Resources, device: str, workers: int | None, cluster: bool
    ) -> "Hardware":
        """Check the request against this machine, unless a cluster is to meet it."""
        local = choose_device(device, elsewhere=cluster)
        if workers is not None and workers < 1:
            raise InputError(f"workers should be at least 1, not {workers}")
        cpus = usable_cpus()
        if resources.logical_gpus and device.lower().startswith("cuda"):
            raise InputError(f"resources.logical_gpus trains on the CPU, not on {device}")
        gpus = resources.logical_gpus or (0 if local == "cpu" else torch.cuda.device_count())
        if not cluster:
            for setting in ("client_gpus", "server_gpus"):
                if getattr(resources, setting) and not gpus:
                    raise InputError(f"resources.{setting} asks for a GPU, but none is available")
            if resources.client_cpus > cpus:
                raise InputError(
                    f"resources.client_cpus is {resources.client_cpus}, but there are {cpus} CPUs"
                )
        local = "cpu" if resources.logical_gpus else local
        return cls(cpus, gpus, local, workers, resources, device.lower().startswith("cpu"))

    @property
    def server_device(self) -> str:
        return "cpu" if self.resources.server_gpus == 0 else self.device

    @property
    def client_device(self) -> str:
        return "cpu" if self.resources.client_gpus == 0 else self.device
