"""Just enough of Flower's runtime for a strategy to configure a round on any engine."""

import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

MOST_LOOKS = 5  # a strategy that lists the nodes more often is waiting for more, and none will come


class _FakeGrid:
    """A Grid that only lists nodes. lapfed itself delivers the messages."""

    def __init__(self, nodes: list[int]) -> None:
        self._nodes, self._looks = nodes, 0

    def get_node_ids(self) -> list[int]:
        self._looks += 1
        if self._looks > MOST_LOOKS:
            raise RuntimeError(
                f"the strategy waits for more than the round's {len(self._nodes)} sources; "
                "lower its min_available_nodes, min_train_nodes or min_evaluate_nodes"
            )
        return list(self._nodes)

    def __getattr__(self, name: str) -> Any:
        raise NotImplementedError(f"a Flower strategy cannot use grid.{name} inside lapfed")


def grid_of(nodes: list[int]) -> Grid:
    return cast(Grid, _FakeGrid(nodes))


@contextmanager
def seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global generators that Flower draws from, and silence its log of every round."""
    _allow_messages()
    logger = logging.getLogger("flwr")
    before = random.getstate(), np.random.get_state(), logger.level  # noqa: NPY002
    seed = int(rng.integers(2**32))
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])  # noqa: NPY002
        logger.setLevel(before[2])


def _allow_messages() -> None:
    """Outside its runtime, Flower makes no Message until this private identity is set."""
    try:
        _ = TaskIdentity.run_id
    except RuntimeError:
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
