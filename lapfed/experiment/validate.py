"""Refuse what cannot work before any training: first from the settings, then from the data."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from lapfed.data.split import split_rows
from lapfed.errors import InputError
from lapfed.interfaces.dataset import Dataset
from lapfed.interfaces.strategy import Federated, Mixed, Pooled
from lapfed.plugins.user_code import describe
from lapfed.utils.limits import check_classes, check_memory

from .expand import Run


def check_settings(runs: list[Run]) -> None:
    for run in _one_per(runs, lambda run: (run.scenario, run.label)):
        with _blame(run):
            _check_corruptions(run)
            _check_strategy(run)


def load_data(runs: list[Run]) -> dict[str, Dataset]:
    """The runs' data sets, by `Data.identity`, once they are known to suit the runs."""
    datasets = {}
    for run in _one_per(runs, lambda run: run.conditions.data.identity):
        with _blame(run):
            datasets[run.conditions.data.identity] = run.conditions.data.load()
            _check_arrays(datasets[run.conditions.data.identity])
    for run in _one_per(runs, lambda run: run.conditions.split_key):
        with _blame(run):
            split_rows(datasets[run.conditions.data.identity], run.conditions)
    for run in _one_per(runs, lambda run: (run.scenario, run.label)):
        dataset = datasets[run.conditions.data.identity]
        with _blame(run):
            for plugin in run.plugins:
                if plugin.needs_classes and not dataset.classes:
                    raise InputError(f"{plugin.name} needs classes, not regression targets")
            for corruption in run.conditions.corruptions:
                corruption.check(dataset)
            for transform in run.training.augment:
                transform.check(dataset)
            run.strategy.check(dataset)
            sources, epochs = run.conditions.partition.sources, run.training.epochs
            needed = run.strategy.memory_needed(sources, dataset.classes) + 40 * sources * epochs
            check_memory(needed, f"{run.label} on {sources:,} sources for {epochs:,} epochs")
    return datasets


def _one_per(runs: list[Run], key: Callable[[Run], object]) -> Iterable[Run]:
    first: dict[object, Run] = {}
    for run in runs:
        first.setdefault(key(run), run)
    return first.values()


@contextmanager
def _blame(run: Run) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        problem = str(error) if isinstance(error, InputError) else describe(error)
        raise InputError(f"{problem} (in scenario {run.scenario!r})") from error


def _check_corruptions(run: Run) -> None:
    conditions = run.conditions
    for corruption, _ in zip(conditions.corruptions, conditions.corrupted_sources, strict=True):
        if corruption.start >= run.training.epochs:
            raise InputError(
                f"{corruption.name} starts at epoch {corruption.start}, "
                f"but the last is {run.training.epochs - 1}"
            )
        if corruption.acts_on_rounds() and not run.is_federated:
            raise InputError(
                f"{corruption.name} acts on federated rounds, so it cannot apply to the pooled "
                f"strategy {run.label}"
            )


def _check_strategy(run: Run) -> None:
    if not isinstance(run.strategy, Pooled | Federated):
        raise InputError(f"{run.label} must subclass lapfed.Pooled or lapfed.Federated")
    for hook in ("weigh", "multipliers", "trusted_weight") * isinstance(run.strategy, Mixed):
        if run.strategy.overrides(hook):
            raise InputError(
                f"{run.label} defines `{hook}`, which needs batches of one source each; a "
                "lapfed.Mixed strategy scales rows by `weigh_rows`"
            )
    has_own_loop = run.strategy.overrides("train")
    for hook in ("objective", "weigh", "weigh_rows", "label_noise") * has_own_loop:
        if run.strategy.overrides(hook):
            raise InputError(f"{run.label} defines `train`, so nothing would call its `{hook}`")
    if run.training.mixup and isinstance(run.strategy, Mixed) and not has_own_loop:
        raise InputError(
            f"{run.label} weighs each row by its source, and mixup would blend rows of different "
            "sources; give it training = { mixup = 0 }"
        )
    if run.conditions.data.trusted < (needed := run.strategy.trusted_rows_needed):
        raise InputError(
            f"{run.label} needs trusted rows (at least {needed}), but data.trusted is "
            f"{run.conditions.data.trusted}"
        )


def _check_arrays(dataset: Dataset) -> None:
    splits = {"train": (dataset.x_train, dataset.y_train), "test": (dataset.x_test, dataset.y_test)}
    for split, (x, y) in splits.items():
        if not len(y) or y.shape != (len(x),) or x.shape[1:] != dataset.shape:
            raise InputError(f"the {split} inputs {x.shape} and labels {y.shape} do not fit")
        if x.dtype not in (np.uint8, np.float32) or y.dtype not in (np.int64, np.float32):
            raise InputError("inputs must be uint8 or float32, and labels int64 or float32")
        if any(part.dtype.kind == "f" and not np.isfinite(part).all() for part in (x, y)):
            raise InputError(f"the {split} rows hold NaN or infinite values")
        if dataset.classes and y.min() < 0:
            raise InputError(f"the {split} rows have the label {y.min()}; classes start at 0")
    check_classes(dataset.classes)
    if dataset.classes == 1:
        raise InputError("the data has only one class")
