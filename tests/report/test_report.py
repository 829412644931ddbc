"""The report, from results that are made up (so that they can be awkward) and from a real run."""

import base64
import io
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from itertools import product

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from rich.console import Console

import lapfed
from lapfed import InputError, Results
from lapfed.cli.output import print_summary
from lapfed.report import comparison, detection, figures, save_figure, worst_cases, write_report
from lapfed.report.markup import escape_latex, escape_markdown
from lapfed.results import layout
from lapfed.utils import storage

AWKWARD = ["<script>", "a_b & 50%", "$x$", "a|b", "../x", "São Paulo", r"[$\oops{$ λ 北京 ą", "_*"]


def store(folder, scores, *, report=None, published=(), listing=None, record=None):
    """Write results from `{(scenario, strategy): [a score for each seed]}`.

    A score of None is a failed run, and ... one that never finished. `listing` and `record`
    take the scenario and strategy, and return what to change.
    """
    runs = []
    for (scenario, strategy), by_seed in scores.items():
        for seed, score in enumerate(by_seed):
            run = {"scenario": scenario, "strategy": strategy, "seed": seed, "key": str(len(runs))}
            run |= {"family": "federated" if "fed" in strategy else "pooled"}
            run |= {"oracle": "oracle" in strategy, "unswept": scenario}
            run |= {"swept": {}, "departures": []}
            runs.append(run | (listing(scenario, strategy) if listing else {}))
            path = layout.record_path(folder, run["key"])
            if score is None:
                storage.write_tree(path, {"status": "failed", "error": "<b>diverged</b>"})
            elif score is not ...:
                changes = record(scenario, strategy) if record else {}
                storage.write_tree(path, finished(score, seed) | changes)
    settings = {"name": "made-up", "report": {"metric": "accuracy"} | (report or {})}
    manifest = {"settings": settings, "versions": {"lapfed": "0"}, "machine": "an abacus"}
    layout.write_manifest(folder, manifest | {"published": published, "runs": runs})
    return Results(folder)


def finished(score, seed):
    return {
        "status": "ok",
        "metrics": {"accuracy": score, "validation_accuracy": score / 2, "top5_accuracy": 0.99},
        "scores": np.array([0.1, 1.0, score]),
        "seconds": np.array([1.0, 2.0, 3.0]),
        "steps": np.zeros((0, 3)),
        "fingerprint": f"print{seed}",
        "disclosed": "rows",
        "device": "cpu",
        "run_columns": {},
    } | federation(sources=4, epochs=3)


def federation(sources, epochs):
    """Every third source is corrupt, and trust in it falls steadily to nothing."""
    corrupt = np.tile(np.arange(sources) % 3 == 0, (epochs, 1))
    return {
        "corrupt": corrupt,
        "trust": 1 - corrupt * np.linspace(0, 1, epochs)[:, None],
        "label_counts": np.random.default_rng(0).integers(20, size=(sources, 10)),
    }


def crowded(folder):
    """14 strategies and 15 scenarios of 1,000 sources, with awkward names among them."""
    rng = np.random.default_rng(0)
    scenarios = [*AWKWARD, *(f"a-rather-long-name-for-scenario-number-{i}" for i in range(7))]
    strategies = [*AWKWARD, "geometric-median", "fed-discrepancy", "a", "b", "oracle", "fed-oracle"]
    scores = {
        (scenario, strategy): rng.normal(0.6 + strategies.index(strategy) / 50, 0.01, 2).tolist()
        for scenario, strategy in product(scenarios, strategies)
    }
    many = federation(sources=1000, epochs=3)
    return store(folder, scores, report={"title": AWKWARD[0]}, record=lambda *_: many)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def terminal(results):
    """The summary's lines that hold text, with single spaces."""
    console = Console(file=io.StringIO(), width=200)
    print_summary(results, console)
    lines = console.file.getvalue().splitlines()
    return [" ".join(line.split()) for line in lines if re.search(r"\w", line)]


def texts_of(figure):
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    experiment = {
        "seeds": [0, 1],
        "strategies": ["standard", {"name": "lap", "history": 3, "depression_strength": 20.0}],
        "data": {"name": "digits", "train_fraction": 0.8},
        "training": {"epochs": 8, "batch_size": 16, "lr": 0.01, "trace": True},
        "scenarios": [{"name": "noisy", "corruptions": [{"name": "random-label", "sources": 2}]}],
        "sweep": {"corruptions.level": [0.5, 1.0]},
    }
    return lapfed.run(experiment, tmp_path_factory.mktemp("real"), engine="local", progress=False)


@pytest.fixture(scope="module")
def crowded_report(tmp_path_factory):
    return write_report(crowded(tmp_path_factory.mktemp("crowded")))


def test_a_real_run_gets_every_figure_in_one_offline_page(real):
    settings = dict(matplotlib.rcParams.items())
    page = Page(write_report(real))
    pngs = sorted((real.folder / "figures").glob("*.png"))
    assert len(pngs) == 10
    assert all(png.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for png in pngs)
    embedded = {
        base64.b64decode(link.removeprefix("data:image/png;base64,")) for link in page.links
    }
    assert embedded == {png.read_bytes() for png in pngs}
    assert "all finished runs have the same fingerprint" in page.text
    assert settings == dict(matplotlib.rcParams.items())


def test_a_real_run_agrees_with_its_results(real):
    assert comparison(real)["mean"].tolist() == pytest.approx(real.summary()["mean"].tolist())
    found = detection(real).loc["noisy (level=1.0)"]
    assert found["auroc"].to_dict() == {"standard": 0.5, "lap": 1.0}
    steps = real.record("noisy (level=0.5)", "lap", 0)["steps"]
    lines = figures(real)["multipliers"].axes[0].lines
    assert [line.get_linestyle() for line in lines] == ["-"] * 8 + ["--"] * 2
    assert min(line.get_ydata().min() for line in lines) == steps[:, 2].min()


def test_the_report_command_needs_no_heavy_import(real):
    script = (
        "import sys, lapfed.cli.app;"
        "lapfed.cli.app.app(['report', sys.argv[1]], standalone_mode=False);"
        "print({'torch', 'sklearn', 'flwr', 'ray', 'matplotlib.pyplot'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, real.folder], text=True)
    assert printed.splitlines() == [str(real.folder / "report.html"), "set()"]


def test_each_record_is_read_once_and_its_model_never(real, monkeypatch):
    def spy(skeleton, arrays):
        trees.append(unflatten(skeleton, arrays))
        return trees[-1]

    trees, unflatten = [], storage.unflatten
    monkeypatch.setattr(storage, "unflatten", spy)
    results = Results(real.folder)
    results.write_tables()
    write_report(results)
    terminal(results)
    assert ["model" in tree for tree in trees if "status" in tree] == [False] * len(results.runs)


def test_the_terminal_names_each_metric_and_marks_what_differs(tmp_path):
    changes = {"classes": {}, "numbers": {"metrics": {"r2": -3.0}}}
    departs = {"a": {}, "b": {"departures": ["model"]}}
    results = store(
        tmp_path,
        {cell: [0.5, 0.6] for cell in product(changes, departs)},
        record=lambda scenario, _: changes[scenario],
        report={"spread": "sd"},
        listing=lambda _, strategy: departs[strategy],
    )
    assert terminal(results)[:-1] == [
        "Test accuracy or Test R² (%), mean ± standard deviation over 2 seeds",
        "scenario a b†",
        "classes (Test accuracy) 55.0 ± 7.1 55.0 ± 7.1",
        "numbers (Test R²) -300.0 ± 0.0 -300.0 ± 0.0",
        "† b has its own model settings.",
    ]


def test_the_terminal_and_the_report_both_warn_of_disputed_test_labels(tmp_path):
    own_sources = {"source_names": list("wxyz"), "corrupt": np.zeros((3, 4), bool)}
    own_sources |= {"test_scores": np.array([0.1, 0.8, 0.9, 0.1]), "test_rows": np.full(4, 5)}
    results = store(tmp_path, {("s", "a"): [0.5]}, record=lambda *_: own_sources)
    [sentence] = [line for line in terminal(results) if "test labels of w, z may be" in line]
    assert "85.0% for a" in sentence
    assert sentence in Page(write_report(results)).texts


def test_figures_call_classes_by_their_names(tmp_path):
    images = np.random.default_rng(0).random((2, 1, 4, 4))
    example = {"scenario": "s", "corruption": "swap", "clean_x": images, "corrupt_x": images}
    example |= {"clean_y": np.array([0, 1]), "corrupt_y": np.array([0, 2])}
    storage.write_tree(tmp_path / layout.EXAMPLES, {"examples": [example]})
    named = {"class_names": ["cat", "dog", "$x$"], "label_counts": np.ones((4, 3))}
    drawn = figures(store(tmp_path, {("s", "a"): [0.5]}, record=lambda *_: named))
    assert [t.get_text() for t in drawn["examples"].axes[0].texts] == [
        "cat",
        "dog",
        "cat",
        r"\$x\$",
    ]
    assert {"cat", "dog", r"\$x\$"} <= set(texts_of(drawn["label-mix"]))


def test_a_box_spans_the_quartiles_of_the_finished_runs(tmp_path):
    results = store(tmp_path, {("s", "a"): [0.1, 0.2, None, 0.3, 0.4, 0.9]})
    axes = figures(results)["box-plots"].axes[0]
    boxes, lines = axes.collections
    assert boxes.get_paths()[0].get_extents().intervaly == pytest.approx([20, 40])
    heights = [segment[:, 1] for segment in lines.get_segments()]
    np.testing.assert_allclose(heights, [[10, 20], [40, 90], [30, 30]])


def test_comparison_pairs_by_seed_and_leaves_failures_out(tmp_path):
    scores = {("s", "base"): [0.5, None, 0.6, 0.7], ("s", "new"): [0.6, 0.9, 0.8, ...]}
    results = store(tmp_path, scores)
    new = comparison(results).loc["s", "new"]
    assert (new["runs"], new["failed"], new["pairs"]) == (3, 1, 2)
    assert new["mean"] == pytest.approx(2.3 / 3)
    assert new["difference"] == pytest.approx(0.15)
    assert new["difference_high"] == pytest.approx(0.15 + 12.7062 * 0.05, abs=1e-5)
    assert comparison(results, "new").loc[("s", "base"), "difference"] == pytest.approx(-0.15)
    with pytest.raises(InputError, match="Did you mean 'base'"):
        comparison(results, "bass")
    page = Page(write_report(results))
    assert {"<b>diverged</b>", "not finished"} <= set(page.texts)
    for name in ("report.html", "table.md", "table.tex"):
        assert "(1 failed)" in (tmp_path / name).read_text("utf-8")


def test_the_gap_is_to_the_familys_own_oracle_else_to_any(tmp_path):
    scores = {("s", "lap"): [0.8], ("s", "fedavg"): [0.5], ("s", "oracle"): [0.9]}
    gaps = comparison(store(tmp_path / "a", scores))["oracle_gap"]
    assert gaps.tolist() == pytest.approx([0.1, 0.4, np.nan], nan_ok=True)
    gaps = comparison(store(tmp_path / "b", scores | {("s", "fed-oracle"): [0.7]}))["oracle_gap"]
    assert gaps.tolist()[:2] == pytest.approx([0.1, 0.2])


def test_a_failure_does_not_flatter_a_strategy(tmp_path):
    scores = {("easy", "a"): [0.9], ("easy", "b"): [0.95], ("hard", "a"): [0.4]}
    results = store(tmp_path, scores | {("hard", "b"): [None]})
    worst = worst_cases(results)[["scenario", "mean", "scenarios_missing"]]
    assert worst.to_numpy().tolist() == [["hard", 0.4, 0], ["easy", 0.95, 1]]
    assert "b, with" not in Page(write_report(results)).text


def test_one_seed_claims_no_significance(tmp_path):
    results = store(tmp_path, {("s", "a"): [0.1], ("s", "b"): [0.9]})
    assert comparison(results)[["low", "p", "p_holm"]].isna().all(axis=None)
    assert not re.search("[Ss]ignifican|p [<=]|±", Page(write_report(results)).text)


def test_a_clear_difference_is_marked_and_the_best_epoch_is_not_used(tmp_path):
    scores = {("s", "a"): [0.50, 0.51, 0.52], ("s", "b"): [0.79, 0.81, 0.83]}
    departs = {"a": {}, "b": {"departures": ["model"]}}
    page = Page(write_report(store(tmp_path, scores, listing=lambda _, name: departs[name])))
    assert {"51.0 ± 2.5", "81.0 ± 5.0", "+30.0 ± 2.5*", "b†"} <= set(page.texts)
    assert "Significantly better than a: b† in 1 scenario." in page.texts
    assert "† b has its own model settings." in page.text


def test_unequal_fingerprints_are_called_out(tmp_path):
    scores = {("s", "a"): [0.5], ("s", "b"): [0.5]}
    results = store(tmp_path, scores, record=lambda _, name: {"fingerprint": name})
    assert "did not meet identical conditions" in Page(write_report(results)).text


def test_every_run_may_fail(tmp_path):
    results = store(tmp_path, {cell: [None, ...] for cell in product("st", ["a", "oracle"])})
    assert "No run finished" in Page(write_report(results)).text
    assert figures(results) == {}
    assert detection(results).isna().all(axis=None)
    assert worst_cases(results)["scenarios_missing"].tolist() == [2, 2]


def test_top5_is_the_metric_where_asked(tmp_path):
    results = store(tmp_path, {("s", "a"): [0.5, 0.6]}, report={"metric": "top5_accuracy"})
    assert comparison(results)["mean"].tolist() == [0.99]
    drawn = figures(results)
    assert "Top-5 test accuracy (%)" in texts_of(drawn["box-plots"])
    assert "Test accuracy (%)" in texts_of(drawn["learning-curves"])


def test_scenarios_may_differ_in_task_sources_and_epochs(tmp_path):
    regression = federation(sources=7, epochs=1) | {"label_counts": np.zeros((7, 0))}
    regression |= {"metrics": {"r2": -3.0, "validation_r2": np.nan}, "scores": np.array([-3.0])}
    changes = {"classes": {}, "numbers": regression}
    scores = {(name, "a"): [0.5, 0.6] for name in changes}
    results = store(tmp_path, scores, record=lambda name, _: changes[name])
    assert {"numbers (Test R²)", "−300.0 ± 0.0"} <= set(Page(write_report(results)).texts)
    alone = store(tmp_path / "r", {("s", "a"): [0.0]}, record=lambda *_: regression)
    assert list(figures(alone)) == ["learning-curves"]


def test_published_figures_stand_beside_ours(tmp_path):
    cells = [("1", "a", 52.5, 1.25, 10), ("2", "a", 70, None, None), ("1", "other", 10, 1, 1)]
    published = [
        dict(zip(("scenario", "strategy", "mean", "sd", "runs"), c, strict=True)) for c in cells
    ]
    page = Page(write_report(store(tmp_path, {("1", "a"): [0.5]}, published=published)))
    assert {"50.0", "52.5 ± 1.2", "−2.5", "70.0", "not run"} <= set(page.texts)


def test_a_sweep_of_two_settings_gets_a_panel_for_each_value_of_one(tmp_path):
    points = {f"{n}/{level}": (n, level) for n in range(1, 5) for level in np.linspace(0, 1, 15)}

    def swept(name, _):
        values = dict(zip(["corruptions.sources", "corruptions.level"], points[name], strict=True))
        return {"unswept": "noisy", "swept": values}

    scores = {(name, "a"): [1 - n * level / 5] for name, (n, level) in points.items()}
    drawn = figures(store(tmp_path, scores, listing=swept))
    titles = [axes.get_title() for axes in drawn["sweep"].axes]
    assert titles == [f"noisy (sources={n})" for n in range(1, 5)]
    assert drawn["sweep"].axes[3].lines[0].get_xydata()[-1] == pytest.approx([1, 20])
    assert drawn["sweep-validation"].axes[3].lines[0].get_xydata()[-1] == pytest.approx([1, 10])
    assert len(drawn["learning-curves"].axes) == 4


@pytest.mark.parametrize(
    ("values", "scale"), [([0.01, 1, 100], "log"), (["$a$", [1, 2]], "linear"), ([3], "linear")]
)
def test_any_setting_can_be_swept(tmp_path, values, scale):
    def swept(name, _):
        return {"unswept": "s", "swept": {"a.setting": values[int(name)]}}

    results = store(
        tmp_path, {(str(i), "a"): [0.5, 0.6] for i in range(len(values))}, listing=swept
    )
    write_report(results)
    assert figures(results)["sweep"].axes[0].get_xscale() == scale


def test_users_text_stays_text(crowded_report):
    page = Page(crowded_report)
    assert "script" not in page.tags
    assert set(AWKWARD) <= set(page.texts)
    rows = (crowded_report.parent / "table.md").read_text("utf-8").split("\n\n")[0].splitlines()
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {16}
    assert escape_markdown("<b>*a*|\n$x$") == r"&lt;b&gt;\*a\*\| \$x\$"
    assert escape_latex(r"a_b & 50% \input São") == r"a\_b \& 50\% \textbackslash{}input São"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_and_fits_its_pages(crowded_report, tmp_path):
    shutil.copy(crowded_report.parent / "table.tex", tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Float too large" not in done.stdout


def test_only_our_own_stale_figures_are_deleted(tmp_path):
    write_report(store(tmp_path, {("s", "a"): [0.5, 0.6]}))
    folder = tmp_path / "figures"
    shutil.copy(folder / "trust.png", folder / "copied.png")
    (folder / "trust.pdf").write_text("retouched")
    write_report(store(tmp_path, {("s", "a"): [None]}))
    assert {path.name for path in folder.glob("[!.]*")} == {"copied.png", "trust.pdf"}


def test_a_figures_name_cannot_leave_its_folder(tmp_path):
    paths = save_figure(Figure(), tmp_path / "out", "../São Paulo")
    assert paths == [tmp_path / "out" / f"São-Paulo.{suffix}" for suffix in ("pdf", "png")]
    assert all(path.exists() for path in paths)


def test_figures_fit_one_column_of_a_paper(tmp_path):
    strategies = ["standard", "geometric-median", "fed-discrepancy", "lap", "oracle"]
    scores = {cell: [0.5, 0.6] for cell in product(["clean", "noisy", "skewed"], strategies)}
    results = store(tmp_path, scores)
    narrow = figures(results, width=3.3)
    for name in ("box-plots", "learning-curves"):
        narrow[name].draw_without_rendering()
        drawn = narrow[name].get_tightbbox()
        assert 0 <= drawn.x0 < drawn.x1 <= narrow[name].get_figwidth() == 3.3
        assert min(axes.get_position().width for axes in narrow[name].axes) * 3.3 > 1
    with pytest.raises(InputError, match="inches"):
        figures(results, width=0)
