"""Read files that hold arrays of numbers, with no header to look for."""

import gzip
from pathlib import Path

import numpy as np

from lapfed.errors import InputError
from lapfed.utils.arrays import Array

from . import reading


def read_array(path: Path) -> Array:
    """A .npy file, or text with spaces between the numbers."""
    with reading(path):
        return np.asarray(np.load(path) if path.suffix.lower() == ".npy" else np.loadtxt(path))


def read_idx(path: Path) -> Array:
    content = path.read_bytes()
    content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    if content[:3] != b"\0\0\x08":
        raise InputError(f"{path} is not an idx file of bytes")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
