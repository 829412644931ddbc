"""`audit` and `predict`, from a user's data to what is shown and stored."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
import pandas as pd

from lapfed.auditing.error_rates.dawid_skene import shared_rows
from lapfed.auditing.inputs.ablation import ColumnAblation
from lapfed.auditing.inputs.column_shift import summaries
from lapfed.data.preprocess.embedding import embedding_on
from lapfed.data.preprocess.encoding import BACKBONE_SIDE, Encoding
from lapfed.data.preprocess.leakage import screen
from lapfed.data.preprocess.roles import Labelled, Task, label_rows
from lapfed.data.readers.read import Layout, read
from lapfed.data.readers.tabular import find_column
from lapfed.errors import InputError, unknown
from lapfed.interfaces.model import Model
from lapfed.training.hardware import Hardware
from lapfed.training.kernels import tuned
from lapfed.training.models import Conv, Mlp
from lapfed.training.settings import Resources
from lapfed.utils.arrays import Array
from lapfed.utils.limits import MAX_AUDITED_SOURCES, check_memory

from . import save, tables
from .audit_data import AuditData, input_sketch
from .cross_validation import CrossValidator, make_folds
from .pipeline import AuditPipeline
from .predictor import Predictor
from .result import Audit, assumption, label_notes

MODELS = "auto", "mlp", "conv", "pretrained"
FEWEST_ROWS = 20
SMALLEST_FOR_CONV = 18


def audit(
    data: Any,
    source: str = "source",
    label: str = "label",
    *,
    item: str | None = None,
    ignore: Iterable[str] = (),
    keep: Iterable[str] = (),
    trusted: Iterable[object] = (),
    sheet: str | None = None,
    task: str = "auto",
    model: str = "auto",
    device: str = "auto",
    out: str | Path | None = None,
) -> Audit:
    """Find which sources of some labelled data are bad, and train the best model that it allows.

    `data` is a file, an image folder, a DataFrame, a dict of arrays or a torch Dataset. `item`
    names the thing that several sources labelled. `trusted` sources are known to be right.
    `keep` names columns to learn from although they look like an id or a leak. `sheet` names
    a sheet of a workbook.
    """
    for what, choice, choices in (("task", task, get_args(Task)), ("model", model, MODELS)):
        if choice not in choices:
            raise unknown(what, choice, choices)
    hardware = Hardware.find(Resources(), device, None, cluster=False)
    folder = None if out is None else Path(out).expanduser().resolve()
    if folder:
        save.check_folder(folder, data)
    side = BACKBONE_SIDE if model == "pretrained" else Layout.side
    ignored = tuple(_several(ignore))
    records = read(data, Layout((label, source), side, sheet=sheet, ignore=ignored))
    labelled = label_rows(records, label, source, item, ignored, cast(Task, task))
    kept = [find_column(records.table, name) for name in _several(keep)]
    case = _case_of(labelled, source, _several(trusted))
    with save.locked(folder) if folder else nullcontext():
        outcome = _audit(labelled, case, kept, item, model, hardware)
        title = Path(data).resolve().name if isinstance(data, str | Path) else "your data"
        outcome = replace(outcome, title=title, folder=folder)
        if folder:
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


def _case_of(data: Labelled, column: str, trusted: list[str]) -> AuditData:
    assert data.sources is not None
    names, classes = data.sources.categories.tolist(), len(data.classes) or 1
    if len(names) < 2:
        raise InputError(f"there is only one source: {column} is {names[0]!r} in every row")
    if len(names) > MAX_AUDITED_SOURCES:
        raise InputError(
            f"{column} names {len(names):,} sources; the limit is {MAX_AUDITED_SOURCES:,}"
        )
    if len(names) > max(len(data.y) / 2, FEWEST_ROWS):
        raise InputError(f"{column} names {len(names):,} sources for only {len(data.y):,} rows")
    if len(data.y) < FEWEST_ROWS:
        raise InputError(f"an audit needs {FEWEST_ROWS} rows, and there are {len(data.y)}")
    if classes > len(data.y) / 2:
        raise InputError(f"{len(data.y):,} rows have {classes:,} different labels: too few of each")
    for name in set(trusted) - set(names):
        raise unknown("source", name, names)
    needed = 50 * classes * (len(data.y) + len(names) * classes)
    check_memory(needed, f"{classes:,} classes at {len(names):,} sources")
    items = None
    if data.items is not None:  # a row with no item is an item of its own
        alone = data.items.isna()
        codes = np.where(alone, -1 - np.arange(len(alone)), data.items.codes)
        if (items := np.unique(codes, return_inverse=True)[1]).max() < 1:
            raise InputError("there is only one item")
    sources = data.sources.codes.astype(np.int64)
    is_trusted = np.isin(names, trusted)
    case = AuditData(data.y, data.classes, sources, is_trusted, np.empty(0), items, names)
    if items is not None and shared_rows(case).sum() > 5 * len(names) * (items.max() + 1):
        raise InputError(
            f"the item column has only {items.max() + 1:,} values for {len(items):,} rows; it "
            "should name the very thing that each row labels"
        )
    return case


def _audit(
    data: Labelled,
    case: AuditData,
    keep: list[str],
    item: str | None,
    model: str,
    hardware: Hardware,
) -> Audit:
    arrays, screened = data.records.arrays, screen(data, keep)
    columns = {name: data.columns[name] for name in screened.usable}
    if arrays is not None:
        encoding = Encoding.of_arrays(arrays, model == "pretrained", data.records.column)
    elif model in ("conv", "pretrained"):
        raise InputError(f"the model {model} needs images, and this data is a table")
    elif columns or shared_rows(case).any():
        encoding = Encoding.of_columns(columns)
    else:
        raise InputError(" ".join(["no column is left to learn from.", *screened.notes]))
    with embedding_on(hardware.device):
        x = encoding.of(columns, arrays, len(data.y))
    network, case = _network(model, x), replace(case, traits=input_sketch(x))
    learner = CrossValidator(
        x, len(case.classes), make_folds(x, case.items), network, hardware.device
    )
    if arrays is None:
        recheck = ColumnAblation(case, learner, len(columns), partial(_blanked, encoding, data))
        study = AuditPipeline(case, learner, columns, recheck)
    else:
        study = AuditPipeline(case, learner, summaries(arrays), None)
    with tuned(hardware.cpus if learner.is_large else 1):
        found, fits = study.run()

    table = data.records.table
    y = case.y if case.classes else (case.y - study.centre) / study.scale
    comparison = tables.comparison_table(case, found, fits, y)
    best = fits[comparison.index[0]].models
    keys = [find_column(table, item)] if item else screened.ids[:1]
    keys += ["file"] if arrays is not None and "file" in table and "file" not in keys else []
    return Audit(
        sources=tables.source_table(case, found),
        columns=tables.column_table(case, found),
        suspects=tables.suspect_table(data, found, keys),
        comparison=comparison,
        label_mix=tables.label_table(case),
        assumption=assumption(case, found),
        notes=data.notes + screened.notes + label_notes(case),
        predictor=Predictor(encoding, network, best, case.classes, study.centre, study.scale),
    )


def _network(model: str, x: Array) -> Model:
    """A dense net does about as well on small grey images, in a fraction of the time."""
    is_photo = x.ndim == 4 and x.shape[1] > 1 and min(x.shape[2:]) >= SMALLEST_FOR_CONV
    if model == "conv" or (model == "auto" and is_photo):
        return Conv(init="he")
    return Mlp(hidden=(128, 64), dropout=0.1)


def _blanked(encoding: Encoding, data: Labelled, rows: Array, hidden: set[str]) -> Array:
    gaps = np.full(len(rows), np.nan)
    columns = {
        name: gaps if name in hidden else cells[rows] for name, cells in data.columns.items()
    }
    return encoding.of(columns, None, len(rows))
