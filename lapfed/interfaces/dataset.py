"""Decoded data, and the plug-in that provides it."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from lapfed.errors import InputError, unknown
from lapfed.plugins.base import Plugin
from lapfed.plugins.settings import Index
from lapfed.utils.arrays import Array, digest, read_only

PIXEL_SCALE = 1 / 255
SAMPLE_ROWS = 2000


class _ReadOnly:
    """Many runs share these objects, so their arrays refuse assignment in every process."""

    def __post_init__(self) -> None:
        arrays = {name: v for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        vars(self).update({n: read_only(v) for n, v in arrays.items() if v.flags.writeable})

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()


@dataclass(frozen=True, eq=False)
class Inputs(_ReadOnly):
    """Some rows of an array that many sources may share. uint8 values stand for 0 to 1."""

    values: Array
    index: Array

    @classmethod
    def whole(cls, values: Array) -> "Inputs":
        return cls(values, np.arange(len(values)))

    @cached_property
    def is_whole(self) -> bool:
        count = len(self.values)
        return len(self.index) == count and np.array_equal(self.index, np.arange(count))

    def gathered(self) -> Array:
        """The rows as they are stored, not to be written to."""
        return self.values if self.is_whole else self.values[self.index]

    def floats(self) -> Array:
        """A copy of the rows as a model sees them."""
        rows: Array = self.values[self.index]
        return rows * np.float32(PIXEL_SCALE) if rows.dtype == np.uint8 else rows

    @cached_property
    def digest(self) -> str:
        return digest(self.gathered())

    @cached_property
    def sample(self) -> "Inputs":
        return Inputs(self.values, _evenly(self.index))


@dataclass(frozen=True, eq=False)
class Rows(_ReadOnly):
    """Inputs with their labels."""

    inputs: Inputs
    y: Array
    was_not_finite: bool = False
    """Zeros stand in for NaN or infinity, and no run may train on these rows."""

    @property
    def x(self) -> Array:
        """The inputs as float32."""
        return read_only(self.inputs.floats())

    def private(self) -> "Rows":
        """For a plug-in. A tensor over read-only labels can still write to them."""
        return Rows(self.inputs, self.y.copy(), self.was_not_finite)

    @property
    def sample(self) -> "Rows":
        """Always the same rows, and no more than `SAMPLE_ROWS`."""
        return self if len(self) <= SAMPLE_ROWS else Rows(self.inputs.sample, _evenly(self.y))

    def __len__(self) -> int:
        return len(self.y)


def _evenly(values: Array) -> Array:
    return np.asarray(values[np.arange(SAMPLE_ROWS) * len(values) // SAMPLE_ROWS])


@dataclass(frozen=True, eq=False)
class RawImages(_ReadOnly):
    """The training images behind a data set of features, and how features are taken."""

    images: Array
    encode: Callable[[Array], Array]

    def of(self, row_ids: Array) -> Array:
        return Inputs(self.images, row_ids).floats()


@dataclass(frozen=True, eq=False)
class Dataset(_ReadOnly):
    """Training and test rows. Images are (channels, height, width).

    Inputs are uint8 pixels or float32. Labels are int64 from 0, or float32 for regression.
    """

    x_train: Array
    y_train: Array
    x_test: Array
    y_test: Array
    human_labels: Array | None = None
    """What annotators made of each training row."""
    pictures: RawImages | None = None
    source_ids: Array | None = None
    """Where each training row really came from, as a position in `source_names`."""
    source_names: tuple[str, ...] = ()
    test_source_ids: Array | None = None
    """The same for each test row, if the test labels are the sources' own and so may be wrong."""
    groups: Array | None = None
    """Training rows with the same number are copies, which are held out together."""
    class_names: tuple[str, ...] = ()
    """What the data calls each class, if not by its number."""

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.x_train, self.y_train, self.x_test, self.y_test

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.x_train.shape[1:])

    @cached_property
    def classes(self) -> int:
        """The number of classes; 0 for regression."""
        if self.y_train.dtype.kind == "f":
            return 0
        return int(max(self.y_train.max(), self.y_test.max())) + 1

    @cached_property
    def digest(self) -> str:
        optional = self.human_labels, self.source_ids, self.test_source_ids, self.groups
        extras = ("" if extra is None else extra for extra in optional)
        return digest(*self.arrays, *extras, str((self.source_names, self.class_names)))

    @cached_property
    def test(self) -> Rows:
        return Rows(Inputs.whole(self.x_test), self.y_test)

    def training_rows(self, index: Array) -> Rows:
        return Rows(Inputs(self.x_train, index), self.y_train[index])

    def require_human_labels(self) -> Array:
        if self.human_labels is None:
            raise InputError(
                "human labels need the data set cifar10, and data.human_labels set to CIFAR-10N's "
                "CIFAR-10_human.pt or a CSV of it"
            )
        return self.human_labels

    def class_number(self, label: int | str) -> int:
        """The number from 0 of a class that an experiment names as the data does."""
        number = position_of(label, self.class_names, "class")
        if not 0 <= number < self.classes:
            raise InputError(f"there is no class {label}: they run from 0 to {self.classes - 1}")
        return number


def position_of(value: int | str, names: Sequence[str], what: str) -> int:
    """Where a name stands. A number is a position only if the names are not numbers too."""
    if str(value) in names:
        return names.index(str(value))
    numbers = {int(n): at for at, n in enumerate(names) if n.removeprefix("-").isdecimal()}
    if isinstance(value, int) and (value in numbers or not numbers):
        return numbers.get(value, value)
    if not names:
        raise InputError(f"this data has no {what} {value!r}: they go by number, from 0")
    raise unknown(what, value, names)


class Data(Plugin):
    """A data set. Of its training rows, `train_fraction` go to the sources; the rest supply
    the server's `trusted` rows, and then validation."""

    kind = "data set"

    train_fraction: Annotated[float, Field(gt=0, le=1)] = 0.75
    trusted: Index = 0

    @abstractmethod
    def load(self) -> Dataset: ...

    @property
    def identity(self) -> str:
        """Equal for settings that load the same rows, however these are split."""
        return self.model_dump_json(exclude=set(Data.model_fields))
