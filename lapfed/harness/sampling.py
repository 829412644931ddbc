"""Draw the sources that take part in a federated round."""

from typing import NamedTuple

import numpy as np

from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream

from .run_state import RunState


class Participants(NamedTuple):
    present: Array
    """For each source, whether it was sampled and can train."""
    attacks: dict[int, list[int]]
    """The attackers, by their corruption's position."""


def sample_sources(state: RunState, epoch: int) -> Participants:
    conditions = state.run.conditions
    present, attacks = _sample(state, epoch) & state.usable[epoch], conditions.attackers_in(epoch)
    for position in [p for p in attacks if conditions.corruptions[p].absent]:
        present[attacks.pop(position)] = False
    return Participants(present, attacks)


def _sample(state: RunState, epoch: int) -> Array:
    """The seed's sample for this round, drawn again only if none of it has any weight."""
    count, counts = len(state.sizes), state.weights > 0
    size = max(1, round(state.run.training.participation * count))
    if state.error or size == count:
        return np.full(count, not state.error)
    rng = stream(state.run.seed, "sample", epoch=epoch)
    while True:
        sampled = rng.permutation(count) < size
        if counts[sampled].any() or not counts.any() or state.strategy.overrides("aggregate"):
            return sampled
