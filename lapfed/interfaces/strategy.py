"""The plug-in that decides how much each source counts.

A strategy is frozen settings plus methods over an explicit `State`. It handles one run, and
knows nothing of stacks or engines. Only `init` is required.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from lapfed.plugins.base import Plugin
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

from .dataset import Dataset, Rows
from .loss import LabelNoise

if TYPE_CHECKING:
    from torch import Tensor


class Query(Protocol):
    def __call__(self, payload: Tree, /) -> list[Tree]:
        """Run the strategy's `answer` at every source; return the replies in source order."""


@dataclass(frozen=True)
class Federation:
    """What a strategy may know when its run begins."""

    sizes: Array
    """Rows per source."""
    classes: int
    """0 for regression."""
    trusted: Rows
    """Clean rows that the server holds."""
    corrupt: Array | None
    """Booleans of shape (epochs, sources). Only an oracle is told."""
    layout: dict[str, tuple[int, ...]]
    """The names and shapes of the tensors that make up a model's vector."""
    rng: np.random.Generator
    query: Query
    epochs: int
    """How many epochs, or federated rounds, the run has."""


@dataclass
class State:
    """All that a strategy remembers in one run. Subclass it to remember more.

    Arrays, numbers, text, and lists and dicts of those are saved in checkpoints.
    """

    weights: Array
    """Each source's weight, as the results show it."""


@dataclass(frozen=True)
class Minibatch:
    source: Any
    """Its number, or None for the trusted rows; for a `Mixed` strategy, an array of each row's."""
    rows: Array
    """Positions among the source's rows."""
    outputs: "Tensor"
    """(rows, outputs)"""
    labels: "Tensor"


@dataclass(frozen=True)
class Round:
    epoch: int
    sources: Array
    """Those that take part, in order."""
    model: Array
    """The global model before the round: its parameters and float buffers, as one vector."""
    trainable: Array
    """Which of its values are trainable weights, rather than frozen ones or statistics."""
    rng: np.random.Generator
    trusted_model: Array | None = None
    """For `aggregate`: the model trained on the trusted rows, if `trusted_weight` is above 0."""

    def updates(self, models: Array) -> Array:
        """Each model's change in the trainable weights, in float64."""
        start = self.model[self.trainable]
        return np.asarray(np.subtract(models[..., self.trainable], start, dtype=np.float64))


class Findings(dict[int, Tree]):
    """What `examine` returned at each source, and in `trusted` for the trusted rows, if any."""

    def __init__(self, by_source: dict[int, Tree], trusted: Tree | None = None) -> None:
        super().__init__(by_source)
        self.trusted = trusted


@dataclass
class Site:
    """One source in one federated round, as a strategy's client side sees it."""

    source: int
    epoch: int
    rows: Rows
    classes: int
    predict: Callable[[], "Tensor"]
    """The global model's outputs for all the rows. Call it in `prepare`."""
    payload: Tree
    """From `brief`. Anything may be added, for use later in the round."""
    state: Tree
    """The source's own memory, kept from round to round."""
    reply: Tree = field(default_factory=dict)
    """For `collect`."""
    proximal_mu: float = 0.0
    """Set it to add (μ/2)·‖w − w_global‖² to the objective."""
    label_noise: LabelNoise | None = None
    """Set it to train through the source's mistakes."""

    def __setattr__(self, name: str, value: object) -> None:
        settable = "payload", "state", "reply", "proximal_mu", "label_noise"
        if name not in settable and (name in vars(self) or name not in self.__annotations__):
            raise AttributeError(
                f"setting site.{name} would have no effect; only {', '.join(settable)} can be set"
            )
        super().__setattr__(name, value)

    def losses(self) -> "Tensor":
        """The global model's cross-entropy, or squared error, on each row."""
        outputs = self.predict()
        y = outputs.new_tensor(self.rows.y)[:, None]
        if not self.classes:
            return (outputs - y).square()[:, 0]
        return -outputs.log_softmax(1).gather(1, y.long())[:, 0]


S = TypeVar("S", bound=State)


class Strategy(Plugin, Generic[S]):
    """Subclass `Pooled` or `Federated`, not this."""

    kind = "strategy"

    oracle: ClassVar[bool] = False
    """Is told which sources are corrupt, and learns nothing from them."""
    trusted_rows_needed: ClassVar[int] = 0

    @property
    def default_label(self) -> str:
        return self.name

    def when_all_clean(self) -> "Strategy[Any]":
        """An oracle may name the strategy that it equals when no source is corrupt."""
        return self

    @abstractmethod
    def init(self, federation: Federation) -> S:
        """The state before the first epoch."""

    def check(self, dataset: Dataset) -> None:
        """Raise `InputError` if this strategy cannot apply to the data."""

    def memory_needed(self, sources: int, classes: int) -> float:
        """In bytes, if that can be a lot. An experiment that would not fit is refused."""
        return 0

    def begin_epoch(self, state: S, epoch: int) -> None:
        """Change the state before an epoch or round."""

    def answer(self, rows: Rows, payload: Tree) -> Tree:
        """A source's reply to `Federation.query`. Runs where the rows are."""
        raise NotImplementedError(f"{self.name} queries its sources, but defines no `answer`")

    def examine(self, rows: Rows, outputs: Array) -> Tree:
        """What `review` is told of a source. Runs where the rows are, on a sample of them.

        `outputs` are the current model's, (rows, outputs).
        """
        return {}

    def review(self, state: S, findings: Findings) -> None:
        """Change the state before each epoch but the first, given the sources that take part."""

    def starts_over(self, state: S, done: float) -> bool:
        """Asked after `review`: whether to go on from the initial weights and a new optimiser.

        `done` is the share of the epochs that is spent. They are not given back.
        """
        return False

    def trusted_weight(self, state: S) -> float:
        """If above 0, the server trains on its trusted rows too, with this weight."""
        return 0.0

    def trust(self, state: S, sizes: Array) -> Array:
        """Each source's standing, from 0 to 1. Under 0.5, the source is flagged."""
        return np.clip(state.weights, 0, 1)

    def source_columns(self, state: S) -> dict[str, Array]:
        """More columns for sources.csv."""
        return {}

    def run_columns(self, state: S) -> dict[str, float]:
        """More columns for results.csv."""
        return {}


class Pooled(Strategy[S]):
    """The server gathers all rows, and trains on one source's batch at a time."""

    def multipliers(self, state: S, batches: Array, trusted_batches: int) -> tuple[Array, float]:
        """This epoch's factors on the gradients of each source, and of the trusted rows.

        At 0, the batches are skipped. The arguments count the batches in an epoch.
        """
        fixed = np.ones_like(state.weights) if self.overrides("weigh") else state.weights
        return fixed, self.trusted_weight(state)

    def weigh(self, state: S, source: int, loss: float) -> float:
        """A factor on this batch's gradient, given its mean loss. The optimiser steps anyway."""
        return 1.0

    def label_noise(self, state: S, source: int) -> LabelNoise | None:
        """The mistakes through which this source trains in this epoch."""
        return None

    def objective(self, state: S, batch: Minibatch) -> "Tensor | None":
        """Each row's loss, differentiable in `batch.outputs`; None for `training.loss`."""
        return None


class Mixed(Pooled[S]):
    """A pooled strategy whose batches mix rows of all sources."""

    @abstractmethod
    def weigh_rows(self, state: S, sources: Array, losses: Array) -> Array:
        """A factor on each row's gradient, given each row's source and loss."""


class Federated(Strategy[S]):
    """Rows stay at their sources. Each round, the sources' models are averaged by weight.

    A round calls `select` and `brief`; at each source `prepare` and `objective`; then `collect`,
    `aggregate` and `reweigh`.
    """

    def reweigh(self, state: S, sources: Array, losses: Array) -> None:
        """Change the weights, given the global model's mean loss at some sources.

        Called for the initial model with all sources, then after each round with its sample.
        """

    @property
    def wants_losses(self) -> bool:
        """Whether `reweigh` is worth a pass over the sources' rows."""
        return self.overrides("reweigh")

    def aggregate(self, state: S, round: Round, models: Array) -> Array:
        """The new global model, from a row for each of `round.sources`."""
        present = np.isin(np.arange(len(state.weights)), round.sources)
        shares, trusted = averaging_shares(state.weights, present, self.trusted_weight(state))
        average: Array = shares[round.sources] @ models
        if round.trusted_model is not None:
            return average + trusted * round.trusted_model
        return average if shares.any() else round.model

    def select(self, state: S, round: Round) -> Array:
        """Those of `round.sources` that train. The report marks a strategy that leaves any out."""
        return round.sources

    def brief(self, state: S, round: Round) -> dict[int, Tree]:
        """An extra payload for any of the round's sources."""
        return {}

    def prepare(self, site: Site) -> None:
        """Runs at a source, before it trains."""

    def objective(self, site: Site, batch: Minibatch) -> "Tensor | None":
        """Each row's loss, differentiable in `batch.outputs`; None for `training.loss`."""
        return None

    def collect(self, state: S, source: int, reply: Tree) -> None:
        """Receive a `Site.reply` that is not empty."""

    def trust(self, state: S, sizes: Array) -> Array:
        return weight_per_row(state.weights, sizes)


def averaging_shares(weights: Array, present: Array, trusted: float) -> tuple[Array, float]:
    """The shares in a round's average of each source, and of the trusted rows.

    The sources that are present stand for all of them.
    """
    shares = np.where(present, weights, 0.0)
    shares *= weights.sum() / (shares.sum() or 1)
    total = float(shares.sum() + trusted) or 1
    return (shares / total).astype(np.float32), float(trusted / total)


def weight_per_row(weights: Array, sizes: Array) -> Array:
    """Turn shares into trust: a row's weight, relative to a row of the best source."""
    per_row: Array = weights / sizes
    return per_row / per_row.max() if per_row.any() else per_row
