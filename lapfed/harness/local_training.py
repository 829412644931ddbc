"""A federated round's work at the sources: a copy of the stack for each, trained together."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import cache, cached_property, partial
from itertools import chain, count, islice
from typing import Any, cast

import numpy as np
from torch import Tensor

from lapfed.interfaces.dataset import Rows
from lapfed.interfaces.site import Site
from lapfed.interfaces.strategy import Federated
from lapfed.training.augmentation import augmented
from lapfed.training.batches import Batch, SourceBatcher
from lapfed.training.device import Device
from lapfed.training.gradients import row_losses
from lapfed.training.loop import LossSpec, average, predict, train
from lapfed.training.network import Network
from lapfed.training.optimizers import Optimizer, make_optimizer
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream
from lapfed.utils.trees import Tree

from .messages import PerSource
from .own_loop import OwnLoop
from .source_statistics import examine
from .stack import Stack

RowsBySource = dict[int, Sequence[Rows]]
"""For some sources, the rows that each member of the stack sees there."""


class LocalTraining:
    """Copy c of the stack's member m is member c·width + m of the network that is trained."""

    def __init__(self, stack: Stack, device: Device, classes: int) -> None:
        self._stack, self._device, self._classes = stack, device, classes
        self._settings = stack.training.read_only()
        self._prepared: dict[int, tuple[Network, Optimizer]] = {}

    def fit(
        self, models: Array, rows_by_source: RowsBySource, epoch: int, per_source: PerSource
    ) -> list[Tree]:
        """Each source's models after its local epochs, and whatever else it must hand back."""
        width, training = self._stack.width, self._stack.training
        if self._stack.has_own_loop and self._stack.trusted_id not in rows_by_source:
            return [
                self._fit_by_own_loop(models[0], source, rows, epoch, per_source[source][0])
                for source, [rows] in rows_by_source.items()
            ]
        network, optimizer = self._prepare(models, len(rows_by_source))
        optimizer.reset()
        optimizer.set_lr(training.lr_in(epoch))
        batchers = list(self._batchers(rows_by_source))
        spec, sites = LossSpec(training.loss, clip_norm=training.clip_norm), {}
        for batcher, seed in batchers if any(per_source.values()) else ():
            own, outputs = (
                per_source.get(batcher.source, {}),
                cache(partial(predict, network, batcher)),
            )
            for in_group, place in enumerate(range(batcher.members.start, batcher.members.stop)):
                sent = own.get(place % width, {})
                if "optimizer" in sent:
                    optimizer.load(place, sent["optimizer"])
                if "payload" in sent:
                    rows = rows_by_source[batcher.source][place % width].private()
                    mine = _Predictions(outputs, in_group)
                    # In one process, these would otherwise be the server's own objects.
                    payload, state = deepcopy((sent["payload"], sent["state"]))
                    given = self._settings, stream(seed, "site", batcher.source, epoch)
                    sites[place] = Site(
                        batcher.source, epoch, rows, self._classes, mine, payload, state, *given
                    )
                    self._register_hooks(place, sites[place], spec)
                    mine.close()

        train(
            network,
            optimizer,
            [self._passes(batcher, seed, epoch) for batcher, seed in batchers],
            spec,
        )

        replies: list[Tree] = [
            {"models": part, "members": {}}
            for part in np.split(network.models(), len(rows_by_source))
        ]
        for place in range(network.width) if training.keep_optimizer else sites:
            back = replies[place // width]["members"][place % width] = {}
            if training.keep_optimizer:
                back["optimizer"] = optimizer.state(place)
            if place in sites:
                rows = rows_by_source[sites[place].source][place % width]
                _refuse_ignored_edits(sites[place], rows, spec, place)
                back |= {"state": sites[place].state, "reply": sites[place].reply}
        return replies

    def losses(self, models: Array, rows_by_source: RowsBySource) -> list[Tree]:
        """Each model's mean loss on all of each source's rows."""
        network, _ = self._prepare(models, len(rows_by_source))
        measure = partial(row_losses, self._stack.training.loss)
        means = average(
            measure, network, [batcher for batcher, _ in self._batchers(rows_by_source)]
        )
        return [{"losses": part} for part in np.split(means, len(rows_by_source))]

    def examine(self, models: Array, rows_by_source: RowsBySource) -> list[Tree]:
        network, _ = self._prepare(models, 1)
        return [
            {"members": examine(self._stack, network, versions)}
            for versions in rows_by_source.values()
        ]

    def _register_hooks(self, place: int, site: Site, spec: LossSpec) -> None:
        strategy = cast(Federated[Any], self._stack.runs[place % self._stack.width].strategy)
        strategy.prepare(site)
        if strategy.overrides("objective"):
            spec.objectives[place] = partial(strategy.objective, site)
        if site.label_noise:
            spec.noise[place, site.source] = site.label_noise

    @cached_property
    def _own_loop(self) -> OwnLoop:
        return OwnLoop(self._stack, self._device, self._classes)

    def _fit_by_own_loop(
        self, model: Array, source: int, rows: Rows, epoch: int, sent: Tree
    ) -> Tree:
        def batches() -> Iterator[tuple[Batch, Array, int]]:
            batcher = SourceBatcher(source, slice(0, 1), [rows])
            for batch in self._passes(batcher, self._stack.runs[0].seed, epoch):
                yield batch, batch.rows, source

        trained, back = self._own_loop.train(model, source, epoch, rows, batches, sent)
        return {"models": trained[None], "members": {0: back}}

    def _prepare(self, models: Array, copies: int) -> tuple[Network, Optimizer]:
        stack = self._stack
        if copies not in self._prepared:
            network = stack.architecture.network(
                copies * stack.width, self._device, stack.runs[0].seed
            )
            self._prepared[copies] = network, make_optimizer(network, stack.training)
        self._prepared[copies][0].load(models)
        return self._prepared[copies]

    def _batchers(self, rows_by_source: RowsBySource) -> Iterator[tuple[SourceBatcher, int]]:
        for copy, (source, rows) in enumerate(rows_by_source.items()):
            offset = copy * self._stack.width
            for members, conditions in self._stack.seed_groups:
                place = slice(offset + members.start, offset + members.stop)
                yield SourceBatcher(source, place, rows[members]), conditions.seed

    def _passes(self, batcher: SourceBatcher, seed: int, epoch: int) -> Iterator[Batch]:
        training = self._stack.training
        rng = stream(seed, "batches", batcher.source, epoch)
        size, steps = training.batch_size, training.local_steps
        # Fixed batches go on from the last round's, so that a few steps still reach every row.
        done = epoch * steps % -(-len(batcher) // size) if steps and not training.shuffle else 0
        passes = (
            batcher.batches(self._device, size, rng, training.shuffle, skip=0 if nth else done)
            for nth in (count() if steps else range(training.local_epochs))
        )
        batches = islice(chain.from_iterable(passes), steps)
        return augmented(batches, training, seed, batcher.source, epoch)


class _Predictions:
    """`Site.predict`. Once training has begun, the global model is no longer at hand."""

    def __init__(self, of_group: Callable[[], Tensor], member: int) -> None:
        self._of_group, self._member = of_group, member
        self._was_called = self._is_late = False

    def __call__(self) -> Tensor:
        if self._is_late:
            raise RuntimeError("call site.predict() or site.losses() in `prepare`, before training")
        self._was_called = True
        return self._of_group()[self._member].clone()

    def close(self) -> None:
        self._is_late = not self._was_called


def _refuse_ignored_edits(site: Site, rows: Rows, spec: LossSpec, place: int) -> None:
    if not np.array_equal(site.rows.y, rows.y):
        raise ValueError("site.rows is read-only; train on other labels through `objective`")
    if site.label_noise is not spec.noise.get((place, site.source)):
        raise ValueError("set site.label_noise in `prepare`, before training")
