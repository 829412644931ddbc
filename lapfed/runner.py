"""Run an experiment from start to finish."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from lapfed.data.preprocess.embedding import embedding_on
from lapfed.data.split import split_rows
from lapfed.engines import ENGINES
from lapfed.errors import EngineError, InputError, unknown
from lapfed.experiment.expand import Run, expand
from lapfed.experiment.load import load_experiment
from lapfed.experiment.run_key import RunKeys
from lapfed.experiment.schema import Experiment
from lapfed.experiment.validate import check_settings, load_data
from lapfed.interfaces.dataset import Dataset
from lapfed.utils.progress import progress_bar

if TYPE_CHECKING:
    from lapfed.engines.base import Engine
    from lapfed.results.results import Results


def run(
    experiment: Mapping[str, Any] | str | Path = "demo",
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    engine: str = "auto",
    workers: int | None = None,
    device: str = "auto",
    report: bool = True,
    progress: bool = True,
) -> "Results":
    """Train every run of an experiment that `out` does not hold yet, and return all results.

    `experiment` is a TOML file, a shipped simulation's name, or a dict in the file's layout.
    `out` is `results/NAME` by default. Bad input raises `InputError` before any training;
    a run that fails is listed in `Results.failures`, and the others go on.
    """
    console = Console(stderr=True, quiet=not progress)
    loaded = load_experiment(experiment, overrides)
    return execute(loaded, out, engine, workers, device, console=console, report=report)


def execute(
    experiment: Experiment,
    out: str | Path | None,
    engine: str,
    workers: int | None = None,
    device: str = "auto",
    *,
    console: Console,
    report: bool = True,
    attached: "Engine | None" = None,
) -> "Results":
    """As `run`. `attached` is used in place of the named engine if that is already running."""
    if engine not in ("auto", *ENGINES):
        raise unknown("engine", engine, ["auto", *ENGINES])
    published = experiment.report.read_published()
    with embedding_on("cpu" if experiment.resources.logical_gpus else device):
        runs = expand(experiment)
        check_settings(runs)
        datasets = load_data(runs)
    if experiment.reads_validation:
        _require_validation_rows(runs, datasets)

    # These bring in torch and pandas, which most bad input should not have to wait for.
    from lapfed.engines import select
    from lapfed.harness.examples import corrupted_examples
    from lapfed.harness.planner import plan
    from lapfed.harness.record import about_scores
    from lapfed.results import layout, resume, store
    from lapfed.results.live import LiveScores
    from lapfed.results.status import Status
    from lapfed.trackers import feed
    from lapfed.training.hardware import Hardware

    hardware = Hardware.find(experiment.resources, device, workers, select.uses_cluster(engine))
    folder = results_folder(out, experiment.name)
    keys = RunKeys(datasets)
    keyed = [(keys.of_run(run), run) for run in runs]
    modules = {key: keys.modules(run) for key, run in keyed}
    pending = {key for key in dict(keyed) if not store.is_reusable(folder, key)}
    limits = select.limits_for(engine, hardware)
    stacks = resume.stacks_to_train(
        folder,
        dict(keyed),
        pending,
        datasets,
        lambda new: plan(new, keys, datasets, limits, hardware.cpus),
    )
    stacks = [replace(stack, resources=experiment.resources) for stack in stacks]
    engine = select.resolve(engine, stacks, datasets, hardware)
    feeds = [feed.Feed(name, folder, experiment.name, keyed) for name in experiment.trackers]

    with layout.locked(folder), feed.feeding(feeds, pending):
        examples = corrupted_examples(runs, datasets, experiment.resources.timeout)
        with layout.writing_outputs(folder):
            store.begin(folder, experiment, keyed, pending, published, examples)
        stored = sum(key not in pending for key, _ in keyed)
        console.print(
            f"{len(runs)} runs, {stored} already stored; engine: {engine}", highlight=False
        )
        if stacks:
            resume.save_plan(folder, stacks)
            total = sum(len(member) for stack in stacks for member in stack.members)
            about = {
                key: about_scores(run, datasets[stack.data])
                for stack in stacks
                for member in stack.members
                for key, run in member.items()
            }
            status = Status(keyed, about, experiment.report.model_dump(exclude_none=True))
            listeners = [status.add, LiveScores(folder, about).add, *(one.add for one in feeds)]
            events = (attached or select.load(engine))(stacks, datasets, hardware)
            try:
                with closing(events), progress_bar(console, total, status.lines) as advance:
                    for event in events:
                        done = store.save_event(folder, event, engine, modules)
                        for listener in listeners:
                            listener(event)
                        advance(done)
            except EngineError:
                _write_outputs(folder, report)  # they show which runs did finish
                raise
            resume.clear(folder)
        return _write_outputs(folder, report)


def _require_validation_rows(runs: list[Run], datasets: dict[str, Dataset]) -> None:
    for run in {run.conditions.split_key: run for run in runs}.values():
        if not len(split_rows(datasets[run.conditions.data.identity], run.conditions).validation):
            raise InputError(
                f"[tune] or [report] asks for validation rows, but scenario {run.scenario!r} has "
                "none; lower data.train_fraction or data.trusted"
            )


def _write_outputs(folder: Path, report: bool) -> "Results":
    from lapfed.results import layout
    from lapfed.results.results import Results

    with layout.writing_outputs(folder):
        results = Results(folder)
        results.write_tables()
        if report:
            from lapfed.report import write_report

            write_report(results)
    return results


def results_folder(out: str | Path | None, name: str) -> Path:
    default = Path("results", Path(name).name.strip(".") or "experiment")
    return Path(out or default).expanduser().resolve()
