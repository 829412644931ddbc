"""A stored run is reused while all that decides it is the same, and never otherwise."""

import functools
import os
import subprocess
import sys
import threading
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch

import lapfed
from lapfed.experiment import run_key
from lapfed.experiment.code_hash import hash_code
from lapfed.strategies import FedAvg, Repair

PLUGIN = """
import functools, os, pathlib
import lapfed
{top}

class Shift(lapfed.Corruption):
    name = "shift"

    def labels(self, y, source):
        {body}
"""
HELPER = "import functools\n\n@functools.cache\ndef by():\n    return {}\n"
TABLE = "pathlib.Path(__file__).with_name('-'.join(['by', 'table']))"
WAYS = {
    "helper": ("import helper", "return (y + helper.by()) % 10"),
    "helper of a helper": ("from outer import by", "return (y + by()) % 10"),
    "import in a method": ("", "import helper; return (y + helper.by()) % 10"),
    "import by a made name": ("", "return (y + __import__('HELPER'.lower()).by()) % 10"),
    "path made at run time": ("", f"return (y + int({TABLE}.read_text())) % 10"),
    "file read on import": (f"BY = int({TABLE}.read_text())", "return (y + BY) % 10"),
    "cached read": (
        f"by = functools.cache(lambda: int({TABLE}.read_text()))",
        "return (y + by()) % 10",
    ),
    "folder listing": (
        "",
        "return (y + len(os.listdir(os.path.dirname(__file__) + '/some'))) % 10",
    ),
    "environment": ("", "return (y + int(os.environ['SHIFT_BY'])) % 10"),
    "environment by a made name": ("", "return (y + int(os.getenv('SHIFT' + '_by'.upper()))) % 10"),
}


def stamps(results):
    """When each run's record was written."""
    paths = (
        results.folder / "runs" / f"{run['key']}.safetensors" for run in results.manifest["runs"]
    )
    return [(path.name, path.stat().st_mtime_ns) for path in paths]


@pytest.fixture
def shift_by(tmp_path, monkeypatch):
    def shift_by(by):
        (tmp_path / "helper.py").write_text(HELPER.format(by))
        (tmp_path / "by-table").write_text(str(by))
        for count in range(by):
            (tmp_path / "some" / str(count)).touch()
        monkeypatch.setenv("SHIFT_BY", str(by))

    (tmp_path / "some").mkdir()
    (tmp_path / "outer.py").write_text("from helper import by")
    monkeypatch.syspath_prepend(tmp_path)
    yield shift_by
    for name in "helper", "outer":
        sys.modules.pop(name, None)


@pytest.mark.parametrize("way", WAYS)
def test_a_change_trains_again_and_no_change_does_not(run, tmp_path, shift_by, way):
    top, body = WAYS[way]
    (file := tmp_path / "mine.py").write_text(PLUGIN.format(top=top, body=body))
    scenarios = [
        {"name": "clean"},
        {"name": "bad", "corruptions": [{"name": "shift", "sources": 1}]},
    ]
    again = functools.partial(run, plugins=[file], scenarios=scenarios, out=tmp_path / "out")
    shift_by(0)
    assert again().sources["label_error_rate"].max() == 0
    clean, bad = stamps(again())  # the first call may have imported the helper
    assert stamps(again()) == [clean, bad]
    shift_by(1)
    assert (results := again()).sources["label_error_rate"].max() == 1
    assert stamps(results)[0] == clean


@pytest.mark.slow
def test_a_script_reuses_its_runs_until_a_value_changes(tmp_path):
    top = "import sys\nBY = int(sys.argv[1])"
    script = PLUGIN.format(top=top, body="return (y + BY * ('a' in {'a', 'b', 'c'})) % 10") + (
        "scenarios = [{'name': 'bad', 'corruptions': [Shift(sources=1)]}]\n"
        "experiment = dict(strategies=['standard'], data='digits', scenarios=scenarios)\n"
        "lapfed.run(experiment, 'out', engine='local', report=False, progress=False)"
    )
    (tmp_path / "script.py").write_text(script)

    def stamps_after(by):
        subprocess.run([sys.executable, "script.py", by], cwd=tmp_path, check=True)
        return stamps(lapfed.Results(tmp_path / "out"))

    assert stamps_after("0") == stamps_after("0") != stamps_after("1")


def key_with(constant):
    class Uses(FedAvg):
        def begin_epoch(self, state, epoch):
            state.used = constant

    return hash_code(Uses()).digest


@pytest.mark.parametrize(
    "make",
    [
        np.int64,
        range,
        Fraction,
        torch.tensor,
        lambda n: pd.DataFrame({"a": [n], "b": [str(n)]}),
        np.random.default_rng,
        lambda n: functools.cache(lambda: n),
        lambda n: torch.no_grad()(lambda: n),
        lambda n: functools.partial(max, n),
    ],
)
@pytest.mark.slow
def test_any_value_that_a_plugin_uses_is_part_of_its_key(make):
    assert key_with(make(1)) == key_with(make(1)) != key_with(make(2))


def test_what_cannot_be_hashed_is_trained_again():
    lock = threading.Lock()
    assert key_with(lock) != key_with(lock)


def test_a_built_in_strategys_key_ignores_its_caches():
    before = hash_code(Repair())
    rows = lapfed.Dataset(*[np.ones((9, 2), np.float32), np.arange(9) % 2] * 2).test
    Repair().examine(rows, np.zeros((9, 2)))
    assert hash_code(Repair()) == before


def test_every_core_file_counts_and_a_missing_one_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("lapfed.clients.__path__", [os.fspath(tmp_path)])
    digest = run_key._core_digest.__wrapped__
    with pytest.raises(FileNotFoundError):
        digest()
    (tmp_path / "__init__.py").touch()
    before = digest()
    (tmp_path / "renamed.py").write_text("A = 1")
    assert digest() != before
