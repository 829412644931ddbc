"""The baselines, which trust every source, trust exactly the clean ones, or trust none."""

from dataclasses import dataclass

import numpy as np

from lapfed import Array, Federated, Federation, Pooled, State


class Standard(Pooled[State]):
    """Train on every source's batches alike."""

    name = "standard"


class FedAvg(Federated[State]):
    """Average the sources' models in proportion to their rows (McMahan et al., 2017)."""

    name = "fedavg"


@dataclass
class OracleState(State):
    schedule: Array
    """The weights in each epoch."""


class Oracle(Pooled[OracleState]):
    """Is told which sources are corrupt, and takes no step on their batches."""

    name = "oracle"
    oracle = True

    def init(self, federation: Federation) -> OracleState:
        assert federation.corrupt is not None
        schedule = 1.0 - federation.corrupt
        return OracleState(schedule[0], schedule)

    def begin_epoch(self, state: OracleState, epoch: int) -> None:
        state.weights = state.schedule[epoch]


class FedOracle(Federated[OracleState]):
    """Is told which sources are corrupt, and runs FedAvg on the others."""

    name = "fed-oracle"
    oracle = True

    def init(self, federation: Federation) -> OracleState:
        assert federation.corrupt is not None
        clean_rows = federation.sizes * ~federation.corrupt
        schedule = clean_rows / np.maximum(clean_rows.sum(axis=1, keepdims=True), 1)
        return OracleState(schedule[0], schedule)

    def begin_epoch(self, state: OracleState, epoch: int) -> None:
        state.weights = state.schedule[epoch]


class TrustedOnly(Pooled[State]):
    """Train on the server's trusted rows alone."""

    name = "trusted-only"
    trusted_rows_needed = 1

    def init(self, federation: Federation) -> State:
        return State(np.zeros(len(federation.sizes)))

    def trusted_weight(self, state: State) -> float:
        return 1.0
