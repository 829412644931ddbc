"""FLTrust (Cao, Fang, Liu and Gong, 2021).

The server trains on its trusted rows too, giving g₀. A source's score is max(0, cos(gᵢ, g₀)),
and the step is the score-weighted mean of the updates, each rescaled to the length of g₀.
"""

import numpy as np

from lapfed import Array, Federated, Federation, Round, State


class FlTrust(Federated[State]):
    """Weight updates by how well they agree with the trusted rows' own (Cao et al.)."""

    name = "fltrust"
    trusted_rows_needed = 1

    def init(self, federation: Federation) -> State:
        return State(np.ones(len(federation.sizes)))

    def trusted_weight(self, state: State) -> float:
        return 1.0

    def aggregate(self, state: State, round: Round, models: Array) -> Array:
        updates = round.updates(models)
        lengths = np.linalg.norm(updates, axis=1)
        directions = updates / np.where(lengths > 0, lengths, 1)[:, None]
        scores = np.maximum(directions[:-1] @ directions[-1], 0)
        state.weights[round.sources[:-1]] = scores
        if not scores.any():
            return round.model
        shares = scores / scores.sum()
        merged: Array = shares @ models[:-1]  # for statistics such as BatchNorm's
        step = lengths[-1] * shares @ directions[:-1]
        merged[round.trainable] = round.model[round.trainable] + step
        return merged

    def trust(self, state: State, sizes: Array) -> Array:
        return np.asarray(state.weights / (state.weights.max() or 1))
