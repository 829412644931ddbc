"""Give a user's columns their roles, and set aside the rows that cannot be used."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from lapfed.data.readers.read import Records
from lapfed.data.readers.tabular import find_column, is_not_data
from lapfed.errors import InputError
from lapfed.utils.arrays import Array
from lapfed.utils.limits import check_classes

from .categories import Column, as_categories, as_labels, as_names
from .integer_codes import Features, are_class_codes
from .multi_label import ADVICE, joined_label
from .numbers import as_numbers, decimal_comma
from .text import Texts, as_texts, is_text

Task = Literal["auto", "classification", "regression"]
Values = Array | pd.Categorical
"""A column of numbers, with NaN for a missing one, or of categories, which may be `Texts`."""
MOST_WHOLE_CLASSES = 100


@dataclass(frozen=True)
class Labelled:
    records: Records
    columns: dict[str, Values]
    """Those that could be inputs. Empty if the rows have arrays."""
    y: Array
    """int64 positions in `classes`, or float64 targets."""
    classes: list[str]
    """Empty for regression."""
    sources: pd.Categorical | None
    items: pd.Categorical | None
    notes: list[str]


def label_rows(
    records: Records,
    label: str,
    source: str | None = None,
    item: str | None = None,
    ignore: Iterable[str] = (),
    task: Task = "auto",
) -> Labelled:
    table, notes, item = records.table, list(records.notes), item or records.item
    roles = {"label": label, "source": source, "item": item}
    names = {role: find_column(table, name) for role, name in roles.items() if name is not None}
    if len(set(names.values())) < len(names):
        raise InputError(f"the {' and the '.join(names)} must be different columns")
    unused = {*names.values(), *records.not_inputs, *(find_column(table, name) for name in ignore)}
    sources = as_names(table[names["source"]]) if source else None
    labels, kept = table[names["label"]], np.ones(len(table), bool)
    not_data = is_not_data(table, names.values())
    for fault, rows in (
        ("no label", as_labels(labels).isna()),
        ("no source", None if sources is None else sources.isna()),
        ("an image or array that cannot be read", records.broken),
        ("totals or a repeated header", not_data),
    ):
        if rows is not None:
            kept = _without(rows, fault, kept, table, notes)

    comma = decimal_comma(table)
    items = as_names(table[names["item"]]) if item else None
    count = int(kept.sum()) if items is None else len(items.categories) + int(items.isna().sum())
    columns = {
        name: _typed(table[name][kept], count, comma, notes)
        for name in (table.columns if records.arrays is None and kept.any() else ())
        if name not in unused
    }
    inputs = columns if records.arrays is None else records.where(kept).arrays
    targets, classes = _as_targets(labels[kept], task, comma, inputs, notes), []
    if (gaps := pd.isna(targets)).any():  # signs such as a dash, among measured values
        rows = np.isin(np.arange(len(kept)), np.flatnonzero(kept)[gaps])
        kept = _without(rows, "no label", kept, table, notes)
        targets, columns = targets[~gaps], {name: cells[~gaps] for name, cells in columns.items()}
    if not kept.any():
        raise InputError(f"no row can be used. {' '.join(notes)}")
    if sources is not None:
        is_footer = (table[~kept].notna().sum(axis=1) < 2).to_numpy()
        named = sources[~kept][~not_data[~kept] & ~is_footer]
        if lost := set(named.dropna().unique()) - set(sources[kept].unique()):
            notes.append(f"No row is left of these sources: {', '.join(sorted(lost)[:20])}.")

    records = records.where(kept)
    if isinstance(targets, pd.Categorical):
        classes, targets = targets.categories.tolist(), targets.codes.astype(np.int64)
        check_classes(len(classes))
        if joined := joined_label(classes):
            problem = f"{names['label']} holds several labels in one cell, such as {joined!r}"
            if task != "classification":
                raise InputError(
                    f"{problem}. {ADVICE}. If each combination is a class, set the task (--task) "
                    "to classification"
                )
            notes.append(f"{problem}. Each combination is taken as a class.")
    if targets.min() == targets.max():
        only = repr(classes[0]) if classes else targets[0]
        raise InputError(f"there is only one class: {names['label']} is {only} in every row")

    return Labelled(
        records,
        columns,
        targets,
        classes,
        None if sources is None else sources[kept].remove_unused_categories(),
        None if items is None else items[kept].remove_unused_categories(),
        notes,
    )


def _without(rows: Array, fault: str, kept: Array, table: pd.DataFrame, notes: list[str]) -> Array:
    if count := int(np.sum(kept & rows)):
        first = int((kept & rows).argmax())
        place = table["file"].iloc[first] if "file" in table else f"data row {first + 1}"
        notes.append(f"Left out {count:,} row{'s' * (count > 1)} with {fault}, such as {place}.")
    return np.asarray(kept & ~rows)


def _as_targets(
    cells: Column, task: Task, comma: bool | None, inputs: Features, notes: list[str]
) -> Values:
    if task == "classification" or cells.empty:
        return as_labels(cells)
    numbers = as_numbers(cells, comma)
    distinct = np.unique(numbers.values[~np.isnan(numbers.values)])
    if task == "auto":
        is_whole = not (distinct % 1).any()
        if len(distinct) <= (20 if is_whole else 10) or numbers.unread.mean() >= 0.05:
            return as_labels(cells)
        if is_whole and len(cells) >= 3 * len(distinct):
            counts_up = distinct[0] in (0, 1) and distinct[-1] <= len(distinct)
            is_full = len(distinct) <= MOST_WHOLE_CLASSES or len(cells) > 20 * len(distinct)
            are_codes = (counts_up and is_full) or are_class_codes(numbers.values, inputs)
            taken, other = (
                ("classes", "regression") if are_codes else ("measured", "classification")
            )
            notes.append(
                f"The {len(distinct):,} whole numbers in {cells.name} are taken as {taken}. If "
                f"they are not, set the task (--task) to {other}."
            )
            if are_codes:
                return as_labels(cells)
    for text in cells[numbers.unread].head(1):
        raise InputError(f"regression needs numbers, but {cells.name} holds {text!r}")
    notes += numbers.notes
    return numbers.values


def _typed(cells: Column, items: int, comma: bool | None, notes: list[str]) -> Values:
    if cells.dtype.kind == "b" or isinstance(cells.dtype, pd.CategoricalDtype):
        return _texts_or_categories(cells, items)
    name, numbers = cells.name, as_numbers(cells, comma)
    strays, known = np.count_nonzero(numbers.unread), np.count_nonzero(~np.isnan(numbers.values))
    example = f"text such as {cells[numbers.unread].iloc[0]!r}" if strays else ""
    if strays > 0.1 * known:
        values = _texts_or_categories(cells, items)
        if len(np.unique(numbers.values)) > 20 and not isinstance(values, Texts):
            notes.append(f"{name} is read as categories: {example} stands among its numbers.")
        return values
    if strays:
        notes.append(
            f"In {name}, {example} counts as a missing number ({strays:,} of {len(cells):,} rows)."
        )
    notes += numbers.notes
    return numbers.values


def _texts_or_categories(cells: Column, items: int) -> pd.Categorical:
    texts = as_texts(cells)
    is_free = is_text(texts, min(items, int(np.sum(texts.codes >= 0))))
    return texts if is_free else as_categories(texts)
