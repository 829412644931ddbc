"""Write a working plug-in for a user to edit."""

import re
from pathlib import Path

from lapfed.errors import InputError, unknown
from lapfed.utils.templating import render

from . import base, loading

KINDS = ("corruption", "data", "loss", "metric", "model", "partition", "strategy", "transform")


def new_plugin(kind: str, name: str, folder: str | Path = ".") -> Path:
    """Write NAME.py, which registers a plug-in of that kind as `name`."""
    if kind not in KINDS:
        raise unknown("kind of plug-in", kind, KINDS)
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
        raise InputError(f"a name is a letter and then letters, digits, - or _; not {name!r}")
    taken = loading.registered().get("data set" if kind == "data" else kind, {}).get(name)
    if taken and base.is_built_in(taken):
        raise InputError(f"the {kind} name {name!r} is taken by a built-in one")
    class_name = "".join(word.capitalize() for word in re.split("[-_]", f"{name}-{kind}"))
    path = Path(folder, f"{name}.py")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(render(f"{kind}.py", name=name, class_name=class_name))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return path
