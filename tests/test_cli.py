import ast
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
from conftest import ROOT, command

QUICK = ["--set", "seeds=[0, 1]", "--set", "training.epochs=2"]


def test_run_prints_the_table_and_report_rebuilds_from_stored_results(tmp_path):
    done = command("run", *QUICK, cwd=tmp_path)
    assert done.returncode == 0
    header, _, clean = done.stdout.splitlines()[3:6]
    assert (
        header.split()
        == "scenario standard oracle lap discrepancy repair fedavg arfl fed-repair".split()
    )
    assert clean.count("±") == 8

    moved = (tmp_path / "results/demo").rename(tmp_path / "moved")
    table = (moved / "results.csv").read_text()
    for name in ("report.html", "results.csv"):
        (moved / name).unlink()
    assert command("report", moved).returncode == 0
    assert (moved / "results.csv").read_text() == table
    assert "discrepancy" in (moved / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "dmeo"], "unknown simulation 'dmeo'. Did you mean 'demo'?"),
        (["run", "absent.toml"], "there is no experiment file absent.toml"),
        (["run", "broken.toml"], "cannot read broken.toml"),
        (["run", "--set", "epochs"], "expected KEY=VALUE"),
        (["run", "--engine", "flower", "--set", "training.epochs=0"], "training.epochs"),
        (["run", "--out", "broken.toml"], "cannot write results"),
        (["report", "."], "holds no lapfed results"),
        (["check", "absent.py"], "cannot load the plug-in"),
    ],
)
def test_bad_input_exits_2_with_one_line(tmp_path, arguments, message):
    (tmp_path / "broken.toml").write_text("seeds = [")
    done = command(*arguments, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr


def test_an_illustration_runs_by_name(tmp_path):
    assert command("run", "paper-figure2", "--out", tmp_path).returncode == 0
    assert (tmp_path / "paper-figure2.pdf").exists()


def test_checking_an_experiment_needs_no_heavy_import():
    script = (
        "import sys, lapfed.cli, lapfed.runner; lapfed.runner.load_experiment('demo');"
        "print(*{'torch', 'pandas', 'flwr', 'ray', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


LAYERS = [
    "arrays errors lazy randomness templating",
    "limits settings user_code",
    "reads",
    "plugins",
    "losses models scaffold",
    "corruption data",
    "own strategy",
    "experiment",
    "console training",
    "harness",
    "contract engines results",
    "ray report",
    "strategies clients",
    "auditing flower runner",
    "cli __init__",
]
"""A part imports from earlier layers, and within its own only as listed below."""
WITHIN_A_LAYER = {"corruption data", "data corruption", "flower runner", "runner flower"}


def imports(file):
    """Less those that are only for type checkers."""
    source = re.sub(
        r"(?m)^if TYPE_CHECKING:.*\n(    .*\n|\n)+", "if False: pass\n", file.read_text()
    )
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from ("." * node.level + name for name in names)


def test_imports_run_one_way():
    layer = {part: at for at, parts in enumerate(LAYERS) for part in parts.split()}
    for file in ROOT.glob("lapfed/**/*.py"):
        _, place, *inside = file.relative_to(ROOT).with_suffix("").parts
        for name in imports(file):
            assert name.partition(".")[0] != "flwr" or place == "flower", file
            assert name.partition(".")[0] != "ray" or place == "ray", file
            if other := re.match(rf"\.{{{len(inside) + 1}}}(\w+)", name):
                is_listed = f"{place} {other[1]}" in WITHIN_A_LAYER
                assert layer[other[1]] < layer[place] or is_listed, (file, name)
    for file in (*ROOT.glob("strategies/*.py"), *ROOT.glob("clients/*.py")):
        assert not [name for name in imports(file) if name.startswith(("lapfed.", ".."))], file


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


def test_version():
    assert command("--version").stdout == f"lapfed {version('lapfed')}\n"


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'strategies = [{ name = "standard", label = "a\\u001b[2J" }]\ndata = "digits"\n'
        'scenarios = [{ name = "b\\u001b[2J" }]\ntraining = { epochs = 1 }'
    )
    for more in [], ["--set", "scenarios.0.model=nothing"]:
        done = command("run", "mine.toml", *more, cwd=tmp_path)
        assert "b [2J" in done.stdout + done.stderr
        assert "\x1b[2J" not in done.stdout + done.stderr
