"""Nested dicts of arrays: the one form in which state is sent and stored."""

import json
from typing import Any, TypeAlias

import numpy as np

from .arrays import Array

Tree: TypeAlias = dict[str, Any]
"""A dict of arrays, numbers, text, and lists and dicts of those."""


def flatten(tree: Tree) -> tuple[str, dict[str, Array]]:
    """Split a tree into JSON and the arrays that the JSON points to."""
    arrays: dict[str, Array] = {}

    def plain(value: object) -> object:
        if isinstance(value, dict):
            if all(isinstance(key, str) and key[:1] != "$" for key in value):
                return {key: plain(item) for key, item in value.items()}
            if all(isinstance(key, str | int | np.integer) for key in value):
                return {"$items": plain(list(value.items()))}  # JSON's keys can only be text
        elif isinstance(value, list | tuple):
            return list(map(plain, value))
        elif isinstance(value, np.generic):
            return plain(value.item())
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            arrays[key := str(len(arrays))] = np.asarray(value, order="C")
            return {"$array": key}
        elif isinstance(value, int | float | str | None):
            return value
        raise TypeError(
            "only NumPy arrays of numbers, numbers, text, lists, and dicts keyed by text or whole "
            f"numbers can be sent or stored, not this {type(value).__name__}"
        )

    return json.dumps(plain(tree)), arrays


def unflatten(skeleton: str, arrays: dict[str, Array]) -> Tree:
    """Undo `flatten`."""

    def restored(node: Tree) -> object:
        if "$array" in node:
            return arrays[node["$array"]]
        return dict(node["$items"]) if "$items" in node else node

    tree: Tree = json.loads(skeleton, object_hook=restored)
    return tree


def as_sent(tree: Tree) -> Tree:
    """A copy, as another process would receive it."""
    skeleton, arrays = flatten(tree)
    return unflatten(skeleton, {key: array.copy() for key, array in arrays.items()})
