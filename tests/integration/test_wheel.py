"""The package as it is installed."""

import os
import shutil
import sys

import pytest
from conftest import ROOT, command
from helpers import QUICK


@pytest.mark.slow
def test_a_wheel_works_outside_the_checkout(tmp_path):
    for name in ("lapfed", "strategies", "clients", "simulations"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    install = (
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        tmp_path / "site",
    )
    assert command(*install, tmp_path / "source", program="pip").returncode == 0
    files = {
        path.relative_to(tmp_path / "site/lapfed") for path in tmp_path.glob("site/lapfed/**/*.*")
    }
    for folder, inside in {
        "lapfed": "",
        "strategies": "strategies",
        "clients": "clients",
        "simulations": "simulations",
    }.items():
        shipped = {
            inside / p.relative_to(ROOT / folder)
            for p in (ROOT / folder).rglob("*.*")
            if p.suffix != ".pyc"
        }
        assert shipped <= files
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert command("run", *QUICK, program=tmp_path / "site/bin/lapfed", **outside).returncode == 0
    # What a Ray worker does when lapfed is started in a checkout, but installed elsewhere.
    where = "import lapfed.strategies; print(lapfed.strategies.__file__)"
    inside = command("-c", where, program=sys.executable, **outside | {"cwd": tmp_path / "source"})
    assert inside.stdout.startswith(str(tmp_path / "source/strategies"))
