"""Name a run by everything that decides its result, so that a stored one is never stale."""

from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

from lapfed.interfaces.dataset import Dataset
from lapfed.interfaces.strategy import Strategy
from lapfed.plugins.base import Plugin, is_built_in
from lapfed.utils.arrays import digest

from .code_hash import CodeHash, hash_code
from .expand import Run

_PACKAGES = "lapfed", "lapfed.clients", "lapfed.strategies"
_NOT_TRAINING = {"auditing", "cli", "report", "trackers"}
"""Every other file counts, so that none is lost by a renaming."""


class RunKeys:
    def __init__(self, datasets: dict[str, Dataset]) -> None:
        self._datasets = datasets
        self._hashes: dict[int, tuple[Plugin, CodeHash]] = {}

    def of_run(self, run: Run) -> str:
        """Equal for runs that would store the same record, whatever they are called."""
        return self._digest(run, run.plugins)

    def of_training(self, run: Run) -> str:
        """Equal for runs that train alike: a built-in oracle never sees a corrupt source's rows."""
        corruptions, strategy = run.conditions.corruptions, run.strategy
        is_blind = strategy.oracle and is_built_in(type(strategy))
        is_blind &= not run.scoring.metrics  # a metric may look at the corruptions
        if not is_blind or any(corruption.acts_on_rounds() for corruption in corruptions):
            return self.of_run(run)
        truth = run.conditions.corrupt(run.training.epochs)
        if not truth.any():
            trusting = "fedavg" if run.is_federated else "standard"
            return self.of_run(replace(run, strategy=Strategy.parse(trusting)))
        return digest(self._digest(run, run.plugins[: -len(corruptions)]), truth)

    def modules(self, run: Run) -> set[str]:
        """The user's modules whose code the run uses."""
        return {module for plugin in run.plugins for module in self._hash(plugin).modules}

    def _digest(self, run: Run, plugins: list[Plugin]) -> str:
        given, data = run.conditions, run.conditions.data
        return digest(
            _core_digest(),
            self._datasets[data.identity].digest,
            f"{given.seed} {given.batch_size} {given.epochs} {data.train_fraction} {data.trusted}",
            repr(run.training),
            f"{run.scoring.last} {run.scoring.validation_curve}",
            *(self._hash(plugin).digest for plugin in plugins),
        )

    def _hash(self, plugin: Plugin) -> CodeHash:
        if id(plugin) not in self._hashes:
            self._hashes[id(plugin)] = plugin, hash_code(plugin)
        return self._hashes[id(plugin)][1]


@cache
def _core_digest() -> str:
    texts = []
    for package in _PACKAGES:
        root = Path(import_module(package).__path__[0])
        files = {*root.rglob("*.py"), root / "__init__.py"}  # reading raises if there is no source
        for file in sorted(files):
            if file.relative_to(root).parts[0] not in _NOT_TRAINING:
                texts.append(file.read_text("utf-8"))
    return digest(*texts)
