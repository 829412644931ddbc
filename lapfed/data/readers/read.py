"""Read files, folders, DataFrames and torch Datasets into one form."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

from lapfed.data.preprocess.integer_codes import refuse_token_ids
from lapfed.data.preprocess.multi_label import one_label_each
from lapfed.errors import InputError
from lapfed.utils.arrays import Array
from lapfed.utils.limits import check_memory

from . import annotator_columns, label_studio, reading
from .image_folders import files_in, folder_names, skipped
from .images import Shape, channels_first, decode, is_image, usual_size
from .tabular import SPREADSHEETS, plain_name, read_cells, with_names

MOST_COLUMNS = 200
"""Beyond this, a matrix's columns are pixels or embeddings, which mean nothing one by one."""
PARQUET = ".parquet", ".pq"


@dataclass(frozen=True)
class Layout:
    """What to read of the data, and how."""

    names: tuple[str, ...] = ()
    """Of the label and the source: the items after the input, or folders from the innermost."""
    side: int = 32
    keep_proportions: bool = False
    """Larger images shrink until their longest side is `side`, and not to a square."""
    shape: Shape | None = None
    eight_bit: bool = False
    """Decode images as they were for the models that record no white level."""
    sheet: str | None = None
    ignore: tuple[str, ...] = ()
    needed: tuple[str, ...] | None = None
    """At prediction, the columns that the model takes."""
    takes_arrays: bool = False
    annotators: tuple[str, ...] = ()
    """Columns that each hold one source's labels."""
    item: str | None = None

    def inputs_among(self, nested: Iterable[str]) -> str | None:
        """The one column of images or arrays that is to be read, if any."""
        ignored = set(map(plain_name, self.ignore))
        names = [name for name in nested if plain_name(name) not in ignored]
        needed = {plain_name(name.removesuffix("[0]")) for name in self.needed or ()}
        if needed and (len(names) > 1 or not self.takes_arrays):
            names = [name for name in names if plain_name(name) in needed]
        if self.needed is None:
            for name in names:
                refuse_token_ids(name)
        if len(names) > 1:
            raise InputError(
                f"only one column may hold images or arrays, not {', '.join(names)}; ignore others"
            )
        return names[0] if names else None


@dataclass(frozen=True)
class Records:
    """Columns, and perhaps an array such as an image, for each row."""

    table: pd.DataFrame
    """Its index is each row's position in the data."""
    arrays: Array | None = None
    broken: Array | None = None
    """Which rows' arrays could not be read."""
    column: str | None = None
    """What the data calls the arrays."""
    splits: Array | None = None
    """For each row, the folder such as train or test in which it lies."""
    notes: tuple[str, ...] = ()
    item: str | None = None
    """Where the data had a row for each item and this has one for each vote: the item's column."""
    origins: Array | None = None
    """Then also the position in the data of each vote's row, by the table's index."""
    not_inputs: tuple[str, ...] = ()

    @property
    def row_numbers(self) -> Array:
        """In the data, from 1."""
        index = self.table.index.to_numpy()
        return np.asarray((index if self.origins is None else self.origins[index]) + 1)

    def __len__(self) -> int:
        return len(self.table)

    def where(self, kept: Array) -> "Records":
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def take(self, rows: Array) -> "Records":
        each, table = (self.arrays, self.broken, self.splits), self.table.iloc[rows]
        arrays, broken, splits = (None if a is None else a[rows] for a in each)
        return replace(self, table=table, arrays=arrays, broken=broken, splits=splits)


def read(data: Any, layout: Layout) -> Records:
    is_workbook = isinstance(data, str | Path) and Path(data).suffix.lower() in SPREADSHEETS
    if layout.sheet is not None and not is_workbook:
        raise InputError(f"the sheet {layout.sheet!r} is asked for, but the data is no workbook")
    if isinstance(data, str | Path):
        records = _read_path(Path(data).expanduser(), layout)
    elif isinstance(data, pd.DataFrame):
        records = _from_frame(data, layout)
    elif isinstance(data, np.ndarray | Mapping):
        records = _from_arrays(data if isinstance(data, Mapping) else {"x": data}, layout)
    elif hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        records = _from_items([data[index] for index in range(len(data))], layout)
    else:
        raise InputError(f"expected a path, a DataFrame or a Dataset, not {type(data).__name__}")
    if not len(records):
        raise InputError("the data has no rows")
    return _from_annotators(records, layout) if layout.annotators else records


def _from_annotators(records: Records, layout: Layout) -> Records:
    columns = annotator_columns.find(records.table, layout.annotators)
    votes, notes = annotator_columns.votes_in(records.table, columns)
    table = records.table.drop(columns=columns)
    item = annotator_columns.item_column(table.loc[votes.index.unique()], layout.item)
    if item is None:
        item, votes["item"] = "item", votes.index + 1
    return _with_votes(replace(records, table=table, item=item), votes, notes, layout)


def _from_label_studio(tasks: pd.DataFrame, layout: Layout) -> Records:
    with reading("the Label Studio export"):
        records = Records(with_names(label_studio.task_data(tasks)))
        if not layout.names:
            return records
        votes, notes = label_studio.votes_in(tasks, layout.names[0])
    item = layout.item or "item"
    if layout.item not in records.table:
        votes[item] = tasks["id"].iloc[votes.index] if "id" in tasks else votes.index + 1
    if layout.names[-1] != "source" and layout.names[1:] and layout.names[-1] in records.table:
        del votes["source"]  # a field of the tasks is asked for in the annotator's place
    votes["label"] = one_label_each(votes["label"].rename(layout.names[0]))
    return _with_votes(replace(records, item=item), votes.infer_objects(), notes, layout)


def _with_votes(records: Records, votes: pd.DataFrame, notes: list[str], layout: Layout) -> Records:
    """A row for each vote. The index of `votes` is the position of its row in `records`."""
    if records.arrays is not None:
        check_memory(
            2 * len(votes) * records.arrays[0].nbytes, f"the inputs of {len(votes):,} votes"
        )
    origins = votes.index.to_numpy()
    votes = votes.rename(columns=dict(zip(("label", "source"), layout.names, strict=False)))
    if hidden := [name for name in records.table.columns if name in votes]:
        notes.append(
            f"The data's own {' and '.join(hidden)} is not used: the votes take that name."
        )
    records = records.take(origins)
    parts = [part.reset_index(drop=True) for part in (records.table.drop(columns=hidden), votes)]
    table = with_names(pd.concat(parts, axis=1))
    table.attrs = records.table.attrs
    return replace(
        records,
        table=table,
        origins=origins,
        not_inputs=tuple(votes.columns),
        notes=(*records.notes, *notes),
    )


def _read_path(path: Path, layout: Layout) -> Records:
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if path.is_dir():
        return _read_folder(path, layout)
    if path.suffix.lower() in PARQUET:
        return read_parquet([path], path, layout)
    check_memory(3 * path.stat().st_size, str(path))
    if path.suffix.lower() != ".npz":
        cells = read_cells(path, layout.sheet, empty_rows=layout.needed is not None)
        return _from_frame(cells, layout)
    with reading(path), np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    return _from_arrays(arrays, layout)


def read_parquet(files: list[Path], root: Path, layout: Layout) -> Records:
    """Folders named column=value add that column, as text, so that 007 stays 007."""
    check_memory(3 * sum(file.stat().st_size for file in files), str(root))
    tables = []
    for file in files:
        with reading(file):
            table = parquet.ParquetFile(file).read()
        for folder in file.relative_to(root).parts[:-1]:
            name, equals, value = map(unquote, folder.partition("="))
            if equals and name not in table.column_names:
                cell = None if value == "__HIVE_DEFAULT_PARTITION__" else value
                table = table.append_column(name, pa.array([cell] * len(table), pa.string()))
        tables.append(table)
    with reading(root):
        whole = pa.concat_tables(tables, promote_options="permissive")
        whole = whole.cast(pa.schema(map(_plain_field, whole.schema), whole.schema.metadata))
        frame = whole.to_pandas(types_mapper=pd.ArrowDtype)
    return _from_frame(frame, layout)


def _plain_field(field: pa.Field) -> pa.Field:
    """Arrow's other layouts of text, bytes and numbers, which pandas can do little with."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return field.with_type(pa.float64() if pa.types.is_decimal(kind) else views.get(kind, kind))


def _read_folder(folder: Path, layout: Layout) -> Records:
    files = files_in(folder)
    images = [file for file in files if is_image(file)]
    shards = [file for file in files if file.suffix.lower() in PARQUET]
    if len(shards) > len(images):
        records = read_parquet(shards, folder, layout)
        tops = [file.relative_to(folder).parts[0].lower() for file in shards]
        if {"train", "test"} <= set(tops):
            rows = [parquet.read_metadata(file).num_rows for file in shards]
            records = replace(records, splits=np.repeat(tops, rows))
        return replace(records, notes=(*records.notes, *skipped(folder, files, shards)))
    if not images:
        raise InputError(f"{folder} holds no images and no Parquet files")
    table, splits, notes = folder_names(folder, images, layout.names)
    records = _with_images(table, None, images, layout)
    notes += [*records.notes, *skipped(folder, files, images)]
    return replace(records, splits=splits, notes=tuple(notes))


def _from_frame(frame: pd.DataFrame, layout: Layout) -> Records:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    table = with_names(frame)
    if label_studio.is_export(table):
        return _from_label_studio(table, layout)
    for name, kind in table.dtypes.items():
        if isinstance(kind, pd.ArrowDtype) and kind.pyarrow_dtype == pa.string_view():
            table[name] = pd.arrays.ArrowExtensionArray(pa.array(table[name]).cast(pa.string()))
    labels = annotator_columns.find(table, layout.annotators) if layout.annotators else []
    for name in table.columns:
        if name in labels or plain_name(name) in map(plain_name, layout.names[:1]):
            table[name] = one_label_each(table[name])
    kinds = dict, bytes, Image.Image, list, tuple, np.ndarray
    firsts = {
        str(name): cells.iloc[cells.notna().argmax()] for name, cells in table.items() if len(cells)
    }
    nested = [name for name, first in firsts.items() if isinstance(first, kinds)]
    for name in set(nested) & set(layout.names):
        raise InputError(f"{name} must hold one value in each row, not {firsts[name]!r:.60}")
    chosen = layout.inputs_among(nested)
    # The others stay as empty columns, so that they can still be named.
    rest = table.assign(**dict.fromkeys(nested))
    if chosen is None:
        return Records(rest)
    cells = table[chosen].astype(object).where(table[chosen].notna(), None).tolist()
    first, rest = firsts[chosen], rest.drop(columns=chosen)
    if isinstance(first, list | tuple | np.ndarray):
        return _with_arrays(rest, chosen, _stacked(cells, chosen), layout)
    if isinstance(first, dict) and "bytes" not in first:
        raise InputError(f"{chosen} holds objects: ignore it, or give each key a column")
    pictures = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells]
    return _with_images(rest, chosen, pictures, layout)


def _with_images(
    table: pd.DataFrame, column: str | None, pictures: list[Any], layout: Layout
) -> Records:
    shape = layout.shape or (0, *usual_size(pictures, layout.side, layout.keep_proportions))
    images, broken, notes = decode(pictures, shape, layout.eight_bit)
    return Records(table, images, broken, column, notes=notes)


def _from_arrays(named: Mapping[str, Any], layout: Layout) -> Records:
    arrays = {name: np.asarray(values) for name, values in named.items() if np.ndim(values)}
    if len(lengths := {len(values) for values in arrays.values()}) != 1:
        sizes = ", ".join(f"{name} has {len(values)}" for name, values in arrays.items())
        raise InputError(f"every array must have one entry for each row, but {sizes}")
    [rows] = lengths
    flat = {name: values.ravel() for name, values in arrays.items() if values.size == rows}
    texts = {name: np.char.decode(v) for name, v in flat.items() if v.dtype.kind == "S"}
    wide = [name for name in arrays if name not in flat]
    chosen = layout.inputs_among(wide)
    unused = dict.fromkeys(name for name in wide if name != chosen)
    table = with_names(pd.DataFrame(flat | texts | unused, index=range(rows)))
    return _with_arrays(table, chosen, arrays[chosen], layout) if chosen else Records(table)


def _from_items(items: list[Any], layout: Layout) -> Records:
    """Each item is a dict, or a tuple of the input, the label and the source."""
    if items and isinstance(items[0], str | Path):
        raise InputError("expected one file or folder, not a list: join the tables first")
    rows = []
    for item in items:
        if not isinstance(item, Mapping):
            parts = item if isinstance(item, tuple | list) else (item,)
            item = dict(zip(("x", *layout.names), parts, strict=False))
        rows.append({key: _without_torch(value) for key, value in item.items()})
    return _from_frame(pd.DataFrame(rows), layout)


def _without_torch(value: Any) -> Any:
    value = value.numpy(force=True) if hasattr(value, "numpy") else value
    return value.item() if isinstance(value, np.ndarray) and value.size == 1 else value


def _stacked(cells: list[Any], name: str) -> Array:
    """A missing array becomes one of NaN."""
    try:
        gap = np.full(np.shape(next(cell for cell in cells if cell is not None)), np.nan, "f4")
        return np.stack([gap if cell is None else cell for cell in cells])
    except (ValueError, TypeError, pa.ArrowException):
        raise InputError(f"the arrays in {name} must all have one shape, or be ignored") from None


def _with_arrays(table: pd.DataFrame, name: str, arrays: Array, layout: Layout) -> Records:
    if arrays.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {arrays.dtype}, or be ignored")
    if layout.needed is None:
        refuse_token_ids(name, arrays)
    if arrays.ndim == 2 and arrays.shape[1] <= MOST_COLUMNS:
        columns = pd.DataFrame(arrays, columns=[f"{name}[{at}]" for at in range(arrays.shape[1])])
        return Records(pd.concat([table, columns], axis=1))
    is_whole = np.isfinite(arrays).reshape(len(arrays), -1).all(axis=1)
    return Records(table, channels_first(arrays), ~np.asarray(is_whole), name)
