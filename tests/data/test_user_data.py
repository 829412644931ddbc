"""Users' files, as they really save them, and experiments on them."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import lapfed
from lapfed import InputError
from lapfed.data.preprocess.encoding import Encoding
from lapfed.data.preprocess.leakage import screen
from lapfed.data.preprocess.roles import label_rows
from lapfed.data.readers.read import Layout, read

CLEAN = "site,size,kind,label\n007,1.5,a,yes\n7,,b,no\nNA,1200.25,,yes\nSão Paulo,-3,a,no\n"


def labelled(data, **roles):
    return label_rows(read(data, Layout(("label", "site"))), "label", "site", **roles)


def assert_is_clean(data):
    assert list(data.sources) == ["007", "7", "NA", "São Paulo"]
    assert [data.classes[y].lower() for y in data.y] == ["yes", "no", "yes", "no"]
    size, kind = data.columns.values()
    np.testing.assert_array_equal(size, [1.5, np.nan, 1200.25, -3])
    assert list(kind.codes) == [0, 1, -1, 0]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("1200.", "1.200,").replace("1.5", "1,5"),
        CLEAN.replace("1200.25", '"1,200.25"').replace(",,b", ",N/A,B "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Export of May\n\n" + CLEAN,
        CLEAN + "Source: the wards\n",
        CLEAN.replace("\n7", "\r\n   \n7").replace("ã", "a\u0303"),
        "Export of May,,,\n,,,\n" + CLEAN.replace("\n7", "\n\n,,,\n7"),
        CLEAN.replace("site", "Site ").replace("label", "LABEL").replace("a,yes", "a,Yes"),
    ],
)
def test_text_files_as_people_save_them(tmp_path, text):
    (tmp_path / "data [1].csv").write_bytes(text.encode())
    assert_is_clean(labelled(tmp_path / "data [1].csv"))


def test_workbooks_parquet_and_dataframes(tmp_path):
    frame = pd.read_csv(
        io.StringIO(CLEAN), dtype={"site": str}, na_values="", keep_default_na=False
    )
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, tmp_path / "a.xlsx", tmp_path / "a.parquet"):
        assert_is_clean(labelled(data))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no rows|cannot read"),
        ("site,x,label\n", "holds no rows"),
        ("place,x,label\na,1,u\n", "unknown column 'site'.* The columns are: place, x, label"),
        ("site,x,x,label\na,1,2,u\n", "two columns are called 'x'"),
        ("site,x,label\na,1,u\nb,2,5,v\nb,2,v\n", "data row 2 has more cells than the header"),
        ("site,x,label\na,1,u\nb,2,u\n", "only one class"),
        ("site,x,label\na,1,\n,2,u\n", "no row can be used"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        labelled(tmp_path / "a.csv")


def test_an_npz_file_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}, {}]), label=[0, 1], site=[0, 1])
    with pytest.raises(InputError, match="cannot read"):
        labelled(tmp_path / "a.npz")


def png(level):
    file = io.BytesIO()
    Image.fromarray(np.full((6, 8), level, np.uint8)).save(file, "png")
    return file.getvalue()


def test_images_from_folders_parquet_npz_and_datasets_agree(tmp_path):
    rows = [("a", "cat", 10), ("a", "dog", 20), ("b", "cat", 30)]
    sites, labels, levels = zip(*rows, strict=True)
    for site, label, level in [*rows, ("b", "dog", 0)]:
        (tmp_path / "images" / site / label).mkdir(parents=True)
        (tmp_path / "images" / site / label / "1.PNG").write_bytes(
            png(level)[: 999 if level else 9]
        )
    pictures = [{"bytes": png(level), "path": None} for level in levels]
    pd.DataFrame({"image": pictures, "label": labels, "site": sites}).to_parquet(tmp_path / "a.pq")
    x = np.array([np.full((6, 8), level, np.uint8) for level in levels])
    np.savez(tmp_path / "a.npz", x=x, label=labels, site=sites)
    items = list(zip(torch.tensor(x), labels, sites, strict=True))
    for data in (tmp_path / "a.pq", tmp_path / "a.npz", items, tmp_path / "images"):
        got = labelled(data)
        assert np.array_equal(got.records.arrays, x[:, None])
        assert (list(got.sources), list(got.y)) == (list(sites), [0, 1, 0])
    assert got.notes == [
        "Left out 1 row with an image or array that cannot be read, such as b/dog/1.PNG."
    ]


def table(rows=400):
    rng = np.random.default_rng(0)
    y, site = rng.integers(2, size=rows), rng.choice(["007", "=1+1", "NA"], rows)
    columns = {"site": site, "x": rng.normal(2 * y), "colour": rng.choice(["r", "g"], rows)}
    return pd.DataFrame(columns | {"label": np.array(["no", "yes"])[y]})


def test_ids_and_leaks_are_pointed_out():
    frame = table()
    frame = frame.assign(
        number=np.arange(len(frame)),
        code=[f"P{at * 7}" for at in range(len(frame))],
        outcome=frame["label"].str[0],
        ward=frame["site"] + frame["colour"],
    )
    screened = screen(labelled(frame))
    assert screened.usable == ["x", "colour"]
    assert screened.ids == ["number", "code"]
    assert screened.faults["outcome"] == "gives the label away"
    assert screened.faults["ward"] == "gives the source away"
    assert "outcome" in screen(labelled(frame), keep=["outcome"]).usable


def test_encoding_knows_only_the_rows_that_it_was_fitted_on():
    fitted = {"x": np.array([1.0, 2, 3, np.nan]), "c": pd.Categorical(["a", "a", "b", None])}
    new = pd.DataFrame({"C": ["B", "z"], "x": ["2", "lots"]})
    x, notes = Encoding.of_columns(fitted).of_new(read(new, Layout()))
    assert x.tolist() == [[0, 0, 0, 1], [0, 1, 0, 0]]
    assert ["'lots' is not a number" in notes[0], "'z' was not seen" in notes[1]] == [True, True]


def experiment(out, **data):
    settings = {"strategies": ["standard", "fedavg"], "training": {"lr": 0.02, "batch_size": 16}}
    return lapfed.run(settings | {"data": data}, out, engine="local", report=False, progress=False)


def test_a_source_column_is_the_partition(tmp_path):
    table().to_csv(tmp_path / "a.csv", index=False)
    results = experiment(tmp_path / "out", path=tmp_path / "a.csv", source="site")
    assert (results.runs["accuracy"] > 0.75).all()
    assert list(results.sources["source"].unique()) == ["007", "=1+1", "NA"]
    assert ",'=1+1," in (tmp_path / "out/sources.csv").read_text()
    again = experiment(tmp_path / "frame", rows=table(), source="site")
    assert again.runs["accuracy"].tolist() == results.runs["accuracy"].tolist()


def test_regression_and_split_image_folders(tmp_path):
    frame = table().assign(label=lambda rows: 100 + 5 * rows["x"] + rows["x"].mod(0.1) * 30)
    assert (experiment(tmp_path / "a", rows=frame).runs["r2"] > 0.7).all()
    for part, count in (("train", 40), ("test", 5)):
        for label, level in (("dark", 0), ("light", 200)):
            (folder := tmp_path / "images" / part / label).mkdir(parents=True)
            for at in range(count):
                (folder / f"{at}.png").write_bytes(png(level + at))
    assert experiment(tmp_path / "b", path=tmp_path / "images").runs["accuracy"][0] == 1
