"""The label-skewed partitions, and corrupt sources given as a share."""

import numpy as np
import pytest
from helpers import DATASET, conditions

import lapfed
from lapfed.data.partitions import ClassDirichlet, Iid, Shards, Sorted
from lapfed.data.split import split_rows
from lapfed.plugins.base import registry


def counts(partition):
    sources = split_rows(DATASET, conditions(partition=partition)).sources
    return np.array([np.bincount(rows.y, minlength=10) for rows in sources])


@pytest.mark.parametrize("p", [1e-9, 0.1, 0.7, 1.0])
def test_a_source_holds_a_class_with_probability_p_given_that_it_holds_any(p):
    held = counts(ClassDirichlet(sources=80, p=p, alpha=100, min_rows=1))
    assert held.sum() == counts(Iid()).sum()
    assert (held > 0).mean() == pytest.approx(p / (1 - (1 - p) ** 10), abs=0.04)


def test_no_class_is_lost_among_few_sources():
    assert counts(ClassDirichlet(sources=2, p=0.1)).sum(axis=0).all()


def test_shards_are_equal_and_hold_few_classes():
    held = counts(Shards(sources=50))
    assert np.ptp(held.sum(axis=1)) <= 2
    assert np.median((held > 0).sum(axis=1)) == 2


def test_sorted_sources_follow_the_labels():
    held = counts(Sorted(sources=4))
    assert np.ptp(held.sum(axis=1)) <= 1
    assert (np.diff(held.nonzero()[1]) >= 0).all()


def test_a_users_partition_may_have_the_name_sorted(run, monkeypatch):
    monkeypatch.setitem(registry["partition"], "sorted", Sorted)  # put back afterwards

    class Mine(lapfed.Partition):
        name = "sorted"

        def assign(self, pool):
            return np.minimum(np.arange(len(pool.labels)), self.sources - 1)

    class LoadedLater(Sorted):
        __module__, name = Sorted.__module__, "sorted"

    assert list(run(partition__name="sorted", training__epochs=1).sources["rows"][:4]) == [1] * 4


def corrupt(*wanted, total):
    lapfed.plugins.loading.load_installed()
    given = [lapfed.Corruption.parse({"name": "random-label", "sources": some}) for some in wanted]
    return [list(s) for s in conditions(*given, partition=Iid(sources=total)).corrupted_sources]


def test_a_share_of_the_sources_is_that_count():
    assert corrupt(0.29, 1, total=100) == corrupt(29, 1, total=100)
    assert corrupt(1.0, total=7) == corrupt(7, total=7)
    assert corrupt(0.5, 0.5, total=7) == corrupt(4, 3, total=7)
    with pytest.raises(lapfed.InputError, match="less than one"):
        corrupt(0.01, total=10)
