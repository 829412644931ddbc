"""Auto-weighted robust federated learning (FED-ARFL; Li, Ngai, Ye and Voigt)."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

from lapfed import Array, Federated, Federation, State


def arfl_weights(losses: Array, sizes: Array, penalty: float) -> Array:
    """The α on the simplex that minimises Σ αᵢLᵢ + (λ/2)·Σ αᵢ²/mᵢ, with λ = `penalty`.

    It is αᵢ = mᵢ·max(η − Lᵢ, 0)/λ, for the level η at which that sums to 1.

    >>> arfl_weights(np.array([0.5, 1.0, 4.0]), np.array([10, 10, 10]), penalty=20)
    array([0.625, 0.375, 0.   ])
    """
    excess = losses - losses.min()  # the same α, without rounding away a small λ
    order = np.argsort(excess)
    levels = (penalty + np.cumsum((sizes * excess)[order])) / np.cumsum(sizes[order])
    level = levels[np.flatnonzero(levels >= excess[order])[-1]]
    return np.asarray(sizes * np.maximum(level - excess, 0) / penalty)


@dataclass
class ArflState(State):
    sizes: Array
    losses: Array
    """Each source's loss when it was last asked; empty before the first round."""


class Arfl(Federated[ArflState]):
    """Give less weight to sources at which the global model's loss is high (Li et al.)."""

    name = "arfl"

    penalty: PositiveFloat = 1.0
    """λ, as a multiple of the total number of rows. Large values approach FedAvg."""

    def init(self, federation: Federation) -> ArflState:
        return ArflState(federation.sizes / federation.sizes.sum(), federation.sizes, np.empty(0))

    def reweigh(self, state: ArflState, sources: Array, losses: Array) -> None:
        if not len(state.losses):  # the initial model's losses are only stored: round one is FedAvg
            state.losses = losses.astype(np.float64)
            return
        state.losses[sources] = losses
        state.weights = arfl_weights(state.losses, state.sizes, self.penalty * state.sizes.sum())

    def source_columns(self, state: ArflState) -> dict[str, Array]:
        return {"loss": state.losses}
