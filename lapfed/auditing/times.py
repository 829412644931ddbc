"""Read a column of dates, or of numbers that give the rows' order."""

import warnings

import pandas as pd

from lapfed.data.preprocess.categories import MISSING, Column, as_names
from lapfed.errors import InputError

DAY_AND_MONTH = r"(?<![\d./:-])(\d{1,2})[./-](\d{1,2})[./-](?:\d{4}|\d\d)(?!\d)"


def read_times(cells: Column) -> "pd.Index[pd.Timestamp] | pd.Index[float]":
    """Missing where a cell is empty. Times with a zone are given in UTC."""
    names = as_names(cells)
    texts = pd.Series(names.categories, dtype=str)
    texts = texts.mask(texts.str.lower().isin(MISSING))
    times = pd.to_numeric(texts, errors="coerce")
    if times.isna().sum() > texts.isna().sum():
        times = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
        rest = texts[times.isna() & texts.notna()]
        day_first = _is_day_first(rest, str(cells.name))
        with warnings.catch_warnings(action="ignore"):
            spelled = pd.to_datetime(
                rest, format="mixed", dayfirst=day_first, errors="coerce", utc=True
            )
        # Without a year, a date would be put in the year 1 or in this one.
        for text in rest[spelled.isna() | (spelled.dt.year < 1000)].head(1):
            raise InputError(f"{cells.name} should hold dates or numbers, but holds {text!r}")
        times = times.fillna(spelled.dt.as_unit("us")).dt.tz_localize(None)
    if times.nunique() < 2:
        raise InputError(f"{cells.name} holds fewer than two different times")
    by_row: pd.Index[pd.Timestamp] | pd.Index[float] = pd.Index(times.reindex(names.codes))
    return by_row


def _is_day_first(texts: "pd.Series[str]", column: str) -> bool:
    parts = texts.str.extract(DAY_AND_MONTH).dropna().astype(int)
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first == month_first and (parts[0] != parts[1]).any():
        example = texts.loc[parts.index[parts[0] != parts[1]]].iloc[0]
        fault = "put the day first in some rows and the month in others"
        raise InputError(
            f"the dates in {column} are ambiguous: they "
            f"{fault if day_first else 'could have the day or the month first'}, such as "
            f"{example!r}. Write them as year-month-day"
        )
    return bool(day_first)
