"""Run an experiment from start to finish."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from lapfed.data.preprocess.embedding import embedding_on
from lapfed.errors import EngineError, unknown
from lapfed.experiment.expand import expand
from lapfed.experiment.load import load_experiment
from lapfed.experiment.run_key import RunKeys
from lapfed.experiment.schema import Experiment
from lapfed.experiment.validate import check_settings, load_data
from lapfed.utils.progress import progress_bar

if TYPE_CHECKING:
    from lapfed.engines.base import Engine
    from lapfed.results.results import Results

ENGINES = ("auto", "flower", "ray", "local")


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
    return execute(
        load_experiment(experiment, overrides),
        out,
        engine,
        workers,
        device,
        console=console,
        report=report,
    )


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
    """As `run`. `attached` stands in for the named engine when that is already running."""
    if engine not in ENGINES:
        raise unknown("engine", engine, ENGINES)
    experiment.report.read_published()  # so that a fault in it shows before any training
    with embedding_on("cpu" if experiment.resources.logical_gpus else device):
        runs = expand(experiment)
        check_settings(runs)
        datasets = load_data(runs)

    # These bring in torch and pandas, which most bad input should not have to wait for.
    from lapfed.engines import select
    from lapfed.harness.planner import plan
    from lapfed.results import layout, resume, store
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

    with layout.locked(folder):
        store.begin(folder, experiment, keyed, pending, datasets)
        stored = sum(key not in pending for key, _ in keyed)
        console.print(
            f"{len(runs)} runs, {stored} already stored; engine: {engine}", highlight=False
        )
        if stacks:
            resume.save_plan(folder, stacks)
            events = (attached or _named(engine))(stacks, datasets, hardware)
            total = sum(len(member) for stack in stacks for member in stack.members)
            try:
                with closing(events), progress_bar(console, total) as advance:
                    for event in events:
                        advance(store.keep(folder, event, engine, modules))
            except EngineError:
                _sum_up(folder, report)  # which shows what is finished, and what is not
                raise
            resume.clear(folder)
        return _sum_up(folder, report)


def _named(engine: str) -> "Engine":
    """Ray and Flower are imported only when they are used."""
    if engine == "ray":
        from lapfed.engines.ray.engine import train_on_ray

        return train_on_ray
    if engine == "flower":
        from lapfed.engines.flower.launch import train_on_flower

        return train_on_flower
    from lapfed.engines.local import train_locally

    return train_locally


def _sum_up(folder: Path, report: bool) -> "Results":
    from lapfed.results.results import Results

    results = Results(folder)
    results.write_tables()
    if report:
        from lapfed.report import write_report

        write_report(results)
    return results


def results_folder(out: str | Path | None, name: str) -> Path:
    default = Path("results", Path(name).name.strip(".") or "experiment")
    return Path(out or default).expanduser().resolve()
