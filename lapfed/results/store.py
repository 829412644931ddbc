"""Store an experiment's runs, without losing an earlier experiment's."""

import platform
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import numpy as np

from lapfed.data.corrupt import Sources
from lapfed.experiment.expand import Run
from lapfed.experiment.schema import Experiment
from lapfed.harness.messages import ClientError, Event, Finished
from lapfed.harness.timeout import source_call
from lapfed.interfaces.dataset import Dataset
from lapfed.plugins import file_reads
from lapfed.utils import output_folder, storage
from lapfed.utils.trees import Tree

from . import layout, resume

EXAMPLES_SHOWN = 6


def is_reusable(folder: Path, key: str) -> bool:
    record = _finished(folder, key)
    return record is not None and not file_reads.changed(record["reads"])


def _finished(folder: Path, key: str) -> Tree | None:
    record = storage.read_tree(layout.record_path(folder, key))
    return record if record is not None and record["status"] == "ok" else None


def keep(folder: Path, event: Event, engine: str, modules: dict[str, set[str]]) -> float:
    """Store what an engine reports, and return how many more runs that makes.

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
    datasets: dict[str, Dataset],
) -> None:
    """Write down what is about to be run."""
    listed = [_listing(key, run) for key, run in runs]
    _set_aside_other_results(folder, kept=dict(runs).keys() - pending)
    for key in pending:  # a stale record must not pass for the new one if this is interrupted
        layout.record_path(folder, key).unlink(missing_ok=True)
    packages = ("lapfed", "torch", "numpy", "flwr", "ray")
    manifest = {
        "settings": _settings(experiment),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
        "machine": platform.platform(),
        "published": experiment.report.read_published(),
        "runs": listed,
    }
    layout.write_manifest(folder, manifest)
    examples = _examples(runs, datasets, experiment.resources.timeout)
    storage.write_tree(folder / layout.EXAMPLES, {"examples": examples})


def _settings(experiment: Experiment) -> Tree:
    settings = experiment.model_dump(mode="json", exclude_none=True, fallback=repr)
    settings["strategies"] = [entry.pop("strategy") | entry for entry in settings["strategies"]]
    return settings


def _listing(key: str, run: Run) -> Tree:
    return {
        "scenario": run.scenario,
        "strategy": run.label,
        "seed": run.seed,
        "key": key,
        "family": "federated" if run.is_federated else "pooled",
        "oracle": run.strategy.oracle,
        "unswept": run.unswept,
        "swept": run.swept,
        "departures": list(run.departures),
    }


def _set_aside_other_results(folder: Path, kept: set[str]) -> None:
    """If the folder's tables hold a finished run that the new ones will not, keep them."""
    if not (folder / layout.MANIFEST).exists():
        return
    dropped = {run["key"] for run in layout.read_manifest(folder)["runs"]} - kept
    if any(_finished(folder, key) for key in dropped):
        archive = output_folder.new_archive(folder)
        for run in layout.read_manifest(folder)["runs"]:
            record, copy = (layout.record_path(place, run["key"]) for place in (folder, archive))
            if record.exists():
                storage.write_whole(copy, record.read_bytes())
        for name in reversed(layout.OF_ONE_EXPERIMENT):
            if (folder / name).exists():
                (folder / name).rename(archive / name)


def _examples(
    runs: list[tuple[str, Run]], datasets: dict[str, Dataset], timeout: float
) -> list[Tree]:
    """For each corruption of each scenario of images, a few rows before and after it."""
    examples = []
    for _, of_scenario in groupby((run for _, run in runs), lambda run: run.scenario):
        run = next(of_scenario)
        conditions, dataset = run.conditions, datasets[run.conditions.data.identity]
        if len(dataset.shape) != 3:
            continue
        sources = Sources(dataset)
        for corruption, corrupted_sources in zip(
            conditions.corruptions, conditions.corrupted_sources, strict=True
        ):
            if not corrupted_sources:
                continue
            clean = sources.split(conditions).sources[min(corrupted_sources)]
            try:
                with source_call([min(corrupted_sources)], corruption.start, timeout):
                    corrupt = sources.rows(conditions, min(corrupted_sources), corruption.start)
            except ClientError:  # its runs will fail too, and say why
                continue
            shown = np.linspace(0, len(clean) - 1, min(EXAMPLES_SHOWN, len(clean))).astype(int)
            examples.append(
                {"scenario": run.scenario, "corruption": corruption.name}
                | {"clean_x": clean.x[shown], "clean_y": clean.y[shown]}
                | {"corrupt_x": corrupt.x[shown], "corrupt_y": corrupt.y[shown]}
            )
    return examples
