"""A user's own data as an experiment's data set."""

import warnings
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lapfed.data.preprocess.duplicates import copy_groups
from lapfed.data.preprocess.encoding import BACKBONE_SIDE, Encoding
from lapfed.data.preprocess.leakage import screen
from lapfed.data.preprocess.roles import Labelled, label_rows
from lapfed.data.readers.image_folders import files_in
from lapfed.data.readers.read import Layout, Records, read
from lapfed.errors import InputError
from lapfed.interfaces.dataset import Dataset
from lapfed.utils.arrays import Array

from .cache import stamp
from .holdout import fifth_of_each_source

if TYPE_CHECKING:
    from .user_data import OwnData

TEXT_LENGTH = 10
"""At length 1, a text's inputs are too small for the learning rates that suit other data."""
_loaded: dict[tuple[str, str], Dataset] = {}
"""By the settings' `identity` and the files' stamp, for as long as those settings are in use."""


def load(settings: "OwnData") -> Dataset:
    """Planning a command's runs asks for the data several times, and reads it once."""
    path = settings.path
    files = [] if path is None else files_in(path) if path.is_dir() else [path]
    key = settings.identity, stamp([file for file in files if file.exists()])
    if (dataset := _loaded.get(key)) is None:
        dataset = _loaded[key] = _load(settings)
        weakref.finalize(settings, _loaded.pop, key, None)
    return dataset


def _load(settings: "OwnData") -> Dataset:
    layout = Layout(
        (settings.label, *filter(None, [settings.source])),
        settings.image_size or (BACKBONE_SIDE if settings.pretrained else Layout.side),
        keep_proportions=settings.image_size is not None,
        sheet=settings.sheet,
        ignore=settings.ignore,
    )
    records = _train_and_test(read(settings.path or settings.rows.value, layout))
    data = label_rows(
        records, settings.label, settings.source, None, settings.ignore, settings.task
    )
    screened = screen(data, settings.keep)
    arrays, y, notes = data.records.arrays, data.y, data.notes + screened.notes
    columns = {name: data.columns[name] for name in screened.usable}
    if arrays is None and not columns:
        raise InputError(f"no column is left to learn from. {' '.join(screened.notes)}")
    inputs = Encoding.of_columns(columns).of(columns, None, len(y)) if arrays is None else arrays
    groups = copy_groups(inputs, y if data.classes else None)
    train, test = _split(data, groups, notes)
    del inputs
    for note in notes:
        warnings.warn(note, stacklevel=2)
    if not (train.any() and test.any()):
        raise InputError(f"{len(y)} rows are too few to train on some and test on different ones")

    if arrays is None:
        training = {name: cells[train] for name, cells in columns.items()}
        encoding = Encoding.of_columns(training, settings.pretrained, TEXT_LENGTH)
    else:
        encoding = Encoding.of_arrays(arrays[train], settings.pretrained)
    x = encoding.of(columns, arrays, len(y))
    if not data.classes:
        y = ((y - y[train].mean()) / (y[train].std() or 1)).astype(np.float32)
    parts = x[train], y[train], x[test], y[test]
    dataset = Dataset(*parts, groups=groups[train], class_names=tuple(data.classes))
    if data.sources is None:
        return dataset
    names = data.sources[train].remove_unused_categories().categories
    if len(unseen := data.sources.categories.difference(names)):
        warnings.warn(f"These sources have only test rows: {', '.join(unseen[:20])}.", stacklevel=2)
    source_ids = names.get_indexer(data.sources.categories)[data.sources.codes].astype(np.int64)
    return replace(
        dataset,
        source_ids=source_ids[train],
        source_names=tuple(names),
        test_source_ids=source_ids[test] if (source_ids[test] >= 0).any() else None,
    )


def _train_and_test(records: Records) -> Records:
    """The rows of a folder's own train and test folders, if it has both."""
    if records.splits is None or not {"train", "test"} <= set(records.splits):
        return replace(records, splits=None)
    kept = np.isin(records.splits, ["train", "test"])
    notes = [f"Left out {np.sum(~kept):,} rows outside the train and test folders."]
    return replace(records.where(kept), notes=(*records.notes, *notes * (not kept.all())))


def _split(data: Labelled, groups: Array, notes: list[str]) -> tuple[Array, Array]:
    """Which rows are for training and which for testing. No group of copies is in both."""
    if data.records.splits is not None:
        test = data.records.splits == "test"
        copied = ~test & np.isin(groups, groups[test])
        if copied.any():
            notes.append(f"Left out {copied.sum():,} training rows that are copies of test rows.")
        return ~test & ~copied, test
    sources = np.zeros(len(groups), int) if data.sources is None else data.sources.codes
    test = fifth_of_each_source(sources, groups)
    return ~test, test
