"""Choose an engine."""

import os
from pkgutil import resolve_name
from typing import cast

from lapfed.errors import InputError
from lapfed.harness.planner import CPU, WIDE, Limits, estimated_seconds
from lapfed.harness.stack import Stack
from lapfed.interfaces.dataset import Dataset
from lapfed.training.hardware import Hardware
from lapfed.utils.threads import allowed_threads

from . import ENGINES
from .base import Engine

RAY_START_SECONDS = 6.0
CLIENT_SPREAD_YIELD = 0.6  # the rest of the gain goes on moving models, and waiting for the server


def load(engine: str) -> Engine:
    return cast(Engine, resolve_name(ENGINES[engine]))


def uses_cluster(engine: str) -> bool:
    return engine in ("auto", "ray") and os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def limits_for(engine: str, hardware: Hardware) -> Limits:
    return WIDE if engine == "flower" or hardware.device != "cpu" else CPU


def resolve(
    engine: str, stacks: list[Stack], datasets: dict[str, Dataset], hardware: Hardware
) -> str:
    """Turn `auto` into the quicker of `ray` and `local`."""
    other_card = hardware.device not in ("cpu", "cuda:0")
    if other_card and engine in ("ray", "flower"):
        raise InputError(
            f"Ray places its own workers: choose {hardware.device} by CUDA_VISIBLE_DEVICES"
        )
    if engine != "auto":
        return engine
    if not stacks:
        return "local"
    if uses_cluster(engine) or hardware.resources.logical_gpus:
        return "ray"
    worth_starting = _seconds_saved(stacks, datasets, hardware) > RAY_START_SECONDS
    return "ray" if worth_starting and not other_card else "local"


def _seconds_saved(stacks: list[Stack], datasets: dict[str, Dataset], hardware: Hardware) -> float:
    """Roughly, by spreading the work over this machine's cores."""
    seconds = [estimated_seconds(stack, datasets[stack.data]) for stack in stacks]
    threads = allowed_threads(stacks[0].threads)
    workers = min(hardware.workers or hardware.cpus, hardware.cpus // threads) or 1
    if spreads_clients(stacks, workers):
        return sum(seconds) * (1 - 1 / workers) * CLIENT_SPREAD_YIELD
    return sum(seconds) - max(*seconds, sum(seconds) / workers)


def spreads_clients(stacks: list[Stack], workers: int) -> bool:
    """Whether workers do more by sharing each stack's clients than by taking a stack each."""
    groups = min(stack.client_groups for stack in stacks)
    return all(stack.is_federated for stack in stacks) and min(workers, groups) > len(stacks)
