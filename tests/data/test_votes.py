import json

import numpy as np
import pandas as pd
import pytest

from lapfed import InputError
from lapfed.data.preprocess.categories import as_labels
from lapfed.data.preprocess.roles import label_rows
from lapfed.data.readers.read import Layout, read

WIDE = "Photo ID,size,Ann,Bo,Cy\np7,1.5,cat,Cat,\n,2.5,,NA,-\np9,3.5,dog, ,cat\n"


def votes(data, label="label", task="auto", **layout):
    records = read(data, Layout((label, "source"), **layout))
    data = label_rows(records, label, "source", task=task)
    labels = [data.classes[y] for y in data.y] if data.classes else data.y
    items = [None] * len(labels) if data.items is None else data.items
    return list(zip(items, data.sources, labels, strict=True)), data


@pytest.mark.parametrize("annotators", [("ann, bo,Cy",), ("Ann", "Bo", "Cy")])
def test_a_column_for_each_annotator(tmp_path, annotators):
    (tmp_path / "a.csv").write_text(WIDE)
    found, data = votes(tmp_path / "a.csv", annotators=annotators)
    assert found == [
        ("p7", "Ann", "cat"),
        ("p7", "Bo", "cat"),
        ("p9", "Ann", "dog"),
        ("p9", "Cy", "cat"),
    ]
    assert {name: list(cells) for name, cells in data.columns.items()} == {
        "size": [1.5, 1.5, 3.5, 3.5]
    }
    assert list(data.records.row_numbers) == [1, 1, 3, 3]
    assert data.notes == ["Left out 1 of 3 rows, which nobody labelled."]


def test_annotators_of_images_with_gaps_and_a_column_called_label():
    images = np.arange(3, dtype=np.uint8)[:, None, None] * np.ones((8, 8), np.uint8)
    columns = {"x": images, "a": [0, 1, 1], "b": [np.nan, 1, 0], "label": [0, 1, 0]}
    found, data = votes(columns, annotators=("a", "b"))
    assert found == [
        ("1", "a", "0"),
        ("2", "a", "1"),
        ("2", "b", "1"),
        ("3", "a", "1"),
        ("3", "b", "0"),
    ]
    assert list(data.records.arrays[:, 0, 0, 0]) == [0, 1, 1, 2, 2]
    assert "own label is not used" in data.notes[0]


@pytest.mark.parametrize(
    ("names", "message"),
    [("Ann", "two or more"), ("Ann,ann", "different"), ("Ann,Boo", "mean 'Bo'")],
)
def test_wrong_annotators_are_refused(tmp_path, names, message):
    (tmp_path / "a.csv").write_text(WIDE)
    with pytest.raises(InputError, match=message):
        votes(tmp_path / "a.csv", annotators=(names,))


def test_a_labelled_row_needs_its_item():
    frame = pd.DataFrame({"name": ["p", None], "a": [0, 1], "b": [1, 1]})
    with pytest.raises(InputError, match="row 2 has labels, but its name is empty"):
        votes(frame, annotators=("a", "b"), item="name")


def annotation(user, cancelled=False, **answers):
    result = [
        {"from_name": name, "to_name": "text", "type": kind, "value": {kind: value}}
        for name, value in answers.items()
        for kind in ["choices" if isinstance(value, list) else "rating"]
    ]
    when = "2024-03-09T22:16:08.728353Z"
    return {"completed_by": user, "result": result, "was_cancelled": cancelled, "created_at": when}


def export(tmp_path, *annotations):
    tasks = [
        {
            "id": 40 + at,
            "data": {"text": f"t{at}", "meta": {}},
            "annotations": each,
            "predictions": [],
        }
        for at, each in enumerate(annotations)
    ]
    (tmp_path / "export.json").write_text(json.dumps(tasks, indent=1))
    return tmp_path / "export.json"


def test_label_studio_needs_no_options(tmp_path):
    named = {"id": 2, "email": "bo@example.org"}
    path = export(
        tmp_path,
        [annotation(1, mood=["sad"]), annotation(named, mood=["glad"])],
        [annotation(1, True, mood=["sad"]), annotation(named)],
        [annotation(1, mood=["glad"])],
    )
    found, data = votes(path)
    assert found == [("40", "1", "sad"), ("40", "bo@example.org", "glad"), ("42", "1", "glad")]
    assert {name: list(cells) for name, cells in data.columns.items()} == {
        "text": ["t0", "t0", "t2"]
    }
    assert data.notes == [
        "Left out 1 cancelled annotation.",
        "Left out 1 annotation with no answer.",
        "Left out 1 task that nobody labelled.",
    ]
    assert list(read(path, Layout(needed=("text",))).table["text"]) == ["t0", "t1", "t2"]


def test_label_studio_with_several_questions(tmp_path):
    path = export(tmp_path, [annotation(1, stars=4, tags=["a", "b"]), annotation(2, stars=5)])
    assert votes(path, "stars", "regression")[0] == [("40", "1", 4), ("40", "2", 5)]
    for label, message in (("label", "--label: stars, tags"), ("tags", "one label to a row")):
        with pytest.raises(InputError, match=message):
            votes(path, label)
    box = {"from_name": "box", "type": "choices", "value": {"x": 1, "y": 2, "choices": ["a"]}}
    with pytest.raises(InputError, match="for a whole task"):
        votes(export(tmp_path, [annotation(1) | {"result": [box]}]))


def with_labels(labels, task="auto"):
    return votes(pd.DataFrame({"source": "s", "label": labels}), task=task)[1]


@pytest.mark.parametrize(
    "several",
    ["a;b", "a | c", "A, b", '["a", "b"]', "['a', 'b']", '{"a": true}', ["a", "b"], {"a": 1}],
)
def test_several_labels_are_refused(several):
    with pytest.raises(InputError, match="one label to a row"):
        with_labels(["a", "b", several])


def test_what_only_looks_like_several_labels(tmp_path):
    for labels in (
        ["1", "1,5", "5"],
        ["tench, Tinca", "wed, absent", "wed, here"],
        ["[0, 5)", "[x]"],
    ):
        assert sorted(with_labels(labels).classes) == sorted(labels)
    assert with_labels([["a"], '["b"]', '{"choices": ["c"]}', []]).classes == ["a", "b", "c"]
    pd.DataFrame({"source": "s", "label": [["a"], None, ["b"]]}).to_parquet(tmp_path / "a.pq")
    assert votes(tmp_path / "a.pq")[1].classes == ["a", "b"]
    assert "Each combination" in with_labels(["a", "a;b"], "classification").notes[0]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("yes yes no no TRUE Y 1 t FALSE n 0.0 F", "no yes"),
        ("yes yes no Y maybe", "maybe no yes"),
        ("T F N", "F N T"),
        ("N F", "F N"),
        ("A C T F N Y", "A C F N T Y"),
        ("0 1 2 yes no", "0 1 2 no yes"),
    ],
)
def test_true_and_false_have_one_spelling_each_unless_in_doubt(labels, classes):
    assert list(as_labels(pd.Series(labels.split())).categories) == classes.split()
