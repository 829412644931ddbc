"""Hash what decides a plug-in's behaviour, so that a stored run is never stale.

That is its settings; its source files, whole; and its code and values as they stand in memory,
which is all there is of a notebook. Text in those may name a file or an environment variable,
so these count too. What cannot be hashed gives a new hash every time, and is trained again.
"""

import hashlib
import os
import pickle
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from lapfed.plugins.base import Plugin, is_built_in
from lapfed.plugins.file_reads import stamp
from lapfed.plugins.user_code import is_library, is_users, names_in, source_hashes
from lapfed.utils.arrays import digest


@dataclass(frozen=True)
class CodeHash:
    digest: str
    modules: frozenset[str]
    """The names of the user's modules that the plug-in's code comes from."""


def hash_code(plugin: Plugin) -> CodeHash:
    values = _ValueHasher(package="" if is_built_in(type(plugin)) else type(plugin).__module__)
    try:
        values.dump(plugin)
    except Exception:  # each type's pickling has errors of its own
        return CodeHash(uuid4().hex, frozenset())
    files = [Path(file) for file in values.modules.values() if file]
    named = _named_by(values.texts, files) if values.modules else []
    parts = values.hash.hexdigest(), *source_hashes(files), *named
    return CodeHash(digest(*parts), frozenset(values.modules))


def _named_by(texts: set[str], code_files: list[Path]) -> list[str]:
    """The state of the files, and of the environment variables, that these texts may name."""
    folders = {Path.cwd(), *(file.parent for file in code_files)}
    paths = {folder / text for folder in folders for text in texts} - set(code_files)
    found = [stamp(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113 (never raises)
    parts = [text for text in texts if len(text) > 2]  # a name may be put together from them
    names = (name for name in os.environ if name in texts or any(p in name for p in parts))
    return sorted([*found, *(f"{name}={os.environ[name]}" for name in names)])


class _ValueHasher(pickle.Pickler):
    """Pickles the user's functions, classes and modules by value, and libraries' by name."""

    def __init__(self, package: str) -> None:
        self.hash = hashlib.sha256()
        self.texts: set[str] = set()
        self.modules: dict[str, str | None] = {}
        """The file of each of the user's modules that was met."""
        self._package = package.partition(".")[0]
        self._met: dict[Any, int] = {}
        super().__init__(SimpleNamespace(write=self.hash.update), protocol=5)

    def persistent_id(self, value: Any) -> Any:
        """What to pickle in place of a value; None for the value itself."""
        if isinstance(value, str | Path):
            self.texts.add(str(value))
            return ascii(value).encode()  # unlike the text, never shared with an earlier copy
        if isinstance(value, set | frozenset):
            return [b"set", *sorted(value, key=repr)]
        if isinstance(value, CodeType):
            return value.co_code, ascii(value.co_names).encode(), list(value.co_consts)
        has_no_name = isinstance(value, FunctionType) and "<" in value.__code__.co_qualname
        if isinstance(value, FunctionType | type | ModuleType) and (
            self._is_own(value) or (has_no_name and not hasattr(value, "__wrapped__"))
        ):
            if value in self._met:
                return self._met[value]
            self._met[value] = len(self._met)
            return _contents(value)
        if isinstance(value, ModuleType):
            return [value.__name__.encode()]
        if isinstance(value, property | cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        if isinstance(value, BaseModel):
            return type(value), list(vars(value).values()), value.__pydantic_private__
        if "__wrapped__" in getattr(value, "__dict__", ()) or isinstance(value, _METHODS):
            return [value.__wrapped__]  # a decorator's result would be pickled by its name
        if "torch" in sys.modules and sys.modules["torch"].is_tensor(value):
            return [str(value.dtype), value.detach().cpu().double().numpy()]
        return None

    def _is_own(self, value: FunctionType | type | ModuleType) -> bool:
        if isinstance(value, type):
            name = value.__module__
            namespace = vars(sys.modules[name]) if name in sys.modules else {}
        else:
            namespace = value.__globals__ if isinstance(value, FunctionType) else vars(value)
            name = namespace.get("__name__", "")
        file, package = namespace.get("__file__"), name.partition(".")[0]
        is_users_own = not is_library(file) if file else namespace.get("__spec__") is None
        if package == "lapfed" or not (is_users_own or package == self._package):
            return False
        self.modules[name] = file
        return True


_METHODS = classmethod, staticmethod


def _contents(value: FunctionType | type | ModuleType) -> list[Any]:
    if isinstance(value, FunctionType):
        names = dict.fromkeys(names_in(value.__code__))
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        imported = [sys.modules[name] for name in names if is_users(sys.modules.get(name))]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = value.__defaults__, value.__kwdefaults__
        return [value.__code__, defaults, vars(value), cells, used, imported]
    members = [
        (name.encode(), member)
        for name, member in vars(value).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_", "model_config"))
    ]
    return [members, getattr(value, "__bases__", ())]
