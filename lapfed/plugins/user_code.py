"""Tell the user's own code from libraries, and find the source files that it may import."""

import ast
import hashlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from types import CodeType, ModuleType

import cloudpickle

from lapfed.errors import InputError

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_LIBRARY_PREFIXES = (
    *(sysconfig.get_path(part) + os.sep for part in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[1]}{os.sep}",
    "<frozen",
)
_hashed: list[dict[Path, str]] = []


def is_library(path: str) -> bool:
    return path.startswith(_LIBRARY_PREFIXES) or not _LIBRARY_FOLDERS.isdisjoint(Path(path).parts)


def is_users(module: object) -> bool:
    """Whether a module comes from the user's own files, rather than an installed library."""
    path = getattr(module, "__file__", None) or ""
    is_lapfed = getattr(module, "__name__", "").partition(".")[0] == "lapfed"
    return path.endswith(".py") and not is_lapfed and not is_library(path)


def names_in(code: CodeType) -> Iterator[str]:
    """The globals, attributes and imports that some code uses."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def source_hashes(files: Iterable[Path]) -> list[str]:
    """Of these files, and of the user's modules that they import anywhere, and so on."""
    hashes: dict[Path, str] = {}
    waiting = [file for file in files if file.is_file()]
    roots = [Path(entry).absolute() for entry in sys.path if not is_library(entry + os.sep)]
    while waiting:
        if (file := waiting.pop()) not in hashes:
            hashes[file] = _hash(file)
            waiting += _imported_files(file, roots)
    if hashes and hashes not in _hashed:
        _hashed.append(hashes)
    return sorted(hashes.values())


def forget_edited_modules(others: set[str]) -> None:
    """Have Python import anew the modules of each edited plug-in, and any in these other files."""
    edited = [files for files in _hashed if any(_hash(f) != old for f, old in files.items())]
    _hashed[:] = [files for files in _hashed if files not in edited]
    paths = others | {str(file) for files in edited for file in files}
    for name, module in list(sys.modules.items()) if paths else ():
        if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in paths:
            del sys.modules[name]
            if cached := getattr(module, "__cached__", None):
                Path(cached).unlink(missing_ok=True)  # it misses an edit within the same second


def _imported_files(file: Path, roots: list[Path]) -> Iterator[Path]:
    nodes: Iterable[ast.AST] = ()
    with suppress(SyntaxError, ValueError):  # such a file cannot import anything
        nodes = ast.walk(ast.parse(file.read_bytes()))
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            folders = file.parents[level - 1 : level] if level else (file.parent, *roots)
            for folder, alias in product(folders, node.names):
                for part in filter(None, f"{package}.{alias.name}".split(".")):
                    if part == "lapfed":
                        break
                    yield from filter(
                        Path.is_file, [folder / f"{part}.py", folder / part / "__init__.py"]
                    )
                    folder /= part


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else ""


def send_by_value(module: ModuleType) -> ModuleType:
    """Workers may not have the user's files, so their code travels with each run."""
    if is_users(module):
        cloudpickle.register_pickle_by_value(module)
    return module


def describe(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's own code that it passed."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        # Code that travelled to a worker has lost its file name, but its globals have not.
        file = frame.f_globals.get("__file__") or frame.f_code.co_filename
        place = place if is_library(file) else f" ({file}, line {line})"
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return f"{kind}{error}{place}"
