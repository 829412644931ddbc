"""Federated training: models go to the sources and come back, and rows stay where they are."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np

from lapfed.interfaces.strategy import Federated
from lapfed.training.network import Network
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream
from lapfed.utils.trees import Tree

from .aggregation import RoundAggregator
from .local_training import LocalTraining
from .messages import Ask, Request
from .run_state import RunState, repeated_trusted_rows
from .sampling import Participants, sample_sources
from .source_statistics import StatisticsReview
from .stack import Stack


class FederatedTraining:
    disclosed = "models and statistics"

    def __init__(self, stack: Stack, states: list[RunState], network: Network, ask: Ask) -> None:
        self._stack, self._states, self._network, self._ask = stack, states, network, ask
        self._strategies = [cast(Federated[Any], state.strategy) for state in states]
        self._on_server = LocalTraining(stack, network.device, states[0].classes)
        self._reviews = StatisticsReview(stack, states, network)
        self._masks = stack.architecture.masks()
        self._optimizers: dict[int, dict[int, Tree]] = {m: {} for m in range(stack.width)}
        """Kept optimiser states, by member and slot."""

    def train(self, epoch: int) -> None:
        """One round: sample, examine, train at the sources, aggregate and reweigh."""
        if epoch == 0:
            self._reweigh(np.ones((self._stack.width, len(self._stack.sources)), bool), epoch)
        samples = [sample_sources(state, epoch) for state in self._states]
        if epoch and self._reviews.members:
            self._examine(samples, epoch)
        models, timeout = self._network.models(), self._stack.resources.timeout
        aggregators = [
            RoundAggregator(
                state,
                epoch,
                samples[m],
                models[m],
                self._masks,
                timeout,
                partial(self._query, m, epoch),
            )
            for m, state in enumerate(self._states)
        ]
        needed = np.any([aggregator.trains for aggregator in aggregators], axis=0)
        for slots in filter(None, self._source_groups(needed, epoch)):
            self._train_at_sources(models, slots, aggregators, epoch)
        if any(aggregator.trusted_share for aggregator in aggregators):
            self._train_on_trusted_rows(models, aggregators, epoch)
        self._network.load(np.array([aggregator.aggregate() for aggregator in aggregators]))
        self._reweigh(np.array([aggregator.present for aggregator in aggregators]), epoch)

    def state(self) -> Tree:
        return {"optimizers": self._optimizers}

    def restore(self, state: Tree) -> None:
        self._optimizers = state["optimizers"]

    def _query(self, member: int, epoch: int, payload: Tree, sources: Iterable[int]) -> list[Tree]:
        request = Request("answer", epoch, {"member": member, "payload": payload})
        asked = list(sources)
        return [reply["answer"] for reply in self._ask(asked, request)] if asked else []

    def _examine(self, samples: list[Participants], epoch: int) -> None:
        present = np.any([samples[member].present for member in self._reviews.members], axis=0)
        sources: list[int] = np.flatnonzero(present).tolist()
        replies = self._ask(sources, Request("examine", epoch, {"models": self._network.models()}))
        findings = {
            source: {m: own for m, own in reply["members"].items() if samples[m].present[source]}
            for source, reply in zip(sources, replies, strict=True)
        }
        for member in self._reviews.review(findings, epoch):
            self._optimizers[member].clear()

    def _source_groups(self, needed: Array, epoch: int) -> Iterator[dict[int, int]]:
        """Sources that can train at the same time, each with the slot of its optimiser state."""
        sources = list(self._stack.sources)
        if shared := self._stack.training.shared_optimizers:
            # All sources are dealt, so that a run's slots do not depend on the rest of its stack.
            stream(self._stack.runs[0].seed, "waves", epoch=epoch).shuffle(sources)
        for group in range(0, len(sources), size := shared or len(sources)):
            dealt = enumerate(sources[group : group + size])
            yield {source: slot for slot, source in dealt if needed[source]}

    def _train_at_sources(
        self, models: Array, slots: dict[int, int], aggregators: list[RoundAggregator], epoch: int
    ) -> None:
        payloads = {
            source: self._with_optimizers(slot, [a.payload_for(source) for a in aggregators])
            for source, slot in slots.items()
        }
        request = Request("fit", epoch, {"models": models}, payloads)
        for source, reply in zip(slots, self._ask(list(slots), request), strict=True):
            for member, aggregator in enumerate(aggregators):
                own, model = reply["members"].get(member, {}), reply["models"][member]
                if aggregator.trains[source] and aggregator.receive(source, model, own):
                    self._keep_optimizer(member, slots[source], own)

    def _train_on_trusted_rows(
        self, models: Array, aggregators: list[RoundAggregator], epoch: int
    ) -> None:
        slot, rows = self._stack.trusted_id, repeated_trusted_rows(self._states)
        payloads = {slot: self._with_optimizers(slot, [{} for _ in aggregators])}
        [reply] = self._on_server.fit(models, {slot: rows}, epoch, payloads)
        for member, aggregator in enumerate(aggregators):
            if aggregator.trusted_share:
                aggregator.receive_trusted(reply["models"][member])
                self._keep_optimizer(member, slot, reply["members"].get(member, {}))

    def _with_optimizers(self, slot: int, payloads: list[Tree]) -> dict[int, Tree]:
        """By member, those of the payloads that hold anything once kept states are added."""
        for member, payload in enumerate(payloads):
            if slot in self._optimizers[member]:
                payload["optimizer"] = self._optimizers[member][slot]
        return {member: payload for member, payload in enumerate(payloads) if payload}

    def _keep_optimizer(self, member: int, slot: int, reply: Tree) -> None:
        if "optimizer" in reply:
            self._optimizers[member][slot] = reply["optimizer"]

    def _reweigh(self, present: Array, epoch: int) -> None:
        """Show the strategies that want them the global model's losses at the sources present."""
        wanted = present & np.array([[s.overrides("reweigh")] for s in self._strategies])
        if not wanted.any():
            return
        sources = np.flatnonzero(wanted.any(axis=0))
        request = Request("loss", epoch, {"models": self._network.models()})
        losses = np.array([reply["losses"] for reply in self._ask(sources.tolist(), request)]).T
        for member in np.flatnonzero(wanted.any(axis=1)):
            own, state = wanted[member, sources], self._states[member]
            reweigh: Callable[..., object] = self._strategies[member].reweigh
            told = losses[member, own]
            if not (finite := np.isfinite(told)).any():
                state.error = f"diverged in epoch {epoch}: no source's loss is finite"
                continue
            for source in sources[own][~finite].tolist():
                state.note_lapse(epoch, source, "a loss that is NaN or infinite")
            told[~finite] = told[finite].max()  # as bad as the worst, which leaves the rest alone
            if reweigh(state.state, sources[own], told) is not None:
                raise TypeError(
                    f"{state.strategy.name}: `reweigh` must set state.weights, not return them"
                )
