"""Names for arrays, and the one way that trees of them are hashed, sent and stored."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def read_only(array: Array) -> Array:
    """A view that refuses assignment."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def digest(*parts: str | Array) -> str:
    """A short hash of texts and arrays."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            hasher.update(f"{len(part)}:{part}".encode())
        else:
            hasher.update(f"{part.dtype.str}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).data)
    return hasher.hexdigest()[:20]


def to_vector(arrays: Iterable[Array]) -> Array:
    """A model's tensors, end to end."""
    return np.concatenate([array.ravel() for array in arrays])


def from_vector(vector: Array, shapes: Mapping[str, Sequence[int]]) -> dict[str, Array]:
    """Undo `to_vector`, with views."""
    pieces = np.split(vector, np.cumsum([prod(shape) for shape in shapes.values()])[:-1])
    return {name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
