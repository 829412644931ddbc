"""No file, row or source vanishes uncounted from a folder, a Parquet file or a prediction."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from conftest import ROOT
from PIL import Image
from pyarrow import parquet
from typer.testing import CliRunner

import lapfed
from lapfed import InputError
from lapfed.cli.app import app
from lapfed.data.preprocess.roles import label_rows
from lapfed.data.readers.read import Layout, read

STORED = ROOT / "tests/data/audit-format-1"


def labelled(data, ignore=()):
    records = read(data, Layout(("label", "site"), ignore=ignore))
    return label_rows(records, "label", "site", ignore=ignore)


def pictures(root, *folders):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        Image.new("L", (4, 4)).save(root / folder / "1.png")


def test_links_are_followed_and_other_files_counted(tmp_path):
    pictures(tmp_path, "data/a/cat", "data/a/dog", "elsewhere/cat")
    data = tmp_path / "data"
    (data / "b").symlink_to(tmp_path / "elsewhere")
    (data / "a/cat/loop").symlink_to(data)
    for name in ("c/cat/1.heic", "c/dog/1.dcm", "d/cat/1.raw7", "a/.DS_Store"):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_bytes(b"\0")
    got = labelled(data)
    assert list(got.sources) == ["a", "a", "b"]
    assert got.notes == [
        "Skipped 1 file of another kind (.raw7), such as d/cat/1.raw7.",
        "Nothing can be read in these folders: d.",
        "Left out 2 rows with an image or array that cannot be read, such as c/cat/1.heic.",
        "No row is left of these sources: c.",
    ]


@pytest.mark.parametrize("form", ["{0}/{1}/{2}", "{1}/{0}/{2}", "{0}/{2}/{1}"])
def test_a_split_is_neither_class_nor_source(tmp_path, form):
    rows = [("a", "train", "cat"), ("a", "val", "dog"), ("b", "train", "dog")]
    pictures(tmp_path, *(form.format(*row) for row in rows))
    got = labelled(tmp_path)
    assert (got.classes, list(got.sources.categories)) == (["cat", "dog"], ["a", "b"])


def test_a_class_may_be_called_train(tmp_path):
    pictures(tmp_path, "a/train", "a/bus", "b/train/2024")
    got = labelled(tmp_path)
    assert got.classes == ["bus", "train"]
    assert "The label of b/train/2024/1.png is taken to be train" in got.notes[0]


def test_partitioned_parquet(tmp_path):
    frame = pd.DataFrame({"site": ["007", "7", "a/b"], "x": [1.0, 2, 3], "label": list("uvu")})
    frame.to_parquet(tmp_path / "a.parquet", partition_cols=["site"])
    got = labelled(tmp_path / "a.parquet")
    assert (list(got.sources), got.columns["x"].tolist()) == (["007", "7", "a/b"], [1, 2, 3])


def test_string_views_and_ignored_lists(tmp_path):
    views = pa.array(["a", "b"], pa.string_view())
    lists = {"tags": [["u"], ["v", "w"]], "visits": [[1], []], "x": [[1.0, 2], [3.0, 4]]}
    table = pa.table({"site": views, "label": views} | lists)
    parquet.write_table(table, tmp_path / "a.parquet")
    for data in (tmp_path / "a.parquet", table.to_pandas(types_mapper=pd.ArrowDtype)):
        got = labelled(data, ignore=("Tags", "visits"))
        assert (got.classes, list(got.columns)) == (["a", "b"], ["x[0]", "x[1]"])


def test_totals_and_repeated_headers_are_not_rows(tmp_path):
    (tmp_path / "a.csv").write_text("site,x,label\na,1,0\nsite,x,label\nb,2,1\nTotal,3,1\n")
    got = labelled(tmp_path / "a.csv")
    assert list(got.sources) == ["a", "b"]
    assert got.notes == ["Left out 2 rows with totals or a repeated header, such as data row 2."]


def new_rows():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(6, 5)) * 3, columns=list("abcde"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_empty_row_keeps_its_place_in_predictions(tmp_path):
    new = new_rows()
    new.iloc[[2, 5]] = np.nan
    new.to_csv(tmp_path / "new.csv", index=False)
    with pytest.warns(UserWarning, match="Every input is missing in 2 of 6 rows"):
        assert lapfed.predict(STORED, tmp_path / "new.csv").equals(lapfed.predict(STORED, new))
    assert lapfed.predict(STORED, new.assign(tags=[["u"]] * 6)).equals(lapfed.predict(STORED, new))


def test_predictions_lose_nothing_that_was_added_to_their_file(tmp_path):
    out = tmp_path / "p.csv"
    predicted = lapfed.predict(STORED, new_rows(), out)
    lapfed.predict(STORED, new_rows(), out)
    assert not (tmp_path / "earlier").exists()
    out.write_text("prediction,confidence\ncorrected,1\n")
    with pytest.warns(UserWarning, match="is kept as"):
        lapfed.predict(STORED, new_rows(), out)
    assert ["corrected" in file.read_text() for file in tmp_path.glob("earlier/*/p.csv")] == [True]
    predicted.assign(checked="yes").to_csv(out, index=False)
    with pytest.raises(InputError, match="something other than predictions"):
        lapfed.predict(STORED, new_rows(), out)


def test_every_command_takes_a_sheet(tmp_path):
    x = np.random.default_rng(0).normal(size=60)
    frame = pd.DataFrame({"x": x, "source": list("ab") * 30, "label": x + np.sin(99 * x) > 0})
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        frame[:5].to_excel(book, sheet_name="few", index=False)
        frame.to_excel(book, sheet_name="all", index=False)
    for words in (
        ["audit", path, "--out", tmp_path / "out"],
        ["predict", tmp_path / "out", path, "--out", tmp_path / "p.csv"],
    ):
        assert CliRunner().invoke(app, [*map(str, words), "--sheet", "all"]).exit_code == 0
    assert len(pd.read_csv(tmp_path / "p.csv")) == 60
    assert len(lapfed.audit(frame).predict(path, sheet="all")) == 60
    with pytest.raises(InputError, match="no workbook"):
        lapfed.audit(frame, sheet="all")
