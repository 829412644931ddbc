"""Partitions and corruptions."""

import weakref

import numpy as np
import pytest
from helpers import DATASET, before_and_after, conditions
from hypothesis import given
from hypothesis import strategies as st

from lapfed import Corruption, InputError, clients
from lapfed.data.corrupt import Sources
from lapfed.data.partitions import ByHumanError, Dirichlet, Iid, Unequal
from lapfed.data.split import split_rows
from lapfed.plugins import base, loading

ON_ROWS = [
    kind
    for kind in loading.registered()["corruption"].values()
    if base.is_built_in(kind) and kind.acts_on_rows() and kind.name != "target-noise"
]


counts = st.integers(1, 1000)
partitions = st.one_of(
    st.builds(Iid, sources=counts),
    st.builds(Unequal, sources=counts, ratio=st.floats(1, 1e6)),
    st.builds(Dirichlet, sources=counts, alpha=st.floats(0.01, 1e4), min_rows=st.integers(1, 3)),
)


@given(partitions, st.integers(0, 2**32 - 1))
def test_splits_are_disjoint_complete_and_never_empty(partition, seed):
    split = split_rows(DATASET, conditions(partition=partition, seed=seed))
    parts = [*split.sources, split.trusted, split.validation]
    assert sorted(np.concatenate([rows.inputs.index for rows in parts])) == list(range(4000))
    assert (len(split.sources), len(split.trusted), len(split.validation)) == (
        partition.sources,
        100,
        900,
    )
    assert min(map(len, split.sources)) >= getattr(partition, "min_rows", 1)


def test_partitions_have_their_shapes():
    def sources(partition):
        return split_rows(DATASET, conditions(partition=partition)).sources

    def top_share(alpha):
        return np.mean([np.bincount(s.y).max() / len(s) for s in sources(Dirichlet(alpha=alpha))])

    assert [len(s) for s in sources(Iid(sources=4, block=200))] == [800, 800, 800, 600]
    assert [len(s) for s in sources(Unequal(sources=2, ratio=2))] == [1000, 2000]
    assert top_share(1000) < 0.13 < 0.5 < top_share(0.05)
    with pytest.raises(InputError, match="min_rows"):
        sources(Dirichlet(sources=400))


@pytest.mark.parametrize("kind", ON_ROWS)
def test_level_picks_rows_once_per_seed_and_leaves_the_rest_alone(kind):
    def changed(rows):
        return (rows.x != clean.x).any(axis=(1, 2, 3)) | (rows.y != clean.y)

    clean, whole = before_and_after(kind(sources=(0,)))
    _, half = before_and_after(kind(sources=(0,), level=0.5))
    assert changed(half).sum() / changed(whole).sum() == pytest.approx(0.5, abs=0.08)
    assert np.array_equal(half.x[changed(half)], whole.x[changed(half)])
    assert np.array_equal(half.y[changed(half)], whole.y[changed(half)])
    assert not changed(before_and_after(kind(sources=(1,)))[1]).any()


@pytest.mark.parametrize("rate", [0.25, 1.0])
def test_binning_by_human_error_sets_the_corrupt_sources_error_rate(rate):
    partition = ByHumanError(sources=10, noisy=3, error_rate=rate)
    setting, sources = (
        conditions(clients.HumanLabels(sources=3), partition=partition),
        Sources(DATASET),
    )
    for source, clean in enumerate(sources.split(setting).sources):
        wrong = sources.rows(setting, source, 0).y != clean.y
        assert len(clean) == 300
        assert wrong.mean() == pytest.approx(
            rate * (source in setting.corrupted_sources[0]), abs=0.005
        )


def test_counts_take_fresh_sources_and_schedules_switch_them():
    first = clients.RandomLabel(sources=(0,), start=1, stop=3)
    setting = conditions(first, clients.AddedNoise(sources=2), clients.Blur(sources=1, level=0.0))
    assert sorted(
        source for corrupted_sources in setting.corrupted_sources for source in corrupted_sources
    ) == [0, 1, 2, 3]
    assert list(setting.corrupt(4)[:, 0]) == [False, True, True, False]
    assert list(setting.corrupt(4).sum(axis=1)) == [2, 3, 3, 2]
    assert setting.phases(4) == [0, 1, 3]


def test_a_corruption_that_writes_in_place_harms_no_other_scenario():
    class InPlace(Corruption):
        name = "in-place"

        def labels(self, y, source):
            y[:] = 0
            return y

    clean, corrupt = before_and_after(InPlace(sources=(0,)))
    assert clean.y.any()
    assert not corrupt.y.any()


def test_profiles_record_nominal_and_realised_levels(run):
    corruptions = [
        {"name": "label-shift", "sources": [0, 1, 2], "level": {"graded": [0.2, 0.8]}},
        {"name": "added-noise", "sources": "previous", "level": [0.0, 0.0, 1.0]},
        {"name": "random-label", "sources": 1, "level": {"drawn": [0.5, 0.6]}},
    ]
    sources = run(scenarios__0__corruptions=corruptions).sources
    assert list(sources["level"][:3]) == pytest.approx([0.2, 0.5, 1])
    assert list(sources["label_error_rate"][:3]) == pytest.approx([0.2, 0.5, 0.8], abs=0.07)
    assert list(sources["changed_rate"][:3]) == [*sources["label_error_rate"][:2], 1]
    assert sources["level"][3:].min() == 0
    assert 0.5 < sources["level"][3:].max() < 0.6


def test_a_drifting_level_only_ever_adds_rows():
    setting = conditions(clients.LabelShift(sources=(0,), level=0.0, start=1, drift_to=1.0))
    sources = Sources(DATASET)
    wrong = [sources.rows(setting, 0, e).y != sources.split(setting).sources[0].y for e in range(4)]
    assert list(setting.levels(4)[:, 0]) == [0, 0, 0.5, 1]
    assert [rows.mean() for rows in wrong] == pytest.approx([0, 0, 0.5, 1], abs=0.05)
    assert setting.phases(4) == [0, 1, 2, 3]


def test_a_split_is_shared_while_it_is_in_use_and_then_freed():
    server, client = Sources(DATASET), Sources(DATASET)
    split = weakref.ref(server.split(conditions(seed=71)))
    assert client.split(conditions(seed=71)) is split()
    assert client.split(conditions(seed=72)) is not split()
    del server, client
    assert split() is None
