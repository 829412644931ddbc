"""A user's own data as an experiment's data set."""

import gc

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lapfed
from lapfed import InputError
from lapfed.data import user_data_loading as dataset
from lapfed.data.user_data import OwnData


def table(rows=600):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 20))).add_prefix("x")
    return frame.assign(label=rng.choice([2, 10], rows), site=np.arange(rows) % 12 + 1)


def run(out, **data):
    training = {"epochs": 15, "batch_size": 32, "lr": 0.01}
    settings = {"strategies": ["standard"], "data": data, "training": training}
    return lapfed.run(settings, out, engine="local", report=False, progress=False)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_copies_of_coin_flips_cannot_be_learned(tmp_path, noise):
    frame = pd.concat([table(300).assign(site=site) for site in "abcd"], ignore_index=True)
    frame.iloc[:, :20] += noise * np.random.default_rng(1).normal(size=(1200, 20))
    assert run(tmp_path, rows=frame, source="site").runs["accuracy"][0] < 0.65


def test_names_are_in_numeric_order_and_test_rows_know_their_source():
    frame = table().assign(x0=lambda rows: rows["site"])
    data = OwnData(rows=frame, source="site", keep=("X0",)).load()
    assert data.source_names == tuple(map(str, range(1, 13)))
    assert data.class_names == ("2", "10")
    assert np.bincount(data.test_source_ids).tolist() == [10] * 12
    assert np.corrcoef(data.test_source_ids, data.x_test[:, 0])[0, 1] > 0.9999
    assert OwnData(rows=frame).load().test_source_ids is None


@pytest.mark.filterwarnings("ignore:Not learned from")
def test_keep():
    frame = table().assign(outcome=lambda rows: rows["label"])
    widths = [OwnData(rows=frame, keep=keep).load().shape[0] for keep in ((), ("Outcome",))]
    assert widths == [21, 22]
    with pytest.raises(InputError, match="Did you mean 'outcome'"):
        OwnData(rows=frame, keep=("outcom",)).load()


def test_a_command_reads_once_and_keeps_nothing(tmp_path, monkeypatch):
    reads, read = [], dataset.read
    monkeypatch.setattr(dataset, "read", lambda *given: reads.append(1) or read(*given))
    for count in (1, 2):
        with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
            table(3).to_excel(book, sheet_name="few", index=False)
            table(120 * count).to_excel(book, sheet_name="all", index=False)
        run(tmp_path / "out", path=path, source="site", sheet="all")
        assert len(reads) == count
    gc.collect()
    assert not [key for key in dataset._loaded if tmp_path.name in key[0]]


def test_image_size_keeps_proportions_and_a_folder_its_test_rows(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(20, 40, 80), dtype=np.uint8)
    for split, rows in (("train", range(14)), ("test", range(12, 18)), ("val", [18, 19])):
        for row in rows:
            (folder := tmp_path / "ab"[row % 4 // 2] / split / str(row % 2)).mkdir(
                0o777, True, True
            )
            Image.fromarray(images[row]).save(folder / f"{row}.png")
    with pytest.warns(UserWarning, match="Left out 2") as notes:
        data = OwnData(path=tmp_path, source="site", image_size=20).load()
    assert (data.x_train.shape, len(data.x_test)) == ((12, 1, 10, 20), 6)
    assert [str(note.message) for note in notes] == [
        "Left out 2 rows outside the train and test folders.",
        "Left out 2 training rows that are copies of test rows.",
    ]
