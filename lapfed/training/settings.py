"""The sections of an experiment that are plain settings."""

from types import MappingProxyType
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    InstanceOf,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from lapfed.errors import InputError
from lapfed.interfaces.loss import Loss
from lapfed.interfaces.transform import Transform
from lapfed.plugins.base import DUMPED, parsed
from lapfed.plugins.settings import Count, Index, Settings, Share

from . import transforms  # noqa: F401 (registers the built-in ones)
from .losses import CrossEntropy
from .schedule import Schedule


def _as_table(optimizer: object) -> dict[str, Any]:
    table = {"name": optimizer} if isinstance(optimizer, str) else optimizer
    if not isinstance(table, dict) or not isinstance(table.get("name"), str):
        raise InputError('should be a name, or a table like { name = "sgd", momentum = 0.9 }')
    return table | {"name": table["name"].lower()}


class Normalization(Settings):
    """One value, or one for each channel or column."""

    mean: Annotated[tuple[float, ...], Field(min_length=1)]
    std: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]


class Training(Settings):
    epochs: Annotated[Count, Field(le=100_000)] = 10
    """A federated strategy runs this many rounds."""
    batch_size: Count = 200
    optimizer: Annotated[dict[str, Any], BeforeValidator(_as_table)] = Field({"name": "adam"})
    """Any class in `torch.optim`, with its arguments."""
    lr: PositiveFloat = 0.001
    loss: Annotated[InstanceOf[Loss], parsed(Loss), DUMPED] = CrossEntropy()
    schedule: Schedule = Schedule()
    augment: tuple[Annotated[InstanceOf[Transform], parsed(Transform), DUMPED], ...] = ()
    mixup: NonNegativeFloat = 0.0
    """α: each batch is blended with a shuffle of itself, by a share drawn from Beta(α, α)."""
    normalize: Normalization | None = None
    """Becomes the model's first layer, so it follows augmentation and applies to all rows."""
    clip_norm: PositiveFloat | None = None
    shuffle: bool = True
    """If false, batches are the same in every epoch, and come source after source."""
    precision: Literal["float32", "bfloat16"] = "float32"
    eval_every: Count = 1
    """Score the model after every so many rounds, and after the last."""
    trace: bool = False
    """Store the loss and multiplier of every step of a pooled run."""
    local_epochs: Count = 1
    local_steps: Count | None = None
    """Batches in a federated round, in place of `local_epochs`."""
    participation: Annotated[Share, Field(gt=0)] = 1.0
    """The share of the sources that is sampled in each federated round."""
    keep_optimizer: bool = False
    """Carry each source's optimiser state from one federated round to the next."""
    shared_optimizers: Index = 0
    """Keep only this many states, which the sources use in turn, as ARFL's own code does."""

    def lr_in(self, epoch: int) -> float:
        return self.lr * self.schedule.multiplier(epoch, self.epochs)

    def read_only(self) -> Self:
        """For a plug-in, which could otherwise change the optimiser's table for other runs."""
        return self.model_copy(update={"optimizer": MappingProxyType(self.optimizer)})

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.local_steps and self.local_epochs > 1:
            raise InputError("set local_steps or local_epochs, not both")
        if self.shared_optimizers and not self.keep_optimizer:
            raise InputError("shared_optimizers needs keep_optimizer = true")
        return self


class Resources(Settings):
    client_cpus: Count = 1
    client_gpus: Share | None = None
    server_gpus: Share | None = None
    logical_gpus: Index = 0
    """Make Ray schedule this many GPUs while training stays on the CPU, to try out placement."""
    timeout: Annotated[float, Field(gt=0, le=1e7)] = 3600.0
    """Seconds for a source to answer one request, such as to train for a round."""
    checkpoint_seconds: NonNegativeFloat = 20.0
    """The least time between two checkpoints."""
