"""The plug-ins for a user's own data, and for the sources that it names."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self
from uuid import uuid4

from pydantic import BeforeValidator, Field, model_validator

from lapfed.errors import InputError
from lapfed.interfaces.dataset import Data, Dataset
from lapfed.plugins.settings import Count, UserPath


@dataclass(frozen=True)
class _InMemory:
    """An object in memory, under a name that stays the same in other processes."""

    value: Any = field(repr=False, compare=False)
    token: str = field(default_factory=lambda: uuid4().hex)


def _in_memory(value: object) -> _InMemory:
    return value if isinstance(value, _InMemory) else _InMemory(value)


class OwnData(Data):
    """Your own table, arrays or image folder. It is what `data` means when it has no name."""

    name = "own"

    path: UserPath | None = None
    rows: Annotated[Any, BeforeValidator(_in_memory), Field(exclude=True)] = None
    """From Python, in place of `path`: a DataFrame or a torch Dataset."""
    sheet: str | None = None
    """Of a workbook."""
    label: str = "label"
    source: str | None = None
    """The column that says where each row came from. It makes the partition."""
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    """Columns to learn from although they look like an id or a leak."""
    task: Literal["auto", "classification", "regression"] = "auto"
    pretrained: bool = False
    """Replace each image by a frozen ResNet-18's features, or each text by a sentence encoder's."""
    image_size: Count | None = None
    """The longest side to keep."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.rows is None):
            raise InputError("give a data set's name, or the path of your own data")
        return self

    @property
    def identity(self) -> str:
        return f"{super().identity} {self.rows}"

    def load(self) -> Dataset:
        from .user_data_loading import load

        return load(self)
