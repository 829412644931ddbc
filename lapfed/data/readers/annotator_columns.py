"""Read the votes of a table that has a column for each annotator."""

import re

import numpy as np
import pandas as pd

from lapfed.data.preprocess.categories import MISSING, as_labels, as_names
from lapfed.errors import InputError

from .tabular import find_column, is_not_data


def find(table: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    """A name may be several, separated by commas."""
    listed = [part for name in names for part in ([name] if name in table else name.split(","))]
    columns = [find_column(table, name.strip()) for name in listed if name.strip()]
    if len(set(columns)) < max(len(columns), 2):
        raise InputError(f"annotators must be two or more different columns: {', '.join(columns)}")
    return columns


def votes_in(table: pd.DataFrame, columns: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The source and label of each filled cell, indexed by its row, and notes."""
    rows = table.loc[~is_not_data(table, columns), columns]
    cells = pd.concat({name: rows[name].dropna().astype(object) for name in columns})
    votes = cells.rename_axis(["source", None]).to_frame("label").reset_index("source")
    labels = as_labels(votes["label"])
    is_vote = ~(labels.isna() | labels.isin([] if "+" in labels.categories else MISSING))
    votes, notes = votes[is_vote].sort_index(kind="stable").infer_objects(), []
    if votes.empty:
        raise InputError(f"there is no label in {', '.join(columns)}")
    if unlabelled := len(table) - votes.index.nunique():
        notes.append(f"Left out {unlabelled:,} of {len(table):,} rows, which nobody labelled.")
    if idle := sorted(set(columns) - set(votes["source"].unique())):
        notes.append(f"These annotators gave no label: {', '.join(idle[:20])}.")
    if {"-1", "0", "1"} <= {name.removesuffix(".0") for name in labels.categories}:
        notes.append("-1 is taken as a label. If it means no vote, leave those cells empty.")
    return votes, notes


def item_column(table: pd.DataFrame, given: str | None) -> str | None:
    """By default, the first that is called item or id, or ends so, and that names each row."""
    if given:
        name = find_column(table, given)
        for row in table.index[as_names(table[name]).isna()][:1]:
            raise InputError(f"data row {row + 1} has labels, but its {name} is empty")
        return name
    for name in table.columns:
        if re.search(r"(?i)(^|[\W_])(item|id)$", name):
            codes = as_names(table[name]).codes
            if codes.min() >= 0 and np.bincount(codes).max() == 1:
                return name
    return None
