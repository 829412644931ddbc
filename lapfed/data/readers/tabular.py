"""Read the cells of a text file or a workbook, and find their header."""

import csv
import gzip
import io
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path

import charset_normalizer
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lapfed.data.preprocess.categories import as_names
from lapfed.errors import InputError, unknown
from lapfed.utils.arrays import Array
from lapfed.utils.limits import check_memory

from . import reading

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".jsonl", ".ndjson", ".json")
SEPARATORS = ",\t;|"
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "cp932", "cp949", "gb18030"]
"""One for each script: a table has too few words to tell one Latin code page from another."""
LINES_SEARCHED, LINES_SAMPLED = 30, 200


def read_cells(path: Path, sheet: str | None = None, empty_rows: bool = False) -> pd.DataFrame:
    """The table in a file. A text file's cells stay text, and its separator is in `attrs`."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with reading(path):
        if suffix in SPREADSHEETS:
            cells = _read_sheet(path, sheet)
        else:
            cells = (_parse_json if suffix in JSON else _parse_text)(_read_lines(path))
    rows = cells if suffix in JSON else _below_header(cells, path)
    filled = rows.notna().any(axis=1)
    if not filled.any():
        raise InputError(f"{path} holds no rows")
    table = with_names(rows if empty_rows else rows[filled]).infer_objects()
    table.attrs = cells.attrs
    return table


def _below_header(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    filled = cells.notna()
    cells = cells.loc[filled.any(axis=1).cummax(), filled.any(axis=0)]
    if cells.empty:
        return cells
    # Titles and notes fill fewer cells than the header does.
    widths = cells.head(LINES_SEARCHED).notna().sum(axis=1).to_numpy()
    header = int((widths >= max(widths.max() * 0.7, min(widths.max(), 2))).argmax())
    names = ["" if pd.isna(name) else name for name in cells.iloc[header]]
    rows = cells.iloc[header + 1 :].set_axis(names, axis=1)
    if names[-1] == "" and len(rows) and 0 < (beyond := rows.iloc[:, -1].notna()).mean() < 0.5:
        raise InputError(f"{path}: data row {beyond.argmax() + 1} has more cells than the header")
    return rows


def _read_lines(path: Path) -> list[str]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        content = bytearray()
        while part := file.read(2**26):
            content += part
            check_memory(5 * len(content), str(path))
    # Names and codes look like a mess in any encoding, so none is ruled out for that. Bytes are
    # hardly ever valid UTF-8 by chance.
    found = charset_normalizer.from_bytes(
        content, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    if (text := min(found, key=lambda match: match.encoding != "utf_8", default=None)) is None:
        raise InputError("it is not text in a known encoding. Save it as UTF-8")
    if not text.encoding.startswith(("utf", "ascii")):
        warnings.warn(
            f"{path.name} is read as {text.encoding}. If names look wrong, save it as UTF-8.",
            stacklevel=1,
        )
    plain = str(text).lstrip("\ufeff").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
    return plain.removesuffix("\n").split("\n")


def _parse_json(lines: list[str]) -> pd.DataFrame:
    """An object on each line, or one array of objects."""
    if next(filter(str.strip, lines), "").lstrip().startswith("["):
        rows = json.loads("\n".join(lines))
    else:
        rows = []
        for number, line in enumerate(lines, 1):
            try:
                rows += [json.loads(line)] if line.strip() else []
            except json.JSONDecodeError as error:
                raise InputError(
                    f"line {number} is not JSON ({error.msg}): {line[:60]!r}"
                ) from None
    if not all(isinstance(row, dict) for row in rows):
        raise InputError("each row must be a JSON object")
    return pd.DataFrame(rows, dtype=object)


def _parse_text(lines: list[str]) -> pd.DataFrame:
    sample = [line[:100_000] for line in lines[:LINES_SAMPLED]]
    widths = {
        s: [len(next(csv.reader([line], delimiter=s))) for line in sample] for s in SEPARATORS
    }
    separator = max(SEPARATORS, key=lambda s: _commonest(widths[s]))
    width = _commonest(widths[separator])[1]
    most = max(*widths[separator], lines[0].count(separator) + 1)
    blank = "" if width > 1 else '""'  # only in a table of one column is a blank line a row
    lines = [line if line.strip(" ") else blank for line in lines]
    content = "\n".join([*_with_stray_quotes_escaped(lines, separator, width), ""])
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("SET enable_progress_bar = false")
        table = connection.read_csv(
            io.BytesIO(content.encode()),
            auto_detect=False,
            header=False,
            columns={f"c{at}": "VARCHAR" for at in range(most + 1)},
            sep=separator,
            quotechar='"',
            escapechar='"',
            null_padding=True,
            parallel=False,
        ).to_arrow_table()
    whole_rows = sum(line.count(separator) >= width - 1 for line in lines) if '"' in content else 0
    if (merged := whole_rows - len(table)) > 0:
        warnings.warn(
            f"Quotes join lines that look like rows of their own ({merged:,} or more). If no cell "
            "is meant to span lines, a quote is stray.",
            stacklevel=1,
        )
    cells: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype)
    cells.attrs["separator"] = separator
    return cells


def _commonest(widths: list[int]) -> tuple[int, int]:
    """How many lines have the commonest number of cells above one, and that number."""
    counts = Counter(width for width in widths if width > 1)
    return max(((count, width) for width, count in counts.items()), default=(0, 1))


def _with_stray_quotes_escaped(lines: list[str], separator: str, width: int) -> list[str]:
    """A quote that a line leaves open is mere text if that line and the next are whole rows."""
    mark = re.escape(separator)
    cell = f'(?: *"(?:[^"]|"")*" *|[^"{mark}][^{mark}]*|)'
    quoted = pa.array([line for line in lines if '"' in line], pa.large_string())
    is_closed = pc.match_substring_regex(quoted, f"^{cell}(?:{mark}{cell})*$")
    if not (left_open := set(quoted.filter(pc.invert(is_closed)).to_pylist())):
        return lines
    for line, following in pairwise([*filter(None, lines), separator * width]):
        if line in left_open and not line.count(separator) == width - 1 <= following.count(
            separator
        ):
            return lines
    escapes = str.maketrans({'"': '""', separator: f'"{separator}"'})
    return [f'"{line.translate(escapes)}"' if line in left_open else line for line in lines]


def _read_sheet(path: Path, sheet: str | None) -> pd.DataFrame:
    """The sheet of that name, or else the first that holds a table, and not only notes."""
    with pd.ExcelFile(path, engine="calamine") as book:
        names = [str(name) for name in book.sheet_names]
        wanted = [name for name in names if sheet is None or name.casefold() == sheet.casefold()]
        if not wanted:
            raise unknown("sheet", sheet, names)
        for name in [*wanted, wanted[0]]:  # if none does, a single column is the table
            cells = pd.read_excel(
                book, name, header=None, dtype=object, keep_default_na=False, na_values=[""]
            )
            if (cells.notna().sum(axis=1) > 1).sum() > 1:
                break
    if len(wanted) > 1:
        others = ", ".join(other for other in names if other != name)
        warnings.warn(
            f"Of {path.name}, only the sheet {name} is read. `sheet` chooses another: {others}.",
            stacklevel=1,
        )
    return cells


def is_not_data(table: pd.DataFrame, roles: Iterable[str]) -> Array:
    """Headers that joining files left among the rows, and a last row of totals."""
    found = np.ones(len(table), bool)
    for name in (*roles, *table.columns[:2]):
        if found.any():
            found[found] = as_names(table[name][found]) == name
    for name, first in table.iloc[-1].dropna().head(1).items():
        if str(first).lower().strip(" :") in ("total", "totals", "grand total", "sum"):
            found[-1] = np.sum(as_names(table[str(name)]) == str(first).strip()) == 1
    return found


def with_names(table: pd.DataFrame) -> pd.DataFrame:
    """With rows counted from 0, and a name of its own for each column."""
    names = [str(name).strip() or f"column {at + 1}" for at, name in enumerate(table.columns)]
    for name in pd.Index(names)[pd.Index(names).duplicated()]:
        raise InputError(f"two columns are called {name!r}")
    return table.set_axis(names, axis=1).reset_index(drop=True)


def find_column(table: pd.DataFrame, name: str) -> str:
    """The column of that name, in any letter case."""
    if name in table:
        return name
    alike = [column for column in table.columns if plain_name(column) == plain_name(name)]
    if len(alike) == 1:
        return alike[0]
    present = ", ".join([n for n in table.columns if not re.search(r"\[[1-9]\d*\]$", n)][:200])
    hint = "".join(f" Did you mean {n!r}?" for n in get_close_matches(name, list(table.columns), 1))
    raise InputError(f"unknown column {name!r}.{hint} The columns are: {present}")


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name).casefold())
