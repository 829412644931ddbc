"""Store an experiment's runs, without losing an earlier experiment's."""

import platform
from importlib.metadata import version
from pathlib import Path

from lapfed.experiment.expand import Run
from lapfed.experiment.schema import Experiment
from lapfed.harness.messages import Event, Finished
from lapfed.plugins import file_reads
from lapfed.utils import output_folder, storage
from lapfed.utils.trees import Tree

from . import layout, resume


def is_reusable(folder: Path, key: str) -> bool:
    record = layout.read_record(folder, key)
    return record["status"] == "ok" and not file_reads.changed(record["reads"])


def save_event(folder: Path, event: Event, engine: str, modules: dict[str, set[str]]) -> float:
    """Store what an engine reports, and return the progress that it adds, in runs.

    `modules` names, by key, the user's modules that each run uses.
    """
    if isinstance(event, Finished):
        own = file_reads.made_by(modules[event.key], event.record.get("reads", {}))
        record = event.record | {"engine": engine, "reads": own}
        storage.write_tree(layout.record_path(folder, event.key), record)
        return 0
    if event.checkpoint is not None:
        own = file_reads.made_by(set().union(*modules.values()), event.checkpoint["reads"])
        resume.save_checkpoint(folder, event.checkpoint | {"reads": own})
    return event.runs


def begin(
    folder: Path,
    experiment: Experiment,
    runs: list[tuple[str, Run]],
    pending: set[str],
    published: list[Tree],
    examples: list[Tree],
) -> None:
    """Write down what is about to be run."""
    _archive_other_results(folder, kept=dict(runs).keys() - pending)
    for key in pending:  # a stale record must not pass for the new one if this is interrupted
        layout.record_path(folder, key).unlink(missing_ok=True)
    packages = ("lapfed", "torch", "numpy", "flwr", "ray")
    manifest = {
        "settings": _settings(experiment),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
        "machine": platform.platform(),
        "published": published,
        "runs": [_listing(key, run) for key, run in runs],
    }
    layout.write_manifest(folder, manifest)
    storage.write_tree(folder / layout.EXAMPLES, {"examples": examples})


def _settings(experiment: Experiment) -> Tree:
    settings = experiment.model_dump(mode="json", exclude_none=True, fallback=repr)
    settings["strategies"] = [entry.pop("strategy") | entry for entry in settings["strategies"]]
    return settings


def _listing(key: str, run: Run) -> Tree:
    return {
        "scenario": run.scenario,
        "strategy": run.untuned,
        "seed": run.seed,
        "key": key,
        "family": "federated" if run.is_federated else "pooled",
        "oracle": run.strategy.oracle,
        "unswept": run.unswept,
        "swept": run.swept,
        "tuned": run.tuned,
        "departures": list(run.departures),
    }


def _archive_other_results(folder: Path, kept: set[str]) -> None:
    """Archive the folder's results if they hold a finished run that the new ones will not."""
    if not (folder / layout.MANIFEST).exists():
        return
    keys = {run["key"] for run in layout.read_manifest(folder)["runs"]}
    if any(layout.read_record(folder, key)["status"] == "ok" for key in keys - kept):
        # The manifest moves last, so that an interrupted move leaves a folder that still opens.
        outputs = [folder / name for name in reversed(layout.OF_ONE_EXPERIMENT)]
        output_folder.archive(folder, outputs, [layout.record_path(folder, key) for key in keys])
