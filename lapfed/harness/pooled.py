"""Pooled training: the server gathers the sources' rows, and trains on them itself."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from ..arrays import Array, Tree, read_only
from ..data.dataset import Inputs, Rows
from ..randomness import stream
from ..strategy import Mixed, Pooled
from ..training.batches import Batch, Step, View
from ..training.loop import Aims, train
from ..training.network import Network
from ..training.optimizers import make_optimizer
from .contender import Contender, trusted_as_source
from .examination import Reviews, examine
from .messages import Ask, Request
from .stack import Lane, Stack


class PooledTraining:
    """Each step trains on one source's batch."""

    disclosed = "rows"

    def __init__(
        self, stack: Stack, contenders: list[Contender], network: Network, ask: Ask
    ) -> None:
        self._stack, self._contenders, self._network, self._ask = stack, contenders, network, ask
        self._optimizer = make_optimizer(network, stack.training)
        self._new_optimizer = self._optimizer.state(0)
        self._reviews = Reviews(stack, contenders, network)
        self._strategies = [cast(Pooled[Any], contender.strategy) for contender in contenders]
        self._phases = {e for c in stack.conditions for e in c.phases(stack.training.epochs)}
        self._watched = [stack.training.trace or s.overrides("weigh") for s in self._strategies]
        self._holdings: list[list[Rows]] = []
        self._views: list[list[View]] = []
        self._origins: dict[int, tuple[Array, Array]] = {}

    def train(self, epoch: int) -> None:
        if epoch in self._phases or not self._views:
            self._holdings, self._views = [], []  # free the last phase's rows first
            replies = self._ask(self._stack.sources, Request("rows", epoch))
            self._holdings = [_unpack_rows(reply) for reply in replies]
            self._views = [self._arrange(lane, self._holdings) for lane in self._stack.lanes]
        if epoch and self._reviews.members:
            findings = (examine(self._stack, self._network, rows) for rows in self._holdings)
            for member in self._reviews.hold(enumerate(findings), epoch):
                self._optimizer.load(member, self._new_optimizer)
        pairs = zip(self._stack.lanes, self._views, strict=True)
        lanes = [self._batches(lane, views, epoch) for lane, views in pairs]
        reweigh = self._reweigh if any(self._watched) else None
        aims = Aims(self._stack.training.loss, origins=self._origins, reweigh=reweigh)
        for member, strategy in enumerate(self._strategies):
            state = self._contenders[member].state
            if strategy.overrides("objective"):
                aims.objectives[member] = partial(strategy.objective, state)
            for source in self._stack.sources if strategy.overrides("label_noise") else ():
                if noise := strategy.label_noise(state, source):
                    aims.noise[member, source] = noise
        train(self._network, self._optimizer, lanes, aims)

    def state(self) -> Tree:
        return {"optimizers": [self._optimizer.state(m) for m in range(self._stack.width)]}

    def restore(self, state: Tree) -> None:
        for member, saved in enumerate(state["optimizers"]):
            self._optimizer.load(member, saved)

    def _arrange(self, lane: Lane, holdings: list[list[Rows]]) -> list[View]:
        """A view of each source, and lastly of the trusted rows."""
        trusted = trusted_as_source(self._contenders[lane.members.start].split)
        everything = [*holdings, [trusted] * self._stack.width]
        return [View(s, lane.members, rows[lane.members]) for s, rows in enumerate(everything)]

    def _batches(self, lane: Lane, views: list[View], epoch: int) -> Iterator[Batch]:
        training, seed = self._stack.training, lane.conditions.seed
        counts = np.array([-(-len(view) // training.batch_size) for view in views])
        members = range(lane.members.start, lane.members.stop)
        multipliers = np.array([self._multipliers(m, counts, epoch) for m in members], np.float32).T
        passes = {
            source: views[source].batches(
                self._network.device,
                training.batch_size,
                stream(seed, "batches", source, epoch),
                training.shuffle,
                multipliers[source],
            )
            for source in np.flatnonzero(multipliers.any(axis=1) & (counts > 0)).tolist()
        }
        rng = stream(seed, "turns", epoch=epoch) if training.shuffle else None
        return (next(passes[source]) for source in turns(counts, rng) if source in passes)

    def _multipliers(self, member: int, counts: Array, epoch: int) -> Array:
        contender = self._contenders[member]
        if contender.error:
            return np.zeros(len(counts))
        wanted = self._strategies[member].multipliers(contender.state, read_only(counts))
        return np.asarray(wanted * np.append(contender.usable[epoch], True))

    def _reweigh(self, step: Step, losses: Array) -> None:
        for batch in step.batches:
            rows, source = len(batch.rows), batch.source
            sums = losses[batch.members, :rows].sum(axis=1).tolist()
            for member, total in enumerate(sums, batch.members.start):
                if self._watched[member] and step.scale[member, 0]:
                    contender, loss, factor = self._contenders[member], total / rows, 1.0
                    if source < len(contender.sizes):
                        factor = self._strategies[member].weigh(contender.state, source, loss)
                    if factor is None:
                        raise TypeError(f"{contender.strategy.name}: `weigh` must return a number")
                    if factor != 1:
                        step.scale[member] *= factor
                    if self._stack.training.trace:
                        contender.history.steps.append((source, loss, step.scale[member, 0] * rows))


class MixedTraining(PooledTraining):
    """Each step trains on rows drawn from all sources."""

    def __init__(
        self, stack: Stack, contenders: list[Contender], network: Network, ask: Ask
    ) -> None:
        super().__init__(stack, contenders, network, ask)
        self._watched = [True]
        for member, contender in enumerate(contenders):
            positions = np.concatenate([np.arange(size) for size in contender.sizes])
            self._origins[member] = np.repeat(stack.sources, contender.sizes), positions

    def _arrange(self, lane: Lane, holdings: list[list[Rows]]) -> list[View]:
        joined: dict[tuple[Inputs, ...], Inputs] = {}
        pooled = []
        for member in range(lane.members.start, lane.members.stop):
            parts = tuple(rows[member].inputs for rows in holdings)
            if parts not in joined:
                joined[parts] = _concatenate(parts)
            pooled.append(
                Rows(joined[parts], np.concatenate([rows[member].y for rows in holdings]))
            )
        return [View(0, lane.members, pooled)]

    def _batches(self, lane: Lane, views: list[View], epoch: int) -> Iterator[Batch]:
        self._epoch = epoch
        rng = stream(lane.conditions.seed, "mixed batches", epoch=epoch)
        alive = np.array([not c.error for c in self._contenders[lane.members]], np.float32)
        size = self._stack.training.batch_size
        return views[0].batches(self._network.device, size, rng, shuffle=True, multipliers=alive)

    def _reweigh(self, step: Step, losses: Array) -> None:
        for batch in step.batches:
            owners, rows = self._origins[batch.members.start][0][batch.rows], len(batch.rows)
            for member in range(batch.members.start, batch.members.stop):
                contender, scale = self._contenders[member], step.scale[member, :rows]
                if scale[0]:
                    strategy = cast(Mixed[Any], self._strategies[member])
                    usable = contender.usable[self._epoch][owners]
                    scale *= usable
                    if usable.any():
                        own = losses[member, :rows][usable]
                        scale[usable] *= strategy.weigh_rows(contender.state, owners[usable], own)
                    for source in np.unique(owners) if self._stack.training.trace else ():
                        loss = losses[member, :rows][owners == source].mean()
                        factor = scale[owners == source].mean() * rows
                        contender.history.steps.append((source, loss, factor))


def turns(batches: Array, rng: np.random.Generator | None) -> list[int]:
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
