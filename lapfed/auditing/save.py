"""Write an audit's files and predictions, without losing anything that was there."""

import json
import re
import warnings
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from lapfed.data.preprocess.categories import as_labels
from lapfed.data.readers.read import Layout, read
from lapfed.errors import InputError
from lapfed.utils import output_folder, storage
from lapfed.utils.templating import render

from . import figures
from .predictor import MODEL
from .result import Audit
from .summary import METHODS
from .wording import figure, percent

MANIFEST = "audit.json"
REVIEW = "review.csv"
FILES = MANIFEST, MODEL, "sources.csv", "labels.csv", REVIEW, "suspects.csv", "report.html"
SUSPECTS_SHOWN, COLUMNS_SHOWN, LABELS_SHOWN = 24, 500, 12


def check_folder(folder: Path, inputs: list[Any], gold: Any) -> None:
    """The gold labels may be this folder's review.csv, since the next one keeps them."""
    for name in FILES:
        for data in inputs + [gold] * (name != REVIEW):
            if _is_same(data, folder / name):
                raise InputError(
                    f"the audit would overwrite its input {data}; choose another folder"
                )
    output_folder.check_ours(folder, MANIFEST, FILES)


def locked(folder: Path) -> AbstractContextManager[None]:
    return output_folder.locked(folder, MANIFEST, FILES)


def save(audit: Audit, folder: Path) -> None:
    """Files of an earlier audit that differ are kept under earlier/."""
    manifest = {
        "lapfed_format": storage.FORMAT,
        "lapfed": version("lapfed"),
        "data": audit.title,
        "headline": audit.headline,
        "advice": audit.advice,
        "assumption": audit.assumption,
        "notes": audit.notes,
        "comparison": audit.comparison.reset_index().to_dict("records"),
    }
    contents = {
        MANIFEST: json.dumps(manifest, indent=1, ensure_ascii=False).encode(),
        "report.html": _page(audit).encode(),
    }
    for name in ("sources", "labels", "review", "suspects"):
        contents[f"{name}.csv"] = storage.as_csv(getattr(audit, name)).encode()
    if audit.predictor:
        contents[MODEL] = storage.as_bytes(audit.predictor.as_tree())
    if archive := output_folder.replace_all(folder, contents, FILES, unstable=[MODEL]):
        warnings.warn(f"The earlier audit's files are kept in {archive}.", stacklevel=3)


def unused_answers(audit: Audit, folder: Path) -> list[str]:
    """A note, if the folder's review.csv holds an expert's work that the next one will lack."""
    try:
        filled = as_labels(read(folder / REVIEW, Layout()).table["label"]).notna().sum()
    except (InputError, KeyError):
        return []
    if (unused := filled - audit.review["label"].notna().sum()) <= 0:
        return []
    return [
        f"{REVIEW} had {unused:,} filled-in label{'s' * int(unused > 1)} that this audit did not "
        f"use. That file is now in the newest folder of {folder.name}/earlier; pass it as --gold."
    ]


def check_predictions(path: Path, data: Any) -> None:
    if _is_same(data, path):
        raise InputError(f"the predictions would overwrite their input {path}")
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a CSV file")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if not re.fullmatch(rb"prediction(,confidence)?(,file)?\s*", file.readline(200)):
                raise InputError(
                    f"{path} holds something other than predictions; name another file"
                )


def save_predictions(path: Path, table: pd.DataFrame) -> None:
    """A file that differs is kept under earlier/, as its cells may have been corrected by hand."""
    content = storage.as_csv(table).encode()
    if path.is_file() and (earlier := path.read_bytes()) not in (content, b""):
        kept = output_folder.new_archive(path.parent) / path.name
        storage.write_whole(kept, earlier)
        warnings.warn(f"The earlier {path.name} is kept as {kept}.", stacklevel=3)
    storage.write_whole(path, content)


def _is_same(data: Any, path: Path) -> bool:
    return isinstance(data, str | Path) and Path(data).expanduser().resolve() == path.resolve()


def _page(audit: Audit) -> str:
    mix = audit.label_mix.loc[audit.sources["source"]]
    common = set(mix.mean().nlargest(LABELS_SHOWN).index)
    return render(
        "audit.html",
        audit=audit,
        columns=audit.columns.head(COLUMNS_SHOWN),
        suspects=audit.suspects.head(SUSPECTS_SHOWN),
        label_mix=mix[[label for label in mix if label in common]],
        methods=METHODS,
        percent=percent,
        figure=figure,
        figures=figures,
        is_missing=pd.isna,
    )
