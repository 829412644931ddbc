"""Flower Datasets' partitioners as partitions. The library is imported only when one is used."""

import inspect
from copy import deepcopy
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from pydantic import ValidationInfo, field_serializer, model_validator

from lapfed.errors import InputError, unknown
from lapfed.interfaces.partition import Partition, Pool
from lapfed.plugins import loading, user_code
from lapfed.utils.arrays import Array

LABEL, ROW = "label", "row"
FILLED_IN = {"num_partitions", "partition_by", "seed"}


class FlwrDatasets(Partition):
    """Any partitioner of Flower Datasets, with its arguments as further settings."""

    name = "flwr-datasets"

    partitioner: Any
    """A name in `flwr_datasets.partitioner`, "module:Class", a class, or an object to copy."""

    @model_validator(mode="before")
    @classmethod
    def _bind_arguments(cls, values: Any, info: ValidationInfo) -> Any:
        """Arguments travel with their class, so a scenario that names another inherits none."""
        if not isinstance(values, dict) or "partitioner" not in values:
            return values
        own = {key: value for key, value in values.items() if key in cls.model_fields}
        arguments = {key: value for key, value in values.items() if key not in own}
        return own | {"partitioner": _bound(_find(own["partitioner"], info.context), arguments)}

    @field_serializer("partitioner")
    def _as_call(self, _: Any) -> str:
        given = self.partitioner.keywords if isinstance(self.partitioner, partial) else {}
        return f"{self._title}({', '.join(f'{key}={value!r}' for key, value in given.items())})"

    @property
    def _title(self) -> str:
        return _class_of(self.partitioner).__name__

    def setting_names(self) -> set[str]:
        arguments = _parameters(self.partitioner) if isinstance(self.partitioner, partial) else {}
        return super().setting_names() | (arguments.keys() - FILLED_IN)

    def assign(self, pool: Pool) -> Array:
        try:
            shares = self._shares(pool)
        except Exception as error:
            raise InputError(
                f"{self._title} cannot partition a table whose labels are in the column "
                f"{LABEL!r}: {user_code.describe(error)}"
            ) from error
        if len(shares) != self.sources:
            raise InputError(
                f"{self._title} makes {len(shares)} partitions, "
                f"but partition.sources is {self.sources}"
            )
        owner = np.full(len(pool.row_ids), -1)  # held by no source
        for source, rows in enumerate(shares):
            if not len(rows):
                raise InputError(f"{self._title} leaves source {source} empty")
            if (owner[rows] >= 0).any():
                raise InputError(f"{self._title} gives a row to more than one source")
            owner[rows] = source
        return owner

    def _shares(self, pool: Pool) -> list[Array]:
        partitioner = self._make(seed=int(pool.rng.integers(2**32)))
        table = {LABEL: pool.labels, ROW: np.arange(len(pool.row_ids))}
        partitioner.dataset = _extra("datasets").Dataset.from_dict(table)
        parts = map(partitioner.load_partition, range(partitioner.num_partitions))
        return [np.array(part[:][ROW], np.int64) for part in parts]

    def _make(self, seed: int) -> Any:
        if isinstance(self.partitioner, partial):
            known = {"num_partitions": self.sources, "partition_by": LABEL, "seed": seed}
            wanted = known.keys() & _parameters(self.partitioner)
            return self.partitioner(**{key: known[key] for key in wanted})
        made = deepcopy(self.partitioner)
        for attribute, value in vars(self.partitioner).items():
            if isinstance(value, np.random.Generator):
                setattr(made, attribute, np.random.default_rng(seed))
        return made


def _extra(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f'the flwr-datasets partition needs pip install "lapfed[flwr-datasets]" ({error})'
        ) from None


def _find(named: Any, context: dict[str, Any] | None) -> Any:
    library, found = _extra("flwr_datasets.partitioner"), named
    if isinstance(named, str):
        if ":" not in named and named not in library.__all__:
            raise unknown("partitioner", named, library.__all__)
        found = loading.find_object(named, context) if ":" in named else getattr(library, named)
    if not issubclass(_class_of(found), library.Partitioner):
        raise InputError(f"{named!r} is not a partitioner of Flower Datasets")
    return found


def _bound(partitioner: Any, arguments: dict[str, Any]) -> Any:
    """A class with all the arguments that lapfed does not fill in, or an object as it is."""
    title = _class_of(partitioner).__name__
    if not isinstance(partitioner, type | partial):
        if arguments:
            raise InputError(f"this {title} is already made, so it takes no {min(arguments)}")
        return partitioner
    parameters = _parameters(partitioner)
    for key in arguments:
        if key in FILLED_IN:
            raise InputError(f"lapfed sets {key}, from the experiment's sources, labels and seeds")
        if key not in parameters:
            raise unknown("key", key, {*parameters, "sources"} - FILLED_IN)
    if "distribution_array" in arguments:  # must be an array, which TOML cannot write
        arguments = arguments | {"distribution_array": np.array(arguments["distribution_array"])}
    bound = partial(partitioner, **arguments)
    for key, parameter in _parameters(bound).items():
        if parameter.default is parameter.empty and key not in FILLED_IN:
            raise InputError(f"{title} needs {key}")
    return bound


def _class_of(partitioner: Any) -> type:
    unbound = partitioner.func if isinstance(partitioner, partial) else partitioner
    return unbound if isinstance(unbound, type) else type(unbound)


def _parameters(maker: Any) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(maker).parameters.values()
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
