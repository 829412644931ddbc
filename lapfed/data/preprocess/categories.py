"""What a column's cells mean: names, labels or categories."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from lapfed.utils.arrays import Array

Column: TypeAlias = "pd.Series[Any]"
MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "?", "-", "–", "—", "."]
FEW_VALUES, MOST_CATEGORIES = 20, 50
_TRUTHS = {"yes": "true", "no": "false"}


def as_names(column: Column) -> pd.Categorical:
    """The cells as they were typed, less outer spaces. Only an empty one is missing."""
    codes, distinct = pd.factorize(column)
    if distinct.dtype.kind == "f" and (distinct.to_numpy(float) % 1 == 0).all():
        distinct = distinct.astype("int64")  # whole numbers that a gap turned into floats
    names = (
        distinct.astype(str)
        .str.normalize("NFC")
        .str.replace("\xa0", " ")
        .str.strip()
        .str.strip("\0")
    )
    return _merged(codes, names, missing=[""])


def as_categories(column: "Column | pd.Categorical", known: Collection[str] = ()) -> pd.Categorical:
    """As `as_names`, but in lower case, and with the usual signs for a missing value."""
    names = column if isinstance(column, pd.Categorical) else as_names(column)
    plain = names.categories.map(_plain).map(lambda name: _TRUTHS.get(name, name))
    stray_stops = {f"{name}." for name in known or plain} - set(known)
    plain = plain.map(lambda name: name[:-1] if name in stray_stops else name)
    return _merged(names.codes, plain.astype(str), MISSING)


def as_labels(column: Column) -> pd.Categorical:
    """Spellings such as cat, Cat and cat., 1 and 1.0, or yes and TRUE, take the commonest one."""
    names = as_names(column)
    spellings = pd.Series(names).value_counts().index
    keys = {name: _label_key(name) for name in names.categories}
    truths = _truth_values(set(keys.values()))
    keys = {name: truths.get(key, key) for name, key in keys.items()}
    commonest: dict[str, str] = {}
    for spelling in spellings:
        commonest.setdefault(keys[spelling], spelling)
    chosen = pd.Index([commonest[key] for key in keys.values()], dtype=str)
    missing = [name for name in chosen if name.lower() in ("n/a", "#n/a", "na", "nan", "null", "?")]
    return _merged(names.codes, chosen, missing)


def _truth_values(keys: set[str]) -> dict[str, str]:
    """Which labels mean true or false. The N of T, F, N does not, nor the 1 of 0, 1, 2."""
    truths = dict(_TRUTHS)
    others = keys - set("tfyn10")
    if not any(len(key) == 1 and key.isalpha() for key in others):
        for pair in (("true", "false"), ("yes", "no")):
            has_both = {word[0] for word in pair} <= keys
            truths |= {word[0]: truths.get(word, word) for word in pair if has_both or word in keys}
    if {"1", "0"} <= keys and not any(re.fullmatch(r"[-+]?\d[\d.,]*", key) for key in others):
        truths |= {"1": "true", "0": "false"}
    return truths


def _label_key(name: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0{1,2}$|^(\w+)\.$", r"\1\2", _plain(name))


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _merged(codes: Array, names: "pd.Index[str]", missing: list[str]) -> pd.Categorical:
    """In order of name, or of value if all are numbers, whatever the order of the rows."""
    kept: pd.Index[Any] = names[~names.isin(missing)].dropna().unique().sort_values()
    if kept.str.fullmatch(r"[-+]?[0-9]+(?:\.[0-9]+)?").all():
        kept = kept[np.argsort(kept.astype(float), kind="stable")]
    return pd.Categorical.from_codes(np.append(kept.get_indexer(names), -1)[codes], kept)
