import numpy as np
import pytest
import torch
from conftest import SMALL
from torch.utils.data import DataLoader, TensorDataset

import lapfed
from lapfed import CorruptedDataset, InputError
from lapfed.clients import LabelShift
from lapfed.data.conditions import Conditions
from lapfed.data.corrupt import Sources
from lapfed.data.partitions import Iid
from lapfed.experiment.load import load_experiment

X = torch.rand(200, 1, 4, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(200) % 5
PAIRS = TensorDataset(X, Y)


def columns(dataset):
    return next(iter(DataLoader(dataset, batch_size=len(dataset))))


def test_a_share_of_the_labels_changes_and_nothing_else():
    wrapped = CorruptedDataset(PAIRS, {"name": "label-shift", "level": 0.3})
    x, y = columns(wrapped)
    assert torch.equal(x, X)
    assert torch.equal(y, torch.where(torch.tensor(wrapped.corrupted), (Y + 1) % 5, Y))
    assert 0.2 < wrapped.corrupted.mean() < 0.4
    assert torch.equal(Y, torch.arange(200) % 5)


def test_draws_depend_on_the_seed_and_the_source_alone():
    def noisy(**options):
        return columns(CorruptedDataset(PAIRS, "added-noise", **options))[0]

    assert torch.equal(noisy(seed=1, source=2), noisy(seed=1, source=2))
    assert not torch.equal(noisy(seed=1, source=2), noisy(seed=1, source=3))
    assert not torch.equal(noisy(seed=1, source=2), noisy(seed=2, source=2))


@pytest.mark.parametrize("name", ["random-label", "batch-label-flip", "shuffled-features"])
def test_rows_are_corrupted_as_in_an_experiment(name):
    data = load_experiment(SMALL, {}).data
    entry = {"name": name, "sources": [1, 3], "level": {"drawn": [0.3, 0.9]}}
    conditions = Conditions(7, data, Iid(sources=5), (lapfed.Corruption.parse(entry),), 32, 1)
    sources = Sources(data.load())
    for source in (0, 3):
        clean, expected = (
            sources.split(conditions).sources[source],
            sources.rows(conditions, source, 0),
        )
        pairs = list(zip(clean.x, clean.y, strict=True))
        x, y = columns(CorruptedDataset(pairs, entry, seed=7, source=source))
        np.testing.assert_array_equal(x, expected.x)
        np.testing.assert_array_equal(y, expected.y)


def test_items_keep_their_types_and_other_parts():
    items = [{"img": np.zeros(3), "label": 1, "id": "a"}]
    keys = ("img", "label")
    [shifted] = CorruptedDataset(items, LabelShift, keys=keys, classes=10)
    [noisy] = CorruptedDataset(items, "added-noise", keys=keys)
    assert (shifted["label"], type(shifted["label"]), shifted["id"]) == (2, int, "a")
    assert noisy["img"].dtype == np.float64 and noisy["img"].all()
    assert items[0]["label"] == 1 and not items[0]["img"].any()


def test_a_transform_acts_at_every_fetch():
    wrapped = CorruptedDataset(PAIRS, "label-shift", transform=torch.rand_like)
    assert not torch.equal(wrapped[0][0], wrapped[0][0])


@pytest.mark.parametrize(
    ("dataset", "corruption", "options", "complaint"),
    [
        (PAIRS, "sign-flip", {}, "CorruptionMod"),
        (PAIRS, "rgb-swap", {}, "colour images"),
        (PAIRS, "human-labels", {}, "cifar10"),
        (PAIRS, "random-lable", {}, "Did you mean 'random-label'"),
        (PAIRS, {"name": "blur", "level": 2}, {}, "level"),
        (PAIRS, {"name": "blur", "start": 2}, {}, "no epochs"),
        (PAIRS, {"name": "blur", "sources": 2}, {}, "must be a list"),
        (PAIRS, {"name": "blur", "level": {"drawn": [0.1, 0.2]}}, {}, "list of sources"),
        (PAIRS, LabelShift(sources=(1,)), {}, "source="),
        (PAIRS, "label-shift", {"classes": 3}, "classes is 3"),
        (PAIRS, "label-shift", {"keys": ("img", "label")}, "under the keys"),
        (TensorDataset(X, Y.float()), "label-shift", {}, "needs classes"),
        (TensorDataset(X.byte(), Y), "added-noise", {}, "float inputs"),
        (TensorDataset(X, X), "random-label", {}, "one number each"),
        ([], "random-label", {}, "expected rows"),
        (iter(PAIRS), "random-label", {}, "map-style"),
    ],
)
def test_what_cannot_apply_is_refused(dataset, corruption, options, complaint):
    with pytest.raises(InputError, match=complaint):
        CorruptedDataset(dataset, corruption, **options)
