"""Draw the sources that take part in a federated round."""

from typing import NamedTuple

import numpy as np

from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream

from .run_state import RunState


class Participants(NamedTuple):
    """Who comes to a round. Arrays over sources have one more entry, for the trusted rows."""

    present: Array
    attacks: dict[int, list[int]]
    """The attackers, by their corruption's position."""


def sample_sources(run_state: RunState, epoch: int) -> Participants:
    conditions = run_state.run.conditions
    present, attacks = _sample(run_state, epoch), conditions.attackers_in(epoch)
    present[:-1] &= run_state.usable[epoch]
    for position in [p for p in attacks if conditions.corruptions[p].absent]:
        present[attacks.pop(position)] = False
    return Participants(present, attacks)


def _sample(run_state: RunState, epoch: int) -> Array:
    """The seed's sample for this round, drawn again only if none of it has any weight."""
    count, counts = len(run_state.sizes), run_state.weights > 0
    size = max(1, round(run_state.run.training.participation * count))
    if run_state.error or size == count:
        return np.append(np.full(count, not run_state.error), False)
    rng = stream(run_state.run.seed, "sample", epoch=epoch)
    while True:
        sampled = rng.permutation(count) < size
        if counts[sampled].any() or not counts.any() or run_state.strategy.overrides("aggregate"):
            return np.append(sampled, False)
