"""Federated training: models go to the sources and come back, and rows stay where they are."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from lapfed.interfaces.dataset import Rows
from lapfed.interfaces.strategy import Federated
from lapfed.training.network import Network
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream
from lapfed.utils.trees import Tree

from .aggregation import RoundAggregator
from .local_training import LocalTraining
from .messages import Ask, Request
from .run_state import RunState, trusted_as_source
from .sampling import Participants, sample_sources
from .source_statistics import StatisticsReview
from .stack import Stack


class FederatedTraining:
    disclosed = "models and statistics"

    def __init__(
        self, stack: Stack, run_states: list[RunState], network: Network, ask: Ask
    ) -> None:
        self._stack, self._run_states, self._network, self._ask = stack, run_states, network, ask
        self._strategies = [cast(Federated[Any], run_state.strategy) for run_state in run_states]
        self._on_server = LocalTraining(stack, network.device, run_states[0].classes)
        self._reviews = StatisticsReview(stack, run_states, network)
        self._masks = stack.architecture.masks()
        self._optimizers: dict[str, dict[str, Tree]] = {}
        """Kept optimiser states, by slot and member."""

    def train(self, epoch: int) -> None:
        if epoch == 0:
            self._reweigh(np.ones((self._stack.width, len(self._stack.sources)), bool), epoch)
        samples = [sample_sources(run_state, epoch) for run_state in self._run_states]
        if epoch and self._reviews.members:
            self._examine(samples, epoch)
        models = self._network.models()
        aggregators = [
            RoundAggregator(
                run_state, epoch, participants, model, self._masks, self._stack.resources.timeout
            )
            for run_state, participants, model in zip(
                self._run_states, samples, models, strict=True
            )
        ]
        needed = np.any([aggregator.trains for aggregator in aggregators], axis=0)
        for group in filter(None, self._source_groups(needed, epoch)):
            replies = self._fit(models, group, aggregators, epoch)
            for (source, slot), reply in zip(group.items(), replies, strict=True):
                for member, aggregator in enumerate(aggregators):
                    if aggregator.trains[source]:
                        back = reply["members"].get(str(member), {})
                        is_sound = aggregator.receive(source, reply["models"][member], back)
                        if is_sound and "optimizer" in back:
                            self._optimizers.setdefault(slot, {})[str(member)] = back["optimizer"]
        self._network.load(np.array([aggregator.aggregate() for aggregator in aggregators]))
        self._reweigh(np.array([aggregator.present[:-1] for aggregator in aggregators]), epoch)

    def state(self) -> Tree:
        return self._optimizers

    def restore(self, state: Tree) -> None:
        self._optimizers = state

    def _examine(self, samples: list[Participants], epoch: int) -> None:
        present = np.any([samples[member].present for member in self._reviews.members], axis=0)
        sources: list[int] = np.flatnonzero(present).tolist()
        replies = self._ask(sources, Request("examine", epoch, {"models": self._network.models()}))
        findings = (
            (source, {m: found for m, found in reply.items() if samples[int(m)].present[source]})
            for source, reply in zip(sources, replies, strict=True)
        )
        for member in self._reviews.review(findings, epoch):
            for kept in self._optimizers.values():
                kept.pop(str(member), None)

    def _source_groups(self, needed: Array, epoch: int) -> Iterator[dict[int, str]]:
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
        self, models: Array, group: dict[int, str], aggregators: list[RoundAggregator], epoch: int
    ) -> Iterator[Tree]:
        per_source: dict[int, Tree] = {}
        for source, slot in group.items():
            for member, aggregator in enumerate(aggregators):
                payload_for = aggregator.payload_for(source)
                if kept := self._optimizers.get(slot, {}).get(str(member)):
                    payload_for["optimizer"] = kept
                if payload_for:
                    per_source.setdefault(source, {})[str(member)] = payload_for
        if (trusted := len(self._stack.sources)) in group:
            return iter(
                self._on_server.fit(models, {trusted: self._trusted_rows()}, epoch, per_source)
            )
        return self._ask(list(group), Request("fit", epoch, {"models": models}, per_source))

    def _trusted_rows(self) -> list[Rows]:
        rows = []
        for members, _ in self._stack.seed_groups:
            seed_group = self._run_states[members]
            rows += [trusted_as_source(seed_group[0].split)] * len(seed_group)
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
            own, run_state = wanted[member, sources], self._run_states[member]
            reweigh: Callable[..., object] = self._strategies[member].reweigh
            told = losses[member, own]
            if not (finite := np.isfinite(told)).any():
                run_state.error = f"diverged in epoch {epoch}: no source's loss is finite"
                continue
            for source in sources[own][~finite].tolist():
                run_state.note_lapse(epoch, source, "a loss that is NaN or infinite")
            told[~finite] = told[finite].max()  # as bad as the worst, which leaves the rest alone
            if reweigh(run_state.state, sources[own], told) is not None:
                raise TypeError(
                    f"{run_state.strategy.name}: `reweigh` must set state.weights, not return them"
                )
