"""What every plug-in must do, built-in or not, checked on small generated data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lapfed.errors import InputError
from lapfed.plugins import loading, user_code
from lapfed.plugins.base import Plugin
from lapfed.plugins.settings import explain

from .checks import CheckFailed, Checks


@dataclass(frozen=True)
class CheckResult:
    plugin: str
    requirement: str
    problem: str
    """Empty if the requirement is met."""


def check(source: str | Path | Plugin | type[Plugin]) -> list[CheckResult]:
    """Test one plug-in, or all that a file defines. Settings are left at their defaults."""
    if not isinstance(source, str | Path):
        return _check_one(source)
    classes = loading.defined_in(loading.load(str(source)))
    bases = {base for plugin in classes for base in plugin.__bases__}
    own = [plugin for plugin in classes if "name" in vars(plugin) or plugin not in bases]
    if not own:
        raise InputError(f"{source} defines no plug-in")
    return [result for plugin in own for result in _check_one(plugin)]


def _check_one(given: Plugin | type[Plugin]) -> list[CheckResult]:
    plugin = given if isinstance(given, type) else type(given)
    if "name" not in vars(plugin):
        return [CheckResult(f"{plugin.kind} {plugin.__name__}", "has a name", 'add name = "..."')]
    title = f"{given.kind} {given.name}"
    try:
        checks = Checks(given if isinstance(given, Plugin) else _with_defaults(given))
    except Exception as error:
        return [CheckResult(title, "can be set up", _worded(error))]
    results = []
    for requirement, run_check in checks.requirements().items():
        try:
            run_check()
            results.append(CheckResult(title, requirement, ""))
        except Exception as error:
            results.append(CheckResult(title, requirement, _worded(error)))
            if len(results) == 1:  # it does not even run, so the rest would say the same
                break
    return results


def _with_defaults(plugin: type[Plugin]) -> Plugin:
    required: dict[str, dict[str, Any]] = {"corruption": {"sources": (0, 3)}}
    return plugin.parse({"name": plugin.name} | required.get(plugin.kind, {}))


def _worded(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return f"{explain(error)}; give each setting a default"
    return str(error) if isinstance(error, CheckFailed | InputError) else user_code.describe(error)
