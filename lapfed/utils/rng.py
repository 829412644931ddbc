"""Random streams that depend on what they are for, never on what was drawn before."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, source: int = 0, epoch: int = 0) -> np.random.Generator:
    """The generator for one purpose, source and epoch under an experiment's seed."""
    words = np.array([seed, zlib.crc32(purpose.encode()), source, epoch], dtype=np.uint32)
    return np.random.Generator(np.random.SFC64(words))
