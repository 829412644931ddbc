"""Data sets of principal components of frozen features, as in Konstantinov and Lampert."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lapfed.data.cache import cached, cached_array, stamp
from lapfed.data.holdout import hold_out_a_fifth
from lapfed.data.preprocess.embedding import embed
from lapfed.data.readers.arrays import read_array
from lapfed.errors import InputError
from lapfed.interfaces.dataset import Data, Dataset, RawImages
from lapfed.plugins.settings import Count, Index, UserPath
from lapfed.utils.arrays import Array

from .datasets import Cifar10


class _Reduced(Data):
    components: Count = 100
    positive: tuple[Index, ...] = ()
    """Make the task binary: these classes against the rest."""

    def _reduce(self, raw: Dataset) -> tuple[Dataset, Callable[[Array], Array]]:
        if self.components > min(raw.x_train.shape):
            raise InputError(f"data.components cannot exceed {min(raw.x_train.shape)} here")
        fitted = cached_array(f"pca {raw.digest} {self.components}", lambda: self._fit(raw.x_train))

        def project(x: Array) -> Array:
            return np.asarray((x - fitted[0]) @ fitted[1:].T)

        y_train, y_test = raw.y_train, raw.y_test
        if self.positive:
            y_train, y_test = (
                np.isin(y, self.positive).astype(np.int64) for y in (y_train, y_test)
            )
            if y_train.min() == y_train.max():
                raise InputError("data.positive must name some of the classes, but not all")
        return Dataset(project(raw.x_train), y_train, project(raw.x_test), y_test), project

    def _fit(self, x: Array) -> Array:
        """The centre, then the axes, scaled so that the components' mean variance is 1."""
        from sklearn.decomposition import PCA

        pca = PCA(self.components, svd_solver="covariance_eigh").fit(x)
        axes = pca.components_ / np.sqrt(pca.explained_variance_.mean())
        return np.vstack([pca.mean_, axes]).astype(np.float32)


class Features(_Reduced):
    """Your own features: a .npy or text file with a row per image, and one of class numbers."""

    name = "features"

    path: UserPath
    labels_path: UserPath

    def load(self) -> Dataset:
        def decode() -> Dataset:
            x, y = read_array(self.path), read_array(self.labels_path).ravel()
            if x.ndim != 2 or len(x) != len(y) or (y % 1).any():
                raise InputError(
                    f"expected a class number for each row of {x.shape}: got {y.shape}"
                )
            return hold_out_a_fifth(x.astype(np.float32), y.astype(np.int64))

        for path in (self.path, self.labels_path):
            if not path.is_file():
                raise InputError(f"there is no file {path}")
        return self._reduce(cached(stamp([self.path, self.labels_path]), decode))[0]


class Cifar10Features(_Reduced):
    """CIFAR-10 as seen by a frozen, pretrained timm model. Needs lapfed's `features` extra."""

    name = "cifar10-features"

    path: UserPath | None = None
    backbone: str = "resnet18.a1_in1k"
    image_size: Count = 96

    def load(self) -> Dataset:
        images = Cifar10(path=self.path).load()
        train, test = (self._embed(x) for x in (images.x_train, images.x_test))
        dataset, project = self._reduce(Dataset(train, images.y_train, test, images.y_test))
        return replace(
            dataset, pictures=RawImages(images.x_train, lambda x: project(self._embed(x)))
        )

    def _embed(self, images: Array) -> Array:
        return embed(images, self.backbone, self.image_size)
