"""The ServerApp: a whole experiment in one simulation."""

import pickle
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Client
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from rich.console import Console

from lapfed.engines.flower.node import dataset_of
from lapfed.engines.flower.transport import train_on_grid
from lapfed.errors import EngineError, InputError
from lapfed.experiment.load import load_experiment, parse_overrides
from lapfed.runner import execute

from .output import print_summary

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = {key: str(value) for key, value in context.run_config.items()}
    if config["launcher"]:
        return _serve_launcher(grid, config["launcher"])
    console = Console(force_terminal=False, width=160)
    try:
        _run(grid, config, console)
    except InputError as error:
        console.print(f"error: {error}", markup=False, soft_wrap=True)
        raise error.with_traceback(None) from None  # so that Flower marks the run as failed
    return None


def _run(grid: Grid, config: dict[str, str], console: Console) -> None:
    """Under a bare `flwr run`, the ServerApp also reads the experiment and stores its results."""
    paths = [config["out"], config["experiment"] if config["experiment"].endswith(".toml") else ""]
    for path in filter(None, paths):
        if not Path(path).expanduser().is_absolute():
            raise InputError(f"{path} must be an absolute path: Flower runs apps in another folder")
    overrides = parse_overrides(filter(str.strip, config["set"].split(";")))
    experiment = load_experiment(config["experiment"], overrides)
    engine = partial(train_on_grid, grid)
    results = execute(experiment, config["out"] or None, "flower", console=console, attached=engine)
    print_summary(results, console)
    if len(results.failures):
        raise RuntimeError(f"{len(results.failures)} runs failed")


def _serve_launcher(grid: Grid, address: str) -> None:
    """Train what `lapfed run` sends through its private socket, and send the events back."""
    with Client(address) as launcher:
        try:
            pickled, hardware = launcher.recv()
            stacks = [replace(pickle.loads(stack), checkpoint=saved) for stack, saved in pickled]
            datasets = {stack.data: dataset_of(stack) for stack in stacks}
            for event in train_on_grid(grid, stacks, datasets, hardware):
                launcher.send(event)
            launcher.send(None)
        except (InputError, EngineError) as error:
            launcher.send(error)
