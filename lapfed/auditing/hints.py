"""Notice data that was probably meant to be audited in another way."""

import numpy as np
import pandas as pd

from lapfed.data.preprocess.leakage import commonest
from lapfed.data.preprocess.roles import Labelled

from .audit_data import AuditData
from .wording import listing

FEWEST_STEPS, FEWEST_DISSENTS, NEXT_STEP = 4, 20, 0.75
"""Labels are a scale if they have this many steps, and this share of dissents is one step off."""


def hints(labelled: Labelled, data: AuditData) -> list[str]:
    if labelled.items is None:
        return _forgotten_item(labelled.records.table, data)
    if not data.is_shared.any():
        return ["No item was labelled by two sources, so their labels cannot be compared."]
    return _repeats(data) + _scale(data)


def _forgotten_item(table: pd.DataFrame, data: AuditData) -> list[str]:
    """A column whose values repeat across the sources, and never within one."""
    largest = data.rows_of[data.sizes.argmax()]
    for name, cells in table.items():
        if cells.dtype.kind in "fM" or not cells.iloc[largest[:200]].is_unique:
            continue
        codes, values = pd.factorize(cells)
        is_once = pd.Index(codes * len(data.names) + data.sources).is_unique
        if is_once and len(values) <= len(codes) / 2:
            return [
                f"Each value of {name} occurs at several sources, once at each. If it names the "
                f"thing that they labelled, pass --item {name}."
            ]
    return []


def _repeats(data: AuditData) -> list[str]:
    is_repeat = pd.DataFrame({"i": data.items, "s": data.sources, "y": data.y}).duplicated()
    if not (often := data.means(is_repeat.to_numpy()) > 0.25).any():
        return []
    return [
        f"{is_repeat.sum():,} rows repeat an earlier row's item, source and label, as if "
        f"{listing(data.named(often))} had been exported twice. A repeat is no further vote, but "
        "it counts among the rows and the suspects."
    ]


def _scale(data: AuditData) -> list[str]:
    values = pd.to_numeric(pd.Series(data.classes), errors="coerce")
    if len(values) < FEWEST_STEPS or values.isna().any():
        return []
    steps = values.rank().to_numpy()
    gaps = np.abs(steps[data.y] - steps[commonest(data.items, data.y)[data.items]])
    if (gaps > 0).sum() < FEWEST_DISSENTS or np.mean(gaps[gaps > 0] == 1) < NEXT_STEP:
        return []
    return [
        "The labels look like ratings, since sources mostly differ by one step. As classes, every "
        "such difference counts as wrong. To allow for it, pass --task regression."
    ]
