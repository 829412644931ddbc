import re

import numpy as np
import pytest
from conftest import SMALL, real_data
from hypothesis import given, settings
from hypothesis import strategies as st

import lapfed
from lapfed.experiment.expand import expand
from lapfed.experiment.load import load_experiment, parse_overrides, shipped
from lapfed.experiment.validate import check_settings
from lapfed.training.models import Mlp


def corrupt(**corruption):
    return {"scenarios": [{"name": "bad", "corruptions": [corruption]}]}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"strategies": ["lapp"]}, "strategies[0]: unknown strategy 'lapp'. Did you mean 'lap'?"),
        ({"strategies": [{"name": "lap", "histroy": 3}]}, "Did you mean 'history'?"),
        (
            {"strategies": [{"name": "lap", "history": 0}]},
            "history: should be greater than 0, not 0",
        ),
        ({"strategies": ["lap", "lap"]}, "give one a `label`"),
        ({"strategies": []}, "strategies"),
        ({"strategies": [{"name": "lap", "training": {"lr": -1}}]}, "strategies.lap.training.lr"),
        ({"trainig": {}}, "Did you mean 'training'?"),
        ({"training__epochs": 2.5}, "training.epochs: should be a valid integer"),
        ({"training__lr": float("nan")}, "training.lr"),
        ({"training__optimizer": "adamm"}, "Did you mean 'adam'?"),
        ({"training__optimizer": {"name": "sgd", "momentun": 0.9}}, "Did you mean 'momentum'?"),
        ({"training__optimizer": {"name": "sgd", "momentum": -1}}, "Invalid momentum"),
        ({"training__optimizer": "lbfgs"}, "lbfgs cannot be used"),
        ({"data": {"name": "fashion"}}, "Did you mean 'fashion-mnist'?"),
        ({"data": {"name": "mnist", "path": "/no/such/folder"}}, "is not a folder"),
        ({"data__trusted": 1000}, "leaves only 360 rows"),
        ({"data__trusted": 0, "strategies": ["discrepancy"]}, "discrepancy needs trusted rows"),
        ({"partition__sources": 5000}, "too few for 5000 sources"),
        ({"model": "conv"}, "too small for conv"),
        ({"seeds": [1, 1]}, "listed twice"),
        (
            corrupt(name="random-label", sources=6),
            "6 corrupt sources are asked for, but there are 5",
        ),
        (corrupt(name="random-label", sources=[5]), "there is no source 5"),
        (corrupt(name="random-label", sources=-1), "should be a count, a list"),
        (corrupt(name="random-label"), "sources: is required"),
        (corrupt(name="random-label", sources=1, level=2), "level: should be from 0 to 1"),
        (corrupt(name="random-label", sources=1, start=3), "the last is 2"),
        (corrupt(name="rgb-swap", sources=1), "needs colour images"),
        (corrupt(name="human-labels", sources=1), "data.human_labels"),
        ({"sweep": {"corruptions.levle": [1]}}, "Did you mean 'corruptions.level'?"),
        ({"sweep": {"corruptions.level": [0.5, 7]}}, "sweep.corruptions.level"),
        (
            {"seeds": list(range(400)), "sweep": {"training.epochs": list(range(1, 400))}},
            "limit is 100,000",
        ),
        (corrupt(name="sign-flip", sources=1), "cannot apply to the pooled strategy standard"),
        (corrupt(name="random-label", sources=2, level=[0.5]), "2 sources, but 1 levels"),
        (corrupt(name="random-label", sources="previous"), "the first corruption cannot"),
        (corrupt(name="target-noise", sources=1), "needs regression targets"),
        ({"data": "diabetes", "training__loss": "gce"}, "gce needs classes"),
        ({"strategies": ["flwr.serverapp.strategy:FedAdan"]}, "Did you mean 'FedAdam'?"),
        ({"strategies": [{"name": "flwr.serverapp.strategy:FedAdam", "etta": 1}]}, "'eta'"),
        ({"strategies": ["pathlib:Path"]}, "is not a strategy"),
        ({"plugins": ["absent.py"]}, "cannot load the plug-in absent.py"),
        ({"report__baseline": "standrd"}, "Did you mean 'standard'?"),
        ({"resources__client_gpus": 0.5}, "asks for a GPU"),
        ({"resources__client_cpus": 9999}, "CPUs"),
        ({"device": "cuda:63"}, "is not there"),
        ({"engine": "flour"}, "Did you mean 'flower'?"),
        ({"workers": 0}, "at least 1"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(run, tmp_path, overrides, message):
    with pytest.raises(lapfed.InputError, match=re.escape(message)):
        run(**overrides)
    assert not list(tmp_path.iterdir())


KEYS = """seeds strategies strategies.0 strategies.0.label strategies.0.training data data.name
data.trusted data.train_fraction partition partition.name partition.sources model model.hidden
training training.batch_size training.optimizer scenarios scenarios.0.name scenarios.0.model
scenarios.0.training scenarios.0.corruptions scenarios.0.corruptions.0.sources sweep report name
scenarios.0.sweep resources""".split()
words = st.sampled_from(
    ["", "name", "lap", "arfl", "dirichlet", "linear", "sgd", "diabetes", "sources"]
)
values = st.recursive(
    st.one_of(words, st.integers(-1, 6), st.floats(0, 1), st.booleans()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=400)
@given(key=st.sampled_from(KEYS), value=values)
def test_any_experiment_gives_a_run_or_a_clear_error(tmp_path_factory, key, value):
    overrides = {"training.epochs": 1, key: value}
    try:
        results = lapfed.run(
            SMALL,
            tmp_path_factory.mktemp("any"),
            overrides=overrides,
            engine="local",
            report=False,
            progress=False,
        )
    except lapfed.InputError as error:
        assert "\n" not in str(error)
    else:
        assert results.failures.empty


@pytest.mark.parametrize("name", shipped())
def test_shipped_simulations_are_valid_and_run_every_published_cell(name):
    experiment = load_experiment(name)
    runs = expand(experiment)
    check_settings(runs)
    published = {
        (cell["scenario"], cell["strategy"]) for cell in experiment.report.read_published()
    }
    assert published <= {(run.scenario, run.label) for run in runs}


def test_published_figures_as_people_save_them(tmp_path):
    file = tmp_path / "figures.csv"
    file.write_text(
        "Scenario;Strategy;Mean;SD;Runs\r\n\r\nNA;007; 81.5;;10\r\n;;;;\r\n", "utf-8-sig"
    )
    report = load_experiment(SMALL, {"report.published": file}).report
    assert report.read_published() == [
        {"scenario": "NA", "strategy": "007", "mean": 81.5, "sd": None, "runs": 10}
    ]
    file.write_text("scenario;strategy;mean;sd;runs\nclean;lap;81,5;1;10")
    assert (
        load_experiment("demo", {"report.published": file}).report.read_published()[0]["mean"]
        == 81.5
    )
    file.write_text("scenario;strategy;mean;sd;runs\nclean;lap;high;1;10")
    with pytest.raises(lapfed.InputError, match="mean is 'high', not a number, in data row 1"):
        report.read_published()


def test_overrides_reach_into_lists_by_position_or_name():
    texts = [
        "strategies.lap.history=7",
        "scenarios.1.corruptions.0.level=0.5",
        "model.hidden=[4]",
        "partition.name=dirichlet",
    ]
    experiment = load_experiment("demo", parse_overrides(texts))
    assert experiment.strategies[2].strategy.history == 7
    assert experiment.scenarios[1].corruptions[0].level == 0.5
    assert (experiment.model.hidden, experiment.partition.name) == ((4,), "dirichlet")


def test_scenarios_and_strategies_change_only_what_they_name():
    scenario = {"name": "skew", "partition": {"name": "dirichlet"}, "training": {"lr": 0.5}}
    strategies = ["standard", {"name": "arfl", "training": {"epochs": 9}}]
    plain, departing = expand(
        load_experiment(SMALL, {"scenarios": [scenario], "strategies": strategies})
    )
    assert (plain.conditions.partition.sources, plain.training.epochs, plain.departures) == (
        5,
        3,
        (),
    )
    assert (departing.training.lr, departing.training.epochs, departing.departures) == (
        0.5,
        9,
        ("training",),
    )


def test_a_sweep_multiplies_the_scenarios_that_it_applies_to(run):
    results = run(
        strategies=["standard", "lap"],
        scenarios=[{"name": "clean"}, *SMALL["scenarios"]],
        sweep={"corruptions": {"level": [0.0, 1.0]}, "lap.history": [2, 3]},
    )
    names = list(results.runs["scenario"].unique())
    assert names[:3] == ["clean (history=2)", "clean (history=3)", "noisy (level=0.0, history=2)"]
    assert len(names) == 6
    assert len(list((results.folder / "runs").iterdir())) == 9  # standard ignores lap.history
    assert (
        list(results.sources.groupby("scenario", sort=False)["corrupted"].any())
        == [False] * 4 + [True] * 2
    )


def test_paths_start_from_the_file_and_a_byte_order_mark_is_fine(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text(
        'strategies = ["lap"]\r\n[data]\r\nname = "mnist"\r\npath = "here"', "utf-8-sig"
    )
    experiment = load_experiment(file)
    assert (experiment.name, experiment.data.path) == ("mine", tmp_path / "here")


def test_numpy_numbers_are_numbers(run):
    results = run(seeds=np.arange(2), sweep={"training.epochs": list(np.arange(1, 3))})
    assert list(results.runs["training.epochs"]) == [1, 1, 2, 2]


def test_only_settings_that_are_paths_start_from_the_current_folder(tmp_path, monkeypatch):
    class Deep(Mlp):
        name = "deep"
        drop_path: float = 0.0
        notes_path: str = ""
        weights: lapfed.UserPath | None = None

    monkeypatch.chdir(tmp_path)
    given = {"name": "deep", "drop_path": 0.1, "notes_path": "x", "weights": "w.pt"}
    overrides = {f"model.{key}": value for key, value in given.items()}
    experiment = load_experiment("paper-cifar10", {"model": {}, "data.path": None} | overrides)
    assert experiment.data.path is None
    assert (experiment.model.drop_path, experiment.model.notes_path) == (0.1, "x")
    assert experiment.model.weights == tmp_path / "w.pt"


def test_a_seed_of_figure_3c_is_near_the_published_cells(tmp_path):
    experiment = load_experiment("paper-fashion-mnist")
    [noise] = (scenario for scenario in experiment.scenarios if scenario.name == "added-noise")
    overrides = {"seeds": [2], "scenarios": [noise], "data.path": real_data("fashion-mnist")}
    overrides["strategies"] = [
        e for e in experiment.strategies if e.label not in ("arfl", "fedavg")
    ]
    options = {"engine": "local", "report": False, "progress": False}
    results = lapfed.run("paper-fashion-mnist", tmp_path, overrides=overrides, **options)
    published = results.published.set_index(["scenario", "strategy"]).loc["added-noise"]
    ours = 100 * results.summary().loc["added-noise", "mean"]
    assert len(ours) == 4
    assert ((ours - published["mean"]).abs() < 4).all()
