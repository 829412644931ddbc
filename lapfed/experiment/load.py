"""Read an experiment from TOML, with overrides."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from lapfed.errors import InputError, unknown
from lapfed.plugins import file_reads
from lapfed.plugins.base import Plugin
from lapfed.plugins.settings import FromPrompt, Settings, explain
from lapfed.plugins.user_code import forget_edited_modules

from .schema import Experiment

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def simulations_folder() -> Path:
    return Path(str(files("lapfed.simulations")))


def shipped() -> dict[str, Path]:
    """The simulations that can be run by name."""
    paths = sorted(simulations_folder().glob("*.toml"))
    return {path.stem: path for path in paths if path.stem != "pyproject"}


def illustrations() -> dict[str, Callable[[], "Figure"]]:
    """The papers' figures that need no training; `lapfed run` takes these names too."""
    return dict(import_module("lapfed.simulations.illustrations").ILLUSTRATIONS)


def load_experiment(
    source: str | Path | Mapping[str, Any] = "demo", overrides: Mapping[str, Any] | None = None
) -> Experiment:
    """Read a TOML file, a shipped simulation or a dict, and apply `{"dotted.key": value}`."""
    forget_edited_modules(file_reads.changed(file_reads.so_far()))
    file_reads.watch()
    if isinstance(source, Mapping):
        table, folder = dict(source), source.get("folder", Path.cwd())
    else:
        path = _locate(source)
        try:
            table = {"name": path.stem} | tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {path}: {error}") from error
        folder = path.resolve().parent
    for key, value in (overrides or {}).items():
        _override(table, key, value)
    try:
        return Experiment.model_validate(
            _without_numpy(table) | {"folder": folder}, context={"folder": folder}
        )
    except ValidationError as error:
        raise explain(error) from None


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` texts. A value that is not TOML is taken as a string."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"expected KEY=VALUE, not {assignment!r}")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides


def _without_numpy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_numpy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_numpy(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _locate(source: str | Path) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if str(source) in shipped():
        return shipped()[str(source)]
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"there is no experiment file {path}")
    raise unknown("simulation", str(source), shipped())


def _override(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    node: Any = table
    for part in parents:
        slot = _slot(node, part, key)
        child = node.setdefault(slot, {}) if isinstance(node, dict) else node[slot]
        node[slot] = _editable(child)
        node = node[slot]
    node[_slot(node, last, key)] = _from_prompt(value)


def _from_prompt(value: Any) -> Any:
    if type(value) is dict:
        return {key: _from_prompt(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_from_prompt, value))
    if isinstance(value, Path):
        return value.expanduser().resolve()
    return FromPrompt(value) if type(value) is str else value


def _editable(value: Any) -> Any:
    """A copy that an override can reach into, leaving the caller's own objects alone."""
    if isinstance(value, str):
        return {"name": value}
    if isinstance(value, Settings):
        return value.given() | ({"name": value.name} if isinstance(value, Plugin) else {})
    if isinstance(value, list | tuple):
        return list(value)
    return dict(value) if isinstance(value, dict) else value


def _slot(node: Any, part: str, key: str) -> Any:
    """A table's key, or the position in a list that a number, label or name picks."""
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise InputError(f"cannot set {key}: {node!r} has no {part!r}")
    names = [str(e.get("label", e.get("name")) if isinstance(e, dict) else e) for e in node]
    if part.isdecimal() and int(part) < len(node):
        return int(part)
    if part in names:
        return names.index(part)
    raise unknown(f"entry in {key}:", part, names)
