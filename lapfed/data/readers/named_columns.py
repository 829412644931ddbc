"""Read the small CSV files that an experiment can name."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lapfed.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def read_table(path: Path, numbers: Sequence[str], texts: Iterable[str] = ()) -> "pd.DataFrame":
    """These columns, in any letter case and with any separator. An empty number is NaN."""
    import pandas as pd

    from .tabular import find_column, read_cells

    cells = read_cells(path)
    try:
        found = {name: cells[find_column(cells, name)] for name in (*texts, *numbers)}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    table = pd.DataFrame(found).fillna("").astype(str).map(str.strip)
    table.index = pd.RangeIndex(1, len(table) + 1)
    for column in numbers:
        values = pd.to_numeric(table[column], errors="coerce")
        for row, text in table.loc[(table[column] != "") & ~np.isfinite(values), column].items():
            raise InputError(f"{path}: {column} is {text!r}, not a number, in data row {row}")
        table[column] = values
    return table
