"""Real annotators' mistakes, from CIFAR-10N."""

import numpy as np

from lapfed import Array, Corruption, Dataset, Source


class HumanLabels(Corruption):
    """Use the labels that crowd workers gave. About 40% of CIFAR-10N's worst set are wrong."""

    name = "human-labels"

    def check(self, dataset: Dataset) -> None:
        dataset.require_human_labels()

    def labels(self, y: Array, source: Source) -> Array:
        return np.asarray(source.dataset.require_human_labels()[source.row_ids])
