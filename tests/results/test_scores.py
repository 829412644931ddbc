"""Metrics, the rounds that a score comes from, and tuning, from an experiment to its tables."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from rich.console import Console
from sklearn import metrics

import lapfed
from lapfed import InputError, Results, report
from lapfed.cli.output import print_summary
from lapfed.data.builtin.datasets import Digits
from lapfed.results import layout
from lapfed.utils import storage

DIGITS = Digits().load()
RATES = [1e-5, 0.01, 0.03]


class MirroredErrors(lapfed.Metric):
    name = "mirrored-errors"
    higher_is_better = False
    factor: float = 1.0

    def score(self, predictions):
        outputs = predictions.predict(predictions.rows.x[..., ::-1])
        return self.factor * np.mean(outputs.argmax(1) != predictions.labels)


class CountsCorruptions(lapfed.Metric):
    name = "counts-corruptions"

    def score(self, predictions):
        return len(predictions.corruptions)


class GivesEachRow(lapfed.Metric):
    name = "gives-each-row"

    def score(self, predictions):
        return predictions.predicted == predictions.labels


def terminal(results):
    console = Console(file=io.StringIO(), width=200)
    print_summary(results, console)
    return " ".join(console.file.getvalue().split())


def outputs_of(results, *run, x=DIGITS.test.x):
    return results.model(*run)(torch.tensor(x.copy())).detach()


def rare_outcome():
    rng = np.random.default_rng(0)
    y = (rng.random(3000) < 0.05).astype(int)
    return pd.DataFrame(rng.normal(size=(3000, 3)) + 2 * y[:, None]).add_prefix("x").assign(label=y)


def test_each_member_of_a_stack_gets_its_own_scores(run):
    own = ["log-loss", "worst-class-recall", MirroredErrors]
    results = run(strategies=["standard", "oracle", "fedavg"], metrics=own)
    y = DIGITS.y_test
    for row in results.runs.to_dict("records"):
        name = row["scenario"], row["strategy"], row["seed"]
        p = outputs_of(results, *name).double().softmax(1).numpy()
        mirrored = outputs_of(results, *name, x=DIGITS.test.x[..., ::-1]).argmax(1).numpy()
        recall = metrics.recall_score(y, p.argmax(1), average=None)
        expected = {
            "balanced_accuracy": metrics.balanced_accuracy_score(y, p.argmax(1)),
            "macro_f1": metrics.f1_score(y, p.argmax(1), average="macro"),
            "auroc": metrics.roc_auc_score(y, p, multi_class="ovr"),
            "log-loss": metrics.log_loss(y, p),
            "worst-class-recall": recall.min(),
            "mirrored-errors": np.mean(mirrored != y),
        }
        assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-4)
        curves = results.rounds[results.rounds["strategy"] == row["strategy"]][list(expected)]
        assert curves.count().tolist() == [3] * 6
        assert curves.iloc[-1].to_dict() == {key: row[key] for key in expected}
        mix = results.record(*name)["label_counts"]
        by_source = results.sources[results.sources["strategy"] == row["strategy"]]["test_score"]
        assert by_source.to_numpy() == pytest.approx(mix @ recall / mix.sum(1))
    assert results.runs["validation_log-loss"].notna().all()


@pytest.mark.parametrize("model", [{"hidden": [7, 5]}, "resnet8"])
def test_a_runs_model_is_ready_to_use(run, model):
    normalize = {"mean": [0.3], "std": [0.2]}
    stored = run(
        model=model, training__normalize=normalize, training__epochs=1, metrics=["log-loss"]
    )
    outputs = outputs_of(Results(stored.folder), "noisy", "standard", 0)
    loss = torch.nn.functional.cross_entropy(outputs, torch.tensor(DIGITS.y_test))
    assert loss.item() == pytest.approx(stored.runs["log-loss"].item(), abs=1e-4)


def test_a_metric_and_its_settings_are_part_of_the_key(run, tmp_path):
    found = [run(out=tmp_path, metrics=[MirroredErrors(factor=f)]).runs for f in (1.0, 0.5)]
    assert found[0]["mirrored-errors"].item() == 2 * found[1]["mirrored-errors"].item() > 0


def test_an_oracle_is_scored_under_each_scenarios_own_corruptions(run):
    one = {"name": "random-label", "sources": [1]}
    scenarios = [{"name": f"{n}", "corruptions": [one] * n} for n in (1, 2)]
    results = run(strategies=["oracle"], scenarios=scenarios, metrics=[CountsCorruptions])
    assert results.runs["counts-corruptions"].tolist() == [1, 2]


def test_a_metric_must_give_one_number(run):
    assert "gives-each-row must give one number" in run(metrics=[GivesEachRow]).runs["error"].item()


def test_a_lower_score_can_be_the_better_one(run):
    slow = {"name": "standard", "label": "slow", "training": {"lr": 1e-5}}
    settings = {"metrics": ["log-loss"], "report__metric": "log-loss", "seeds": [0, 1, 2]}
    results = run(strategies=[slow, "standard", "oracle"], **settings)
    page = report.write_report(results).read_text()
    losses = results.runs.query("strategy == 'standard'")["log-loss"]
    shown = f"{losses.mean():.3f} ± {losses.std():.3f}"
    assert f"**{shown}**" in (results.folder / "table.md").read_text()
    assert shown in terminal(results)
    assert "Lowest mean, oracles aside: standard" in page
    assert "Significantly better than slow" in page
    assert "(%)" not in page + terminal(results)
    assert report.comparison(results)["oracle_gap"].min() > 0


def test_the_terminal_and_the_report_show_the_same_interval(run):
    results = run(seeds=[0, 1, 2], report__spread="interval")
    report.write_report(results)
    scores = 100 * results.runs["accuracy"]
    for text in terminal(results), (results.folder / "table.md").read_text():
        assert f"{scores.mean():.1f} ± {4.302653 * scores.sem():.1f}" in text
        assert "half the 95% confidence interval" in text


def test_eval_every_scores_fewer_rounds_and_changes_nothing_else(run):
    always, seldom = (run(training__epochs=7, training__eval_every=n).rounds for n in (1, 3))
    expected = always[always["round"].isin([3, 6, 7])].reset_index(drop=True)
    pd.testing.assert_frame_equal(seldom.drop(columns="seconds"), expected.drop(columns="seconds"))


def test_last_10_and_best_validation(run):
    settings = {"training__epochs": 14, "training__lr": 0.05, "report__metric": "macro_f1"}
    best = run(report__score="best-validation", seeds=[0, 1, 2, 3], **settings)
    by_seed = best.rounds.groupby("seed")
    at = by_seed["validation_macro_f1"].idxmax()
    expected = best.rounds["macro_f1"][at].mean()
    assert best.summary()["mean"].item() == pytest.approx(expected)
    assert best.runs["macro_f1"].mean() != expected < by_seed["macro_f1"].max().mean()
    curve = by_seed.get_group(0)
    last = run(report__score="last-10", training__eval_every=4, **settings)
    assert last.summary()["mean"].item() == pytest.approx(curve["macro_f1"][4:].mean())
    assert "averaged over the last 10 epochs" in terminal(last)


def test_very_unequal_classes_lead_with_a_balanced_score(run, tmp_path):
    erased = [{"name": "x", "corruptions": [{"name": "label-bias", "label": 0, "sources": 5}]}]
    settings = {"data": {"rows": rare_outcome()}, "scenarios": erased, "out": tmp_path}
    results = run(**settings)
    assert (results.metric, results.summary()["mean"].item()) == ("balanced_accuracy", 0.5)
    assert (majority := results.runs["majority_accuracy"].item()) == results.runs["accuracy"].item()
    for text in terminal(results), report.write_report(results).read_text():
        assert "Test balanced accuracy (%)" in text
        assert f"commonest class has an accuracy of {100 * majority:.1f}%" in text
    assert run(report__metric="accuracy", **settings).summary()["mean"].item() == majority > 0.9


def test_real_sources_are_scored_on_their_own_test_rows(run):
    rows = rare_outcome().assign(source=np.arange(3000) % 3)
    rows.loc[rows["source"] == 2, "label"] ^= rows.index[rows["source"] == 2] % 2
    results = run(
        data={"rows": rows, "source": "source"}, partition="by-source", scenarios=[{"name": "x"}]
    )
    scores, sizes = results.sources["test_score"], results.sources["test_rows"]
    assert np.average(scores, weights=sizes) == pytest.approx(results.runs["accuracy"].item())
    assert scores[2] < 0.6 < 0.9 < scores[:2].min()


class DoubtsTheLast(lapfed.Pooled):
    name = "doubts-the-last"

    def init(self, federation):
        return lapfed.State(np.array([1.0, 1.0, 0.0]))

    def trust(self, state, sizes):
        return state.weights

    def run_columns(self, state):
        return {"doubts": 1.25, "auroc": -1}


def test_a_disputed_source_is_left_out_of_the_balanced_score_too(run):
    rows = rare_outcome().assign(source=np.arange(3000) % 3)
    data = {"data": {"rows": rows, "source": "source"}, "partition": "by-source"}
    results = run(strategies=[DoubtsTheLast], scenarios=[{"name": "x"}], **data)
    dataset = lapfed.Data.parse({"name": "own"} | data["data"]).load()
    kept = dataset.test_source_ids < 2
    predicted = outputs_of(results, "x", "doubts-the-last", 0, x=dataset.test.x[kept]).argmax(1)
    expected = metrics.balanced_accuracy_score(dataset.y_test[kept], predicted)
    assert f"the means are {100 * expected:.1f}% for doubts-the-last" in terminal(results)


def test_a_strategys_own_column_can_be_the_metric(run):
    own = {"partition__sources": 3, "scenarios": [{"name": "x"}]}
    results = run(strategies=["standard", DoubtsTheLast], report__metric="doubts", **own)
    assert "x – 1.250" in terminal(results)
    assert "1.250" in report.write_report(results).read_text()
    assert results.runs["auroc"][1] > 0 > results.runs["strategy_auroc"][1]


def test_tuning_chooses_on_validation_rows_alone(run, tmp_path):
    settings = {"strategies": ["standard", "fedavg"], "seeds": [0, 1], "out": tmp_path}
    swept = run(sweep={"training.lr": RATES}, **settings).runs
    stored = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*")}
    results = run(tune={"training.lr": RATES}, **settings)
    assert stored == {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*")}

    means = swept.groupby(["strategy", "training.lr"])[["validation_accuracy", "accuracy"]].mean()
    report.write_report(results)
    for strategy in settings["strategies"]:
        lr = means["validation_accuracy"][strategy].idxmax()
        assert (
            results.runs[results.runs["strategy"] == strategy]["training.lr"].tolist() == [lr] * 2
        )
        assert results.summary()["mean"]["noisy", strategy] == means["accuracy"][strategy, lr]
        for name in ("table.md", "table.tex", "report.html"):
            assert f"lr={lr}" in (tmp_path / name).read_text()
        assert f"lr={lr}" in terminal(results)
    assert "†" not in terminal(results)
    assert pd.read_csv(tmp_path / "tuning.csv")["chosen"].tolist().count(True) == 2

    for listed in results.manifest["runs"]:  # give the worst candidate perfect test scores
        if listed["tuned"] == {"training.lr": RATES[0]}:
            record = layout.read_record(tmp_path, listed["key"])
            record["metrics"] = {
                k: v if "valid" in k else 1.0 for k, v in record["metrics"].items()
            }
            storage.write_tree(layout.record_path(tmp_path, listed["key"]), record)
    pd.testing.assert_frame_equal(Results(tmp_path).runs, results.runs)


@pytest.mark.parametrize("table", ["tune", "sweep"])
def test_lists_and_tables_can_be_tried_as_values(run, table):
    values = {"model.hidden": [[4, 4]], "training.optimizer": [{"name": "sgd", "momentum": 0.9}]}
    stored = pd.read_csv(run(**{table: values}).folder / "results.csv")
    assert stored["model.hidden"].item() == "[4, 4]"


def test_tuning_tries_only_what_a_strategy_is_free_to_choose(run):
    fixed = {"name": "fedavg", "training": {"lr": 0.02}}
    tune = {"training.lr": [1e30, 0.01], "lap.history": [2, 3]}
    results = run(strategies=["standard", "lap", fixed], tune=tune, training__optimizer="sgd")
    assert results.tuning.groupby("strategy").size().to_dict() == {"standard": 2, "lap": 4}
    assert results.failures.empty
    assert "diverged" in results.tuning["error"][0]
    assert results.runs["training.lr"].tolist()[:2] == [0.01, 0.01]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"report__metric": "balanced_acuracy"}, "balanced_accuracy"),
        ({"report__metric": "seconds", "report__score": "last-10"}, "needs a score"),
        ({"metrics": ["log-loss", "log-loss"]}, "twice"),
        ({"metrics": ["log-loss"], "data": "diabetes", "scenarios.0.corruptions": []}, "classes"),
        ({"tune": {"training.rl": [1]}}, "training.lr"),
        ({"tune": {"training.lr": [-1]}}, "tune.training.lr"),
        ({"tune": {"partition.sources": [5, 6]}}, "free to choose"),
        ({"tune": {"training.lr": [1]}, "sweep": {"training.lr": [1]}}, "swept too"),
        ({"tune": {"training.lr": [1]}, "data": {"name": "digits", "train_fraction": 1}}, "none"),
    ],
)
def test_bad_settings_are_refused(run, settings, message):
    with pytest.raises(InputError, match=message):
        run(**settings)
