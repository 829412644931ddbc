"""Read a run's score from its record: which column, and from which rounds."""

from typing import NamedTuple

import numpy as np

from lapfed.experiment.report_settings import LAST_ROUNDS
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

VERY_UNEQUAL = 5
"""The ratio of the commonest class to the rarest from which plain accuracy misleads."""
_WORDS = {
    "top5_accuracy": "top-5 accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
    "auroc": "AUROC",
    "r2": "R²",
}


class Column(NamedTuple):
    """How a column of scores is shown and ranked."""

    title: str
    percent: bool = True
    sign: int = 1
    """−1 if lower is better."""


def describe(name: str, record: Tree) -> Column:
    base = name.removeprefix("validation_")
    if record and name not in record["metrics"]:  # seconds, or a strategy's own column
        return Column(name, name == "majority_accuracy", -1 if name == "seconds" else 1)
    title = f"{'Test' if base == name else 'Validation'} {_WORDS.get(base, base)}"
    title = "Top-5 test accuracy" if name == "top5_accuracy" else title
    return Column(title, **record.get("metric_traits", {}).get(base, {}))


def columns(record: Tree) -> Tree:
    """A finished run's figures, as in results.csv."""
    own = record["metrics"] | {"seconds": record["seconds"][-1]}
    if "majority" in record:
        own["majority_accuracy"] = record["majority"]["accuracy"]
    return with_strategy_columns(own, record["run_columns"])


def with_strategy_columns(own: Tree, theirs: Tree) -> Tree:
    return own | {f"strategy_{name}" if name in own else name: theirs[name] for name in theirs}


def curves(record: Tree) -> tuple[Array, dict[str, Array]]:
    """The rounds that were scored, from 1, and each column's scores in them."""
    if "curves" in record:
        return record["scored_rounds"], record["curves"]
    return np.arange(len(record["scores"])) + 1, {next(iter(record["metrics"])): record["scores"]}


def leading_metric(record: Tree, report: Tree) -> str:
    """The chosen metric if the run has it; otherwise the one that suits its task."""
    if (chosen := report.get("metric")) in record["metrics"]:
        return str(chosen)
    if not chosen and "published" not in report and record.get("imbalance", 1) >= VERY_UNEQUAL:
        return "balanced_accuracy"
    return str(next(iter(record["metrics"])))


def on_validation(name: str) -> str:
    return f"validation_{name.removeprefix('validation_')}"


def score(record: Tree, name: str, rule: str) -> float:
    """By a rule of `report.score`; NaN if the run has no such score."""
    if record["status"] != "ok":
        return np.nan
    rounds, by_name = curves(record)
    if rule == "last":
        value = columns(record).get(name)
    elif name not in by_name:
        value = None
    elif rule == "last-10":
        value = by_name[name][rounds > rounds[-1] - LAST_ROUNDS].mean()
    else:
        merit = by_name[on_validation(name)] * describe(name, record).sign
        value = None if np.isnan(merit).all() else by_name[name][np.nanargmax(merit)]
    return np.nan if value is None or isinstance(value, str) or np.isinf(value) else float(value)
