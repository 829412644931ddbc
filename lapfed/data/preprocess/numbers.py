"""Read numbers as people write them: with either decimal mark, thousands, signs and units."""

from dataclasses import dataclass, field
from numbers import Number

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lapfed.utils.arrays import Array
from lapfed.utils.subsample import evenly

from .categories import MISSING, Column

_CELL = (
    r"^(?P<limit>[<>≤≥~≈]=?)? ?(?P<sign>[-+(]?) ?(?P<money>[$¢-¥₠-₿]?) ?(?P<minus>-?)"
    r"(?P<digits>(?:[.,]?\d|\d[ '’]\d)(?:[\d.,]|[ '’]\d)*(?:[eE][-+]?\d+)?)"
    r" ?(?P<unit>(?:[[:alpha:]$%]|[^[:ascii:]])(?:[[:alpha:]/%.]|[^[:ascii:]])*[23]?)?\)?$"
)
_POINT = r"^((\d+|[1-9]\d{0,2}([, '’]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+)([eE].*)?$"
_COMMA = r"^((\d+|[1-9]\d{0,2}([. '’]\d{3})+)(,\d+)?|,\d+)([eE].*)?$"
CELLS_SAMPLED = 500


@dataclass(frozen=True)
class Numbers:
    values: Array
    """NaN for a missing one."""
    unread: Array
    """Which cells hold text that is not a number."""
    notes: list[str] = field(default_factory=list)


def as_numbers(column: Column, comma: bool | None) -> Numbers:
    """`comma` says whether 1,234 has a decimal comma, unless the column itself shows that."""
    if column.dtype.kind in "biuf":
        values = _finite(column.to_numpy(np.float64, na_value=np.nan))
        return Numbers(values, np.zeros(len(column), bool))
    text = _text(column)
    shown = _shows_comma(text[evenly(len(text), CELLS_SAMPLED)])
    plain = _plain(text, bool(shown)) if shown is not None or not comma else None
    unread = np.zeros(len(column), bool)
    numbers = _parse(text, column, comma) if plain is None else Numbers(_finite(plain), unread)
    if (stored := _is_stored_number(column)).any():
        numbers.values[stored] = _finite(column[stored].to_numpy(np.float64))
        numbers.unread[stored] = False
    return numbers


def decimal_comma(table: pd.DataFrame) -> bool | None:
    """Whether most columns of numbers have a decimal comma. None if no cell shows it."""
    some = table.iloc[evenly(len(table), CELLS_SAMPLED)]
    votes = [_shows_comma(_text(c)) for _, c in some.items() if c.dtype.kind not in "biufmM"]
    lead = votes.count(True) - votes.count(False)
    return lead > 0 if lead else None


def _parse(text: pa.Array, column: Column, comma: bool | None) -> Numbers:
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(text.fill_null("")))
    is_filled = ~np.asarray(pc.is_in(cells, pa.array(MISSING)))
    if not _has(text.unique(), r"\pN").any():  # a column of words
        return Numbers(np.full(len(text), np.nan), is_filled)
    parts = _parts(text)
    by_point, by_comma = _readings(parts["digits"])
    shown, notes = _vote(by_point, by_comma), []
    comma = comma if shown is None else shown
    if comma is None:
        differ = np.flatnonzero(np.abs(by_point - by_comma) > 0)
        has_comma = _has(parts["digits"], ",")[differ].any()
        # Spreadsheets separate cells by semicolons where the comma is the decimal mark.
        comma = bool(has_comma) and column.attrs.get("separator") == ";"
        for row in differ[:1] if has_comma else ():
            notes.append(
                f"In {column.name}, {text[row].as_py()!r} is read as "
                f"{(by_comma if comma else by_point)[row]:g}; no cell shows the decimal mark."
            )
    first, second = (by_comma, by_point) if comma else (by_point, by_comma)
    values = np.where(np.isnan(first), second, first)
    values[_has(parts["sign"], "[-(]") | _has(parts["minus"], "-")] *= -1

    # A number in another unit than the column's is no number on its scale.
    units = pc.utf8_lower(pc.binary_join_element_wise(parts["money"], parts["unit"], ""))
    units = units.to_pandas().where(~np.isnan(values))
    counts = units.value_counts()
    named = counts.drop("", errors="ignore")
    for unit in named.index[:1]:
        is_sign = len(unit) == 1 and not unit.isalpha() and unit != "%"
        is_usual = is_sign or named.iloc[0] >= counts.get("", 0)
        values[~units.isin(["", unit] if is_usual else [""]).to_numpy()] = np.nan
        if is_usual and any(letter.isalpha() for letter in unit):
            notes.append(f"In {column.name}, numbers are read without their unit, {unit}.")
    if (limits := _has(parts["limit"], ".") & ~np.isnan(values)).any():
        row = int(limits.argmax())
        notes.append(
            f"In {column.name}, a value such as {text[row].as_py()!r} is read as {values[row]:g} "
            f"({limits.sum():,} of {len(text):,} rows)."
        )
    return Numbers(_finite(values), np.isnan(values) & is_filled, notes)


def _plain(text: pa.Array, comma: bool) -> Array | None:
    """The quick way, if every cell is a bare number."""
    if comma:
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    try:
        _floats(text[:CELLS_SAMPLED])  # Arrow is slow to fail on a long column of words
        return _floats(text)
    except pa.ArrowInvalid:
        return None


def _shows_comma(text: pa.Array) -> bool | None:
    if not _has(text, "[.,]").any():
        return None
    for comma in (False, True):
        if _plain(text, comma) is not None and _has(text, r"[.,](\d\d?|\d{4,})$").any():
            return comma
    return _vote(*_readings(_parts(text)["digits"]), len(text.drop_null()))


def _vote(by_point: Array, by_comma: Array, filled: int = 0) -> bool | None:
    """Whether the comma is the decimal mark, by the cells that can be read only one way."""
    point, comma = ~np.isnan(by_point), ~np.isnan(by_comma)
    if np.sum(point | comma) < filled / 2:
        return None
    if (lead := int(comma.sum()) - int(point.sum())) != 0:
        return bool(lead > 0)
    # Beside plain hundreds, as in 750 and 1.250, a mark separates thousands.
    hundreds = np.unique(by_point[(by_point == by_comma) & (by_point >= 100) & (by_point < 1000)])
    lead = int(np.sum(by_comma > by_point)) - int(np.sum(by_point > by_comma))
    return bool(lead > 0) if lead and len(hundreds) >= 3 else None


def _parts(text: pa.Array) -> dict[str, pa.Array]:
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring_regex(text, r"(\d)([⁰¹²³⁴-⁹¼-¾])", r"\1^\2")  # 10² is not 102
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–]", "-")
    found = pc.extract_regex(pc.utf8_trim_whitespace(text), _CELL)
    return {part.name: pc.struct_field(found, part.name) for part in found.type}


def _readings(digits: pa.Array) -> tuple[Array, Array]:
    """With a decimal point, and with a decimal comma. NaN where that is impossible."""
    point, comma = (
        pc.replace_substring_regex(
            pc.if_else(pc.match_substring_regex(digits, form), digits, None), f"[{group} '’]", ""
        )
        for form, group in ((_POINT, ","), (_COMMA, "."))
    )
    return _floats(point), _floats(pc.replace_substring(comma, ",", "."))


def _text(column: Column) -> pa.Array:
    """Cells that are stored as numbers, as in a workbook or JSON, are left out."""
    if not isinstance(column.dtype, pd.StringDtype) and column.dtype != pd.ArrowDtype(pa.string()):
        column = column.astype(str).where(column.notna() & ~_is_stored_number(column))
    text = pa.array(column, from_pandas=True).cast(pa.string())
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _is_stored_number(column: Column) -> Array:
    if column.dtype != object:
        return np.zeros(len(column), bool)
    return np.array([isinstance(c, Number) and not isinstance(c, bool) for c in column], bool)


def _has(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def _floats(text: pa.Array) -> Array:
    return np.asarray(text.cast(pa.float64()))


def _finite(numbers: Array) -> Array:
    return np.where(np.isfinite(numbers), numbers, np.nan)
