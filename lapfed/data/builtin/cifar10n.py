"""CIFAR-10N (Wei et al., 2022): labels that crowd workers gave to CIFAR-10's training images."""

from pathlib import Path
from typing import Any

import numpy as np

from lapfed.data.readers import reading
from lapfed.data.readers.named_columns import read_table
from lapfed.errors import InputError, unknown
from lapfed.utils.arrays import Array


def read_human_labels(path: Path, column: str, true_labels: Array) -> Array:
    """One column of the authors' CIFAR-10_human.pt, or of a CSV with the same columns."""
    wanted = ["clean_label", column]
    table = _read_pt(path) if path.suffix.lower() == ".pt" else read_table(path, wanted)
    for name in wanted:
        if name not in table:
            raise unknown(f"column in {path}:", name, map(str, table))
    clean, human = (np.asarray(table[name]) for name in wanted)
    if len(clean) != len(true_labels):
        raise InputError(f"{path} has {len(clean)} rows, but there are {len(true_labels)} images")
    for row in np.flatnonzero(clean != true_labels)[:1]:
        raise InputError(f"{path}: clean_label does not match the image's, in data row {row + 1}")
    for row in np.flatnonzero(~np.isin(human, true_labels))[:1]:
        raise InputError(f"{path}: {column} is {human[row]:g}, not a class, in data row {row + 1}")
    return human.astype(np.int64)


def _read_pt(path: Path) -> Any:
    """The file is a pickle of NumPy arrays: allow those, and nothing else."""
    import torch

    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [np.ndarray, np.dtype, np.dtypes.Int64DType, np.dtypes.Int32DType]
    allowed += [rebuild, (rebuild, "numpy.core.multiarray._reconstruct")]
    with reading(path), torch.serialization.safe_globals(allowed):
        return torch.load(path, weights_only=True)
