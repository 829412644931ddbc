import inspect
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import lapfed

settings.register_profile("lapfed", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("lapfed")

# Two test processes share the cores, and threads that spin while they wait would starve both.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent

SMALL = {
    "strategies": ["standard"],
    "data": {"name": "digits", "trusted": 100},
    "partition": {"sources": 5},
    "training": {"epochs": 3, "batch_size": 32, "lr": 0.01},
    "scenarios": [{"name": "noisy", "corruptions": [{"name": "random-label", "sources": [1, 3]}]}],
}


def pytest_itemcollected(item):
    """A test is slow if it calls `real_data` or uses a SuperLink. Others are marked by hand."""
    if (
        "real_data" in inspect.unwrap(item.function).__code__.co_names
        or "superlink" in item.fixturenames
    ):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["LAPFED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def run(tmp_path):
    """Run SMALL with overrides, written with __ for dots, into a fresh folder."""
    numbers = itertools.count()

    def run(*, out=None, engine="local", workers=None, device="cpu", **overrides):
        return lapfed.run(
            SMALL,
            out or tmp_path / f"out{next(numbers)}",
            overrides={key.replace("__", "."): value for key, value in overrides.items()},
            engine=engine,
            workers=workers,
            device=device,
            report=False,
            progress=False,
        )

    return run


def real_data(name):
    path = Path(os.environ.get("LAPFED_DATA", "/nonexistent"), name)
    if not path.exists():
        pytest.skip(f"needs {name} in $LAPFED_DATA")
    return path


def command(*arguments, program="lapfed", **options):
    return subprocess.run(
        [BIN / program, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=200,
        **options,
    )


def final_models(results):
    """Each run's final model as one vector."""
    runs = results.runs.query("status == 'ok'")[["scenario", "strategy", "seed"]].itertuples(
        index=False, name=None
    )
    return {
        run: np.concatenate([part.ravel() for part in results.record(*run)["model"].values()])
        for run in runs
    }


def assert_same_models(first, second, tolerance=0.0):
    """Compare the runs that `first` holds."""
    assert first.failures.empty, first.failures.to_string()
    ours, theirs = final_models(first), final_models(second)
    assert ours
    for run, model in ours.items():
        np.testing.assert_allclose(model, theirs[run], rtol=0, atol=tolerance, err_msg=str(run))
