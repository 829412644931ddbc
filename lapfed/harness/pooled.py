"""Pooled training: the server gathers the sources' rows, and trains on them itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from torch import Tensor

from lapfed.interfaces.dataset import Inputs, Rows
from lapfed.interfaces.strategy import Minibatch, Mixed, Pooled, State
from lapfed.training.augmentation import augmented
from lapfed.training.batches import Batch, SourceBatcher, Step
from lapfed.training.loop import LossSpec, train
from lapfed.training.network import Network
from lapfed.training.optimizers import make_optimizer
from lapfed.utils.arrays import Array, read_only
from lapfed.utils.rng import stream
from lapfed.utils.trees import Tree

from .messages import Ask, Request
from .own_loop import OwnLoop, only_rows
from .run_state import RunState, repeated_trusted_rows
from .source_statistics import StatisticsReview, examine
from .stack import SeedGroup, Stack


class PooledTraining:
    """Each step trains on one source's batch."""

    disclosed = "rows"

    def __init__(self, stack: Stack, states: list[RunState], network: Network, ask: Ask) -> None:
        self._stack, self._states, self._network, self._ask = stack, states, network, ask
        self._optimizer = make_optimizer(network, stack.training)
        self._new_optimizer = self._optimizer.state(0)
        self._reviews = StatisticsReview(stack, states, network)
        self._strategies = [cast(Pooled[Any], run_state.strategy) for run_state in states]
        self._phases = {e for c in stack.conditions for e in c.phases(stack.training.epochs)}
        self._watched = [stack.training.trace or s.overrides("weigh") for s in self._strategies]
        self._rows_by_source: list[list[Rows]] = []
        self._batchers: list[list[SourceBatcher]] = []
        self._origins: dict[int, tuple[Array, Array]] = {}
        has_own_loop = stack.has_own_loop
        self._own_loop = OwnLoop(stack, network.device, states[0].classes) if has_own_loop else None
        self._all_rows: Rows | None = None

    def train(self, epoch: int) -> None:
        if epoch in self._phases or not self._batchers:
            self._rows_by_source, self._batchers = [], []  # free the last phase's rows first
            self._all_rows = None
            replies = self._ask(self._stack.sources, Request("rows", epoch))
            self._rows_by_source = [_unpack_rows(reply) for reply in replies]
            self._batchers = [
                self._arrange(seed_group, self._rows_by_source)
                for seed_group in self._stack.seed_groups
            ]
        if epoch and self._reviews.members:
            findings = (examine(self._stack, self._network, rows) for rows in self._rows_by_source)
            for member in self._reviews.review(dict(enumerate(findings)), epoch):
                self._optimizer.load(member, self._new_optimizer)
                self._states[member].site_states.get(0, {}).pop("optimizer", None)
        if self._own_loop:
            self._train_by_own_loop(self._own_loop, epoch)
        else:
            self._train_stacked(epoch)

    def _train_by_own_loop(self, loop: OwnLoop, epoch: int) -> None:
        [run_state], [model] = self._states, self._network.models()
        if self._all_rows is None:
            self._all_rows = self._site_rows()
        given = self._all_rows, partial(self._site_batches, epoch), run_state.site_states.get(0, {})
        model, run_state.site_states[0] = loop.train(model, None, epoch, *given, run_state.state)
        self._network.load(model[None])

    def _site_rows(self) -> Rows:
        """The sources' rows in order, and then the trusted rows if the strategy can use them."""
        parts = [rows for [rows] in self._rows_by_source]
        if any(map(self._strategies[0].overrides, ("trusted_weight", "multipliers"))):
            parts.append(self._states[0].split.trusted)
        return Rows(_concatenate([p.inputs for p in parts]), np.concatenate([p.y for p in parts]))

    def _site_batches(self, epoch: int) -> Iterator[tuple[Batch, Array, Any]]:
        sizes = np.append(self._states[0].sizes, len(self._states[0].split.trusted))
        starts = sizes.cumsum() - sizes
        for batch in self._batches(self._stack.seed_groups[0], self._batchers[0], epoch):
            rows = starts[batch.source] + batch.rows % sizes[batch.source]  # trusted rows repeat
            yield batch, rows, None if batch.source == self._stack.trusted_id else batch.source

    def _train_stacked(self, epoch: int) -> None:
        training = self._stack.training
        self._optimizer.set_lr(training.lr_in(epoch))
        pairs = zip(self._stack.seed_groups, self._batchers, strict=True)
        seed_groups = [self._batches(seed_group, batchers, epoch) for seed_group, batchers in pairs]
        reweigh = self._reweigh if any(self._watched) else None
        spec = LossSpec(
            training.loss, clip_norm=training.clip_norm, source_ids=self._origins, reweigh=reweigh
        )
        for member, strategy in enumerate(self._strategies):
            state = self._states[member].state
            if strategy.overrides("objective"):
                spec.objectives[member] = partial(self._objective, strategy, state)
            for source in self._stack.sources if strategy.overrides("label_noise") else ():
                if noise := strategy.label_noise(state, source):
                    spec.noise[member, source] = noise
        train(self._network, self._optimizer, seed_groups, spec)

    def _objective(self, strategy: Pooled[Any], state: State, batch: Minibatch) -> Tensor | None:
        is_trusted = np.array_equal(batch.source, self._stack.trusted_id)
        return strategy.objective(state, replace(batch, source=None) if is_trusted else batch)

    def state(self) -> Tree:
        return {"optimizers": [self._optimizer.state(m) for m in range(self._stack.width)]}

    def restore(self, state: Tree) -> None:
        for member, saved in enumerate(state["optimizers"]):
            self._optimizer.load(member, saved)

    def _arrange(
        self, seed_group: SeedGroup, rows_by_source: list[list[Rows]]
    ) -> list[SourceBatcher]:
        """A batcher for each source, and lastly one for the trusted rows."""
        everything = [*rows_by_source, repeated_trusted_rows(self._states)]
        return [
            SourceBatcher(s, seed_group.members, rows[seed_group.members])
            for s, rows in enumerate(everything)
        ]

    def _batches(
        self, seed_group: SeedGroup, batchers: list[SourceBatcher], epoch: int
    ) -> Iterator[Batch]:
        training, seed = self._stack.training, seed_group.conditions.seed
        counts = np.array([-(-len(batcher) // training.batch_size) for batcher in batchers])
        members = range(seed_group.members.start, seed_group.members.stop)
        multipliers = np.array([self._multipliers(m, counts, epoch) for m in members], np.float32).T
        passes = {
            source: batchers[source].batches(
                self._network.device,
                training.batch_size,
                stream(seed, "batches", source, epoch),
                training.shuffle,
                multipliers[source],
            )
            for source in np.flatnonzero(multipliers.any(axis=1) & (counts > 0)).tolist()
        }
        passes = {s: augmented(own, training, seed, s, epoch) for s, own in passes.items()}
        rng = stream(seed, "turns", epoch=epoch) if training.shuffle else None
        return (next(passes[source]) for source in batch_order(counts, rng) if source in passes)

    def _multipliers(self, member: int, counts: Array, epoch: int) -> Array:
        run_state = self._states[member]
        if run_state.error:
            return np.zeros(len(counts))
        strategy, batches = self._strategies[member], read_only(counts[:-1])
        wanted, trusted = strategy.multipliers(run_state.state, batches, counts[-1])
        return np.append(wanted * run_state.usable[epoch], trusted)

    def _reweigh(self, step: Step, losses: Array) -> None:
        for batch in step.batches:
            rows, source = len(batch.rows), batch.source
            sums = losses[batch.members, :rows].sum(axis=1).tolist()
            for member, total in enumerate(sums, batch.members.start):
                if self._watched[member] and step.scale[member, 0]:
                    run_state, loss, factor = self._states[member], total / rows, 1.0
                    if source != self._stack.trusted_id:
                        factor = self._strategies[member].weigh(run_state.state, source, loss)
                    if factor is None:
                        raise TypeError(f"{run_state.strategy.name}: `weigh` must return a number")
                    if factor != 1:
                        step.scale[member] *= factor
                    if self._stack.training.trace:
                        run_state.history.steps.append((source, loss, step.scale[member, 0] * rows))


class MixedTraining(PooledTraining):
    """Each step trains on rows drawn from all sources."""

    def __init__(self, stack: Stack, states: list[RunState], network: Network, ask: Ask) -> None:
        super().__init__(stack, states, network, ask)
        self._watched = [True]
        for member, run_state in enumerate(states):
            positions = np.concatenate([np.arange(size) for size in run_state.sizes])
            self._origins[member] = np.repeat(stack.sources, run_state.sizes), positions

    def _arrange(
        self, seed_group: SeedGroup, rows_by_source: list[list[Rows]]
    ) -> list[SourceBatcher]:
        joined: dict[tuple[Inputs, ...], Inputs] = {}
        pooled = []
        for member in range(seed_group.members.start, seed_group.members.stop):
            parts = tuple(rows[member].inputs for rows in rows_by_source)
            if parts not in joined:
                joined[parts] = _concatenate(parts)
            pooled.append(
                Rows(joined[parts], np.concatenate([rows[member].y for rows in rows_by_source]))
            )
        return [SourceBatcher(0, seed_group.members, pooled)]

    def _batches(
        self, seed_group: SeedGroup, batchers: list[SourceBatcher], epoch: int
    ) -> Iterator[Batch]:
        self._epoch = epoch
        rng = stream(seed_group.conditions.seed, "mixed batches", epoch=epoch)
        alive = np.array([not c.error for c in self._states[seed_group.members]], np.float32)
        training, device = self._stack.training, self._network.device
        batches = batchers[0].batches(device, training.batch_size, rng, True, alive)
        if self._own_loop:  # a stack gives these rows a weight of 0 instead
            usable = self._states[0].usable[epoch][self._origins[0][0]]
            batches = (only_rows(b, usable[b.rows]) for b in batches if usable[b.rows].any())
        return augmented(batches, training, seed_group.conditions.seed, 0, epoch)

    def _site_rows(self) -> Rows:
        [batcher] = self._batchers[0]
        return Rows(batcher.inputs[0][1], batcher.labels[0])

    def _site_batches(self, epoch: int) -> Iterator[tuple[Batch, Array, Any]]:
        for batch in self._batches(self._stack.seed_groups[0], self._batchers[0], epoch):
            yield batch, batch.rows, read_only(self._origins[0][0][batch.rows])

    def _reweigh(self, step: Step, losses: Array) -> None:
        for batch in step.batches:
            owners, rows = self._origins[batch.members.start][0][batch.rows], len(batch.rows)
            for member in range(batch.members.start, batch.members.stop):
                run_state, scale = self._states[member], step.scale[member, :rows]
                if scale[0]:
                    strategy = cast(Mixed[Any], self._strategies[member])
                    usable = run_state.usable[self._epoch][owners]
                    scale *= usable
                    if usable.any():
                        own = losses[member, :rows][usable]
                        scale[usable] *= strategy.weigh_rows(run_state.state, owners[usable], own)
                    for source in np.unique(owners) if self._stack.training.trace else ():
                        loss = losses[member, :rows][owners == source].mean()
                        factor = scale[owners == source].mean() * rows
                        run_state.history.steps.append((source, loss, factor))


def batch_order(batches: Array, rng: np.random.Generator | None) -> list[int]:
    """Whose batch comes at each step: at random, or else source after source."""
    sources = np.repeat(np.arange(len(batches)), batches)
    if rng is None:
        nth_of_its_source = np.arange(len(sources)) - np.searchsorted(sources, sources)
        sources = sources[np.argsort(nth_of_its_source, kind="stable")]
    else:
        rng.shuffle(sources)
    return list(sources.tolist())


def _unpack_rows(reply: Tree) -> list[Rows]:
    inputs = [Inputs.whole(values) for values in reply["inputs"]]
    return [Rows(inputs[i], y) for i, y in zip(reply["inputs_of"], reply["labels"], strict=True)]


def _concatenate(parts: Sequence[Inputs]) -> Inputs:
    alike = len({part.values.dtype for part in parts}) == 1
    return Inputs.whole(np.concatenate([p.gathered() if alike else p.floats() for p in parts]))
