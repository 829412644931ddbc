"""The `lapfed` command. It exits with 0 if all went well, 1 if a run failed, 2 for bad input."""

import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from lapfed.errors import EngineError, InputError, printable

app = typer.Typer(
    help="Learn from data sources that may be unreliable.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"lapfed {version('lapfed')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _print_error(text: str) -> None:
    typer.echo(printable(text), err=True)


@contextmanager
def _plain_errors(remedy: str = "") -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: _print_error(f"note: {text}")
            yield
    except (InputError, EngineError, OSError) as error:
        _print_error(f"error: {error}")
        if remedy and not isinstance(error, InputError):
            typer.echo(remedy, err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        typer.echo(f"Stopped. {remedy}", err=True)
        raise typer.Exit(130) from None


@app.command()
def run(
    experiment: Annotated[
        str, typer.Argument(help="A TOML file, or a simulation's name.")
    ] = "demo",
    out: Annotated[
        Path | None, typer.Option(help="The results folder.", show_default="results/NAME")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting: training.epochs=5."),
    ] = None,
    engine: Annotated[str, typer.Option(help="auto, flower, ray or local.")] = "auto",
    workers: Annotated[
        int | None, typer.Option(help="The most worker processes.", show_default="what fits")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Compare strategies over an experiment's scenarios and seeds."""
    from lapfed import runner
    from lapfed.experiment.load import illustrations, parse_overrides

    from .output import print_summary

    if experiment in illustrations():
        from lapfed.report import save_figure

        with _plain_errors():
            folder = runner.results_folder(out, experiment)
            typer.echo(save_figure(illustrations()[experiment](), folder, experiment)[0])
        return
    with _plain_errors("Run the same command to go on from the last checkpoint."):
        overrides = parse_overrides(assignments or [])
        results = runner.run(
            experiment, out, overrides=overrides, engine=engine, workers=workers, device=device
        )
    print_summary(results, Console())
    raise typer.Exit(1 if len(results.failures) else 0)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")],
) -> None:
    """Rebuild the tables and report.html from stored results, even while a run goes."""
    from lapfed.report import write_report
    from lapfed.results import layout
    from lapfed.results.results import Results

    with _plain_errors(), layout.writing_outputs(Results(folder).folder):
        results = Results(folder)  # read again: a command may have replaced them meanwhile
        results.write_tables()
        typer.echo(write_report(results))


@app.command()
def audit(
    data: Annotated[Path, typer.Argument(help="A table, an NPZ file or a folder of images.")],
    source: Annotated[str, typer.Option(metavar="COL", help="Where each row is from.")] = "source",
    label: Annotated[str, typer.Option(metavar="COL", help="What is to be learned.")] = "label",
    item: Annotated[
        str | None, typer.Option(metavar="COL", help="The thing that several sources labelled.")
    ] = None,
    annotators: Annotated[
        list[str] | None, typer.Option(metavar="COL,COL,...", help="A column for each source.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Rows that belong together, as a patient's.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COL", help="Dates, to find when a source went bad.")
    ] = None,
    gold: Annotated[
        Path | None, typer.Option(metavar="FILE", help="True labels, as a filled-in review.csv.")
    ] = None,
    probabilities: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own model's out-of-fold outputs.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A column not to learn from.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Learn from it although it looks like an id or a leak."),
    ] = None,
    trusted: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="A source known to be right.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder to write.", show_default="results/NAME-audit")
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="A workbook's sheet.")] = None,
    task: Annotated[str, typer.Option(help="auto, classification or regression.")] = "auto",
    model: Annotated[str, typer.Option(help="auto, linear, mlp, conv or pretrained.")] = "auto",
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Find which sources of your own data are bad and why, and the best label for each item."""
    from lapfed.auditing.api import audit

    from .output import print_audit

    with _plain_errors(), Console(stderr=True).status("Auditing"):
        found = audit(
            data,
            source,
            label,
            item=item,
            annotators=annotators or (),
            group=group,
            time=time,
            gold=gold,
            probabilities=probabilities,
            ignore=ignore or (),
            keep=keep or (),
            trusted=trusted or (),
            sheet=sheet,
            task=task,
            model=model,
            device=device,
            out=out or Path("results", f"{data.resolve().stem}-audit"),
        )
    print_audit(found, Console())


@app.command()
def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An audit's folder.")],
    data: Annotated[Path, typer.Argument(help="Rows like those that were audited.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")] = Path("predictions.csv"),
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="A workbook's sheet.")] = None,
) -> None:
    """Apply an audit's model to new rows."""
    from lapfed.auditing.api import predict

    with _plain_errors():
        rows = len(predict(folder, data, out, sheet=sheet))
    typer.echo(f"Wrote {rows:,} predictions to {out}.")


@app.command()
def new(
    kind: Annotated[
        str,
        typer.Argument(
            help="strategy, corruption, data, partition, model, loss, transform or metric."
        ),
    ],
    name: Annotated[str, typer.Argument(help="What experiments will call it.")],
) -> None:
    """Write NAME.py, a working plug-in to edit."""
    from lapfed.plugins.scaffold import new_plugin

    with _plain_errors():
        path = new_plugin(kind, name)
    typer.echo(
        f'Wrote {path}. Use it with plugins = ["{path}"]; test it with `lapfed check {path}`.'
    )


@app.command()
def check(file: Annotated[str, typer.Argument(help="A plug-in file or module.")]) -> None:
    """Test a file's plug-ins against the contract that the built-in ones keep."""
    from lapfed import contract

    from .output import print_checks

    with _plain_errors():
        checks = contract.check(file)
    print_checks(checks, Console())
    raise typer.Exit(1 if any(check.problem for check in checks) else 0)


@app.command("list")
def list_(
    plugin_files: Annotated[
        list[str] | None, typer.Argument(metavar="[PLUGIN]...", help="Files or modules to include.")
    ] = None,
) -> None:
    """Show the simulations and building blocks, with their settings."""
    from lapfed.plugins import loading

    from .output import print_catalogue

    with _plain_errors():
        for file in plugin_files or []:
            loading.load(file)
        print_catalogue(Console())
