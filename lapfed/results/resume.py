"""Follow the saved plan of an interrupted command, so that it ends with the same bits."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lapfed.experiment.expand import Run
from lapfed.harness.stack import Stack
from lapfed.interfaces.dataset import Dataset
from lapfed.plugins import file_reads
from lapfed.training.architecture import Architecture
from lapfed.utils import storage
from lapfed.utils.trees import Tree

from .layout import UNFINISHED as FOLDER

PLAN = f"{FOLDER}/plan.safetensors"


def stacks_to_train(
    folder: Path,
    runs: dict[str, Run],
    pending: set[str],
    datasets: dict[str, Dataset],
    plan: Callable[[dict[str, Run]], list[Stack]],
) -> list[Stack]:
    """The saved stacks that still apply, each with its checkpoint, then new ones for the rest."""
    stacks = []
    for saved in (storage.read_tree(folder / PLAN) or {}).get("stacks", []):
        keys = {key for member in saved["members"] for key in member}
        if keys <= runs.keys() and keys & pending:
            members = tuple({key: runs[key] for key in member} for member in saved["members"])
            run = runs[min(keys)]
            dataset = datasets[run.conditions.data.identity]
            architecture = Architecture.of(run.model, run.training, dataset.shape, dataset.classes)
            sizing = saved["threads"], saved["clients_at_once"]
            stack = Stack(members, architecture, dataset.digest, *sizing)
            checkpoint = storage.read_tree(_checkpoint_path(folder, stack.key))
            is_current = checkpoint is not None and not file_reads.changed(checkpoint["reads"])
            stacks.append(replace(stack, checkpoint=checkpoint) if is_current else stack)
            pending = pending - keys
    return stacks + plan({key: run for key, run in runs.items() if key in pending})


def save_plan(folder: Path, stacks: list[Stack]) -> None:
    saved = [
        {
            "members": list(map(list, s.members)),
            "threads": s.threads,
            "clients_at_once": s.clients_at_once,
        }
        for s in stacks
    ]
    storage.write_tree(folder / PLAN, {"stacks": saved})


def save_checkpoint(folder: Path, checkpoint: Tree) -> None:
    storage.write_tree(_checkpoint_path(folder, checkpoint["stack"]), checkpoint)


def clear(folder: Path) -> None:
    shutil.rmtree(folder / FOLDER)


def _checkpoint_path(folder: Path, stack: str) -> Path:
    return folder / FOLDER / f"{stack}.safetensors"
