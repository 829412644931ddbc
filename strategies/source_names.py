"""Number the sources of a user's own loop or app, which have names and may appear at any time."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

from lapfed import Array

Name = TypeVar("Name", bound=Hashable)


class SourceNames(dict[Name, int]):
    """Each name's position, in order of first appearance."""

    def __init__(self, names: Iterable[Name] = ()) -> None:
        super().__init__((name, position) for position, name in enumerate(names))

    def position(self, name: Any) -> int:
        if hasattr(name, "item"):  # equal tensors hash apart, and NumPy scalars need pickle
            name = name.item()
        return self.setdefault(name, len(self))

    def with_values(self, values: Array) -> dict[Name, Any]:
        return dict(zip(self, values.tolist(), strict=False))
