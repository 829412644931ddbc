"""The real Flower runtime and real Ray, against the local engine."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
import torch
from conftest import BIN, ROOT, assert_same_models, command

import lapfed
from lapfed.engines import select as engines
from lapfed.engines.flower import launch
from lapfed.training import hardware
from lapfed.training.hardware import gpu_share

pytestmark = pytest.mark.slow

EXPERIMENT = """
plugins = ["mine.py"]
seeds = [0, 1]
strategies = [
    "oracle", "lap", "discrepancy", "arfl", "fed-discrepancy", "median", "smoothed",
    "scaffold", "co-teaching",
    { name = "mutual", training = { augment = ["mirror"], mixup = 1.0 } },
    { name = "mine:Momentum", server_momentum = 0.5 },
    { name = "fedavg", model = "shallow", training = { keep_optimizer = true } },
]
data = { name = "digits", trusted = 100 }
partition = { name = "unequal", sources = 4 }
training = { epochs = 2, batch_size = 32, lr = 0.01 }

[[scenarios]]
name = "bad"
corruptions = [{ name = "reversed", sources = 1 }, { name = "added-noise", sources = 1, start = 1 }]
"""


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    shutil.copy(ROOT / "tests/travelling_plugins.py", folder / "mine.py")
    (folder / "experiment.toml").write_text(EXPERIMENT)
    return folder / "experiment.toml"


@pytest.fixture(scope="module")
def local(experiment):
    return train(experiment, experiment.parent / "local", engine="local")


def train(experiment, out, overrides=None, **options):
    options = {"device": "cpu", "report": False, "progress": False} | options
    return lapfed.run(experiment, out, overrides=overrides, **options)


def assert_agree(results, local, tolerance):
    assert results.failures.empty
    assert list(results.runs["fingerprint"]) == list(local.runs["fingerprint"])
    assert results.sources["weight"].to_numpy() == pytest.approx(local.sources["weight"], abs=1e-4)
    assert_same_models(results, local, tolerance)


def placements(results):
    runs = results.runs.query("status == 'ok'")[["scenario", "strategy", "seed"]].to_numpy()
    return [client for run in runs for client in results.record(*run)["clients"]]


class Watched:
    """A lapfed command, and all that its processes are seen to be and to open."""

    def __init__(self, *arguments, home):
        self.log = home / "log"
        self.process = psutil.Popen(
            [BIN / "lapfed", *map(str, arguments)],
            stdout=self.log.open("w"),
            stderr=subprocess.STDOUT,
            # A shell makes its background jobs, and so their children, ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.family, self.addresses, self.environments = {}, set(), {}

    def watch(self, until=lambda: False):
        while self.process.poll() is None and not until():
            with suppress(psutil.Error):
                for child in self.process.children(recursive=True):
                    self.family[child] = " ".join(child.cmdline())
                    self.environments[child] = child.environ() or self.environments.get(child, {})
                    for connection in child.net_connections("inet"):
                        self.addresses |= {
                            end.ip for end in (connection.laddr, connection.raddr) if end
                        }
            time.sleep(0.5)

    def assert_quiet(self):
        assert self.addresses
        assert self.addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert not [line for line in self.family.values() if "dashboard/dashboard.py" in line]
        [raylet] = [child for child, line in self.family.items() if "raylet/raylet" in line]
        assert self.environments[raylet]["RAY_USAGE_STATS_ENABLED"] == "0"

    def assert_all_gone(self):
        _, alive = psutil.wait_procs(list(self.family), timeout=10)
        assert not [self.family[p] for p in alive if p.status() != psutil.STATUS_ZOMBIE]


def test_flower_engine_agrees_shares_gpus_stays_quiet_and_cleans_up(experiment, local, tmp_path):
    shares = ["--set", "resources={ logical_gpus = 1, client_gpus = 0.5 }"]
    launched = Watched(
        "run", experiment, "--engine", "flower", "--out", tmp_path / "out", *shares, home=tmp_path
    )
    launched.watch()
    assert launched.process.returncode == 0, launched.log.read_text()
    results = lapfed.Results(tmp_path / "out")
    assert_agree(results, local, 1e-3)
    assert {(p["cpus"], p["gpus"], *p["cards"]) for p in placements(results)} == {(1, 0.5, "0")}
    assert "smoothed" in (tmp_path / "out/report.html").read_text()
    launched.assert_quiet()
    for child, line in launched.family.items():
        if "bin/flower-superlink" in line or "bin/flwr" in line:
            assert launched.environments[child]["FLWR_TELEMETRY_ENABLED"] == "0"
            assert launched.environments[child]["FLWR_DISABLE_UPDATE_CHECK"] == "1"
    launched.assert_all_gone()


@pytest.mark.parametrize("engine", ["local", "ray", "flower"])
def test_faulty_sources_are_named_and_the_other_runs_finish(experiment, tmp_path, engine):
    faults = "explodes", "hangs", "spoilt", "garbled"
    scenarios = (
        f'{{name="{f}", corruptions=[{{name="{f}", sources=[2], start=1}}]}}' for f in faults
    )
    changes = ["seeds=[0]", 'strategies=["fedavg"]', f"scenarios=[{', '.join(scenarios)}]"]
    options = [f"--set={change}" for change in (*changes, "resources.timeout=2")]
    done = command("run", experiment, "--engine", engine, "--out", tmp_path, *options)
    assert done.returncode == 1, done.stderr
    assert list(lapfed.Results(tmp_path).runs["status"]) == ["failed", "failed", "ok", "ok"]
    page = (tmp_path / "report.html").read_text()
    for said in ("source 2 raised RuntimeError: on purpose", "mine.py, line", "2 sent nothing"):
        assert said in done.stdout and said in page
    assert "source 2 sent an update with NaN or infinity, first in round 2" in done.stdout
    assert re.search(r">2</td><td[^>]*>rows with NaN or infinity</td><td[^>]*>2<", page)


def doomed(folder):
    settings = {"strategies": [{"name": "doomed", "fuse": str(folder)}], "seeds": [0]}
    return settings | {"training.epochs": 4, "resources.checkpoint_seconds": 0}


@pytest.mark.parametrize("engine", ["ray", "flower"])
def test_a_killed_driver_leaves_no_process_and_resumes(experiment, tmp_path, engine):
    strategies = f'strategies=[{{name="doomed", fuse="{tmp_path}"}}]'
    changes = strategies, "seeds=[0]", "training.epochs=4", "resources.checkpoint_seconds=0"
    arguments = "run", experiment, "--engine", engine, "--out", tmp_path / "out"
    arguments += tuple(f"--set={change}" for change in changes)
    launched = Watched(*arguments, home=tmp_path)
    (tmp_path / "lit").write_text(str(launched.process.pid))
    launched.watch()
    assert launched.process.returncode == -signal.SIGKILL
    launched.assert_all_gone()
    if engine == "flower":  # its runtime cannot replace a worker, so it must stop
        (tmp_path / "lit").touch()
        done = command(*arguments)
        assert done.returncode == 1
        assert "a Flower node broke down" in done.stderr and "the same command" in done.stderr
        assert list(lapfed.Results(tmp_path / "out").runs["status"]) == ["unfinished"]
        saved = {file.stem for file in (tmp_path / "out/.unfinished").glob("*.safetensors")}
        assert "plan" in saved and len(saved - {"plan", "scores"}) == 1  # the checkpoint
    assert command(*arguments).returncode == 0
    unbroken = train(experiment, tmp_path / "local", doomed(tmp_path), engine="local")
    assert_agree(lapfed.Results(tmp_path / "out"), unbroken, 0 if engine == "ray" else 1e-3)


def test_bare_flwr_run(experiment, local, tmp_path):
    flower = launch.SuperLink(tmp_path)

    def flwr_run(nodes, out):
        config = f'experiment="{experiment}" out="{out}" set="seeds=[0, 1]; training.epochs=2"'
        federation = f"num-supernodes={nodes} client-resources-num-cpus=1"
        arguments = (
            "run",
            "simulations",
            "--stream",
            "--run-config",
            config,
            "--federation-config",
            federation,
        )
        return command(*arguments, program="flwr", env=flower.environment, cwd=ROOT).stdout

    try:
        flower.start()
        assert "Test accuracy" in flwr_run(5, tmp_path / "out")
        assert "error: the experiment has 4 sources, but Flower has only 2" in flwr_run(
            2, tmp_path / "few"
        )
    finally:
        flower.stop()
    assert_agree(lapfed.Results(tmp_path / "out"), local, 1e-3)
    assert (tmp_path / "out/report.html").exists()


def test_ray_engine_gives_the_local_bits_stays_quiet_and_cleans_up(experiment, local, tmp_path):
    options = ["--engine", "ray", "--workers", 2, "--set", "resources.logical_gpus=1"]
    launched = Watched("run", experiment, "--out", tmp_path / "out", *options, home=tmp_path)
    launched.watch()
    assert launched.process.returncode == 0, launched.log.read_text()
    results = lapfed.Results(tmp_path / "out")
    assert_agree(results, local, 0)
    assert {(p["gpus"], *p["cards"]) for p in placements(results)} == {(0.5, "0")}
    assert "smoothed" in (tmp_path / "out/report.html").read_text()
    launched.assert_quiet()
    launched.assert_all_gone()


@pytest.mark.parametrize(
    ("engine", "stop"), [("ray", "SIGINT"), ("ray", "SIGTERM"), ("flower", "SIGINT")]
)
def test_stopping_leaves_nothing_behind_and_says_how_to_go_on(engine, stop, tmp_path):
    endless = ["--set", "training.epochs=50000", "--set", 'strategies=["fedavg"]']
    launched = Watched(
        "run", "--engine", engine, "--out", tmp_path / "out", *endless, home=tmp_path
    )
    workers = ("ray::Worker", "ray::ClientAppActor")
    launched.watch(until=lambda: any(line.startswith(workers) for line in launched.family.values()))
    launched.process.send_signal(signal.Signals[stop])
    assert launched.process.wait(60) == 130
    assert "the same command" in launched.log.read_text()
    assert not re.search("SIGTERM received|Traceback", launched.log.read_text())
    launched.assert_all_gone()


CLUSTER = """
import sys
from lapfed.engines.ray.local_only import stay_local
stay_local()
from ray.cluster_utils import Cluster
cluster = Cluster()
# The head has no worker, so that any worker's node can die.
cluster.add_node(num_cpus=0, include_dashboard=False, object_store_memory=200e6)
for _ in range(2):
    cluster.add_node(num_cpus=1, num_gpus=1, include_dashboard=False, object_store_memory=200e6)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@contextmanager
def two_nodes(folder):
    """Two nodes with a logical GPU each, which cannot even use the driver's cache."""
    environment = os.environ | {"LAPFED_CACHE": os.devnull}
    options = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "text": True,
        "cwd": folder,
    }
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=environment, **options) as nodes:
        address = nodes.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (launch.ENVIRONMENT | {"RAY_ADDRESS": address}).items():
                patch.setenv(name, value)
            yield


@pytest.fixture(scope="class")
def cluster(tmp_path_factory):
    with two_nodes(tmp_path_factory.mktemp("nodes")):
        yield


def assert_work_is_redone(experiment, folder, changes, victim=""):
    (folder / "lit").write_text(victim)
    survived = train(experiment, folder / "ray", doomed(folder) | changes)
    assert not (folder / "lit").exists()
    unbroken = train(experiment, folder / "local", doomed(folder) | changes, engine="local")
    assert_agree(survived, unbroken, 0)


@pytest.mark.usefixtures("cluster")
class TestOnTwoNodes:
    def test_stacks_spread_over_nodes_that_lack_the_plugin_file(self, experiment, local, tmp_path):
        (tmp_path / "mine.py").write_text(
            experiment.with_name("mine.py").read_text() + "\nPath(__file__).unlink()\n"
        )
        text = EXPERIMENT.replace('{ name = "mine:Momentum", server_momentum = 0.5 },', "")
        (tmp_path / "experiment.toml").write_text(text)
        results = train(tmp_path / "experiment.toml", tmp_path / "out", device="auto")
        assert_same_models(results, local, 1e-3 if torch.cuda.is_available() else 0)
        assert results.failures.empty
        assert len({p["node"] for p in placements(results)}) == 2
        assert {p["gpus"] for p in placements(results)} == {1}

    def test_one_worker_and_two_give_the_same_bits_when_clients_are_spread(
        self, experiment, tmp_path
    ):
        single = {"seeds": [0], "strategies": ["arfl", "smoothed"], "partition.sources": 50}
        one, two = (train(experiment, tmp_path / str(n), single, workers=n) for n in (1, 2))
        assert [len({p["node"] for p in placements(results)}) for results in (one, two)] == [1, 2]
        assert_agree(two, one, 0)

    @pytest.mark.parametrize("changes", [{}, {"partition.sources": 50}], ids=["stack", "clients"])
    def test_a_dead_workers_work_is_redone(self, experiment, tmp_path, changes):
        assert_work_is_redone(experiment, tmp_path, changes)

    def test_a_run_that_kills_every_worker_fails_alone(self, experiment, tmp_path):
        scenarios = [{"name": "bad", "corruptions": [{"name": "crashes", "sources": 1}]}]
        changes = {"seeds": [0], "strategies": ["lap"], "scenarios": [*scenarios, {"name": "ok"}]}
        results = train(experiment, tmp_path, changes)
        assert list(results.runs["status"]) == ["failed", "ok"]
        assert "its Ray worker was lost" in results.failures["error"].item()


def test_a_dead_nodes_work_is_redone(experiment, tmp_path):
    with two_nodes(tmp_path):  # of its own, since the cluster stays a node short
        assert_work_is_redone(experiment, tmp_path, {"partition.sources": 50}, victim="node")


LONG = {"training__epochs": 5000, "seeds": [0, 1, 2, 3]}


@pytest.mark.parametrize(
    ("settings", "cpus", "address", "engine"),
    [
        ({}, 8, "", "local"),
        (LONG, 8, "", "ray"),
        (LONG, 1, "", "local"),
        (LONG | {"workers": 1}, 8, "", "local"),
        (LONG | {"seeds": [0]}, 8, "", "local"),
        (LONG | {"seeds": [0], "strategies": ["fedavg"], "partition__sources": 200}, 8, "", "ray"),
        ({"resources__logical_gpus": 1}, 8, "", "ray"),
        ({}, 1, "127.0.0.1:1", "ray"),
    ],
)
def test_auto_starts_ray_only_when_that_pays(run, monkeypatch, settings, cpus, address, engine):
    class Chosen(Exception):
        pass

    def stop_before_any_engine_starts(*arguments, resolve=engines.resolve):
        raise Chosen(resolve(*arguments))

    monkeypatch.setattr(engines, "resolve", stop_before_any_engine_starts)
    monkeypatch.setattr(hardware, "usable_cpus", lambda: cpus)
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(Chosen, match=engine):
        run(engine="auto", **settings)


def test_fair_gpu_shares():
    assert [gpu_share(None, gpus=2, workers=w) for w in (1, 2, 4, 6, 64)] == [1, 1, 0.5, 0.33, 0.25]
    assert (gpu_share(None, gpus=0, workers=4), gpu_share(0.1, gpus=1, workers=4)) == (0, 0.1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("engine", ["local", "ray", "flower"])
def test_cuda_agrees_with_the_cpu(experiment, local, tmp_path, engine):
    results = train(experiment, tmp_path, engine=engine, device="cuda")
    assert_agree(results, local, 1e-2)
    assert {p["device"] for p in placements(results)} == {"cuda:0"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_repeats_exactly(experiment, tmp_path):
    first, second = (
        train(experiment, tmp_path / name, engine="local", device="cuda") for name in "ab"
    )
    assert_same_models(first, second)


def test_lapfed_brings_its_own_quiet_settings(tmp_path, monkeypatch):
    """From the settings alone, so that nothing is ever started without them."""
    for name in launch.ENVIRONMENT:
        monkeypatch.setenv(name, "1")
    given = launch.SuperLink(tmp_path).environment
    assert (given["FLWR_TELEMETRY_ENABLED"], given["FLWR_DISABLE_UPDATE_CHECK"]) == ("0", "1")
    assert (given["RAY_USAGE_STATS_ENABLED"], given["RAY_ADDRESS"]) == ("0", "local")
    assert command("-c", QUIETENED, program=sys.executable).stderr == ""


QUIETENED = """
import os
from ray._private import node, ray_constants
assert "dashboard" in node.Node.start_api_server.__doc__ and ray_constants.ENABLE_RAY_CLUSTER
import lapfed.engines.flower.client_app
assert node.Node.start_api_server.__name__ == "_do_not_start"
assert not ray_constants.ENABLE_RAY_CLUSTER and os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
"""
