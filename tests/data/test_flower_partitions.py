import socket
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from conftest import SMALL

import lapfed
from lapfed import InputError
from lapfed.experiment.load import load_experiment

needs_extra = pytest.mark.skipif(not find_spec("flwr_datasets"), reason="needs flwr-datasets")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:flwr_datasets")

LABELS = np.arange(400) % 4
PATHOLOGICAL = {"partitioner": "PathologicalPartitioner", "num_classes_per_partition": 2}


def partition(**settings):
    table = {"name": "flwr-datasets", "sources": 4} | settings
    return load_experiment(SMALL | {"partition": table}, {}).partition


def owners(seed=0, **settings):
    dataset = lapfed.Dataset(np.zeros((400, 1)), LABELS, np.zeros((1, 1)), LABELS[:1])
    pool = lapfed.Pool(dataset, np.arange(400), np.arange(4), np.random.default_rng(seed))
    return partition(**settings).assign(pool)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr_datasets.partitioner", None)
    with pytest.raises(InputError, match=r"pip install \"lapfed\[flwr-datasets\]\""):
        partition(**PATHOLOGICAL)


@needs_extra
@pytest.mark.parametrize(
    ("name", "arguments"),
    {
        "Continuous": {"strictness": 0.7},
        "Dirichlet": {"alpha": 0.5},
        "Distribution": {
            "distribution_array": [[1, 3]] * 4,
            "num_unique_labels_per_partition": 2,
            "preassigned_num_samples_per_label": 5,
        },
        "Exponential": {},
        "GroupedNaturalId": {"group_size": 1},
        "Iid": {},
        "InnerDirichlet": {"partition_sizes": [50, 60, 70, 80], "alpha": 1.0},
        "Linear": {},
        "NaturalId": {},
        "Pathological": {"num_classes_per_partition": 2},
        "Shard": {"num_shards_per_partition": 2},
        "Size": {"partition_sizes": [50, 60, 70, 80]},
        "Square": {},
    }.items(),
)
def test_every_partitioner_of_rows_works_repeatably_and_offline(name, arguments, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address))
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    first, second = (owners(partitioner=f"{name}Partitioner", **arguments) for _ in range(2))
    assert set(first) - {-1} == {0, 1, 2, 3}
    np.testing.assert_array_equal(first, second)
    assert not attempts


@needs_extra
def test_arguments_and_the_seed_reach_the_partitioner():
    owner = owners(**PATHOLOGICAL)
    assert [len(set(LABELS[owner == source])) for source in range(4)] == [2] * 4
    assert (owner != owners(seed=1, **PATHOLOGICAL)).any()


@needs_extra
def test_an_object_is_copied_and_seeded():
    from flwr_datasets.partitioner import DirichletPartitioner

    made = DirichletPartitioner(4, "label", alpha=0.5)
    by_name = owners(seed=3, partitioner="DirichletPartitioner", alpha=0.5)
    np.testing.assert_array_equal(owners(seed=3, partitioner=made), by_name)
    assert not made.is_dataset_assigned()
    with pytest.raises(InputError, match="already made"):
        partition(partitioner=made, alpha=1.0)


@needs_extra
@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({}, "partitioner: is required"),
        ({"partitioner": "IidPartitoner"}, "Did you mean 'IidPartitioner'"),
        ({"partitioner": 3}, "not a partitioner"),
        ({"partitioner": "DirichletPartitioner"}, "needs alpha"),
        ({"partitioner": "DirichletPartitioner", "alfa": 1}, "Did you mean 'alpha'"),
        ({"partitioner": "DirichletPartitioner", "alpha": -1.0}, "cannot partition"),
        ({"partitioner": "IidPartitioner", "num_partitions": 3}, "lapfed sets num_partitions"),
        ({"partitioner": "NaturalIdPartitioner", "sources": 3}, "makes 4 partitions"),
        ({"partitioner": "VerticalEvenPartitioner"}, "cannot partition"),
        (
            {
                "partitioner": "DistributionPartitioner",
                "distribution_array": [[0, 0], [0, 5], [5, 5], [5, 5]],
                "num_unique_labels_per_partition": 2,
                "preassigned_num_samples_per_label": 0,
                "rescale": False,
            },
            "leaves source 0 empty",
        ),
    ],
)
def test_bad_settings_are_refused(settings, complaint):
    with pytest.raises(InputError, match=complaint):
        owners(**settings)


@needs_extra
def test_an_experiment_sweeps_an_argument_and_leaves_rows_out(run):
    sizes = {"partitioner": "SizePartitioner", "partition_sizes": [10, 20, 30, 40, 50]}
    results = run(
        partition={"name": "flwr-datasets", "sources": 5} | PATHOLOGICAL,
        training__epochs=1,
        scenarios=[
            {"name": "classes", "sweep": {"partition.num_classes_per_partition": [1, 3]}},
            {"name": "sizes", "partition": sizes},
        ],
    )
    assert list(results.runs.status) == ["ok"] * 3
    assert list(results.sources.query("scenario == 'sizes'").rows) == sizes["partition_sizes"]
