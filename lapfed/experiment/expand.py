"""Expand an experiment into its runs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Any, TypeVar

from pydantic import ValidationError

from lapfed.data.conditions import Conditions
from lapfed.errors import InputError, unknown
from lapfed.interfaces.corruption import Corruption
from lapfed.interfaces.dataset import Data
from lapfed.interfaces.model import Model
from lapfed.interfaces.partition import Partition
from lapfed.interfaces.strategy import Federated, Strategy
from lapfed.plugins.base import Plugin
from lapfed.plugins.settings import Settings, explain
from lapfed.training.settings import Training
from lapfed.utils.limits import MAX_RUNS

from .report_settings import assignments
from .schema import Entry, Experiment, Scenario
from .scoring import Scoring

T = TypeVar("T", bound=Settings)


@dataclass(frozen=True, eq=False)
class Run:
    """One strategy in one scenario under one seed."""

    scenario: str
    label: str
    conditions: Conditions
    strategy: Strategy[Any]
    model: Model
    training: Training
    unswept: str
    """The scenario's name before a sweep multiplied it."""
    swept: dict[str, Any]
    departures: tuple[str, ...]
    """The sections in which this strategy differs from the others."""
    scoring: Scoring = field(default_factory=Scoring)
    tuned: dict[str, Any] = field(default_factory=dict)
    """The values of `[tune]` that it tries. They end its label."""

    @property
    def untuned(self) -> str:
        """The strategy's label in the experiment."""
        return self.label.removesuffix(_suffix(self.tuned))

    @property
    def seed(self) -> int:
        return self.conditions.seed

    @property
    def is_federated(self) -> bool:
        return isinstance(self.strategy, Federated)

    @property
    def plugins(self) -> list[Plugin]:
        """Those that run while it trains, and lastly its corruptions."""
        given, training = self.conditions, (self.training.loss, *self.training.augment)
        used = given.partition, self.model, *training, *self.scoring.metrics, self.strategy
        return [*used, *given.corruptions]


@dataclass(frozen=True)
class _Setup:
    """A scenario with every section filled in."""

    data: Data
    partition: Partition
    model: Model
    training: Training
    corruptions: tuple[Corruption, ...]
    entries: tuple[Entry, ...]


def expand(experiment: Experiment) -> list[Run]:
    """All runs, in the order of scenario, strategy and seed."""
    setups = {scenario.name: _fill_in(experiment, scenario) for scenario in experiment.scenarios}
    sweeps = {s.name: _sweep_of(experiment, s, setups) for s in experiment.scenarios}
    _check_tune(experiment, setups, sweeps)
    count = len(experiment.seeds) * sum(
        prod(map(len, (*sweeps[name].values(), *_grid(experiment, setup, entry).values())))
        for name, setup in setups.items()
        for entry in setup.entries
    )
    if count > MAX_RUNS:
        raise InputError(f"this experiment has {count:,} runs; the limit is {MAX_RUNS:,}")
    runs: list[Run] = []
    for name, sweep in sweeps.items():
        for values in product(*sweep.values()):
            swept, setup = dict(zip(sweep, values, strict=True)), setups[name]
            for key, value in swept.items():
                setup = _set(setup, key, value)
            runs += _runs(experiment, name, setup, swept)
    return runs


def _runs(experiment: Experiment, name: str, setup: _Setup, swept: dict[str, Any]) -> Iterator[Run]:
    partition = setup.partition.suited_to(setup.data)
    names = partition.names(setup.data.load()) if partition.overrides("names") else ()
    try:
        corruptions = tuple(corruption.numbered(names) for corruption in setup.corruptions)
    except ValidationError as error:
        raise explain(error, f"scenarios.{name}") from None
    shape = setup.training.batch_size, setup.training.epochs
    conditions = [
        Conditions(seed, setup.data, partition, corruptions, *shape) for seed in experiment.seeds
    ]
    for entry in setup.entries:
        where = f"strategies.{entry.label}"
        model = _changed(setup.model, entry.model, experiment, f"{where}.model")
        training = _changed(setup.training, entry.training, experiment, f"{where}.training")
        differs = {
            "model": repr(model) != repr(setup.model),
            "training": repr(training) != repr(setup.training),
        }
        grid = _grid(experiment, setup, entry)
        for values in product(*grid.values()):
            tuned = dict(zip(grid, values, strict=True))
            tried = replace(setup, model=model, training=training, entries=(entry,))
            for key, value in tuned.items():
                tried = _set(tried, key, value, "tune")
            for condition in conditions:
                yield Run(
                    scenario=name + _suffix(swept),
                    label=entry.label + _suffix(tuned),
                    conditions=condition,
                    strategy=tried.entries[0].strategy,
                    model=tried.model,
                    training=tried.training,
                    unswept=name,
                    swept=swept,
                    departures=tuple(section for section in differs if differs[section]),
                    scoring=Scoring.of(experiment, tried.training.eval_every),
                    tuned=tuned,
                )


def _grid(experiment: Experiment, setup: _Setup, entry: Entry) -> dict[str, list[Any]]:
    """The keys of `[tune]` that apply to a strategy. What its own entry sets is left alone."""
    if not experiment.tune:
        return {}
    model = _changed(setup.model, entry.model, experiment, f"strategies.{entry.label}.model")
    parts = (entry.label, entry.strategy, None), ("model", model, entry.model)
    known = {
        f"{name}.{setting}"
        for name, part, own in (*parts, ("training", setup.training, entry.training))
        for setting in part.setting_names()
        if setting not in (own.given() if isinstance(own, Settings) else _as_dict(own))
    }
    return {key: values for key, values in experiment.tune.items() if key in known}


def _as_dict(changes: Any) -> dict[str, Any]:
    return changes if isinstance(changes, dict) else {}


def _check_tune(
    experiment: Experiment, setups: dict[str, _Setup], sweeps: dict[str, dict[str, list[Any]]]
) -> None:
    used = {key for s in setups.values() for e in s.entries for key in _grid(experiment, s, e)}
    for key, values in experiment.tune.items():
        if key not in used:
            if key not in (known := set().union(*map(_keys, setups.values()))):
                raise unknown("setting to tune", key, known)
            raise InputError(
                f"tune.{key}: no strategy is free to choose this. Tune a strategy's settings, or "
                "those of `training` and `model` that it does not set itself"
            )
        if any(key in sweep for sweep in sweeps.values()):
            raise InputError(f"tune.{key}: it is swept too")
        if len(set(map(str, values))) < len(values):
            raise InputError(f"tune.{key}: a value is listed twice")


def _suffix(values: dict[str, Any]) -> str:
    return f" ({assignments(values)})" if values else ""


def _fill_in(experiment: Experiment, scenario: Scenario) -> _Setup:
    sections = {
        section: _changed(
            getattr(experiment, section),
            getattr(scenario, section),
            experiment,
            f"scenarios.{scenario.name}.{section}",
        )
        for section in ("data", "partition", "model", "training")
    }
    return _Setup(**sections, corruptions=scenario.corruptions, entries=experiment.strategies)


def _changed(section: T, changes: Any, experiment: Experiment, where: str) -> T:
    if changes is None:
        return section
    try:
        if isinstance(section, Plugin):
            kind = next(base for base in type(section).__mro__ if "kind" in vars(base))
            assert issubclass(kind, Plugin)
            changed: Any = kind.parse(changes, {"folder": experiment.folder}, like=section)
        elif isinstance(changes, dict):
            changed = section.replace(**changes)
        else:
            changed = section.model_validate(changes)
    except ValidationError as error:
        raise explain(error, where) from None
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return changed  # type: ignore[no-any-return]


def _targets(setup: _Setup) -> dict[str, list[Settings]]:
    """What the part of a sweep's key before the dot can name."""
    targets: dict[str, list[Settings]] = {
        "data": [setup.data],
        "partition": [setup.partition],
        "model": [setup.model],
        "training": [setup.training],
        "corruptions": list(setup.corruptions),
    }
    for plugin in (setup.data, setup.partition, setup.model, *setup.corruptions):
        targets.setdefault(plugin.name, []).append(plugin)
    for entry in setup.entries:
        targets.setdefault(entry.label, []).append(entry.strategy)
    return targets


def _keys(setup: _Setup) -> set[str]:
    return {
        f"{name}.{setting}"
        for name, targets in _targets(setup).items()
        for target in targets
        for setting in target.setting_names()
    }


def _sweep_of(
    experiment: Experiment, scenario: Scenario, setups: dict[str, _Setup]
) -> dict[str, list[Any]]:
    """The scenario's own sweep, and those of the experiment's keys that apply to it."""
    here = _keys(setups[scenario.name])
    anywhere = set().union(*map(_keys, setups.values())) if experiment.sweep else set()
    for sweep, known in ((experiment.sweep, anywhere), (scenario.sweep, here)):
        for key, values in sweep.items():
            if key not in known:
                raise unknown("setting to sweep", key, known)
            if len(set(map(str, values))) < len(values):
                raise InputError(f"sweep.{key}: a value is listed twice")
    return {key: values for key, values in experiment.sweep.items() if key in here} | scenario.sweep


def _set(setup: _Setup, key: str, value: Any, table: str = "sweep") -> _Setup:
    name, _, setting = key.rpartition(".")
    targets = _targets(setup)[name]

    def changed(part: T) -> T:
        if any(part is target for target in targets) and setting in part.setting_names():
            return part.replace(**{setting: value})
        return part

    try:
        return replace(
            setup,
            data=changed(setup.data),
            partition=changed(setup.partition),
            model=changed(setup.model),
            training=changed(setup.training),
            corruptions=tuple(map(changed, setup.corruptions)),
            entries=tuple(
                entry.model_copy(update={"strategy": changed(entry.strategy)})
                for entry in setup.entries
            ),
        )
    except ValidationError as error:
        raise explain(error, f"{table}.{name}") from None
