import numpy as np
import pytest
import torch
from conftest import SMALL, assert_same_models, command
from flwr.serverapp.strategy import FedAvg
from helpers import NeedsTwoRows, Uniform, problems

import lapfed

TWO_IN_A_FILE = """
import numpy as np
import lapfed

LABEL = 0

def constant(y):
    return np.full_like(y, LABEL)

class Constant(lapfed.Corruption):
    name = "constant"

    def labels(self, y, source):
        return constant(y)

class Halved(lapfed.Pooled):
    name = "halved"
    above: float = 2.0

    def init(self, federation):
        return lapfed.State(np.ones(len(federation.sizes)))

    def weigh(self, state, source, loss):
        state.weights[source] = 0.5 if loss > self.above else 1.0
        return state.weights[source]
"""


def test_new_writes_plugins_that_pass_check_show_in_list_and_reach_the_report(tmp_path):
    for kind, name in [("strategy", "soft-min"), ("corruption", "mix_up")]:
        assert command("new", kind, name, cwd=tmp_path).returncode == 0
        assert problems(tmp_path / f"{name}.py") == {}
    assert command("new", "strategy", "soft-min", cwd=tmp_path).returncode == 2
    assert "temperature=0.5" in command("list", "soft-min.py", cwd=tmp_path).stdout
    own = {
        "plugins": [tmp_path / "soft-min.py", tmp_path / "mix_up.py"],
        "strategies": ["soft-min"],
        "scenarios.0.corruptions.0.name": "mix_up",
        "sweep": {"soft-min.temperature": [0.1, 1.0]},
    }
    results = lapfed.run(SMALL, tmp_path / "out", overrides=own, progress=False)
    assert list(results.runs["soft-min.temperature"]) == [0.1, 1.0]
    assert "soft-min" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("kind", ["data", "loss", "metric", "model", "partition", "transform"])
def test_every_other_kind_of_new_plugin_passes_check(tmp_path, kind):
    assert problems(lapfed.new_plugin(kind, f"my-{kind}", tmp_path)) == {}


@pytest.mark.parametrize(
    ("kind", "name"), [("strategy", "../up"), ("strategy", "lap"), ("engine", "m")]
)
def test_new_refuses(tmp_path, kind, name):
    with pytest.raises(lapfed.InputError):
        lapfed.new_plugin(kind, name, tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_error_in_a_plugin_shows_its_file_and_line(tmp_path, run):
    file = tmp_path / "mine.py"
    file.write_text(TWO_IN_A_FILE.replace("self.above else", "self.abov else"))
    checked = command("check", file)
    assert checked.returncode == 1
    assert f"{file}, line 24" in checked.stdout
    assert f"{file}, line 24" in run(plugins=[file], strategies=["halved"]).failures["error"].item()
    file.write_text("import lapfed\n1 / 0")
    with pytest.raises(lapfed.InputError, match=r"ZeroDivisionError.*mine\.py, line 2"):
        run(plugins=[file])


def test_an_entry_point_is_found(tmp_path, monkeypatch):
    (tmp_path / "packaged.py").write_text(TWO_IN_A_FILE)
    (info := tmp_path / "packaged-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: packaged\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[lapfed.plugins]\nmine = packaged\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "halved" in command("list").stdout


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(lapfed.InputError, match="taken"):

        class Impostor(Uniform):
            name = "fedavg"


class Counting(Uniform):
    """Uses every part of the client side."""

    name = "counting"

    def brief(self, state, round):
        return {source: {"add": np.array([source])} for source in round.sources.tolist()}

    def prepare(self, site):
        site.state["sum"] = site.state.get("sum", 1) + site.payload["add"].item()
        site.reply["sum"] = site.state["sum"]
        assert site.predict().shape == (len(site.rows), 10)

    def objective(self, site, batch):
        assert batch.labels.tolist() == site.rows.y[batch.rows].tolist()
        return torch.nn.functional.cross_entropy(batch.outputs, batch.labels, reduction="none")

    def collect(self, state, source, reply):
        state.weights[source] = reply["sum"]


def test_client_side_state_payloads_and_objective(run):
    results = run(strategies=["fedavg", Counting()], seeds=[0, 1])
    assert results.record("noisy", "counting", 1)["weights"].tolist() == [
        [1 + source * rounds for source in range(5)] for rounds in (1, 2, 3)
    ]


def test_an_objective_that_is_cross_entropy_changes_nothing(run):
    class Spelled(NeedsTwoRows):
        name = "spelled"

        def objective(self, state, batch):
            return -batch.outputs.log_softmax(1)[range(len(batch.rows)), batch.labels]

    assert_same_models(run(strategies=[{"name": Spelled, "label": "standard"}]), run(), 1e-4)


class Recorder(FedAvg):
    def aggregate_train(self, server_round, replies):
        nodes = [reply.metadata.src_node_id for reply in replies]
        assert nodes == sorted(nodes)
        assert len(nodes) == 2
        assert all(reply.content["metrics"]["train_loss"] > 0 for reply in replies)
        return super().aggregate_train(server_round, replies)


def test_a_users_flower_strategy_samples_repeatably(run):
    named = {"name": "test_plugins:Recorder", "fraction_train": 0.4}
    by_name, as_object = run(strategies=[named]), run(strategies=[Recorder(fraction_train=0.4)])
    assert by_name.failures.empty
    assert_same_models(by_name, as_object)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def weigh(", "def weight(", "nothing calls Halved.weight. Did you mean 'weigh'"),
        ('name = "halved"', 'name: str = "halved"', "without a type"),
        ('name = "halved"', "", "add name"),
        (
            "class Halved",
            'class Twin(Constant):\n    name = "constant"\n\nclass Halved',
            "two classes",
        ),
        ("return state.weights[source]", "pass", "halved: `weigh` must return a number"),
        (
            "lapfed.State(np.ones(len(federation.sizes)))",
            "np.ones(5)",
            "must return a lapfed.State",
        ),
        ("np.ones(len(federation.sizes))", "np.ones(2)", "one weight for each of the 5 sources"),
        ("return constant(y)", "constant(y)", "constant returned None"),
    ],
)
def test_common_mistakes_are_named(tmp_path, old, new, message):
    (file := tmp_path / "mine.py").write_text(TWO_IN_A_FILE.replace(old, new))
    try:
        said = str(problems(file))
    except lapfed.InputError as error:
        said = str(error)
    assert message in said


def test_reweigh_must_set_the_weights_rather_than_return_them(run):
    class Returns(Uniform):
        name = "returns"

        def reweigh(self, state, sources, losses):
            return 1 / losses

    assert "must set state.weights" in run(strategies=[Returns]).failures["error"].item()
