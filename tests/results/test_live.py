"""What can be seen while a run goes, or after it was interrupted."""

import io

import pandas as pd
import pytest
from conftest import SMALL
from rich.console import Console
from typer.testing import CliRunner

from lapfed import Results, runner
from lapfed.cli.app import app
from lapfed.experiment.load import load_experiment
from lapfed.results import live

SETTINGS = {"strategies": ["standard", "fedavg"], "training__epochs": 4, "training__eval_every": 2}


def test_results_and_the_report_show_a_run_that_is_going(run, tmp_path, monkeypatch):
    seen, add = [], live.LiveScores.add

    def add_and_look(self, event):
        add(self, event)
        results = Results(tmp_path)
        if len(results.rounds) == 3 and not seen:  # one run is done, and the other halfway
            seen.extend([results, CliRunner().invoke(app, ["report", str(tmp_path)])])

    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(live, "PATIENCE", 0)
    monkeypatch.setattr(live.LiveScores, "add", add_and_look)
    final = run(out=tmp_path, **SETTINGS)
    midway, command = seen
    assert sorted(midway.runs["status"]) == ["ok", "unfinished"]
    pd.testing.assert_frame_equal(midway.rounds, final.rounds.merge(midway.rounds))
    assert command.exit_code == 0, command.output
    page = (tmp_path / "report.html").read_text()
    going = midway.rounds.groupby("strategy").filter(lambda rounds: len(rounds) == 1)
    assert f"Test accuracy: {100 * going['accuracy'].item():.1f}%" in page
    assert "1 run is unfinished" in page
    assert ">failed<" not in page
    assert final.runs["status"].tolist() == ["ok", "ok"]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_terminal_shows_current_scores(tmp_path, monkeypatch, is_terminal):
    console = Console(file=io.StringIO(), force_terminal=is_terminal, width=200)
    add = live.LiveScores.add
    # The bar is redrawn after each event here, rather than by its timer.
    monkeypatch.setattr(
        live.LiveScores, "add", lambda *a: (add(*a), [b.refresh() for b in console._live_stack])
    )
    experiment = load_experiment(SMALL, {"report.metric": "macro_f1"})
    results = runner.execute(experiment, tmp_path, "local", console=console, report=False)
    score = results.rounds["macro_f1"][1]
    assert f"noisy, seed 0, round 2 of 3, macro_f1: standard {score:.1%}" in console.file.getvalue()
