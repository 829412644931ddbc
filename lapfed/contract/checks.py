"""Each requirement on a plug-in, as a short run through the real harness."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lapfed.errors import InputError
from lapfed.experiment.expand import expand
from lapfed.experiment.load import load_experiment
from lapfed.experiment.run_key import RunKeys
from lapfed.experiment.validate import check_settings, load_data
from lapfed.harness.client import Client
from lapfed.harness.messages import ClientError, Event, Finished, Progress, Request
from lapfed.harness.planner import CPU, plan
from lapfed.harness.server import Server
from lapfed.harness.stack import Stack
from lapfed.interfaces.corruption import Corruption
from lapfed.interfaces.dataset import Data, Dataset
from lapfed.plugins.base import Plugin
from lapfed.training.device import Device
from lapfed.training.kernels import tuned
from lapfed.utils.arrays import digest
from lapfed.utils.trees import Tree, as_sent

from .fixtures import Blobs, Normalised

EPOCHS = 12  # enough to outlast the built-in strategies' warm-ups


class CheckFailed(Exception):
    """A requirement is not met."""


class Checks:
    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self._experiment: dict[str, Any] = {
            "strategies": ["fedavg"],
            "data": Blobs(trusted=50),
            "partition": {"sources": 5},
            "training": {"epochs": EPOCHS, "batch_size": 20, "lr": 0.01},
            "scenarios": [
                {"name": "run_check", "corruptions": [{"name": "random-label", "sources": 1}]}
            ],
        }
        places: dict[str, dict[str, Any]] = {
            "strategy": {"strategies": [plugin]},
            "corruption": {"scenarios.0.corruptions": [plugin]},
            "transform": {"training.augment": [plugin]},
            "metric": {"metrics": [plugin]},
            "loss": {"training.loss": plugin},
            "data set": {"data": plugin, "training.epochs": 2},
        }
        self._changes = places.get(plugin.kind, {plugin.kind: plugin})
        try:
            self._prepare({})
        except InputError as refusal:
            try:
                self._changes = {"data": Blobs(trusted=50, regression=True)} | self._changes
                self._prepare({})
            except InputError:
                raise refusal from None

    def requirements(self) -> dict[str, Callable[[], object]]:
        requirements: dict[str, Callable[[], object]] = {
            "runs and stays finite": lambda: self._train({}),
            "is repeatable": self._is_repeatable,
            "leaves shared input alone": self._leaves_input_alone,
            "saves and loads its state": self._resumes,
            "handles BatchNorm": lambda: self._train({"model": Normalised()}),
            "handles one-row batches": self._handles_single_rows,
        }
        if isinstance(self._plugin, Corruption):
            requirements["changes something"] = self._changes_something
        if self._plugin.kind == "strategy":
            requirements["trains the model"] = self._trains
        return requirements

    def _is_repeatable(self) -> None:
        outcomes = set()
        for seed in (1, 2):
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            torch.manual_seed(seed)
            outcomes.add(_outcome(self._train({})))
        if len(outcomes) > 1:
            raise CheckFailed("two runs differ: draw only from the `rng` that lapfed passes in")

    def _leaves_input_alone(self) -> None:
        stack, dataset = self._prepare({})
        before = digest(*dataset.arrays), repr(self._plugin)
        _events(stack, dataset)
        if (digest(*dataset.arrays), repr(self._plugin)) != before:
            raise CheckFailed("the data set or the settings were changed in place")

    def _resumes(self) -> None:
        stack, dataset = self._prepare({})
        unbroken = _events(stack, dataset)
        checkpoints = [event.checkpoint for event in unbroken if isinstance(event, Progress)][1:]
        for checkpoint in (checkpoints[0], checkpoints[-2]):
            if checkpoint is None:
                raise CheckFailed("keep only arrays, numbers, text, lists and dicts in state")
            resumed = _events(replace(stack, checkpoint=checkpoint), dataset)
            if _outcome(_record(resumed)) != _outcome(_record(unbroken)):
                raise CheckFailed("a resumed run differs: keep all that is remembered in the state")

    def _handles_single_rows(self) -> None:
        data: Data = self._changes.get("data", self._experiment["data"])
        few = {"data": data.replace(train_fraction=0.05)} if isinstance(data, Blobs) else {}
        if self._plugin.kind == "partition":
            few = {}  # a partition may rightly refuse so few rows
        self._train({"model": Normalised(), "training.batch_size": 1, "training.epochs": 1} | few)

    def _changes_something(self) -> None:
        clean = self._train({}, {"scenarios.0.corruptions": []})
        if _outcome(clean) == _outcome(self._train({})):
            raise CheckFailed("training is the same as on clean sources")

    def _trains(self) -> None:
        early, late = (self._train({"training.epochs": epochs})["model"] for epochs in (1, 3))
        if digest(*early.values()) == digest(*late.values()):
            raise CheckFailed("the model never changes: does any source have weight?")

    def _train(self, defaults: dict[str, Any], forced: dict[str, Any] | None = None) -> Tree:
        return _record(_events(*self._prepare(defaults, forced)))

    def _prepare(
        self, defaults: dict[str, Any], forced: dict[str, Any] | None = None
    ) -> tuple[Stack, Dataset]:
        own = {key: value for key, value in self._changes.items() if value is self._plugin}
        overrides = self._changes | defaults | own | (forced or {})
        runs = expand(load_experiment(self._experiment, overrides))
        check_settings(runs)
        datasets = load_data(runs)
        [stack] = plan({"run_check": runs[0]}, RunKeys(datasets), datasets, CPU, cpus=1)
        return stack, datasets[stack.data]


def _events(stack: Stack, dataset: Dataset) -> list[Event]:
    client = Client(stack, dataset, Device("cpu"), {})

    def ask(sources: Sequence[int], request: Request) -> Iterator[Tree]:
        """Messages are copied as they are between Flower's processes."""
        return map(as_sent, client.ask(sources, Request(**as_sent(vars(request)))))

    try:
        with tuned(threads=1):
            return list(Server(stack, dataset, Device("cpu"), ask).events(checkpoint_seconds=0))
    except ClientError as error:
        raise CheckFailed(error) from error


def _record(events: list[Event]) -> Tree:
    [record] = (event.record for event in events if isinstance(event, Finished))
    if record["status"] != "ok":
        raise CheckFailed(record["error"])
    for epoch, source, what in record["lapses"]:
        raise CheckFailed(f"in round {epoch + 1}, source {source} sent {what}")
    return record


def _outcome(record: Tree) -> str:
    return digest(record["weights"], record["scores"], *record["model"].values())
