"""Text files, JSON and workbooks give their cells, and lose no row."""

import gzip
import json

import pandas as pd
import pytest

from lapfed import InputError
from lapfed.data.readers.tabular import read_cells

SITES = ["Zürich", "Genève", "Málaga", "Köln"]
TEXT = "site,size\n" + "".join(f"{site},{at}\n" for at, site in enumerate(SITES * 5))


def cells(tmp_path, content, name="a.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_cells(tmp_path / name, **options)


@pytest.mark.filterwarnings("ignore:a.csv is read as cp1252")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert cells(tmp_path, TEXT.encode(encoding))["site"].tolist() == SITES * 5


def test_utf8_is_never_taken_for_another_encoding(tmp_path):
    for name in ("Naë Vävö-Vuçfîlâ", "47 ℃ № 15", "\x1b[32mSão\x1b[0m", "é"):
        content = json.dumps({"site": name}, ensure_ascii=False) + "\n"
        assert set(cells(tmp_path, content * 9, "a.jsonl")["site"]) == {name}
        assert set(cells(tmp_path, "site,x\n" + f"{name},1\n" * 9)["site"]) == {name}


def test_gzip(tmp_path):
    assert cells(tmp_path, gzip.compress(TEXT.encode()), "a.csv.GZ").equals(cells(tmp_path, TEXT))


def test_json_lines_and_arrays(tmp_path):
    rows = [{"site": "007", "size": 1.234}, {"size": 2, "site": "7"}, {"site": "NA"}]
    lines = "\n\n".join(map(json.dumps, rows))
    for name, content in [
        ("a.jsonl", lines),
        ("a.jsonl.gz", gzip.compress(lines.encode())),
        ("a.json", json.dumps(rows, indent=1)),
    ]:
        table = cells(tmp_path, content, name)
        assert table.fillna(-1).to_dict("list") == {
            "site": ["007", "7", "NA"],
            "size": [1.234, 2, -1],
        }
    with pytest.raises(InputError, match="line 2 is not JSON"):
        cells(tmp_path, '{"a": 1}\n{"a": \n', "a.jsonl")


@pytest.mark.parametrize("separator", ["\t", ","])
def test_stray_quotes_merge_no_rows(tmp_path, separator):
    names = ['"big', "plain", 'pipe 5"', '"so" she said', "last"]
    rows = [("name", "size"), *((name, "1") for name in names)]
    assert cells(tmp_path, "\n".join(map(separator.join, rows)))["name"].tolist() == names


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_quoted_cells_keep_separators_and_line_breaks(tmp_path, separator):
    frame = pd.DataFrame(
        {"a": ["1", "x\ny", "3"], "b": ['say "hi"', f"u{separator}v", "one\n\ntwo"]}
    )
    assert cells(tmp_path, frame.to_csv(sep=separator, index=False)).to_dict() == frame.to_dict()


def test_a_quote_that_may_or_may_not_be_stray_is_noted(tmp_path):
    with pytest.warns(UserWarning, match="Quotes join lines"):
        assert len(cells(tmp_path, 'a,b,c\n1,2,"open\n3,4\n5,6,shut"\n')) == 1


def test_a_footer_is_a_row_in_a_long_file_too(tmp_path):
    table = cells(tmp_path, "a,b\n" + "1,2\n" * 30_000 + "Source: the wards\n")
    assert (len(table), table["a"].iloc[-1]) == (30_001, "Source: the wards")


@pytest.mark.parametrize("text", ["a,b\n1,2\n,\n\n3,4\n", 'a\n1\n""\n3\n', "a\n1\n\n3\n"])
def test_empty_rows_can_be_kept(tmp_path, text):
    assert cells(tmp_path, text, empty_rows=True)["a"].fillna("").tolist() == ["1", "", "3"]
    assert cells(tmp_path, text)["a"].tolist() == ["1", "3"]


def test_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Sent in May"]}).to_excel(book, sheet_name="Notes", index=False)
        for size, name in enumerate(["May", "June"]):
            pd.DataFrame({"a": [size], "b": [2]}).to_excel(book, sheet_name=name, index=False)
    with pytest.warns(UserWarning, match=r"only the sheet May is read.*Notes, June"):
        assert read_cells(path)["a"].tolist() == [0]
    assert read_cells(path, "june")["a"].tolist() == [1]
    with pytest.raises(InputError, match=r"unknown sheet 'Jun'\. Did you mean 'June'"):
        read_cells(path, "Jun")
