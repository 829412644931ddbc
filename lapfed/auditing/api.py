"""`audit` and `predict`, from a user's data to what is shown and stored.

Torch is imported only once a network is needed, so an audit of votes alone starts at once.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
import pandas as pd

from lapfed.data.preprocess.categories import as_names
from lapfed.data.preprocess.encoding import BACKBONE_SIDE
from lapfed.data.preprocess.leakage import screen
from lapfed.data.preprocess.roles import Labelled, Task, label_rows
from lapfed.data.readers.read import Layout, read
from lapfed.data.readers.tabular import find_column
from lapfed.errors import InputError, unknown
from lapfed.utils.arrays import Array
from lapfed.utils.devices import choose_device
from lapfed.utils.limits import MAX_AUDITED_SOURCES, check_memory

from . import pipeline, save
from .audit_data import AuditData
from .hints import hints
from .known_answers import Keys, implausible, read_probabilities, with_gold
from .learners.choose import MODELS, prepare
from .learners.folds import joined
from .predictor import Predictor
from .result import Audit
from .summary import summarise
from .times import read_times

FEWEST_ROWS, FEWEST_GROUPS = 20, 10


def audit(
    data: Any,
    source: str = "source",
    label: str = "label",
    *,
    item: str | None = None,
    annotators: Iterable[str] = (),
    group: str | None = None,
    time: str | None = None,
    gold: Any = None,
    probabilities: Any = None,
    ignore: Iterable[str] = (),
    keep: Iterable[str] = (),
    trusted: Iterable[object] = (),
    sheet: str | None = None,
    task: str = "auto",
    model: str = "auto",
    device: str = "auto",
    out: str | Path | None = None,
) -> Audit:
    """Find which sources of some labelled data are bad, each item's best label, and a model.

    `data` is a file, an image folder, a DataFrame, a dict of arrays or a torch Dataset. Of its
    columns, `item` names the thing that several sources labelled, `group` rows that belong
    together, such as a patient's, and `time` when each label was given. If each source has a
    column of its own, `annotators` names those in place of `source` and `label`.

    `gold` is a file or DataFrame of true labels, with the columns `item` (or `row`) and `label`.
    `probabilities` are the out-of-fold outputs of your own model, which then replaces lapfed's.
    `trusted` sources are known to be right. `keep` names columns to learn from although they
    look like an id or a leak. `sheet` names a sheet of a workbook.
    """
    for what, choice, choices in (("task", task, get_args(Task)), ("model", model, MODELS)):
        if choice not in choices:
            raise unknown(what, choice, choices)
    if device != "auto":
        choose_device(device)
    folder = None if out is None else Path(out).expanduser().resolve()
    if folder:
        save.check_folder(folder, [data, probabilities], gold)
    side = BACKBONE_SIDE if model == "pretrained" else Layout.side
    ignored = (*_several(ignore), *filter(None, [group, time]))
    layout = Layout((label, source), side, sheet=sheet, ignore=ignored, item=item)
    records = read(data, replace(layout, annotators=tuple(_several(annotators))))
    item = item or records.item
    labelled = label_rows(records, label, source, item, ignored, cast(Task, task))
    table, notes = labelled.records.table, list(labelled.notes)
    audited = _audit_data(labelled, source, _several(trusted))
    if group:
        groups = joined(audited.items, _codes(as_names(table[find_column(table, group)])))
        if groups.max() + 1 < FEWEST_GROUPS:
            raise InputError(f"{group} makes {groups.max() + 1} groups; folds need {FEWEST_GROUPS}")
        audited = replace(audited, groups=groups)
    if time:
        audited = replace(audited, times=read_times(table[find_column(table, time)]))
    total = len(records) if records.origins is None else None
    keys = Keys(labelled.records.row_numbers, total, labelled.items, item, label)
    remarks = hints(labelled, audited)
    outputs = None if probabilities is None else read_probabilities(probabilities, keys, audited)
    if outputs is not None and (fault := implausible(outputs, audited)):
        outputs, remarks = None, [fault, *remarks]
    if gold is not None:
        audited = with_gold(gold, keys, audited, notes)
    if outputs is not None and audited.classes:  # gold may have added some
        added = len(audited.classes) - outputs.shape[1]
        outputs = np.pad(outputs, ((0, 0), (0, added)), constant_values=outputs.min())
    screened = screen(labelled, _several(keep))

    with save.locked(folder) if folder else nullcontext():
        prepared = prepare(labelled, audited, screened, outputs, model, device, remarks)
        found = pipeline.run(prepared.data, prepared.evidence)
        ids = [find_column(table, item)] if item else screened.ids[:1]
        outcome = summarise(labelled, prepared, found, ids, notes + remarks + screened.notes)
        title = Path(data).resolve().name if isinstance(data, str | Path) else "your data"
        outcome = replace(outcome, title=title, folder=folder)
        if folder:
            outcome.notes.extend(save.unused_answers(outcome, folder))
            save.save(outcome, folder)
    return outcome


def predict(
    folder: str | Path, data: Any, out: str | Path | None = None, *, sheet: str | None = None
) -> pd.DataFrame:
    """What an audit's model makes of each row of `data`, in order. `out` is a CSV file to write."""
    predictor = Predictor.load(Path(folder).expanduser())
    if out is not None:
        save.check_predictions(Path(out).expanduser(), data)
    table = predictor.predict(data, sheet)
    if out is not None:
        save.save_predictions(Path(out).expanduser(), table)
    return table


def _several(names: object) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [str(names).strip()]
    return [str(name).strip() for name in names]


def _codes(names: pd.Categorical) -> Array:
    """From 0. A row with no name has a code of its own."""
    codes = np.where(names.isna(), len(names) + np.arange(len(names)), names.codes)
    return np.asarray(np.unique(codes, return_inverse=True)[1])


def _audit_data(labelled: Labelled, column: str, trusted: list[str]) -> AuditData:
    assert labelled.sources is not None
    names, rows = labelled.sources.categories.tolist(), len(labelled.y)
    classes = len(labelled.classes) or 1
    if len(names) < 2:
        raise InputError(f"there is only one source: {column} is {names[0]!r} in every row")
    if len(names) > MAX_AUDITED_SOURCES:
        raise InputError(
            f"{column} names {len(names):,} sources; the limit is {MAX_AUDITED_SOURCES:,}"
        )
    if len(names) > max(rows / 2, FEWEST_ROWS):
        raise InputError(f"{column} names {len(names):,} sources for only {rows:,} rows")
    if rows < FEWEST_ROWS:
        raise InputError(f"an audit needs {FEWEST_ROWS} rows, and there are {rows}")
    if classes > rows / 2:
        raise InputError(f"{rows:,} rows have {classes:,} different labels: too few of each")
    for name in set(trusted) - set(names):
        raise unknown("source", name, names)
    needed = 50 * classes * (rows + len(names) * classes)
    check_memory(needed, f"{classes:,} classes at {len(names):,} sources")
    items = np.arange(rows) if labelled.items is None else _codes(labelled.items)
    if (count := items.max() + 1) < 2:
        raise InputError("there is only one item")
    data = AuditData(
        labelled.y,
        labelled.classes,
        labelled.sources.codes.astype(np.int64),
        names,
        np.isin(names, trusted),
        items,
        gold=np.full(count, np.nan),
        groups=items,
        sketches=np.zeros((rows, 0), np.float32),
    )
    if data.is_shared.sum() > 5 * len(names) * count:
        raise InputError(
            f"the item column has only {count:,} values for {rows:,} rows; it should name the "
            "very thing that each row labels"
        )
    return data.scaled()
