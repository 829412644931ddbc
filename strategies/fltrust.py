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
        assert round.trusted_model is not None
        updates, reference = round.updates(models), round.updates(round.trusted_model)
        lengths, reach = np.linalg.norm(updates, axis=1), np.linalg.norm(reference)
        directions = updates / np.where(lengths > 0, lengths, 1)[:, None]
        scores = state.weights[round.sources] = np.maximum(directions @ reference / (reach or 1), 0)
        if not scores.any():
            return round.model
        shares = scores / scores.sum()
        merged: Array = shares @ models  # for statistics such as BatchNorm's
        merged[round.trainable] = round.model[round.trainable] + reach * shares @ directions
        return merged

    def trust(self, state: State, sizes: Array) -> Array:
        return np.asarray(state.weights / (state.weights.max() or 1))
