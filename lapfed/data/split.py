"""Divide the training rows into sources, trusted rows and validation rows."""

from dataclasses import dataclass

import numpy as np

from lapfed.errors import InputError
from lapfed.interfaces.dataset import Dataset, Rows
from lapfed.interfaces.partition import Pool
from lapfed.utils.arrays import read_only
from lapfed.utils.rng import stream

from .conditions import Conditions


@dataclass(frozen=True)
class Split:
    """The training rows, divided without overlap."""

    sources: list[Rows]
    trusted: Rows
    validation: Rows


def split_rows(dataset: Dataset, conditions: Conditions) -> Split:
    data, partition = conditions.data, conditions.partition
    order = stream(conditions.seed, "split").permutation(len(dataset.y_train))
    is_pooled = np.arange(len(order)) < round(len(order) * data.train_fraction)
    if dataset.groups is not None:  # whole groups are taken, in the order of their first rows
        _, firsts, group = np.unique(dataset.groups[order], return_index=True, return_inverse=True)
        by_group = np.argsort(firsts[group], kind="stable")
        is_pooled = np.isin(group, group[by_group[is_pooled]])
    pooled, spare = order[is_pooled], order[~is_pooled]
    if data.trusted > len(spare):
        raise InputError(
            f"data.trusted is {data.trusted}, but data.train_fraction = {data.train_fraction} "
            f"leaves only {len(spare)} rows outside the sources"
        )
    if partition.sources > len(pooled):
        raise InputError(f"{len(pooled)} rows are too few for {partition.sources} sources")
    rng = stream(conditions.seed, "partition")
    owner = partition.assign(Pool(dataset, pooled, read_only(conditions.corruption_order), rng))
    if np.shape(owner) != pooled.shape or not -1 <= owner.min() <= owner.max() < partition.sources:
        raise InputError(
            f"the {partition.name} partition must give each of the {len(pooled)} rows a source "
            f"from 0 to {partition.sources - 1}, or -1 for none"
        )
    pooled, owner = pooled[owner >= 0], owner[owner >= 0]
    sizes = np.bincount(owner, minlength=partition.sources)
    if not sizes.all():
        raise InputError(f"the {partition.name} partition leaves source {sizes.argmin()} empty")
    shares = np.split(pooled[np.argsort(owner, kind="stable")], np.cumsum(sizes)[:-1])
    return Split(
        sources=[dataset.training_rows(share) for share in shares],
        trusted=dataset.training_rows(spare[: data.trusted]),
        validation=dataset.training_rows(spare[data.trusted :]),
    )
