"""What a strategy is given where the rows are: at a source, or in pooled training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

from .dataset import Rows
from .loss import LabelNoise

if TYPE_CHECKING:
    from torch import Tensor, nn, optim


@dataclass
class Site:
    """One source in one federated round, as a strategy's client side sees it."""

    source: Any
    """Its number; None in pooled training."""
    epoch: int
    rows: Rows
    classes: int
    predict: Callable[[], "Tensor"]
    """Outputs for all the rows: the global model's in `prepare`, and `model`'s in `train`."""
    payload: Tree
    """From `brief`. Anything may be added, for use later in the round."""
    state: Tree
    """The source's own memory, kept from round to round."""
    training: Any
    """The experiment's `[training]` settings."""
    rng: np.random.Generator
    reply: Tree = field(default_factory=dict)
    """For `collect`."""
    label_noise: LabelNoise | None = None
    """Set it in `prepare` to train through the source's mistakes."""

    def __setattr__(self, name: str, value: object) -> None:
        settable = "payload", "state", "reply", "label_noise"
        if name not in settable and (name in vars(self) or name not in self.__dataclass_fields__):
            raise AttributeError(
                f"setting site.{name} would have no effect; only {', '.join(settable)} can be set"
            )
        super().__setattr__(name, value)

    @property
    def lr(self) -> float:
        """The learning rate that the schedule gives this round."""
        return float(self.training.lr_in(self.epoch))

    def losses(self) -> "Tensor":
        """The cross-entropy, or squared error, of `predict` on each row."""
        outputs = self.predict()
        y = outputs.new_tensor(self.rows.y)[:, None]
        if not self.classes:
            return (outputs - y).square()[:, 0]
        return -outputs.log_softmax(1).gather(1, y.long())[:, 0]


@dataclass(frozen=True)
class Batch:
    """Rows to train on, already augmented and on the model's device. The tensors are copies."""

    inputs: "Tensor"
    labels: "Tensor"
    """Classes or regression targets. Under mixup, classes become (rows, classes) probabilities."""
    rows: Array
    """Positions in `site.rows`."""
    source: Any
    """Its number, or None for the trusted rows; for a `Mixed` strategy, an array of each row's."""


class Learner(NamedTuple):
    model: "nn.Module"
    optimizer: "optim.Optimizer"


@dataclass(kw_only=True)
class TrainingSite(Site):
    """What `train` is given. Whatever `model` holds afterwards is the result."""

    model: "nn.Module"
    optimizer: "optim.Optimizer"
    """The experiment's, at this round's learning rate. Its `step` applies `clip_norm`."""
    batches: Callable[[], Iterator[Batch]]
    """All of the round's batches: those that every other strategy gets."""
    loss: Callable[["Tensor", "Tensor"], "Tensor"]
    """Each row's `training.loss`, from outputs and `batch.labels`."""
    network: Callable[[str], Learner]
    """Another model of the same kind, by name, with initial weights and an optimiser of its own.
    Both are kept from round to round."""
    strategy_state: Any = None
    """In pooled training, which runs on the server, the `State` that `init` returned."""
