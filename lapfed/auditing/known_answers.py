"""Read what a user knows besides the data: gold labels, and their own model's probabilities."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lapfed.data.preprocess.categories import Column, as_labels, as_names
from lapfed.data.preprocess.numbers import as_numbers, decimal_comma
from lapfed.data.readers.read import Layout, read
from lapfed.data.readers.tabular import plain_name, with_names
from lapfed.errors import InputError
from lapfed.utils.arrays import Array

from .audit_data import AuditData
from .wording import listing

NO_ANSWERS = {
    "unsure",
    "notsure",
    "unclear",
    "unknown",
    "dontknow",
    "idk",
    "skip",
    "skipped",
    "tbd",
}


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
            plain = names.set_axis(_plain_ids(pd.Series(names.index)))
            plain = plain[~plain.index.duplicated(keep=False)]
            matched = given.map(names).fillna(_unescaped(given).map(names))
            found = matched.fillna(_plain_ids(given).map(plain)).fillna(-1).to_numpy(int)
            is_named = given.notna().to_numpy()
        if (rows := _column(table, "row")) is not None:
            numbers, firsts = np.unique(self.rows, return_index=True)
            at = pd.Index(numbers).get_indexer(pd.Index(as_numbers(rows, False).values))
            by_row = np.append(firsts, -1)[at]
            return np.where(is_named, found, by_row)
        return None if items is None else found


def with_gold(given: Any, keys: Keys, data: AuditData, notes: list[str]) -> AuditData:
    """With the items' true labels, and any new classes. Empty labels are passed over."""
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
        return data
    if keys.items is None:
        _refuse_stale(table, cells, rows, keys, data)
    if (absent := is_filled & (rows < 0)).sum() == is_filled.sum():
        example = keys.rows[0] if keys.items is None else keys.items[0]
        raise InputError(f"no {key} of the gold labels is in the data, whose first is {example}")
    if absent.any():
        notes.append(
            f"Left out {absent.sum():,} gold label{'s' * int(absent.sum() > 1)} whose {key} is not "
            f"under audit, such as that in row {absent.argmax() + 1} of the gold labels."
        )
    cells, rows = cells[is_filled & ~absent], rows[is_filled & ~absent]
    if data.classes:
        places = np.flatnonzero(is_filled & ~absent) + 1
        if new := _new_classes(cells, places, data.classes):
            notes.append(f"Only the gold labels have the class {listing([repr(n) for n in new])}.")
            data = replace(data, classes=data.classes + new)
        labels = _as_classes(cells, data.classes)
    else:
        labels = as_numbers(cells, decimal_comma(table)).values
        for text in cells[~np.isfinite(labels)].head(1):
            raise InputError(f"gold values must be numbers, not {text!r}")
    gold = data.gold.copy()
    gold[data.items[rows]] = labels
    for row in rows[gold[data.items[rows]] != labels][:1]:
        name = keys.rows[row] if keys.items is None else keys.items[row]
        raise InputError(f"the {key} {name} has two different gold labels")
    return replace(data, gold=gold)


def _refuse_stale(
    table: pd.DataFrame, answers: Column, rows: Array, keys: Keys, data: AuditData
) -> None:
    """review.csv says what each row held. A label may since have been corrected to the answer."""
    sources, given = _column(table, "source"), _column(table, "given")
    if sources is None or given is None:
        return
    named = _plain_ids(pd.Series(np.asarray(as_names(sources), object)))
    moved = named.to_numpy() != _plain_ids(pd.Series(data.names)).to_numpy()[data.sources[rows]]
    relabelled = ~as_labels(answers).isna()
    for cells in (given, answers):
        if data.classes:
            relabelled &= _as_classes(cells, data.classes) != data.y[rows]
        else:
            values = as_numbers(cells, decimal_comma(table)).values
            relabelled &= ~np.isclose(values, data.y[rows], rtol=1e-3)
    is_stale = (moved | relabelled) & (rows >= 0) & named.notna().to_numpy()
    if is_stale.any():
        at = np.flatnonzero(is_stale)[rows[is_stale].argmin()]
        row, y = rows[at], data.y[rows[at]]
        raise InputError(
            f"the gold labels were made for other rows: their source or given differs from the "
            f"data in {is_stale.sum():,} of them. Row {keys.rows[row]} was {given.iloc[at]} from "
            f"{sources.iloc[at]}, and is now {data.classes[y] if data.classes else y} from "
            f"{data.names[data.sources[row]]}. Audit the data that review.csv was made from, with "
            "no row added, removed or moved"
        )


def _new_classes(cells: Column, places: Array, classes: list[str]) -> list[str]:
    """Those that every source missed. A typing slip or a shrug is none."""
    is_new = _as_classes(cells, classes) < 0
    names = pd.Series(np.asarray(as_labels(cells[is_new]), object), places[is_new])
    lower = {name.lower(): name for name in classes}
    for place, name in names.drop_duplicates().items():
        if re.sub(r"[\W_]", "", name.lower()) in NO_ANSWERS | {""}:
            advice = "Leave the label empty where the expert could not tell"
        elif not name[-1].isdigit() and (near := get_close_matches(name.lower(), lower, 1)):
            advice = f"Did you mean {lower[near[0]]!r}? A new class needs a more distinct name"
        elif is_new.all() and names.nunique() > 1:
            advice = f"None is spelled as in the data: {listing(classes, most=20)}"
        else:
            continue
        raise InputError(f"row {place} of the gold labels: unknown gold label {name!r}. {advice}.")
    return list(names.drop_duplicates())


def implausible(outputs: Array, data: AuditData) -> str | None:
    """Why these cannot be a model's out-of-fold outputs for these rows, if that is plain."""
    if data.classes:
        p = np.exp(outputs.astype(float))
        own, shares = p[np.arange(len(p)), data.y], np.bincount(data.y, None, p.shape[1]) / len(p)
        fit = own - p @ shares - p.mean(axis=0)[data.y] + p.mean(axis=0) @ shares
        is_copy = own.min() > 0.999
    else:
        ranks = pd.DataFrame({"given": data.y, "predicted": outputs[:, 0]}).rank()
        fit = (ranks - ranks.mean()).prod(axis=1).to_numpy()
        is_copy = np.allclose(outputs[:, 0], data.as_targets(data.y), atol=1e-4)
    opening = f"Your {'probabilities' if data.classes else 'predictions'} were not used: they"
    if is_copy:
        return f"{opening} repeat every label exactly, so they cannot be out of fold."
    # One source that fits is enough, since all the others may share a mistake.
    error = fit.std() + 1e-9
    fits_one = (data.means(fit) * np.sqrt(data.sizes) > (data.sigmas + 1) * error).any()
    if fits_one or fit.mean() * np.sqrt(len(fit)) > 3 * error:
        return None
    return (
        f"{opening} match the labels no better than chance. Check the order of their rows and "
        "columns."
    )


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


def _plain_ids(texts: Column) -> Column:
    """As a spreadsheet leaves them, which turns 0061 and 61.0 into 61."""
    return _unescaped(texts).replace(r"^(-?)0*(\d+)(\.0+)?$", r"\1\2", regex=True)


def _column(table: pd.DataFrame, *names: str | None) -> "Column | None":
    present = {plain_name(name): name for name in table.columns}
    found = [present[plain_name(n)] for n in names if n and plain_name(n) in present]
    return table[found[0]] if found else None
