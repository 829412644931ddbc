"""Names for arrays, and the one way that trees of them are hashed, sent and stored."""

import hashlib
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
