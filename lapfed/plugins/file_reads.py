"""Note the files and folders that users' plug-ins read while lapfed runs them.

A stored run is reused only while those are unchanged. Python's audit hook tells of every `open`,
however its path was made.
"""

import os
import sys
import traceback
from collections.abc import Collection
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from .user_code import is_library

Reads = dict[str, dict[str, str]]
"""By the module of the plug-in that read it, each path's stamp at the time."""

_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_reads: Reads = {}


@cache
def watch() -> None:
    """Start noting, for the rest of this process: a plug-in may cache what it has read."""
    sys.addaudithook(_note)


def so_far() -> Reads:
    return {module: dict(stamps) for module, stamps in _reads.items()}


def merge(reads: Reads) -> None:
    """Add what was read in another process."""
    for module, stamps in reads.items():
        _reads.setdefault(module, {}).update(stamps)


def made_by(modules: Collection[str], reads: Reads) -> Reads:
    """Those of these modules, in this process and in `reads`."""
    known = (module for module in modules if module in _reads or module in reads)
    return {module: _reads.get(module, {}) | reads.get(module, {}) for module in known}


def changed(reads: Reads) -> set[str]:
    """The paths that are no longer as they were read."""
    return {path for own in reads.values() for path, then in own.items() if stamp(path) != then}


def stamp(path: str | Path) -> str:
    """Changes whenever the file, or the folder's list of names, does. Empty if there is none."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_ctime_ns} {status.st_mtime_ns}"


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or isinstance(arguments[0], int):
        return
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT):
        return
    path = Path(os.fsdecode(arguments[0] or ".")).absolute()
    if path.match("__pycache__/*.*.pyc") and path.name.count(".") == 2:
        path = Path(source_from_cache(path))
    if is_library(str(path)) or path.parts[1:2] in [("dev",), ("proc",), ("sys",)]:
        return
    if module := _plugin_module(through_imports=path.suffix == ".py"):
        _reads.setdefault(module, {})[str(path)] = stamp(path)


def _plugin_module(through_imports: bool) -> str | None:
    """The module of the user's code that lapfed called, if that is what is running."""
    called = None
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        module, file = frame.f_globals.get("__name__", ""), frame.f_globals.get("__file__")
        if module.partition(".")[0] == "lapfed":
            return called
        if module.startswith("importlib") and not (called or through_imports):
            return None  # an import searches folders whose other files do not matter
        if not is_library(file or frame.f_code.co_filename):
            called = module
    return None
