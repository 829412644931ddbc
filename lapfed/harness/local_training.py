"""A federated round's work at the sources: a copy of the stack for each, trained together."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import cache, partial
from itertools import chain
from typing import Any, cast

import numpy as np
from torch import Tensor

from ..arrays import Array, Tree
from ..data.dataset import Rows
from ..randomness import stream
from ..strategy import Federated, Site
from ..training.batches import Batch, Device, View
from ..training.loop import Aims, average, predict, train
from ..training.measures import loss_only
from ..training.network import Network
from ..training.optimizers import Optimizer, make_optimizer
from .examination import examine
from .stack import Stack

Holdings = dict[int, Sequence[Rows]]
"""For some sources, the rows that each member of the stack sees there."""


class LocalTraining:
    """Copy c of the stack's member m is member c·width + m of the network that is trained."""

    def __init__(self, stack: Stack, device: Device, classes: int) -> None:
        self._stack, self._device, self._classes = stack, device, classes
        self._prepared: dict[int, tuple[Network, Optimizer]] = {}

    def fit(
        self, models: Array, holdings: Holdings, epoch: int, personal: dict[int, Tree]
    ) -> list[Tree]:
        """Each source's models after its local epochs, and whatever else it must hand back."""
        width, training = self._stack.width, self._stack.training
        network, optimizer = self._prepare(models, len(holdings))
        optimizer.reset()
        views = list(self._views(holdings))
        aims, sites = Aims(training.loss), {}
        for view, _ in views if personal else ():
            own, outputs = personal.get(view.source, {}), cache(partial(predict, network, view))
            for in_lane, place in enumerate(range(view.members.start, view.members.stop)):
                sent = own.get(str(place % width), {})
                if "optimizer" in sent:
                    optimizer.load(place, sent["optimizer"])
                if "payload" in sent:
                    rows = holdings[view.source][place % width].private()
                    mine = _Predictions(outputs, in_lane)
                    # In one process, these would otherwise be the server's own objects.
                    payload, state = deepcopy((sent["payload"], sent["state"]))
                    sites[place] = Site(
                        view.source, epoch, rows, self._classes, mine, payload, state
                    )
                    self._enlist(place, sites[place], aims)
                    mine.close()

        train(network, optimizer, [self._passes(view, seed, epoch) for view, seed in views], aims)

        replies: list[Tree] = [
            {"models": part, "members": {}} for part in np.split(network.models(), len(holdings))
        ]
        for place in range(network.width) if training.keep_optimizer else sites:
            back = replies[place // width]["members"][str(place % width)] = {}
            if training.keep_optimizer:
                back["optimizer"] = optimizer.state(place)
            if place in sites:
                rows = holdings[sites[place].source][place % width]
                _refuse_ignored_edits(sites[place], rows, aims, place)
                back |= {"state": sites[place].state, "reply": sites[place].reply}
        return replies

    def losses(self, models: Array, holdings: Holdings) -> list[Tree]:
        """Each model's mean loss on all of each source's rows."""
        network, _ = self._prepare(models, len(holdings))
        measure = partial(loss_only, self._stack.training.loss)
        means = average(measure, network, [view for view, _ in self._views(holdings)])
        return [{"losses": part} for part in np.split(means, len(holdings))]

    def examine(self, models: Array, holdings: Holdings) -> list[Tree]:
        network, _ = self._prepare(models, 1)
        return [examine(self._stack, network, versions) for versions in holdings.values()]

    def _enlist(self, place: int, site: Site, aims: Aims) -> None:
        strategy = cast(Federated[Any], self._stack.runs[place % self._stack.width].strategy)
        strategy.prepare(site)
        if strategy.overrides("objective"):
            aims.objectives[place] = partial(strategy.objective, site)
        if site.label_noise:
            aims.noise[place, site.source] = site.label_noise
        if site.proximal_mu:
            aims.proximal[place] = site.proximal_mu

    def _prepare(self, models: Array, copies: int) -> tuple[Network, Optimizer]:
        stack = self._stack
        if copies not in self._prepared:
            network = stack.architecture.network(
                copies * stack.width, self._device, stack.runs[0].seed
            )
            self._prepared[copies] = network, make_optimizer(network, stack.training)
        self._prepared[copies][0].load(models)
        return self._prepared[copies]

    def _views(self, holdings: Holdings) -> Iterator[tuple[View, int]]:
        for copy, (source, rows) in enumerate(holdings.items()):
            offset = copy * self._stack.width
            for members, conditions in self._stack.lanes:
                place = slice(offset + members.start, offset + members.stop)
                yield View(source, place, rows[members]), conditions.seed

    def _passes(self, view: View, seed: int, epoch: int) -> Iterator[Batch]:
        training = self._stack.training
        rng = stream(seed, "batches", view.source, epoch)
        return chain.from_iterable(
            view.batches(self._device, training.batch_size, rng, training.shuffle)
            for _ in range(training.local_epochs)
        )


class _Predictions:
    """`Site.predict`. Once training has begun, the global model is no longer at hand."""

    def __init__(self, of_lane: Callable[[], Tensor], member: int) -> None:
        self._of_lane, self._member = of_lane, member
        self._was_called = self._is_late = False

    def __call__(self) -> Tensor:
        if self._is_late:
            raise RuntimeError("call site.predict() or site.losses() in `prepare`, before training")
        self._was_called = True
        return self._of_lane()[self._member].clone()

    def close(self) -> None:
        self._is_late = not self._was_called


def _refuse_ignored_edits(site: Site, rows: Rows, aims: Aims, place: int) -> None:
    if not np.array_equal(site.rows.y, rows.y):
        raise ValueError("site.rows is read-only; train on other labels through `objective`")
    noise, mu = aims.noise.get((place, site.source)), aims.proximal.get(place, 0)
    if site.label_noise is not noise or site.proximal_mu != mu:
        raise ValueError("set site.label_noise and site.proximal_mu in `prepare`, before training")
