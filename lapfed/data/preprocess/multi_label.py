"""Refuse cells that hold several labels, which would otherwise become classes of their own."""

import ast
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from lapfed.errors import InputError

from .categories import Column

ADVICE = (
    "lapfed takes one label to a row: give each label a yes-or-no column, and take one at a time"
)


def one_label_each(cells: Column) -> Column:
    """A list of one label, also one that is written out as JSON, becomes that label."""
    is_nested = isinstance(cells.dtype, pd.ArrowDtype) and cells.dtype.type in (list, dict)
    if cells.dtype != object and not is_nested:
        distinct = cells.dropna().unique() if cells.dtype.kind in "OU" else ()
        if not any(str(cell).lstrip().startswith(("[", "{")) for cell in distinct):
            return cells
    only = [_only(cell, cells.name) for cell in cells.tolist()]
    return pd.Series(only, cells.index, object, cells.name).infer_objects()


def _only(cell: Any, name: object) -> Any:
    labels = cell
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            labels = ast.literal_eval(cell.strip())
        if isinstance(labels, str) and re.match(r'\s*[\[{]\s*["{]', cell):  # JSON with null or true
            labels = {}
    if isinstance(labels, dict) and list(labels) == ["choices"]:  # as in Label Studio's CSV files
        labels = labels["choices"]
    if not isinstance(labels, list | tuple | set | dict | np.ndarray):
        return cell
    if isinstance(labels, dict) or len(labels) > 1:
        raise InputError(f"{name} must hold one value in each row, not {cell!r:.60}. {ADVICE}")
    return _only(next(iter(labels), None), name)


def joined_label(classes: list[str]) -> str | None:
    """A class such as cat;dog whose parts are labels too, and not one such as `tench, a fish`."""
    known = {name.casefold() for name in classes}
    for separator in ";|,\n":
        split = {
            name: re.split(rf"\s*{re.escape(separator)}\s*", name.casefold()) for name in classes
        }
        uses = Counter(part for parts in split.values() for part in set(parts))
        for name, parts in split.items():
            if len(parts) < 2 or re.fullmatch(r"\d+,(0+|50?|[27]5)", name):
                continue
            if known.issuperset(parts) or (separator in ";|" and max(uses[p] for p in parts) > 1):
                return name
            if separator == "," and min(uses[part] for part in parts) > 1:
                return name
    return None
