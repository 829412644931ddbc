"""Readers for the files in which the standard image sets are published."""

import gzip
import io
from pathlib import Path

import numpy as np

from lapfed.errors import InputError
from lapfed.utils.arrays import Array

IDX_PARTS = ("train-images", "train-labels", "t10k-images", "t10k-labels")


def find_idx(files: list[Path]) -> list[Path]:
    """The four idx files in the order of `IDX_PARTS`, or none if one is missing."""
    found = []
    for part in IDX_PARTS:
        matches = [file for file in files if file.name.lower().startswith(part)]
        if not matches:
            return []
        if len({file.parent for file in matches}) > 1:
            raise InputError(f"{part} is in both {matches[0].parent} and {matches[-1].parent}")
        found.append(matches[0])
    return found


def read_idx(path: Path) -> Array:
    content = path.read_bytes()
    content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    if content[:3] != b"\0\0\x08":
        raise InputError(f"{path} is not an idx file of bytes")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def find_parquet(files: list[Path], split: str) -> list[Path]:
    return [
        file
        for file in files
        if file.suffix.lower() == ".parquet"
        and (file.name.lower().startswith(split) or file.parent.name.lower() == split)
    ]


def read_parquet(shards: list[Path]) -> tuple[Array, Array]:
    """Images and labels from shards in the Hugging Face layout."""
    import pyarrow.parquet
    from PIL import Image

    table = pyarrow.parquet.read_table(shards)

    def column(*names: str) -> list[object]:
        for present in table.column_names:
            if present.lower() in names:
                return list(table[present].to_pylist())
        raise InputError(f"{shards[0]} has no column {' or '.join(names)}: {table.column_names}")

    encoded = (cell["bytes"] if isinstance(cell, dict) else cell for cell in column("img", "image"))
    opened = (Image.open(io.BytesIO(content)) for content in encoded)  # type: ignore[arg-type]
    images = [np.asarray(image.convert("RGB") if image.mode == "P" else image) for image in opened]
    return np.stack(images), np.array(column("label", "fine_label"), np.int64)
