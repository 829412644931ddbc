"""An experiment: scenarios × strategies × seeds."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    InstanceOf,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lapfed.data.partitions import BySource, Iid
from lapfed.data.user_data import OwnData
from lapfed.errors import InputError, unknown
from lapfed.interfaces.corruption import Corruption
from lapfed.interfaces.dataset import Data
from lapfed.interfaces.metric import Metric
from lapfed.interfaces.model import Model
from lapfed.interfaces.partition import Partition
from lapfed.interfaces.strategy import Strategy
from lapfed.plugins import loading
from lapfed.plugins.base import DUMPED, Plugin, parsed
from lapfed.plugins.settings import Index, Settings
from lapfed.training.metrics import STANDARD
from lapfed.training.models import Mlp
from lapfed.training.settings import Resources, Training

from .report_settings import Report

Name = Annotated[str, Field(min_length=1)]
Sweep = dict[str, Annotated[list[Any], Field(min_length=1)]]
Changes = Any
"""A table that changes a section, or an object that replaces it. Checked when it is applied."""

_OTHER_COLUMNS = "scenario strategy seed status error fingerprint disclosed round".split()
_UNSCORED = "seconds", "majority_accuracy"


def _dotted(table: Any) -> Any:
    """TOML reads `lap.history = [...]` as nested tables."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        nested = value.items() if isinstance(value, dict) else None
        flat |= {f"{key}.{inner}": v for inner, v in nested} if nested else {key: value}
    return flat


class Scenario(Settings):
    """What is wrong with the sources. May also change the experiment's sections."""

    name: Name
    corruptions: tuple[Annotated[InstanceOf[Corruption], parsed(Corruption), DUMPED], ...] = ()
    data: Changes = None
    partition: Changes = None
    model: Changes = None
    training: Changes = None
    sweep: Annotated[Sweep, BeforeValidator(_dotted)] = Field({})


class Entry(Settings):
    """A strategy as an experiment lists it: with a label, and any departures from the rest."""

    strategy: Annotated[InstanceOf[Strategy[Any]], DUMPED]
    label: Name
    model: Changes = None
    training: Changes = None


def _as_entry(listed: Any, info: ValidationInfo) -> object:
    if isinstance(listed, Entry):
        return listed
    settings = dict(listed) if isinstance(listed, dict) else {"name": listed}
    own = {key: settings.pop(key) for key in ("label", "model", "training") if key in settings}
    if "loss" in settings and isinstance(own.setdefault("training", {}), dict):
        own["training"] = own["training"] | {"loss": settings.pop("loss")}
    named = settings.get("name")
    if hasattr(named, "aggregate_train") or (isinstance(named, str) and ":" in named):
        kind = named if isinstance(named, type) else type(named)
        own.setdefault("label", named.split(":")[-1] if isinstance(named, str) else kind.__name__)
        settings = {"name": "flower", "strategy": settings.pop("name"), "settings": settings}
    is_object = isinstance(settings.get("name"), Plugin | type) and len(settings) == 1
    strategy: Strategy[Any] = Strategy.parse(named if is_object else settings, info.context)
    return {"strategy": strategy, "label": strategy.name} | own


class Experiment(Settings):
    name: Name = "experiment"
    plugins: tuple[str, ...] = ()
    seeds: Annotated[tuple[Annotated[Index, Field(lt=2**32)], ...], Field(min_length=1)] = (0,)
    strategies: Annotated[
        tuple[Annotated[Entry, BeforeValidator(_as_entry)], ...], Field(min_length=1)
    ]
    data: Annotated[InstanceOf[Data], parsed(Data), DUMPED]
    partition: Annotated[InstanceOf[Partition], parsed(Partition, like=Iid()), DUMPED] = Iid()
    model: Annotated[InstanceOf[Model], parsed(Model, like=Mlp()), DUMPED] = Mlp()
    training: Training = Training()
    resources: Resources = Resources()
    metrics: tuple[Annotated[InstanceOf[Metric], parsed(Metric), DUMPED], ...] = ()
    trackers: tuple[Literal["tensorboard", "mlflow", "wandb"], ...] = ()
    report: Report = Report()
    scenarios: Annotated[tuple[Scenario, ...], Field(min_length=1)] = (Scenario(name="clean"),)
    sweep: Annotated[Sweep, BeforeValidator(_dotted)] = Field({})
    tune: Annotated[Sweep, BeforeValidator(_dotted)] = Field({})
    """Values to choose among on the validation rows, for each scenario and strategy."""
    folder: Annotated[Path, Field(default_factory=Path.cwd, exclude=True)]
    """Where relative paths start."""

    @field_validator("plugins", mode="before")
    @classmethod
    def _accept_paths(cls, listed: Any) -> Any:
        is_list = isinstance(listed, list | tuple)
        return [str(p) if isinstance(p, Path) else p for p in listed] if is_list else listed

    @field_validator("plugins")
    @classmethod
    def _load(cls, listed: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        for plugin in listed:
            loading.load(plugin, (info.context or {}).get("folder", Path.cwd()))
        return listed

    @model_validator(mode="before")
    @classmethod
    def _load_installed_plugins(cls, values: Any) -> Any:
        loading.load_installed()
        return values

    @model_validator(mode="before")
    @classmethod
    def _take_unnamed_data_as_own(cls, values: Any) -> Any:
        data = values.get("data") if isinstance(values, dict) else None
        if not isinstance(data, dict) or data.get("name", OwnData.name) != OwnData.name:
            return values
        by_source = {"partition": BySource.name} if data.get("source") else {}
        return by_source | values | {"data": {"name": OwnData.name} | data}

    @model_validator(mode="after")
    def _names_are_clear(self) -> Self:
        labels = [entry.label for entry in self.strategies]
        _refuse_repeats("strategies", labels, "; give one a `label`")
        _refuse_repeats("scenarios", [scenario.name for scenario in self.scenarios])
        _refuse_repeats("seeds", self.seeds)
        _refuse_repeats("trackers", self.trackers)
        if self.report.baseline not in (None, *labels):
            raise unknown("report.baseline", self.report.baseline, labels)
        return self

    @model_validator(mode="after")
    def _scores_are_columns(self) -> Self:
        own, chosen = [metric.name for metric in self.metrics], self.report.metric
        _refuse_repeats("metrics", own)
        for name in own:
            if name in (*STANDARD, *_UNSCORED, *_OTHER_COLUMNS) or name.startswith("validation_"):
                raise InputError(f"metrics: lapfed has a column {name!r} of its own")
        scored = [f"{rows}{name}" for rows in ("", "validation_") for name in (*STANDARD, *own)]
        if chosen is None or chosen in scored:
            return self
        adds_columns = any(entry.strategy.overrides("run_columns") for entry in self.strategies)
        if chosen not in _UNSCORED and not adds_columns:
            raise unknown("report.metric", chosen, [*scored, *_UNSCORED])
        if self.tune or self.report.score != "last":
            asker = "[tune]" if self.tune else f'report.score = "{self.report.score}"'
            raise InputError(f"{asker} needs a score of held-out rows, not the column {chosen!r}")
        return self

    @property
    def reads_validation(self) -> bool:
        """Whether the main table depends on the validation rows."""
        is_shown = (self.report.metric or "").startswith("validation_")
        return is_shown or bool(self.tune) or self.report.score == "best-validation"


def _refuse_repeats(where: str, values: Iterable[object], advice: str = "") -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise InputError(f"{where}: {value!r} is listed twice{advice}")
