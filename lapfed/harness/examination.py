"""Show strategies what the current model makes of each source's rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..arrays import Tree
from ..data.dataset import Rows
from ..training.batches import View
from ..training.loop import predict
from ..training.network import Network
from .contender import Contender
from .stack import Stack


def examiners(stack: Stack) -> list[int]:
    hooks = "examine", "review", "starts_over"
    return [m for m, run in enumerate(stack.runs) if any(map(run.strategy.overrides, hooks))]


def examine(stack: Stack, network: Network, versions: Sequence[Rows]) -> Tree:
    """By member, its strategy's findings at one source. `versions` has each member's rows there."""
    findings, wanted = {}, examiners(stack)
    for lane, _ in stack.lanes:
        members = [member for member in wanted if lane.start <= member < lane.stop]
        if members and len(versions[lane.start]):
            span = slice(members[0], members[-1] + 1)
            samples = [rows.sample for rows in versions[span]]
            outputs = predict(network, View(0, span, samples)).cpu().numpy()
            for member in members:
                at = member - span.start
                if np.isfinite(outputs[at]).all():
                    strategy = stack.runs[member].strategy
                    findings[str(member)] = strategy.examine(samples[at].private(), outputs[at])
    return findings


class Reviews:
    """The server's side. It is made while the network still holds the initial weights."""

    def __init__(self, stack: Stack, contenders: list[Contender], network: Network) -> None:
        self._stack, self._contenders, self._network = stack, contenders, network
        self.members = examiners(stack)
        self._initial = network.models()

    def hold(self, findings: Iterable[tuple[int, Tree]], epoch: int) -> list[int]:
        """Hand each strategy its findings by source. Return the members that start over."""
        stack, by_source, starting_over = self._stack, dict(findings), []
        trusted = [contender.split.trusted for contender in self._contenders]
        by_source[len(stack.sources)] = examine(stack, self._network, trusted)
        for member in self.members:
            contender, name = self._contenders[member], str(member)
            if not contender.error:
                usable = np.append(contender.usable[epoch], True)
                own = {
                    s: found[name] for s, found in by_source.items() if name in found and usable[s]
                }
                contender.strategy.review(contender.state, own)
                if contender.strategy.starts_over(contender.state, epoch / stack.training.epochs):
                    starting_over.append(member)
        if starting_over:
            models = self._network.models()
            models[starting_over] = self._initial[starting_over]
            self._network.load(models)
        return starting_over
