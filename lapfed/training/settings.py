"""The sections of an experiment that are plain settings."""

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
from lapfed.plugins.base import DUMPED, parsed
from lapfed.plugins.settings import Count, Index, Settings, Share

from .losses import CrossEntropy


def _as_table(optimizer: object) -> dict[str, Any]:
    table = {"name": optimizer} if isinstance(optimizer, str) else optimizer
    if not isinstance(table, dict) or not isinstance(table.get("name"), str):
        raise InputError('should be a name, or a table like { name = "sgd", momentum = 0.9 }')
    return table | {"name": table["name"].lower()}


class Training(Settings):
    epochs: Annotated[Count, Field(le=100_000)] = 10
    """A federated strategy runs this many rounds."""
    batch_size: Count = 200
    optimizer: Annotated[dict[str, Any], BeforeValidator(_as_table)] = Field({"name": "adam"})
    """Any class in `torch.optim`, with its arguments."""
    lr: PositiveFloat = 0.001
    loss: Annotated[InstanceOf[Loss], parsed(Loss), DUMPED] = CrossEntropy()
    shuffle: bool = True
    """If false, batches are the same in every epoch, and come source after source."""
    precision: Literal["float32", "bfloat16"] = "float32"
    trace: bool = False
    """Store the loss and multiplier of every step of a pooled run."""
    local_epochs: Count = 1
    participation: Annotated[Share, Field(gt=0)] = 1.0
    """The share of the sources that is sampled in each federated round."""
    keep_optimizer: bool = False
    """Carry each source's optimiser state from one federated round to the next."""
    shared_optimizers: Index = 0
    """Keep only this many states, which the sources use in turn, as ARFL's own code does."""

    @model_validator(mode="after")
    def _shares_what_is_kept(self) -> Self:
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
