"""Decode data once; afterwards every process maps the same pages."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from lapfed.interfaces.dataset import Dataset
from lapfed.utils.arrays import Array, digest

FORMAT = "1"


def cache_folder() -> Path:
    return Path(os.environ.get("LAPFED_CACHE") or user_cache_path("lapfed")).resolve()


def stamp(files: Iterable[Path]) -> str:
    """Changes whenever one of the files does."""
    return str([(str(file), file.stat().st_size, file.stat().st_ctime_ns) for file in files])


def cached(key: str, decode: Callable[[], Dataset]) -> Dataset:
    x_train, y_train, x_test, y_test = _cached(key, 4, lambda: decode().arrays)
    return Dataset(x_train, y_train, x_test, y_test)


def cached_array(key: str, compute: Callable[[], Array]) -> Array:
    return _cached(key, 1, lambda: [compute()])[0]


def _cached(key: str, count: int, compute: Callable[[], Sequence[Array]]) -> list[Array]:
    """The arrays stored under `key`, computed anew if they are absent or damaged."""
    folder = cache_folder() / "decoded" / digest(FORMAT, key)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{position}.npy" for position in range(count)]
    with FileLock(folder / "lock"):
        with suppress(OSError, ValueError, EOFError):
            if digest(*(mapped := _map(paths))) == (folder / "digest").read_text():
                return mapped
        arrays = compute()
        for path, array in zip(paths, arrays, strict=True):
            path.unlink(missing_ok=True)  # another process may have the old file mapped
            np.save(path, np.ascontiguousarray(array))
        (folder / "digest").write_text(digest(*arrays))
        return _map(paths)


def _map(paths: list[Path]) -> list[Array]:
    return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
