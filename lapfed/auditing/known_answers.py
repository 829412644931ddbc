"""Read what a user knows besides the data: gold labels, and their own model's probabilities."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lapfed.data.preprocess.categories import Column, as_labels, as_names
from lapfed.data.preprocess.numbers import as_numbers, decimal_comma
from lapfed.data.readers.read import Layout, read
from lapfed.data.readers.tabular import plain_name, with_names
from lapfed.errors import InputError, unknown
from lapfed.utils.arrays import Array

from .audit_data import AuditData


@dataclass(frozen=True)
class Keys:
    """How other files name the rows under audit."""

    rows: Array
    """Their numbers in the data, from 1. A row that holds several votes repeats."""
    total: int | None
    """Of the data's rows, with those that were left out; None if rows hold several votes."""
    items: pd.Categorical | None
    item_column: str | None
    label_column: str

    def find(self, table: pd.DataFrame) -> Array | None:
        """For each row of `table`, an audited row that it names, or −1. None with no key."""
        found, is_named = np.full(len(table), -1), np.zeros(len(table), bool)
        items = _column(table, "item", self.item_column) if self.items is not None else None
        if self.items is not None and items is not None:
            names = pd.Series(np.arange(len(self.rows)), np.asarray(self.items, object))
            names = names[names.index.notna() & ~names.index.duplicated()]
            given = pd.Series(np.asarray(as_names(items), object))
            plain = _unescaped(given).replace(r"^(-?\d+)\.0$", r"\1", regex=True)
            found = given.map(names).fillna(plain.map(names)).fillna(-1).to_numpy(int)
            is_named = given.notna().to_numpy()
        if (rows := _column(table, "row")) is not None:
            numbers, firsts = np.unique(self.rows, return_index=True)
            at = pd.Index(numbers).get_indexer(pd.Index(as_numbers(rows, False).values))
            by_row = np.append(firsts, -1)[at]
            return np.where(is_named, found, by_row)
        return None if items is None else found


def read_gold(given: Any, keys: Keys, data: AuditData, notes: list[str]) -> Array:
    """For each item: its true label, or NaN. Rows whose label is empty are passed over."""
    key = "row" if keys.items is None else "item"
    if isinstance(given, Mapping) and "label" not in given:
        given = pd.Series(given)
    if isinstance(given, pd.Series):
        given = pd.DataFrame({key: given.index, "label": given.to_numpy()})
    table = read(given, Layout()).table
    cells, rows = _column(table, "label", keys.label_column), keys.find(table)
    if cells is None or rows is None:
        hint = " Its items need --item." * (keys.items is None and "item" in table)
        raise InputError(
            f"the gold labels need the columns {key} and label, and have "
            f"{', '.join(table.columns[:20])}.{hint}"
        )
    is_filled = ~as_labels(cells).isna()
    if not is_filled.any():
        notes.append("No gold label is filled in.")
        return data.gold
    if (absent := is_filled & (rows < 0)).sum() == is_filled.sum():
        raise InputError(f"no {key} of the gold labels is in the data")
    if absent.any():
        notes.append(
            f"Left out {absent.sum():,} gold label{'s' * int(absent.sum() > 1)} whose {key} is not "
            f"under audit, such as that in row {absent.argmax() + 1} of the gold labels."
        )
    cells, rows = cells[is_filled & ~absent], rows[is_filled & ~absent]
    if data.classes:
        labels = _as_classes(cells, data.classes)
        for text in cells[labels < 0].head(1):
            raise unknown("gold label", str(text), data.classes)
    else:
        labels = as_numbers(cells, decimal_comma(table)).values
        for text in cells[~np.isfinite(labels)].head(1):
            raise InputError(f"gold values must be numbers, not {text!r}")
    gold = data.gold.copy()
    gold[data.items[rows]] = labels
    for row in rows[gold[data.items[rows]] != labels][:1]:
        name = keys.rows[row] if keys.items is None else keys.items[row]
        raise InputError(f"the {key} {name} has two different gold labels")
    return gold


def read_probabilities(given: Any, keys: Keys, data: AuditData) -> Array:
    """As a model's outputs for each row: logits, or a scaled prediction."""
    table = _as_table(given)
    named, what = keys.find(table), "probabilities" if data.classes else "predictions"
    if named is not None:
        by_row = bool(keys.total) and _column(table, "row") is not None
        units = np.arange(len(data.y)) if by_row and len(table) > len(data.gold) else data.items
        positions = np.full(len(data.y), -1)
        positions[units[named[named >= 0]]] = np.flatnonzero(named >= 0)
        if (absent := (positions := positions[units]) < 0).any():
            raise InputError(f"the {what} have nothing for data row {keys.rows[absent.argmax()]}")
        key_names = {plain_name(name) for name in ("row", "item", keys.item_column or "item")}
        table = table[[name for name in table.columns if plain_name(name) not in key_names]]
    elif len(table) == keys.total or (not keys.total and len(table) >= keys.rows.max()):
        positions = keys.rows - 1
    else:
        raise InputError(
            f"the {what} have {len(table):,} rows, and the data has "
            f"{keys.total or keys.rows.max():,}. Give one for each row, in order, or add a column "
            "item or row"
        )
    comma, columns = decimal_comma(table), _class_columns(table, data.classes)
    values = np.column_stack([as_numbers(table[name], comma).values for name in columns])[positions]
    is_wrong = ~np.isfinite(values).all(axis=1)
    if data.classes:
        is_wrong |= (values < 0).any(axis=1) | (np.abs(values.sum(axis=1) - 1) > 0.05)
    if is_wrong.any():
        raise InputError(
            f"the {what} for data row {keys.rows[is_wrong.argmax()]} must be numbers"
            + " from 0 to 1 that add up to 1" * bool(data.classes)
        )
    return np.log(values + 1e-6).astype(np.float32) if data.classes else data.as_targets(values)


def _as_table(given: Any) -> pd.DataFrame:
    if isinstance(given, str | Path) and Path(given).suffix.lower() == ".npy":
        try:
            given = np.load(Path(given).expanduser(), allow_pickle=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {given}: {error}") from None
    if isinstance(given, str | Path | pd.DataFrame | Mapping):
        return read(given, Layout()).table
    if np.ndim(given) not in (1, 2):
        raise InputError("probabilities must be a file, a DataFrame or an array of (rows, classes)")
    return with_names(pd.DataFrame(np.asarray(given)).add_prefix("#"))


def _class_columns(table: pd.DataFrame, classes: list[str]) -> list[str]:
    """By the classes' names, perhaps after a prefix such as p_; or numbered in their order."""
    names = table.columns.tolist()
    if not classes:
        named = [name for name in names if plain_name(name) == "prediction"]
        if len(named or names) != 1:
            raise InputError("for regression, give one column of predictions, called prediction")
        return named or names
    plain = [re.sub(r"(?i)^(p|prob|proba|probability|class)[ _.]|^p(?=\d)", "", n) for n in names]
    for spelled in (names, plain):
        found = _as_classes(pd.Series(spelled), classes)
        if sorted(found[found >= 0]) == list(range(len(classes))):
            return [names[at] for at in np.argsort(found)[-len(classes) :]]
    numbers = [re.sub(r"^#|^\w+\[|\]$", "", name) for name in plain]
    if numbers == [str(at) for at in range(len(classes))]:
        return names
    raise InputError(
        f"the probabilities need a column for each class ({', '.join(classes[:20])}), and have "
        f"{', '.join(names[:20])}"
    )


def _as_classes(cells: Column, classes: list[str]) -> Array:
    """Positions in `classes`, under any spelling that the data itself may have, or −1."""
    given = pd.Series(np.asarray(as_names(cells), object))
    given = given.where(given.isin(classes), _unescaped(given))
    codes = as_labels(pd.Series([*classes, *given])).codes
    positions = pd.Series(np.arange(len(classes)), codes[: len(classes)])
    return pd.Series(codes[len(classes) :]).map(positions).fillna(-1).to_numpy(int)


def _unescaped(texts: Column) -> Column:
    """Without the apostrophe that keeps a spreadsheet from running a cell of review.csv."""
    return texts.replace(r"^'(?=[=+\-@])", "", regex=True)


def _column(table: pd.DataFrame, *names: str | None) -> "Column | None":
    present = {plain_name(name): name for name in table.columns}
    found = [present[plain_name(n)] for n in names if n and plain_name(n) in present]
    return table[found[0]] if found else None
