"""Read a table whose columns are known beforehand, such as one of published results."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lapfed.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def read_table(path: Path, numbers: Sequence[str], texts: Sequence[str] = ()) -> "pd.DataFrame":
    """These columns, in any letter case and with any separator. An empty number is NaN."""
    import pandas as pd

    from lapfed.data.preprocess.numbers import as_numbers, decimal_comma

    from .tabular import find_column, read_cells

    cells = read_cells(path)
    try:
        found = {name: cells[find_column(cells, name)] for name in (*texts, *numbers)}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    table = pd.DataFrame({name: found[name].fillna("").astype(str).str.strip() for name in texts})
    for name in numbers:
        parsed = as_numbers(found[name], decimal_comma(cells))
        for row in np.flatnonzero(parsed.unread):
            text = found[name][row]
            raise InputError(f"{path}: {name} is {text!r}, not a number, in data row {row + 1}")
        table[name] = parsed.values
    return table
