"""Each tracker's own calls. A `Curves` object is one run in one tracker."""

import os
import re
import time
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Protocol

from lapfed.errors import InputError
from lapfed.plugins.user_code import describe
from lapfed.utils.trees import Tree

_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


class Curves(Protocol):
    module: ClassVar[str]

    def __init__(self, library: Any, folder: Path, experiment: str, run: Tree) -> None:
        """`run` has the run's name, key, scenario, strategy, seed and varied settings."""

    def log(self, round: int, scores: dict[str, float]) -> None: ...

    def close(self, finished: bool) -> None: ...


class TensorBoard:
    module: ClassVar[str] = "torch.utils.tensorboard"

    def __init__(self, library: Any, folder: Path, experiment: str, run: Tree) -> None:
        names = (re.sub(r"[^\w=,.() -]|^\W", "_", part)[:60] for part in run["path"])
        path = folder.joinpath("tensorboard", *names, f"seed-{run['seed']}-{run['key'][:6]}")
        for earlier in path.glob("events.out.tfevents.*"):  # of this run, before it was resumed
            earlier.unlink()
        self._writer = library.SummaryWriter(str(path), flush_secs=5)

    def log(self, round: int, scores: dict[str, float]) -> None:
        for name, value in scores.items():
            self._writer.add_scalar(name, value, round)

    def close(self, finished: bool) -> None:
        self._writer.close()


class MLflow:
    module: ClassVar[str] = "mlflow"

    def __init__(self, library: Any, folder: Path, experiment: str, run: Tree) -> None:
        if not (address := os.environ.get("MLFLOW_TRACKING_URI")):
            os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        client = self._client = library.MlflowClient(address or (folder / "mlruns").as_uri())
        self._entities = library.entities
        known = client.get_experiment_by_name(experiment)
        parent = known.experiment_id if known else client.create_experiment(experiment)
        self._id = client.create_run(parent, run_name=run["name"]).info.run_id
        settings = [self._entities.Param(_plain(k), str(v)) for k, v in run["settings"].items()]
        client.log_batch(self._id, params=settings)

    def log(self, round: int, scores: dict[str, float]) -> None:
        now = int(1000 * time.time())
        metrics = [self._entities.Metric(_plain(k), v, now, round) for k, v in scores.items()]
        self._client.log_batch(self._id, metrics)

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if finished else "FAILED")


class WeightsAndBiases:
    module: ClassVar[str] = "wandb"

    def __init__(self, library: Any, folder: Path, experiment: str, run: Tree) -> None:
        self._run = library.init(
            project=os.environ.get("WANDB_PROJECT") or re.sub(r"[^\w-]", "-", experiment),
            name=run["name"],
            config=run["settings"],
            dir=folder,
            reinit="create_new",
            settings=library.Settings(
                console="off", silent=True, disable_git=True, x_disable_stats=True
            ),
        )

    def log(self, round: int, scores: dict[str, float]) -> None:
        self._run.log(scores, step=round, commit=True)

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=0 if finished else 1)


SERVICES: dict[str, type[Curves]] = {
    "tensorboard": TensorBoard,
    "mlflow": MLflow,
    "wandb": WeightsAndBiases,
}


def library_of(tracker: str) -> Any:
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
    try:
        return import_module(SERVICES[tracker].module)
    except Exception as error:
        raise InputError(
            f"the tracker {tracker} needs `pip install 'lapfed[{tracker}]'`: {describe(error)}"
        ) from error


def _plain(name: str) -> str:
    return re.sub(r"[^\w. -]", "_", name)
