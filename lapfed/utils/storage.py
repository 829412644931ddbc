"""Write and read stored files. None is ever half-written, and reading one executes nothing."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors
import safetensors.numpy

from lapfed.errors import InputError

from .trees import Tree, flatten, unflatten

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
"""The newest. Since 2, an audit's model may be linear, take text, or be absent."""


def write_whole(path: Path, content: bytes | str) -> None:
    """Write beside the file, then rename over it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def as_csv(table: "pd.DataFrame") -> str:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""
    formula = re.compile(r"(?![-+]?\d+(?:\.\d+)?\Z)[=+\-@\t\r]")

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and formula.match(cell) else cell

    table = table.rename(columns=inert)
    for at, (_, cells) in enumerate(table.items()):
        if cells.dtype.kind not in "biuf" and any(inert(c) is not c for c in cells.unique()):
            table.isetitem(at, cells.astype(object).map(inert).array)
    return table.to_csv(index=False)


def as_bytes(tree: Tree) -> bytes:
    skeleton, arrays = flatten(tree)
    return safetensors.numpy.save(arrays, {"format": str(FORMAT), "tree": skeleton})


def write_tree(path: Path, tree: Tree) -> None:
    write_whole(path, as_bytes(tree))


def read_tree(path: Path, without: str | None = None) -> Tree | None:
    """None if the file is absent or damaged. The entry named by `without` is never loaded."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata()
            _check_format(int(header["format"]), path)
            skeleton = json.loads(header["tree"])
            skeleton.pop(without, None)
            return unflatten(json.dumps(skeleton), _ArraysOnDemand(file))
    except (OSError, KeyError, TypeError, json.JSONDecodeError, safetensors.SafetensorError):
        return None


def read_manifest(folder: Path, name: str) -> Tree:
    path = folder / name
    try:
        manifest: Tree = json.loads(path.read_bytes())
        version = int(manifest["lapfed_format"])
    except OSError:
        raise InputError(f"{folder} holds no lapfed results: it has no {name}") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or was not written by lapfed") from None
    _check_format(version, path)
    return manifest


class _ArraysOnDemand(dict[str, Any]):
    def __init__(self, file: Any) -> None:
        self._file = file

    def __missing__(self, key: str) -> Any:
        return self._file.get_tensor(key)


def _check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise InputError(f"{path} has format {version}; upgrade lapfed, which reads up to {FORMAT}")
