"""What the Byzantine-robust aggregation rules share."""

import numpy as np

from lapfed import Array, Federated, Federation, State


class RobustRule(Federated[State]):
    """A rule that remembers nothing, counts every source alike, and flags none."""

    def init(self, federation: Federation) -> State:
        return State(np.full(len(federation.sizes), 1 / len(federation.sizes)))

    def trust(self, state: State, sizes: Array) -> Array:
        return np.ones(len(sizes))
