"""Corruptions outside an experiment, around data that the user loads."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from lapfed.errors import InputError
from lapfed.interfaces.corruption import Corruption
from lapfed.interfaces.dataset import Dataset, Inputs, Rows
from lapfed.plugins import loading, user_code
from lapfed.plugins.settings import explain
from lapfed.utils.arrays import Array

from .conditions import starting_levels
from .corrupt import corrupt_rows

ItemKeys = tuple[int | str, int | str]
"""Where an item holds its input and its label."""


class StandaloneCorruption:
    """A corruption whose `sources` are a list, or are left out to mean any source."""

    def __init__(self, entry: object, seed: int) -> None:
        loading.load_installed()
        entry = {"name": entry} if isinstance(entry, str) else entry
        unlisted = {"sources": (0,)}
        is_listed = "sources" in entry if isinstance(entry, dict) else not isinstance(entry, type)
        try:
            if isinstance(entry, type) and issubclass(entry, Corruption):
                entry = entry.model_validate(unlisted)
            elif isinstance(entry, dict):
                entry = unlisted | entry
            self.corruption = Corruption.parse(entry)
        except ValidationError as error:
            raise explain(error) from None
        if not isinstance(sources := self.corruption.sources, tuple):
            raise InputError(f"outside an experiment, sources must be a list, not {sources!r}")
        self.corruption.numbered(names=())  # refuses names, which only an experiment's data has
        self.listed = tuple(map(int, sources)) if is_listed else None
        if not is_listed and not isinstance(self.corruption.level, int | float):
            raise InputError("a level that varies by source needs a list of sources")
        self._levels = starting_levels(seed, 0, self.corruption, sources)

    def level(self, source: int | None, epoch: int = 0) -> float:
        if self.listed is not None and source is None:
            raise InputError(
                f"{self.corruption.name} lists its sources, so it must know which this is: "
                "a dataset's source=, or a node's partition-id"
            )
        key = 0 if self.listed is None else source
        if key not in self._levels:
            return 0.0
        epochs = self.corruption.stop or epoch + 1
        return self.corruption.level_in(epoch, epochs, self._levels[key])


class CorruptedDataset(torch.utils.data.Dataset[Any]):
    """A map-style Dataset with a corruption applied. Its items keep their types.

    `corruption` is a name, a table of settings, or a `Corruption` or its class. Every item is read
    once, here, and kept in memory. Give random augmentation as `transform`, which acts on an
    input each time it is fetched. Give `classes` if this dataset may lack the highest one.
    """

    def __init__(
        self,
        dataset: Any,
        corruption: object,
        *,
        seed: int = 0,
        source: int | None = None,
        classes: int | None = None,
        keys: ItemKeys = (0, 1),
        batch_size: int = 32,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        standalone = StandaloneCorruption(corruption, seed)
        self._keys, self._transform, self._items = keys, transform, _read(dataset)
        inputs, labels = _columns(self._items, keys)
        clean, parsed = _rows(inputs, labels), standalone.corruption
        whole = _as_dataset(clean, count_classes(clean.y, classes))
        _check_applies(parsed, whole, inputs)
        self.corrupted = np.zeros(len(clean), bool)
        """Whether each row went through the corruption, which may have left it as it was."""
        if level := standalone.level(source):
            known = source or 0, clean, whole, batch_size
            corrupt, self.corrupted = corrupt_rows(clean, parsed, level, seed, 0, known)
            if parsed.overrides("inputs"):
                self._overwrite(keys[0], corrupt.inputs.values)
            if parsed.overrides("labels"):
                self._overwrite(keys[1], corrupt.y)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Any:
        item, key = self._items[index], self._keys[0]
        return item if self._transform is None else _with(item, key, self._transform(item[key]))

    def _overwrite(self, key: int | str, values: Array) -> None:
        for row in np.flatnonzero(self.corrupted):
            item = self._items[row]
            self._items[row] = _with(item, key, _like(item[key], values[row]))


def as_rows(data: Any) -> Rows:
    """From (inputs, labels) as a tuple or a list, or from a map-style Dataset of such pairs."""
    is_pair = isinstance(data, tuple | list) and len(data) == 2
    if is_pair and isinstance(data, list):  # which may also be a Dataset of two pairs
        is_pair = not all(isinstance(part, tuple) for part in data)
    if is_pair:
        return _rows(*map(_array, data))
    return _rows(*_columns(_read(data), (0, 1)))


def count_classes(y: Array, given: int | None) -> int:
    """`given` if the labels fit it, or else as many as they show; 0 for regression."""
    if y.dtype.kind == "f":
        if given:
            raise InputError("class labels must be integers, not floats")
        return 0
    classes = int(y.max()) + 1 if given is None else given
    if y.min() < 0 or y.max() >= classes:
        raise InputError(f"the labels run from {y.min()} to {y.max()}, but classes is {classes}")
    return classes


def _check_applies(corruption: Corruption, dataset: Dataset, inputs: Array) -> None:
    name = corruption.name
    if corruption.acts_on_rounds():
        raise InputError(f"{name} acts on federated rounds: use lapfed.flower.CorruptionMod")
    if corruption.start or corruption.stop is not None or corruption.drift_to is not None:
        raise InputError(f"{name}: a dataset has no epochs, so no start, stop or drift_to")
    if corruption.needs_classes and not dataset.classes:
        raise InputError(f"{name} needs classes, not regression targets")
    if corruption.overrides("inputs") and inputs.dtype.kind != "f":
        raise InputError(f"{name} needs float inputs, not {inputs.dtype}: convert them first")
    corruption.check(dataset)


def _read(dataset: Any) -> list[Any]:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise InputError(f"expected a map-style Dataset, not a {type(dataset).__name__}")
    return [dataset[index] for index in range(len(dataset))]


def _columns(items: list[Any], keys: ItemKeys) -> tuple[Array, Array]:
    try:
        inputs, labels = (np.array([_array(item[key]) for item in items]) for key in keys)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"each item must hold an input of one shape and a label, under the keys {keys}: "
            f"{user_code.describe(error)}"
        ) from None
    return inputs, labels


def _rows(x: Array, y: Array) -> Rows:
    if not x.size or y.size != len(x) or {x.dtype.kind, y.dtype.kind} - set("biuf"):
        raise InputError(
            "expected rows of numbers with one number each as the label, not inputs "
            f"{x.dtype}{x.shape} and labels {y.dtype}{y.shape}"
        )
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise InputError("the rows hold NaN or infinite values")
    x = x if x.dtype == np.uint8 else x.astype(np.float32, copy=False)
    return Rows(Inputs.whole(x), y.ravel().astype(np.float32 if y.dtype.kind == "f" else np.int64))


def _as_dataset(rows: Rows, classes: int) -> Dataset:
    """Its one test row is there to hold the highest class, which the rows may lack."""
    x, y = rows.inputs.values, rows.y
    return Dataset(x, y, x[:1], np.array([classes - 1]) if classes else y[:1])


def _array(value: Any) -> Array:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)


def _like(original: Any, value: Array) -> Any:
    """`value`, with the type and shape of `original`."""
    shaped = np.reshape(value, np.shape(original))
    if isinstance(original, torch.Tensor):
        return original.new_tensor(shaped)
    if isinstance(original, np.ndarray | np.generic):
        return shaped.astype(original.dtype)
    return shaped.tolist()


def _with(item: Any, key: Any, value: Any) -> Any:
    """A copy of a tuple or a dict, with one part replaced."""
    if isinstance(item, Mapping):
        return {**item, key: value}
    parts = list(item)
    parts[key] = value
    return item._make(parts) if hasattr(item, "_make") else type(item)(parts)
