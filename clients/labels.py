"""Label noise, both synthetic and from real annotators."""

import numpy as np
from pydantic import PositiveFloat, StrictInt

from lapfed import Array, Corruption, Count, Dataset, InputError, Source

Label = StrictInt | str
"""A class as the data spells it."""


class RandomLabel(Corruption):
    """Draw each row's label uniformly: from the classes, or from the range of the targets."""

    name = "random-label"

    def labels(self, y: Array, source: Source) -> Array:
        if source.classes:
            return source.rng.integers(source.classes, size=len(y))
        targets = source.dataset.y_train
        return np.asarray(source.rng.uniform(targets.min(), targets.max(), size=len(y)))


class ClassRemap(Corruption):
    """Relabel by one random table per source: the "random label" of the LAP authors' code.

    Entries are drawn with replacement, so classes may merge or stay as they are.
    """

    name = "class-remap"
    needs_classes = True

    def labels(self, y: Array, source: Source) -> Array:
        return source.rng.integers(source.classes, size=source.classes)[y]


class BatchLabelShuffle(Corruption):
    """Permute the labels within each batch."""

    name = "batch-label-shuffle"

    def labels(self, y: Array, source: Source) -> Array:
        return np.concatenate([source.rng.permutation(batch) for batch in source.batches(y)])


class BatchLabelFlip(Corruption):
    """Give each batch the label of one of its rows."""

    name = "batch-label-flip"

    def labels(self, y: Array, source: Source) -> Array:
        batches = source.batches(y)
        return np.concatenate([np.full_like(b, source.rng.choice(b)) for b in batches])


class ShuffledLabels(Corruption):
    """Permute the labels within the source."""

    name = "shuffled-labels"

    def labels(self, y: Array, source: Source) -> Array:
        return source.rng.permutation(y)


class LabelBias(Corruption):
    """Give every row the same `label`."""

    name = "label-bias"
    needs_classes = True

    label: Label = 1

    def labels(self, y: Array, source: Source) -> Array:
        return np.full_like(y, source.dataset.class_number(self.label))

    def check(self, dataset: Dataset) -> None:
        dataset.class_number(self.label)


class LabelShift(Corruption):
    """Label each row as the next class: y + `by`, wrapping round."""

    name = "label-shift"
    needs_classes = True

    by: Count = 1

    def labels(self, y: Array, source: Source) -> Array:
        return np.asarray((y + self.by) % source.classes)


class PairSwap(Corruption):
    """Exchange the classes in each of `pairs`; by default 0 with 1, 2 with 3, and so on."""

    name = "pair-swap"
    needs_classes = True

    pairs: tuple[tuple[Label, Label], ...] = ()

    def labels(self, y: Array, source: Source) -> Array:
        table = np.arange(source.classes)
        neighbours = zip(table[::2].tolist(), table[1::2].tolist(), strict=False)
        for a, b in self._numbers(source.dataset) or neighbours:
            table[[a, b]] = b, a
        return np.asarray(table[y])

    def check(self, dataset: Dataset) -> None:
        named = [label for pair in self._numbers(dataset) for label in pair]
        if len(set(named)) < len(named):
            raise InputError("pair-swap names a class twice")

    def _numbers(self, dataset: Dataset) -> list[tuple[int, int]]:
        return [(dataset.class_number(a), dataset.class_number(b)) for a, b in self.pairs]


class TargetNoise(Corruption):
    """Add Gaussian noise to regression targets, `sd` times their own standard deviation."""

    name = "target-noise"

    sd: PositiveFloat = 1.0

    def labels(self, y: Array, source: Source) -> Array:
        return np.asarray(source.rng.normal(y, self.sd * source.dataset.y_train.std()))

    def check(self, dataset: Dataset) -> None:
        if dataset.classes:
            raise InputError("target-noise needs regression targets, not classes")


class HumanLabels(Corruption):
    """Use the labels that crowd workers gave. About 40% of CIFAR-10N's worst set are wrong."""

    name = "human-labels"

    def check(self, dataset: Dataset) -> None:
        dataset.require_human_labels()

    def labels(self, y: Array, source: Source) -> Array:
        return np.asarray(source.dataset.require_human_labels()[source.row_ids])
