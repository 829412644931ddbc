"""Digits, diabetes, and the standard image sets."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from lapfed.data.cache import cache_folder, cached, stamp
from lapfed.data.holdout import hold_out_a_fifth
from lapfed.data.readers import reading
from lapfed.data.readers.arrays import read_idx
from lapfed.errors import InputError
from lapfed.interfaces.dataset import Data, Dataset
from lapfed.plugins.settings import UserPath
from lapfed.utils.arrays import Array

from .cifar10n import read_human_labels

IDX_PARTS = ("train-images", "train-labels", "t10k-images", "t10k-labels")


class Digits(Data):
    """1,797 handwritten digits of 8×8 pixels that come with scikit-learn."""

    name = "digits"

    def load(self) -> Dataset:
        def decode() -> Dataset:
            from sklearn.datasets import load_digits

            digits = load_digits()
            images = (digits.images[:, None] / 16).astype(np.float32)
            return hold_out_a_fifth(images, digits.target.astype(np.int64))

        return cached(self.name, decode)


class Diabetes(Data):
    """442 patients and a standardised regression target that come with scikit-learn."""

    name = "diabetes"

    def load(self) -> Dataset:
        def decode() -> Dataset:
            from sklearn.datasets import load_diabetes
            from sklearn.preprocessing import scale

            x, y = (scale(part).astype(np.float32) for part in load_diabetes(return_X_y=True))
            return hold_out_a_fifth(x, y)

        return cached(self.name, decode)


class ImageSet(Data):
    """Read from `path`, else from the folder of its name in $LAPFED_DATA, else downloaded."""

    torchvision_class: ClassVar[str]
    torchvision_folder: ClassVar[str]

    path: UserPath | None = None

    def load(self) -> Dataset:
        folder = self.path or self._default_folder()
        if not folder.is_dir():
            raise InputError(f"data.path: {folder} is not a folder")
        if (folder / self.torchvision_folder).is_dir():
            folder /= self.torchvision_folder
        files, read = self._locate(folder)

        def decode() -> Dataset:
            from lapfed.data.readers.images import channels_first

            with reading(f"{self.name} in {folder}"):
                x, y, x_test, y_test = read()
                y, y_test = y.astype(np.int64), y_test.astype(np.int64)
            return Dataset(channels_first(x), y, channels_first(x_test), y_test)

        return cached(self.name + stamp(files), decode)

    def _locate(self, folder: Path) -> tuple[list[Path], Callable[[], list[Array]]]:
        """The files that hold the data, and how to read them."""
        files = sorted(file for pattern in ("*", "*/*") for file in folder.glob(pattern))
        files = [file for file in files if file.is_file()]
        idx = [_find_idx(files, part) for part in IDX_PARTS]
        if all(idx):
            return [found[0] for found in idx], lambda: [read_idx(found[0]) for found in idx]
        train, test = (_find_parquet(files, split) for split in ("train", "test"))
        if train and test:
            return train + test, lambda: [*_read_shards(train, folder), *_read_shards(test, folder)]
        if folder.name == self.torchvision_folder:
            return files, lambda: self._through_torchvision(folder.parent, download=False)
        raise InputError(
            f"no {self.name} in {folder}. Expected the four idx files, torchvision's "
            f"{self.torchvision_folder} folder, or train*.parquet and test*.parquet"
        )

    def _default_folder(self) -> Path:
        if (root := os.environ.get("LAPFED_DATA")) and Path(root, self.name).is_dir():
            return Path(root, self.name).resolve()
        folder = cache_folder() / "downloads" / self.name
        if not (folder / "complete").exists():
            try:
                with redirect_stdout(sys.stderr):
                    self._through_torchvision(folder, download=True)
            except (OSError, RuntimeError) as error:
                raise InputError(
                    f"cannot download {self.name}; set data.path to a folder that holds it "
                    f"({' '.join(str(error).split())})"
                ) from error
            (folder / "complete").touch()
        return folder

    def _through_torchvision(self, root: Path, download: bool) -> list[Array]:
        from torchvision import datasets

        reader = getattr(datasets, self.torchvision_class)
        splits = [reader(root, train=train, download=download) for train in (True, False)]
        return [np.asarray(part) for split in splits for part in (split.data, split.targets)]


def _find_idx(files: list[Path], part: str) -> list[Path]:
    matches = [file for file in files if file.name.lower().startswith(part)]
    if len({file.parent for file in matches}) > 1:
        raise InputError(f"{part} is in both {matches[0].parent} and {matches[-1].parent}")
    return matches


def _find_parquet(files: list[Path], split: str) -> list[Path]:
    shards = (file for file in files if file.suffix.lower() == ".parquet")
    return [s for s in shards if s.name.lower().startswith(split) or s.parent.name.lower() == split]


def _read_shards(shards: list[Path], folder: Path) -> tuple[Array, Array]:
    """Images at their full size, and labels, from Parquet files in Hugging Face's layout."""
    from lapfed.data.readers.read import Layout, read_parquet

    records = read_parquet(shards, folder, Layout(side=2**16))
    labels = [name for name in records.table if str(name).lower() in ("label", "fine_label")]
    if not labels or records.arrays is None or np.any(records.broken):
        raise InputError("each row needs an image that can be read, and a label or fine_label")
    return records.arrays, records.table[labels[0]].to_numpy(np.int64)


class Mnist(ImageSet):
    """70,000 handwritten digits of 28×28 pixels (LeCun, Cortes and Burges)."""

    name = "mnist"
    torchvision_class = torchvision_folder = "MNIST"


class FashionMnist(ImageSet):
    """70,000 pictures of clothes, 28×28 pixels (Xiao, Rasul and Vollgraf)."""

    name = "fashion-mnist"
    torchvision_class = torchvision_folder = "FashionMNIST"


class Cifar10(ImageSet):
    """60,000 colour pictures of 32×32 pixels in 10 classes (Krizhevsky)."""

    name = "cifar10"
    torchvision_class = "CIFAR10"
    torchvision_folder = "cifar-10-batches-py"

    human_labels: UserPath | None = None
    """CIFAR-10N's file, for the `human-labels` corruption."""
    human_column: str = "worse_label"

    def load(self) -> Dataset:
        dataset = super().load()
        if self.human_labels is None:
            return dataset
        labels = read_human_labels(self.human_labels, self.human_column, dataset.y_train)
        return replace(dataset, human_labels=labels)


class Cifar100(ImageSet):
    """60,000 colour pictures of 32×32 pixels in 100 classes (Krizhevsky)."""

    name = "cifar100"
    torchvision_class = "CIFAR100"
    torchvision_folder = "cifar-100-python"
