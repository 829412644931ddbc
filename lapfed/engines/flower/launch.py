"""The `flower` engine: `flwr run` on a SuperLink of its own, which it stops again."""

import json
import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any

from lapfed.engines.base import Events
from lapfed.engines.ray import local_only
from lapfed.engines.watchdog import Watchdog
from lapfed.errors import EngineError
from lapfed.experiment.load import simulations_folder
from lapfed.harness.stack import Stack
from lapfed.interfaces.dataset import Dataset
from lapfed.training.hardware import Hardware, gpu_share, workers_that_fit

ENVIRONMENT = local_only.ENVIRONMENT | {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_ADDRESS": "local",  # or Ray would join whichever cluster was started last
}
START_SECONDS = 300


def train_on_flower(
    stacks: list[Stack], datasets: dict[str, Dataset], hardware: Hardware
) -> Events:
    with ExitStack() as cleanup:
        home = Path(tempfile.mkdtemp(prefix="lapfed-"))
        flower = SuperLink(home, delete_home=True)
        cleanup.callback(flower.stop)
        listener = cleanup.enter_context(Listener())  # a private socket, or a pipe on Windows
        accepted: list[Connection[object, Any]] = []
        # `accept` has no time limit, and Flower may never start.
        threading.Thread(target=lambda: accepted.append(listener.accept()), daemon=True).start()
        flower.start()
        nodes = max(len(stack.sources) for stack in stacks)
        flower.submit(str(listener.address), _federation_config(nodes, hardware))
        flower.wait_until(lambda: bool(accepted))
        server = cleanup.enter_context(accepted[0])
        try:
            server.send(([(stack.pickled, stack.checkpoint) for stack in stacks], hardware))
            while (event := server.recv()) is not None:
                if isinstance(event, Exception):
                    raise event
                yield event
        except (EOFError, ConnectionError):
            raise flower.failure("Flower's runtime stopped") from None


class SuperLink:
    """A SuperLink and the `flwr run` that uses it, with `home` for all that they write."""

    def __init__(self, home: Path, delete_home: bool = False) -> None:
        self._home, self._log = home, home / "flower.log"
        self._processes: list[subprocess.Popen[bytes]] = []
        self._watchdog = Watchdog(*[home] * delete_home)
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        self.environment = os.environ | ENVIRONMENT | {"FLWR_HOME": str(home), "PATH": path}

    def start(self) -> None:
        port = _free_port()
        self._spawn(
            *("flower-superlink", "--insecure", "--simulation", "--isolation", "subprocess"),
            *("--host", "127.0.0.1", "--port", str(port)),
        )
        (self._home / "config.toml").write_text(
            f'[superlink]\ndefault = "own"\n'
            f'[superlink.own]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        )
        self.wait_until(lambda: _is_listening(port))

    def submit(self, launcher: str, federation_config: str) -> None:
        app, run_config = self._home / "app", self._home / "run.toml"
        app.mkdir()
        shutil.copy(simulations_folder() / "pyproject.toml", app)
        run_config.write_text(f"launcher = {json.dumps(launcher)}")
        self._spawn(
            *("flwr", "run", str(app), "--stream", "--run-config", str(run_config)),
            *("--federation-config", federation_config),
        )

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if time.monotonic() > deadline or any(p.poll() is not None for p in self._processes):
                raise self.failure("Flower did not start")
            time.sleep(0.02)

    def failure(self, what: str) -> EngineError:
        ending = self._log.read_text(errors="replace").splitlines()[-15:]
        return EngineError("\n".join([f"{what}. Its log ends:", *ending]))

    def stop(self) -> None:
        """End these processes and their descendants, Ray's among them. None holds any result."""
        self._watchdog.close()
        for process in self._processes:
            process.wait()

    def _spawn(self, *command: str) -> None:
        with self._log.open("ab") as log:
            self._processes.append(
                subprocess.Popen(
                    command,
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is for lapfed, which then calls `stop`
                )
            )
        self._watchdog.follow(self._processes[-1].pid)


def _federation_config(nodes: int, hardware: Hardware) -> str:
    cpus = hardware.resources.client_cpus
    workers = min(hardware.workers or hardware.cpus, hardware.cpus // cpus, nodes)
    share = gpu_share(hardware.resources.client_gpus, hardware.gpus, workers)
    # Flower adds the cards up, and waits for good for an actor that fits on none of them.
    workers = min(workers, workers_that_fit(hardware.cpus, hardware.gpus, cpus, share))
    settings = {
        "num-supernodes": nodes,
        "client-resources-num-cpus": cpus,
        "client-resources-num-gpus": share,
        "init-args-num-cpus": workers * cpus,
        "init-args-num-gpus": hardware.gpus,
    }
    return " ".join(f"{key}={value}" for key, value in settings.items())


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
