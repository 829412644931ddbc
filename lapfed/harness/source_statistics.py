"""Show strategies what the current model makes of each source's rows."""

from collections.abc import Sequence

import numpy as np

from lapfed.interfaces.dataset import Rows
from lapfed.interfaces.strategy import Findings
from lapfed.training.batches import SourceBatcher
from lapfed.training.loop import predict
from lapfed.training.network import Network
from lapfed.utils.trees import Tree

from .run_state import RunState
from .stack import Stack


def examining_members(stack: Stack) -> list[int]:
    hooks = "examine", "review", "starts_over"
    return [m for m, run in enumerate(stack.runs) if any(map(run.strategy.overrides, hooks))]


def examine(stack: Stack, network: Network, versions: Sequence[Rows]) -> dict[int, Tree]:
    """By member, its strategy's findings at one source. `versions` has each member's rows there."""
    findings, wanted = {}, examining_members(stack)
    for seed_group, _ in stack.seed_groups:
        members = [member for member in wanted if seed_group.start <= member < seed_group.stop]
        if members and len(versions[seed_group.start]):
            span = slice(members[0], members[-1] + 1)
            samples = [rows.sample for rows in versions[span]]
            outputs = predict(network, SourceBatcher(0, span, samples)).cpu().numpy()
            for member in members:
                at = member - span.start
                if np.isfinite(outputs[at]).all():
                    strategy = stack.runs[member].strategy
                    findings[member] = strategy.examine(samples[at].private(), outputs[at])
    return findings


class StatisticsReview:
    """The server's side. It is made while the network still holds the initial weights."""

    def __init__(self, stack: Stack, states: list[RunState], network: Network) -> None:
        self._stack, self._states, self._network = stack, states, network
        self.members = examining_members(stack)
        self._initial = network.models()

    def review(self, by_source: dict[int, dict[int, Tree]], epoch: int) -> list[int]:
        """Hand each strategy its findings. Return the members that start over."""
        stack, starting_over = self._stack, []
        trusted = examine(stack, self._network, [state.split.trusted for state in self._states])
        for member in self.members:
            if not (state := self._states[member]).error:
                usable = (s for s in by_source if member in by_source[s] and state.usable[epoch, s])
                findings = Findings({s: by_source[s][member] for s in usable}, trusted.get(member))
                state.strategy.review(state.state, findings)
                if state.strategy.starts_over(state.state, epoch / stack.training.epochs):
                    starting_over.append(member)
        if starting_over:
            models = self._network.models()
            models[starting_over] = self._initial[starting_over]
            self._network.load(models)
        return starting_over
