"""Federated training: models go to the sources and come back, and rows stay where they are."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from ..arrays import Array, Tree
from ..data.dataset import Rows
from ..randomness import stream
from ..strategy import Federated
from ..training.network import Network
from .ballot import Ballot, Roll, call_roll
from .contender import Contender, trusted_as_source
from .examination import Reviews
from .local_training import LocalTraining
from .messages import Ask, Request
from .stack import Stack


class FederatedTraining:
    disclosed = "models and statistics"

    def __init__(
        self, stack: Stack, contenders: list[Contender], network: Network, ask: Ask
    ) -> None:
        self._stack, self._contenders, self._network, self._ask = stack, contenders, network, ask
        self._strategies = [cast(Federated[Any], contender.strategy) for contender in contenders]
        self._on_server = LocalTraining(stack, network.device, contenders[0].classes)
        self._reviews = Reviews(stack, contenders, network)
        self._masks = stack.architecture.masks()
        self._optimizers: dict[str, dict[str, Tree]] = {}
        """Kept optimiser states, by slot and member."""

    def train(self, epoch: int) -> None:
        if epoch == 0:
            self._reweigh(np.ones((self._stack.width, len(self._stack.sources)), bool), epoch)
        rolls = [call_roll(contender, epoch) for contender in self._contenders]
        if epoch and self._reviews.members:
            self._examine(rolls, epoch)
        models = self._network.models()
        ballots = [
            Ballot(contender, epoch, roll, model, self._masks, self._stack.resources.timeout)
            for contender, roll, model in zip(self._contenders, rolls, models, strict=True)
        ]
        needed = np.any([ballot.trains for ballot in ballots], axis=0)
        for wave in filter(None, self._waves(needed, epoch)):
            replies = self._fit(models, wave, ballots, epoch)
            for (source, slot), reply in zip(wave.items(), replies, strict=True):
                for member, ballot in enumerate(ballots):
                    if ballot.trains[source]:
                        back = reply["members"].get(str(member), {})
                        is_sound = ballot.receive(source, reply["models"][member], back)
                        if is_sound and "optimizer" in back:
                            self._optimizers.setdefault(slot, {})[str(member)] = back["optimizer"]
        self._network.load(np.array([ballot.outcome() for ballot in ballots]))
        self._reweigh(np.array([ballot.present[:-1] for ballot in ballots]), epoch)

    def state(self) -> Tree:
        return self._optimizers

    def restore(self, state: Tree) -> None:
        self._optimizers = state

    def _examine(self, rolls: list[Roll], epoch: int) -> None:
        present = np.any([rolls[member].present for member in self._reviews.members], axis=0)
        sources: list[int] = np.flatnonzero(present).tolist()
        replies = self._ask(sources, Request("examine", epoch, {"models": self._network.models()}))
        findings = (
            (source, {m: found for m, found in reply.items() if rolls[int(m)].present[source]})
            for source, reply in zip(sources, replies, strict=True)
        )
        for member in self._reviews.hold(findings, epoch):
            for kept in self._optimizers.values():
                kept.pop(str(member), None)

    def _waves(self, needed: Array, epoch: int) -> Iterator[dict[int, str]]:
        """Sources that can train at the same time, each with the slot of its optimiser state."""
        sources = list(self._stack.sources)
        if shared := self._stack.training.shared_optimizers:
            # All sources are dealt, so that a run's slots do not depend on the rest of its stack.
            stream(self._stack.runs[0].seed, "waves", epoch=epoch).shuffle(sources)
            for start in range(0, len(sources), shared):
                dealt = enumerate(sources[start : start + shared])
                yield {source: str(slot) for slot, source in dealt if needed[source]}
        else:
            yield {source: str(source) for source in sources if needed[source]}
        if needed[-1]:
            yield {len(self._stack.sources): "trusted"}

    def _fit(
        self, models: Array, wave: dict[int, str], ballots: list[Ballot], epoch: int
    ) -> Iterator[Tree]:
        personal: dict[int, Tree] = {}
        for source, slot in wave.items():
            for member, ballot in enumerate(ballots):
                errand = ballot.errand(source)
                if kept := self._optimizers.get(slot, {}).get(str(member)):
                    errand["optimizer"] = kept
                if errand:
                    personal.setdefault(source, {})[str(member)] = errand
        if (trusted := len(self._stack.sources)) in wave:
            return iter(
                self._on_server.fit(models, {trusted: self._trusted_rows()}, epoch, personal)
            )
        return self._ask(list(wave), Request("fit", epoch, {"models": models}, personal))

    def _trusted_rows(self) -> list[Rows]:
        rows = []
        for members, _ in self._stack.lanes:
            lane = self._contenders[members]
            rows += [trusted_as_source(lane[0].split)] * len(lane)
        return rows

    def _reweigh(self, present: Array, epoch: int) -> None:
        """Show the strategies that want them the global model's losses at the sources present."""
        wanted = present & np.array([[strategy.wants_losses] for strategy in self._strategies])
        if not wanted.any():
            return
        sources = np.flatnonzero(wanted.any(axis=0))
        request = Request("loss", epoch, {"models": self._network.models()})
        losses = np.array([reply["losses"] for reply in self._ask(sources.tolist(), request)]).T
        for member in np.flatnonzero(wanted.any(axis=1)):
            own, contender = wanted[member, sources], self._contenders[member]
            reweigh: Callable[..., object] = self._strategies[member].reweigh
            told = losses[member, own]
            if not (finite := np.isfinite(told)).any():
                contender.error = f"diverged in epoch {epoch}: no source's loss is finite"
                continue
            for source in sources[own][~finite].tolist():
                contender.note_lapse(epoch, source, "a loss that is NaN or infinite")
            told[~finite] = told[finite].max()  # as bad as the worst, which leaves the rest alone
            if reweigh(contender.state, sources[own], told) is not None:
                raise TypeError(
                    f"{contender.strategy.name}: `reweigh` must set state.weights, not return them"
                )
