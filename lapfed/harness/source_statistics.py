"""Show strategies what the current model makes of each source's rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from lapfed.interfaces.dataset import Rows
from lapfed.training.batches import SourceBatcher
from lapfed.training.loop import predict
from lapfed.training.network import Network
from lapfed.utils.trees import Tree

from .run_state import RunState
from .stack import Stack


def examining_members(stack: Stack) -> list[int]:
    hooks = "examine", "review", "starts_over"
    return [m for m, run in enumerate(stack.runs) if any(map(run.strategy.overrides, hooks))]


def examine(stack: Stack, network: Network, versions: Sequence[Rows]) -> Tree:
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
                    findings[str(member)] = strategy.examine(samples[at].private(), outputs[at])
    return findings


class StatisticsReview:
    """The server's side. It is made while the network still holds the initial weights."""

    def __init__(self, stack: Stack, run_states: list[RunState], network: Network) -> None:
        self._stack, self._run_states, self._network = stack, run_states, network
        self.members = examining_members(stack)
        self._initial = network.models()

    def review(self, findings: Iterable[tuple[int, Tree]], epoch: int) -> list[int]:
        """Hand each strategy its findings by source. Return the members that start over."""
        stack, by_source, starting_over = self._stack, dict(findings), []
        trusted = [run_state.split.trusted for run_state in self._run_states]
        by_source[len(stack.sources)] = examine(stack, self._network, trusted)
        for member in self.members:
            run_state, name = self._run_states[member], str(member)
            if not run_state.error:
                usable = np.append(run_state.usable[epoch], True)
                own = {
                    s: found[name] for s, found in by_source.items() if name in found and usable[s]
                }
                run_state.strategy.review(run_state.state, own)
                if run_state.strategy.starts_over(run_state.state, epoch / stack.training.epochs):
                    starting_over.append(member)
        if starting_over:
            models = self._network.models()
            models[starting_over] = self._initial[starting_over]
            self._network.load(models)
        return starting_over
