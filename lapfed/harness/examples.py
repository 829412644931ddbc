"""Make the report's example images: a few rows before and after each corruption."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from lapfed.data.corrupt import Sources
from lapfed.experiment.expand import Run
from lapfed.interfaces.dataset import Dataset
from lapfed.utils.trees import Tree

from .messages import ClientError
from .timeout import source_call

EXAMPLES_SHOWN = 6


def corrupted_examples(runs: list[Run], datasets: dict[str, Dataset], timeout: float) -> list[Tree]:
    """An entry for each corruption of each scenario of images, from the scenario's first run."""
    firsts = [next(own) for _, own in groupby(runs, lambda run: run.scenario)]
    return [example for run in firsts for example in _examples_of(run, datasets, timeout)]


def _examples_of(run: Run, datasets: dict[str, Dataset], timeout: float) -> Iterator[Tree]:
    dataset = datasets[run.conditions.data.identity]
    conditions, sources = run.conditions, Sources(dataset)
    for corruption, hit in zip(conditions.corruptions, conditions.corrupted_sources, strict=True):
        if not hit or len(dataset.shape) != 3:
            continue
        clean = sources.split(conditions).sources[min(hit)]
        shown = np.linspace(0, len(clean) - 1, min(EXAMPLES_SHOWN, len(clean))).astype(int)
        try:
            with source_call([min(hit)], corruption.start, timeout):
                corrupt = sources.rows(conditions, min(hit), corruption.start)
        except ClientError:  # its runs will fail too, and say why
            continue
        example = {"scenario": run.scenario, "corruption": corruption.name}
        before = {"clean_x": clean.x[shown], "clean_y": clean.y[shown]}
        yield example | before | {"corrupt_x": corrupt.x[shown], "corrupt_y": corrupt.y[shown]}
