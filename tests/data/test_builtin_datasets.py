import gzip
import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import real_data
from PIL import Image

import lapfed
from lapfed.data.builtin import pca_features as features
from lapfed.data.builtin.cifar10n import read_human_labels
from lapfed.data.builtin.datasets import Cifar10, Cifar100, FashionMnist, Mnist
from lapfed.data.preprocess import embedding

rng = np.random.default_rng(0)


def write_idx(folder, zipped=False):
    folder.mkdir(parents=True, exist_ok=True)
    images, labels = rng.integers(256, size=(40, 28, 28), dtype=np.uint8), np.arange(40) % 4
    for split in ("train", "t10k"):
        for part, array in (("images-idx3", images), ("labels-idx1", labels.astype(np.uint8))):
            content = (
                bytes([0, 0, 8, array.ndim])
                + np.array(array.shape, ">u4").tobytes()
                + array.tobytes()
            )
            path = folder / f"{split}-{part}-ubyte{'.gz' * zipped}"
            path.write_bytes(gzip.compress(content) if zipped else content)
    return images, labels


def write_parquet(folder, rows, classes, label):
    def png(image):
        Image.fromarray(image).save(content := io.BytesIO(), "png")
        return {"bytes": content.getvalue(), "path": None}

    folder.mkdir()
    images, labels = (
        rng.integers(256, size=(rows, 32, 32, 3), dtype=np.uint8),
        np.arange(rows) % classes,
    )
    table = pd.DataFrame({"img": list(map(png, images)), label: labels})
    table[: rows // 2].to_parquet(folder / "train-00000-of-00002.parquet", index=False)
    table[rows // 2 :].to_parquet(folder / "train-00001-of-00002.parquet", index=False)
    table[:100].to_parquet(folder / "test-00000-of-00001.parquet", index=False)
    return images, labels


@pytest.mark.parametrize(("inside", "zipped"), [("", False), ("", True), ("MNIST/raw", False)])
def test_idx_files(tmp_path, inside, zipped):
    images, labels = write_idx(tmp_path / inside, zipped)
    dataset = Mnist(path=tmp_path).load()
    assert np.array_equal(dataset.x_train[:, 0], images)
    assert np.array_equal(dataset.y_test, labels)


def test_parquet_shards(tmp_path):
    images, labels = write_parquet(tmp_path / "set", 120, 100, "fine_label")
    dataset = Cifar100(path=tmp_path / "set").load()
    assert np.array_equal(dataset.x_train.transpose(0, 2, 3, 1), images)
    assert np.array_equal(dataset.y_train, labels)


def test_torchvisions_cifar_folder_is_read_by_torchvision_which_checks_it(tmp_path):
    (tmp_path / "cifar-10-batches-py").mkdir()
    (tmp_path / "cifar-10-batches-py/data_batch_1").write_bytes(b"not the published pickle")
    with pytest.raises(lapfed.InputError, match="corrupted"):
        Cifar10(path=tmp_path).load()


def test_a_download_happens_once_and_a_failed_one_says_what_to_do(monkeypatch):
    def download(reader):
        write_idx(Path(reader.raw_folder))

    def offline(reader):
        raise RuntimeError("no route")

    monkeypatch.delenv("LAPFED_DATA", raising=False)
    monkeypatch.setattr("torchvision.datasets.MNIST.download", offline)
    with pytest.raises(lapfed.InputError, match=r"set data\.path"):
        Mnist().load()
    monkeypatch.setattr("torchvision.datasets.MNIST.download", download)
    first = Mnist().load()
    monkeypatch.setattr("torchvision.datasets.MNIST.download", offline)
    assert Mnist().load().digest == first.digest


def test_the_cache_follows_the_files_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "LAPFED_CACHE", str(tmp_path / "cache"))
    write_idx(tmp_path / "set")
    Mnist(path=tmp_path / "set").load()
    images, _ = write_idx(tmp_path / "set")
    assert np.array_equal(Mnist(path=tmp_path / "set").load().x_train[:, 0], images)
    for damage in (lambda content: content[:-1] + b"\x55", lambda content: content[:200]):
        for file in (tmp_path / "cache").rglob("0.npy"):
            file.write_bytes(damage(file.read_bytes()))
        assert np.array_equal(Mnist(path=tmp_path / "set").load().x_train[:, 0], images)


def test_a_truncated_file_is_named(tmp_path):
    write_idx(tmp_path, zipped=True)
    file = tmp_path / "train-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(lapfed.InputError, match="cannot read mnist"):
        Mnist(path=tmp_path).load()


def test_human_labels_from_the_authors_file_or_a_csv(tmp_path):
    table = {"clean_label": np.array([0, 1, 2]), "worse_label": np.array([0, 2, 2])}
    torch.save(table, tmp_path / "human.pt")
    pd.DataFrame(table).rename(columns=str.upper).to_csv(
        tmp_path / "human.csv", sep=";", index=False
    )
    for name in ("human.pt", "human.csv"):
        assert list(read_human_labels(tmp_path / name, "worse_label", table["clean_label"])) == [
            0,
            2,
            2,
        ]
    with pytest.raises(lapfed.InputError, match="does not match"):
        read_human_labels(tmp_path / "human.pt", "worse_label", np.array([2, 1, 0]))


def test_paper_cifar100_runs_on_generated_data(tmp_path):
    write_parquet(tmp_path / "set", 200, 100, "fine_label")
    small = {
        "data.path": tmp_path / "set",
        "seeds": [2],
        "training.epochs": 1,
        "partition.block": 1,
    }
    small |= {"model.channels": [4, 4, 4]}
    results = lapfed.run(
        "paper-cifar100",
        tmp_path / "out",
        overrides=small,
        engine="local",
        report=False,
        progress=False,
    )
    assert (results.metric, len(results.runs), len(results.failures)) == ("top5_accuracy", 42, 0)
    assert (results.runs["top5_accuracy"] >= results.runs["accuracy"]).all()


def test_image_corruptions_act_before_features_are_taken(tmp_path, run, monkeypatch):
    write_parquet(tmp_path / "set", 200, 10, "label")
    monkeypatch.setattr(embedding, "_backbone", lambda *_: lambda images: images.mean(axis=(2, 3)))
    data = features.Cifar10Features(path=tmp_path / "set", components=3, positive=(0, 1))
    dataset, rows = data.load(), np.arange(5)
    np.testing.assert_allclose(
        dataset.pictures.encode(dataset.pictures.of(rows)), dataset.x_train[:5], atol=1e-3
    )
    swapped = {"name": "swapped", "corruptions": [{"name": "rgb-swap", "sources": 2}]}
    runs = run(data=data, scenarios=[{"name": "clean"}, swapped]).runs
    assert runs["fingerprint"].nunique() == 2


def test_a_users_feature_files(tmp_path, run):
    y = rng.integers(1, 5, size=500)
    np.savetxt(tmp_path / "features.txt", rng.normal(size=(500, 8)) + 3 * (y[:, None] > 2))
    np.savetxt(tmp_path / "labels.txt", y, fmt="%d")
    files = {"path": tmp_path / "features.txt", "labels_path": tmp_path / "labels.txt"}
    data = {"name": "features", "components": 2, "positive": [3, 4], **files}
    assert run(data=data, model="linear", training__lr=0.1).runs["accuracy"].item() > 0.95


def test_real_cifar10n():
    dataset = Cifar10(
        path=real_data("cifar10"), human_labels=real_data("cifar10n-labels.csv")
    ).load()
    assert (dataset.x_train.shape, len(dataset.y_test)) == ((50_000, 3, 32, 32), 10_000)
    assert (dataset.human_labels != dataset.y_train).mean() == pytest.approx(0.402, abs=0.001)


def test_lap_depresses_exactly_the_corrupt_sources_of_real_fashion_mnist(tmp_path):
    assert FashionMnist(path=real_data("fashion-mnist")).load().x_train.shape == (60_000, 1, 28, 28)
    scenario = {"name": "bad", "corruptions": [{"name": "batch-label-shuffle", "sources": 6}]}
    chosen = {"seeds": [2], "strategies": [{"name": "lap", "history": 50}], "scenarios": [scenario]}
    results = lapfed.run(
        "paper-fashion-mnist", tmp_path, overrides=chosen, report=False, progress=False
    )
    assert list(results.sources["flagged"]) == list(results.sources["corrupted"])
    assert results.runs["accuracy"].item() == pytest.approx(0.8153, abs=0.04)  # the published mean


def test_a_feature_file_that_holds_words_is_named(tmp_path):
    (file := tmp_path / "features.txt").write_text("1 2\n3 four\n")
    with pytest.raises(lapfed.InputError, match=r"cannot read .*features\.txt.*four"):
        features.Features(path=file, labels_path=file).load()
