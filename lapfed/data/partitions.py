"""Ways to divide the training rows among sources, IID and non-IID."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat

from lapfed.errors import InputError
from lapfed.interfaces.dataset import Data, Dataset
from lapfed.interfaces.partition import Partition, Pool
from lapfed.plugins.settings import Count, Index, Share
from lapfed.utils.arrays import Array

from .user_data import OwnData


class Iid(Partition):
    """Equal random shares, handed out `block` rows at a time."""

    name = "iid"

    block: Count = 1

    def assign(self, pool: Pool) -> Array:
        return np.arange(len(pool.labels)) // self.block % self.sources


class Unequal(Partition):
    """Random shares that grow geometrically: the last source has `ratio` times the first's."""

    name = "unequal"

    ratio: Annotated[float, Field(ge=1)] = 10.0

    def assign(self, pool: Pool) -> Array:
        shares = np.geomspace(1, self.ratio, self.sources)
        sizes = 1 + _apportion(len(pool.labels) - self.sources, shares)
        return np.repeat(np.arange(self.sources), sizes)


class Dirichlet(Partition):
    """Non-IID label skew: each class is shared out in proportions drawn from Dirichlet(`alpha`).

    Sources left with fewer than `min_rows` are topped up from the largest ones.
    """

    name = "dirichlet"

    alpha: PositiveFloat = 0.5
    min_rows: Count = 10

    def assign(self, pool: Pool) -> Array:
        if pool.labels.dtype.kind == "f":
            raise InputError(f"the {self.name} partition needs classes, not regression targets")
        if self.sources * self.min_rows > len(pool.labels):
            raise InputError(
                f"{len(pool.labels)} rows cannot give {self.sources} sources {self.min_rows} "
                "each; lower partition.sources or partition.min_rows"
            )
        owner = np.empty(len(pool.labels), np.int64)
        labels = np.unique(pool.labels)
        for label, holds in zip(labels, self._holders(len(labels), pool.rng), strict=True):
            rows, holders = np.flatnonzero(pool.labels == label), np.flatnonzero(holds)
            shares = pool.rng.dirichlet(np.full(len(holders), self.alpha))
            owner[rows] = np.repeat(holders, _apportion(len(rows), shares))
        return self._top_up(owner)

    def _holders(self, classes: int, rng: np.random.Generator) -> Array:
        """(classes, sources): who shares in each class."""
        return np.ones((classes, self.sources), bool)

    def _top_up(self, owner: Array) -> Array:
        spare = np.bincount(owner, minlength=self.sources) - self.min_rows
        takers = np.repeat(np.arange(self.sources), np.maximum(-spare, 0))
        # A row's rank within its source: the highest ranks are in the largest sources.
        by_source = np.argsort(owner, kind="stable")
        rank = np.arange(len(owner)) - np.searchsorted(owner[by_source], owner[by_source])
        owner[by_source[np.argsort(-rank, kind="stable")[: len(takers)]]] = takers
        return owner


class ClassDirichlet(Dirichlet):
    """FedCorr's non-IID split: a source holds each class with probability `p`.

    Each class is then shared among its holders in proportions drawn from Dirichlet(`alpha`).
    """

    name = "class-dirichlet"
    replaceable = True

    p: Annotated[Share, Field(gt=0)] = 0.7
    alpha: PositiveFloat = 10.0

    def _holders(self, classes: int, rng: np.random.Generator) -> Array:
        # As if a source with no class were drawn again: its first class, then the later ones.
        order, chances = np.arange(classes), (1 - self.p) ** np.arange(classes)
        first = rng.choice(classes, self.sources, p=chances / chances.sum())
        later = (order[:, None] > first) & (rng.random((classes, self.sources)) < self.p)
        holds: Array = later | (order[:, None] == first)
        unheld = np.flatnonzero(~holds.any(axis=1))
        holds[unheld, rng.integers(self.sources, size=len(unheld))] = True
        return holds


class Shards(Partition):
    """McMahan et al.'s non-IID split: rows are sorted by label, and dealt in equal shards."""

    name = "shards"
    replaceable = True

    per_source: Count = 2

    def assign(self, pool: Pool) -> Array:
        if (shards := self.sources * self.per_source) > len(pool.labels):
            raise InputError(f"{len(pool.labels)} rows are too few for {shards} shards")
        owners = pool.rng.permutation(shards) % self.sources
        return np.asarray(owners[_by_label(pool.labels, shards)])


class Sorted(Partition):
    """Equal shares in order of label or regression target: the most non-IID split."""

    name = "sorted"
    replaceable = True

    def assign(self, pool: Pool) -> Array:
        return _by_label(pool.labels, self.sources)


def _by_label(labels: Array, parts: int) -> Array:
    """Each row's part, once the rows are sorted by label and cut into equal parts."""
    return np.asarray(labels.argsort(kind="stable").argsort() * parts // len(labels))


def _apportion(total: int, shares: Array) -> Array:
    """Whole numbers in proportion to `shares` that add up to `total`."""
    cumulative = np.cumsum(shares)
    edges: Array = np.rint(total * cumulative / cumulative[-1]).astype(np.int64)
    return np.diff(edges, prepend=0)


class BySource(Partition):
    """The sources that `data.source` names. It is the default for such data."""

    name = "by-source"

    def suited_to(self, data: Data) -> Self:
        if not (isinstance(data, OwnData) and data.source):
            raise InputError("the by-source partition needs your own data, with data.source")
        return self.replace(sources=len(data.load().source_names))

    def assign(self, pool: Pool) -> Array:
        assert pool.dataset.source_ids is not None
        return pool.dataset.source_ids[pool.row_ids]

    def names(self, dataset: Dataset) -> tuple[str, ...]:
        return dataset.source_names


class ByHumanError(Partition):
    """Equal shares; in `noisy` of them, `error_rate` of the rows have a wrong human label.

    Those are the sources that a corruption with `sources = noisy` takes.
    """

    name = "by-human-error"

    noisy: Index
    error_rate: Share = 1.0

    def assign(self, pool: Pool) -> Array:
        if self.noisy > self.sources:
            raise InputError(
                f"partition.noisy is {self.noisy}, but there are {self.sources} sources"
            )
        is_wrong = pool.dataset.require_human_labels()[pool.row_ids] != pool.labels
        in_turn = np.arange(len(is_wrong)) % self.sources
        is_noisy = np.isin(in_turn, pool.corruption_order[: self.noisy])
        wanted = round(self.error_rate * is_noisy.sum())
        # Chance leaves some seeds' pools a few rows short, so allow two points either way.
        wrong = int(np.clip(wanted, is_noisy.sum() - np.sum(~is_wrong), is_wrong.sum()))
        if abs(wrong - wanted) > 0.02 * is_noisy.sum():
            raise InputError(
                f"{self.noisy} sources cannot have an error rate of {self.error_rate}: "
                f"{is_wrong.mean():.0%} of the human labels are wrong"
            )
        taken = np.concatenate(
            [np.flatnonzero(is_wrong)[:wrong], np.flatnonzero(~is_wrong)[: is_noisy.sum() - wrong]]
        )
        owner = np.full(len(in_turn), -1)
        owner[taken] = in_turn[is_noisy]
        owner[owner < 0] = in_turn[~is_noisy]
        return owner
