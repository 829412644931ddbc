"""Seconds for each feature, at a usual size or a multiple of it."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import lapfed
from lapfed.data.preprocess.roles import label_rows
from lapfed.data.readers.read import Layout, read
from lapfed.engines.flower.launch import SuperLink
from lapfed.experiment.load import simulations_folder
from lapfed.plugins import base, loading

from . import inputs

BIN = Path(sys.executable).parent
run = partial(lapfed.run, engine="local", report=False, progress=False)


def timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def command(*arguments: object, program: str = "lapfed", **options: object) -> None:
    subprocess.run(
        [BIN / program, *map(str, arguments)], check=True, capture_output=True, **options
    )


def _names(kind: str, *but: str) -> list[str]:
    known = loading.registered()[kind]
    return [name for name in known if base.is_built_in(known[name]) and name not in but]


def strategies(folder: Path, scale: int) -> dict[str, float]:
    """One run of each, from Python."""
    file = inputs.experiment(folder, 20_000 * scale, ["standard"])
    run(file, folder / "warm", overrides={"strategies": ["fednoro", "krum"], "training.epochs": 1})
    return {
        name: timed(run, file, folder / name, overrides={"strategies": [name]})
        for name in _names("strategy", "flower")
    }


def corruptions(folder: Path, scale: int) -> dict[str, float]:
    """One round of FedAvg with half of 12 sources corrupt, from Python."""
    np.savez(folder / "images.npz", **inputs.images(5000 * scale))
    data = {"path": folder / "images.npz", "source": "source"}
    base = {"strategies": ["fedavg"], "data": data, "training": {"epochs": 1}}
    run(base, folder / "warm")
    seconds = {"none": timed(run, base, folder / "none")}
    for name in _names("corruption", "human-labels", "target-noise"):
        scenarios = [{"name": name, "corruptions": [{"name": name, "sources": 6}]}]
        seconds[name] = timed(run, base | {"scenarios": scenarios}, folder / name)
    return seconds


def loaders(folder: Path, scale: int) -> dict[str, float]:
    """5,000 rows of 20 columns, or 2,000 images."""
    table, images = inputs.table(5000 * scale, 20), inputs.images(2000 * scale)
    table.to_csv(folder / "a.csv", index=False)
    table.to_csv(folder / "b.csv", index=False, sep=";", decimal=",")
    table.to_excel(folder / "a.xlsx", index=False)
    table.to_parquet(folder / "a.parquet")
    np.savez(folder / "a.npz", **images)
    for at, (x, label, source) in enumerate(zip(*images.values(), strict=True)):
        (place := folder / "images" / str(source) / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(x.transpose(1, 2, 0)).save(place / f"{at}.png")
    forms = {name: folder / name for name in "a.csv b.csv a.xlsx a.parquet a.npz images".split()}
    forms["DataFrame"] = table
    forms["Dataset"] = torch.utils.data.TensorDataset(*map(torch.tensor, images.values()))
    roles = "label", "source"
    return {
        name: timed(lambda data: label_rows(read(data, Layout(roles)), *roles), data)
        for name, data in forms.items()
    }


def interfaces(folder: Path, scale: int) -> dict[str, float]:
    """All the strategies in one comparison, with its report."""
    file = inputs.experiment(folder, 20_000 * scale, _names("strategy", "flower"))
    seconds = {
        "Python": timed(lapfed.run, file, folder / "python", progress=False),
        "command": timed(command, "run", file, "--out", folder / "command"),
        "command, all stored": timed(command, "run", file, "--out", folder / "command"),
        "report": timed(command, "report", folder / "command"),
    }
    flower = SuperLink(folder)
    try:
        flower.start()
        seconds["flwr run"] = timed(
            command,
            *("run", simulations_folder(), "--stream"),
            *("--run-config", f'experiment="{file}" out="{folder / "flwr"}"'),
            *("--federation-config", "num-supernodes=30 client-resources-num-cpus=1"),
            program="flwr",
            env=flower.environment,
        )
    finally:
        flower.stop()
    if len(lapfed.Results(folder / "flwr").failures):
        raise RuntimeError("some runs failed under flwr run")
    return seconds


def audits(folder: Path, scale: int) -> dict[str, float]:
    """100,000 rows of 50 columns."""
    table, file, out = inputs.table(100_000 * scale), folder / "a.csv", folder / "out"
    table.to_csv(file, index=False)
    table.head(1000 * scale).to_csv(folder / "few.csv", index=False)
    return {
        "command": timed(command, "audit", file, "--out", out),
        "Python": timed(lapfed.audit, table),
        "command, 1% of the rows": timed(
            command, "audit", folder / "few.csv", "--out", out / "few"
        ),
        "predict, command": timed(command, "predict", out, file, "--out", folder / "p.csv"),
        "predict, Python": timed(lapfed.predict, out, table),
    }
