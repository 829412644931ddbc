"""The plug-in that decides how much each source counts.

A strategy is frozen settings plus methods over an explicit `State`. It handles one run, and
knows nothing of stacks or engines. Every method is optional.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar, cast

import numpy as np

from lapfed.plugins.base import Plugin
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

from .dataset import Dataset, Rows
from .loss import LabelNoise
from .site import Site, TrainingSite

if TYPE_CHECKING:
    from torch import Tensor


class Query(Protocol):
    def __call__(self, payload: Tree, /) -> list[Tree]:
        """Run the strategy's `answer` at every source; return the replies in source order."""


class RoundQuery(Protocol):
    def __call__(self, payload: Tree, sources: Iterable[int], /) -> list[Tree]:
        """Run the strategy's `answer` at these sources; return the replies in that order."""


def _nobody_to_ask(payload: Tree, sources: Iterable[int], /) -> list[Tree]:
    raise RuntimeError("this round has no sources that can be queried")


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
    training: Any = None
    """The experiment's `[training]` settings."""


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
    ask: RoundQuery = field(default=_nobody_to_ask, repr=False)

    def query(self, payload: Tree, sources: Iterable[int] | None = None) -> dict[int, Tree]:
        """By source, the strategy's `answer` at some of `sources`, or else at all of them."""
        asked = list(dict.fromkeys(map(int, self.sources if sources is None else sources)))
        if not np.isin(asked, self.sources).all():
            raise ValueError("round.query can ask only some of round.sources")
        return dict(zip(asked, self.ask(payload, asked), strict=True))

    def updates(self, models: Array) -> Array:
        """Each model's change in the trainable weights, in float64."""
        start = self.model[self.trainable]
        return np.asarray(np.subtract(models[..., self.trainable], start, dtype=np.float64))


class Findings(dict[int, Tree]):
    """What `examine` returned at each source, and in `trusted` for the trusted rows, if any."""

    def __init__(self, by_source: dict[int, Tree], trusted: Tree | None = None) -> None:
        super().__init__(by_source)
        self.trusted = trusted


S = TypeVar("S", bound=State)


class Strategy(Plugin, Generic[S]):
    """Subclass `Pooled` or `Federated`, not this."""

    kind = "strategy"

    oracle: ClassVar[bool] = False
    """Is told which sources are corrupt, and learns nothing from them."""
    trusted_rows_needed: ClassVar[int] = 0

    def init(self, federation: Federation) -> S:
        """The state before the first epoch. By default, every row counts alike."""
        sizes = federation.sizes
        is_federated = isinstance(self, Federated)
        return cast(S, State(sizes / sizes.sum() if is_federated else np.ones(len(sizes))))

    def train(self, site: TrainingSite) -> None:
        """Train `site.model` for one round at a source, or for one pooled epoch.

        A strategy that leaves this out trains in the same way, but stacked with other runs.
        """
        for batch in site.batches():
            site.optimizer.zero_grad()
            site.loss(site.model(batch.inputs), batch.labels).mean().backward()
            site.optimizer.step()

    def check(self, dataset: Dataset) -> None:
        """Raise `InputError` if this strategy cannot apply to the data."""

    def memory_needed(self, sources: int, classes: int) -> float:
        """In bytes, if that can be a lot. An experiment that would not fit is refused."""
        return 0

    def begin_epoch(self, state: S, epoch: int) -> None:
        """Change the state before an epoch or round."""

    def answer(self, rows: Rows, payload: Tree) -> Tree:
        """A source's reply to `Federation.query` or `Round.query`. Runs where the rows are."""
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

    def weigh_rows(self, state: S, sources: Array, losses: Array) -> Array:
        """A factor on each row's gradient, given each row's source and loss."""
        return np.ones(len(sources))


class Federated(Strategy[S]):
    """Rows stay at their sources. Each round, the sources' models are averaged by weight.

    A round calls `select` and `brief`; at each source `prepare`, and `train` or `objective`; then
    `collect`, `aggregate` and `reweigh`.
    """

    def reweigh(self, state: S, sources: Array, losses: Array) -> None:
        """Change the weights, given the global model's mean loss at some sources.

        Called for the initial model with all sources, then after each round with its sample.
        """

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
