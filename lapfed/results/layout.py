"""Which files a results folder holds."""

import json
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock

from lapfed.errors import InputError
from lapfed.utils import output_folder, storage
from lapfed.utils.storage import FORMAT, write_whole
from lapfed.utils.trees import Tree

MANIFEST = "experiment.json"
EXAMPLES = "examples.safetensors"
TABLES = "results.csv", "sources.csv", "rounds.csv"
UNFINISHED = ".unfinished"
SO_FAR = f"{UNFINISHED}/scores.safetensors"
TUNING = "tuning.csv"
_REPORT = "report.html", "table.md", "table.tex", "figures"
OF_ONE_EXPERIMENT = MANIFEST, EXAMPLES, *TABLES, TUNING, *_REPORT


def record_path(folder: Path, key: str) -> Path:
    if not key.isalnum():
        raise InputError(f"{folder / MANIFEST} is damaged: {key!r} is not a run's key")
    return folder / "runs" / f"{key}.safetensors"


def read_record(folder: Path, key: str, without: str | None = "model") -> Tree:
    """A run's record. The model is most of its bytes, so by default that is left unread."""
    record = storage.read_tree(record_path(folder, key), without)
    return record or {"status": "failed", "error": "not finished"}


def read_records(folder: Path, keys: list[str]) -> dict[str, Tree]:
    """Those of runs that are in training, or were interrupted, hold their scores so far."""
    so_far = storage.read_tree(folder / SO_FAR)  # first, since a run may finish meanwhile
    records = {}
    for key in keys:
        if so_far is not None and not record_path(folder, key).exists():
            unfinished = {"status": "unfinished", "error": "not finished"}
            records[key] = unfinished | so_far["runs"].get(key, {})
        else:
            records[key] = read_record(folder, key)
    return records


def write_manifest(folder: Path, manifest: Tree) -> None:
    write_whole(folder / MANIFEST, json.dumps({"lapfed_format": FORMAT} | manifest, indent=1))


def read_manifest(folder: Path) -> Tree:
    return storage.read_manifest(folder, MANIFEST)


def locked(folder: Path) -> AbstractContextManager[None]:
    return output_folder.locked(folder, MANIFEST, OF_ONE_EXPERIMENT)


def writing_outputs(folder: Path) -> AbstractContextManager[object]:
    """Held only briefly, so that a report can be written while another command trains."""
    return FileLock(folder / ".outputs.lock")
