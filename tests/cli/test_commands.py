import subprocess
import sys
from importlib.metadata import version

import pytest
from conftest import command
from helpers import QUICK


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
        "import sys, lapfed.cli.app, lapfed.runner; lapfed.runner.load_experiment('demo');"
        "print(*{'torch', 'pandas', 'flwr', 'ray', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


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
