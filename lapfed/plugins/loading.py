"""Import plug-ins from files, modules and installed packages."""

import importlib
import importlib.util
import sys
from collections import Counter
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from lapfed.errors import InputError, unknown
from lapfed.utils.arrays import digest

from .base import Plugin, registry
from .user_code import describe, send_by_value


def defined_in(module: ModuleType) -> list[type[Plugin]]:
    classes = dict.fromkeys(value for value in vars(module).values() if isinstance(value, type))
    return [c for c in classes if issubclass(c, Plugin) and c.__module__ == module.__name__]


def registered() -> dict[str, dict[str, type[Plugin]]]:
    """Every plug-in loaded so far, by kind and name."""
    load_installed()
    return {kind: dict(sorted(known.items())) for kind, known in sorted(registry.items())}


@cache
def load_installed() -> None:
    """Import the plug-ins that packages offer as entry points; lapfed's own are among them."""
    for installed in entry_points(group="lapfed.plugins"):
        try:
            installed.load()
        except Exception as error:
            raise InputError(
                f"cannot load the plug-in {installed.value}: {describe(error)}"
            ) from error


def load(plugin: str, folder: Path = Path()) -> ModuleType:
    """Import a .py file or a module."""
    load_installed()
    try:
        if plugin.endswith(".py"):
            return _import_file((folder / Path(plugin).expanduser()).resolve())
        return send_by_value(importlib.import_module(plugin))
    except Exception as error:
        raise InputError(f"cannot load the plug-in {plugin}: {describe(error)}") from error


def find_object(reference: str, context: dict[str, Any] | None) -> object:
    """What "module:name" names. The module may be a file beside the experiment."""
    module, _, name = reference.rpartition(":")
    folder = (context or {}).get("folder", Path())
    loaded = load(f"{module}.py" if (folder / f"{module}.py").is_file() else module, folder)
    if not hasattr(loaded, name):
        raise unknown(f"name in {module}:", name, vars(loaded))
    return getattr(loaded, name)


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"lapfed_plugin_{digest(str(path))}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    before = set(sys.modules)
    sys.path.insert(0, str(path.parent))
    try:
        # Compiled afresh: cached bytecode misses an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    named = Counter((c.kind, c.name) for c in defined_in(module) if "name" in vars(c))
    for kind, name in (key for key, count in named.items() if count > 1):
        raise InputError(f"two classes are the {kind} {name!r}")
    for name in set(sys.modules) - before:
        send_by_value(sys.modules[name])
    return send_by_value(module)
