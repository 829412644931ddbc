"""List a folder's files, and take each one's source and class from where it lies."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from lapfed.errors import InputError
from lapfed.utils.arrays import Array

SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
_HIDDEN = ".", "__MACOSX", "_SUCCESS", "_metadata", "_common_metadata", "Thumbs.db", "desktop.ini"


def files_in(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """All beneath a folder, through links, in order of name, less hidden ones."""
    if (real := folder.resolve()) in above:  # a link back up would never end
        return []
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith(_HIDDEN))
    return [
        file
        for entry in entries
        for file in (files_in(entry, (*above, real)) if entry.is_dir() else [entry])
    ]


def skipped(folder: Path, files: list[Path], read: list[Path]) -> list[str]:
    """Notes on the files that were not read, and on the top folders that gave nothing."""
    notes = []
    if others := sorted(set(files) - set(read)):
        kinds = Counter(file.suffix.lower() or "no suffix" for file in others).most_common(5)
        notes.append(
            f"Skipped {len(others):,} file{'s' * (len(others) > 1)} of another kind "
            f"({', '.join(kind for kind, _ in kinds)}), such as "
            f"{others[0].relative_to(folder).as_posix()}."
        )
    tops = {top.name for top in folder.iterdir() if top.is_dir()}
    tops -= {file.relative_to(folder).parts[0] for file in read}
    if empty := sorted(top for top in tops if not top.startswith(_HIDDEN)):
        notes.append(f"Nothing can be read in these folders: {', '.join(empty[:20])}.")
    return notes


def folder_names(
    folder: Path, files: list[Path], names: tuple[str, ...]
) -> tuple[pd.DataFrame, Array | None, list[str]]:
    """A table of the files and their folders, their splits such as train or test, and notes.

    `names` are those of the folders' levels, from the innermost.
    """
    places = [file.relative_to(folder) for file in files]
    table = pd.DataFrame({"file": [place.as_posix() for place in places]})
    paths, depth, splits = [list(place.parts[:-1]) for place in places], len(names), None
    is_deep = bool(names) and sum(len(path) > depth for path in paths) > len(paths) / 2
    for level in range(depth + 1) if is_deep else ():
        found = {path[level].lower() for path in paths if len(path) > depth}
        if found <= SPLITS or {"train", "test"} <= found:
            taken = [path.pop(level).lower() if len(path) > depth else "" for path in paths]
            splits = np.array([name.removesuffix("ing") for name in taken])
            break
    expected = "/".join([*reversed(names), "file"])
    for level, name in enumerate(reversed(names)):
        table[name] = [path[level] if len(path) >= depth else None for path in paths]
        if table[name].isna().all():
            raise InputError(f"the images in {folder} must lie as {expected}")
    deeper = [row for row, path in enumerate(paths) if names and len(path) > depth]
    notes = [
        f"{len(deeper):,} images lie deeper than {expected}. The {names[0]} of "
        f"{table['file'][row]} is taken to be {table[names[0]][row]}."
        for row in deeper[:1]
    ]
    return table, splits, notes
