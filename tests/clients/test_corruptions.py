"""The built-in corruptions of rows."""

import numpy as np
import pytest
from helpers import X, Y, before_and_after, conditions

from lapfed import Dataset, clients
from lapfed.data.corrupt import Sources


def test_label_corruptions():
    def labels(kind):
        return before_and_after(kind(sources=(0,)))[1].y.reshape(-1, 50)

    clean = before_and_after(clients.RandomLabel(sources=0))[0].y.reshape(-1, 50)
    assert (labels(clients.RandomLabel) == clean).mean() == pytest.approx(0.1, abs=0.04)
    assert len(set(zip(clean.flat, labels(clients.ClassRemap).flat, strict=True))) == 10
    assert np.array_equal(np.sort(labels(clients.BatchLabelShuffle)), np.sort(clean))
    assert sorted(labels(clients.ShuffledLabels).flat) == sorted(clean.flat)
    assert set(labels(clients.LabelBias).flat) == {1}
    for flipped, batch in zip(labels(clients.BatchLabelFlip), clean, strict=True):
        assert len(set(flipped)) == 1
        assert flipped[0] in batch


def test_input_corruptions():
    def inputs(kind):
        return before_and_after(kind(sources=(0,)))[1].x

    clean = before_and_after(clients.AddedNoise(sources=0))[0].x
    assert clean.max() == pytest.approx(1)
    for noise in (inputs(clients.AddedNoise) - clean, inputs(clients.ReplaceWithNoise)):
        assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.01)
    assert np.array_equal(inputs(clients.RgbSwap), clean[:, ::-1])
    assert inputs(clients.Blur).std() < clean.std() / 10
    dead = inputs(clients.DeadPixels)
    assert [(dead == v).all(axis=1).mean() for v in (0, 1)] == pytest.approx([0.15, 0.15], abs=0.01)


@pytest.mark.parametrize("shape", [(1, 10, 10), (3, 20, 20)])
def test_chunk_shuffle_moves_whole_chunks_differently_in_each_row(shape):
    x = np.tile(np.arange(np.prod(shape), dtype=np.float32).reshape(shape), (400, 1, 1, 1))
    clean, corrupt = before_and_after(
        clients.ChunkShuffle(sources=(0,)), Dataset(x, Y[:400], x, Y[:400])
    )
    shuffled = corrupt.x
    assert np.array_equal(np.sort(shuffled.reshape(75, -1)), clean.x.reshape(75, -1))
    assert len(np.unique(shuffled, axis=0)) == 75
    if shape[0] == 1:
        assert (np.diff(shuffled, axis=3) == 1).all()
    else:  # bands of two pixels each way, alike in all channels
        assert (shuffled[:, 1] - shuffled[:, 0] == 400).all()
        assert (shuffled[:, :, 1::2, 1::2] - shuffled[:, :, ::2, ::2] == 21).all()


def test_shuffled_features_share_one_permutation():
    x = np.tile(np.arange(30, dtype=np.float32), (400, 1))
    sources, setting = (
        Sources(Dataset(x, Y[:400], x, Y[:400])),
        conditions(clients.ShuffledFeatures(sources=4)),
    )
    rows = np.unique(np.concatenate([sources.rows(setting, s, 0).x for s in range(4)]), axis=0)
    assert len(rows) == 1
    assert sorted(rows[0]) == list(x[0]) != list(rows[0])


def test_shifts_swaps_and_target_noise():
    def table(corruption):
        clean, corrupt = before_and_after(corruption)
        return [set(corrupt.y[clean.y == label]) for label in (0, 1, 2, 9)]

    assert table(clients.LabelShift(sources=(0,))) == [{1}, {2}, {3}, {0}]
    assert table(clients.PairSwap(sources=(0,))) == [{1}, {0}, {3}, {8}]
    assert table(clients.PairSwap(sources=(0,), pairs=[(0, 9)])) == [{9}, {1}, {2}, {0}]
    targets = Dataset(X, Y.astype(np.float32), X, Y.astype(np.float32))
    clean, noisy = before_and_after(clients.TargetNoise(sources=(0,), sd=2), targets)
    assert (noisy.y - clean.y).std() == pytest.approx(2 * Y.std(), rel=0.1)
