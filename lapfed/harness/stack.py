"""The unit of work: runs that train together."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from io import BytesIO
from itertools import groupby
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from lapfed.data.conditions import Conditions
from lapfed.experiment.expand import Run
from lapfed.training.architecture import Architecture
from lapfed.training.settings import Resources, Training
from lapfed.utils.arrays import digest
from lapfed.utils.trees import Tree

Member = dict[str, Run]
"""One model in training, and by key the runs that it stands for. The first is the one trained."""


class SeedGroup(NamedTuple):
    """Consecutive members that have the same seed and partition."""

    members: slice
    conditions: Conditions


@dataclass(frozen=True, eq=False)
class Stack:
    members: tuple[Member, ...]
    architecture: Architecture
    data_digest: str
    threads: int
    clients_at_once: int
    """How many sources' copies of the stack one process trains together."""
    checkpoint: Tree | None = None
    """Where an interrupted command got to."""
    resources: Resources = field(default_factory=Resources)

    @cached_property
    def key(self) -> str:
        keys = (key for member in self.members for key in member)
        return digest(f"{self.threads} {self.clients_at_once}", *keys)

    @cached_property
    def runs(self) -> list[Run]:
        """The run that each member trains."""
        return [next(iter(member.values())) for member in self.members]

    @cached_property
    def conditions(self) -> list[Conditions]:
        """Those of every run, trained or stood for, once each."""
        runs = (run for member in self.members for run in member.values())
        return list(dict.fromkeys(run.conditions for run in runs))

    @cached_property
    def seed_groups(self) -> list[SeedGroup]:
        seed_groups, start = [], 0
        for _, alike in groupby(self.runs, lambda run: run.conditions.split_key):
            stop = start + len(list(alike))
            seed_groups.append(SeedGroup(slice(start, stop), self.runs[start].conditions))
            start = stop
        return seed_groups

    @property
    def width(self) -> int:
        return len(self.members)

    @property
    def training(self) -> Training:
        return self.runs[0].training

    @property
    def sources(self) -> range:
        return range(self.runs[0].conditions.partition.sources)

    @property
    def trusted_id(self) -> int:
        """Stands for the trusted rows where batches and random streams need a source's number."""
        return len(self.sources)

    @property
    def client_groups(self) -> int:
        return -(-len(self.sources) // self.clients_at_once)

    @property
    def data(self) -> str:
        return self.runs[0].conditions.data.identity

    @property
    def is_federated(self) -> bool:
        return self.runs[0].is_federated

    @property
    def has_own_loop(self) -> bool:
        """Whether the strategy defines `train`. Such a stack has one member."""
        return self.runs[0].strategy.overrides("train")

    def with_own_strategies(self) -> "Stack":
        """Runs share a strategy's object, and one could keep something in it for the next."""
        members = tuple(
            {key: replace(run, strategy=deepcopy(run.strategy)) for key, run in member.items()}
            for member in self.members
        )
        return replace(self, members=members)

    def split(self) -> list["Stack"]:
        """A stack for each member, or for each run if there is one member; none for one run."""
        runs = [{key: run} for key, run in self.members[0].items()]
        members = self.members if self.width > 1 else runs if len(runs) > 1 else ()
        return [replace(self, members=(member,), checkpoint=None) for member in members]

    @cached_property
    def pickled(self) -> bytes:
        """For `pickle.loads` in another process of this simulation, plug-in code included."""
        _Pickler(file := BytesIO()).dump(replace(self, checkpoint=None))
        return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A function that names both `torch` and `classes` brings along `torch.classes`.

        That is one of several modules with a class of their own, which cloudpickle cannot send.
        """
        if issubclass(type(value), ModuleType) and type(value) is not ModuleType:
            return import_module, (value.__name__,)
        return super().reducer_override(value)
