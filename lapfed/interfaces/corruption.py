"""The plug-in that makes a source misbehave."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import ValidationInfo, ValidatorFunctionWrapHandler, field_validator, model_validator

from lapfed.errors import InputError
from lapfed.plugins.base import Plugin
from lapfed.plugins.settings import Index, Settings, Share
from lapfed.utils.arrays import Array

from .dataset import Dataset, Rows, position_of


@dataclass(frozen=True)
class Source:
    """What a corruption may know about the source that it acts on."""

    index: int
    clean: Rows
    dataset: Dataset
    batch_size: int
    rng: np.random.Generator
    shared_rng: np.random.Generator
    """Gives the same draws at every source."""

    @property
    def classes(self) -> int:
        return self.dataset.classes

    @property
    def row_ids(self) -> Array:
        """Each row's position in the data set's training rows."""
        return self.clean.inputs.index

    def batches(self, values: Array) -> list[Array]:
        """Cut one value per row into the source's fixed batches."""
        return np.split(values, range(self.batch_size, len(values), self.batch_size))


@dataclass(frozen=True)
class Attack:
    """What an attacker knows in one federated round."""

    honest: Array
    """The updates of the sources that do not attack; the attackers' own, if there is none."""
    attackers: int
    sources: int
    """How many take part in the round, attackers included."""
    rng: np.random.Generator


class Graded(Settings):
    graded: tuple[Share, Share]
    """Evenly spaced, from the first corrupt source to the last."""


class Drawn(Settings):
    drawn: tuple[Share, Share]
    """Uniform between these, once per seed."""


_EXPECTED = {
    "sources": 'a count, a list of sources, a share from 0.0 to 1.0, or "previous"',
    "level": "from 0 to 1, a list of such, { graded = [low, high] } or { drawn = [low, high] }",
}


class Corruption(Plugin):
    """Override `labels` or `inputs` to corrupt all rows, or `update` to attack a federated round.

    lapfed then uses each corrupt row with probability `level`, decided once per seed, or each
    corrupt update with that probability per round.
    """

    kind = "corruption"

    absent: ClassVar[bool] = False
    """The source misses a federated round with probability `level`, and is otherwise honest."""

    sources: Index | Share | tuple[Index | str, ...] | Literal["previous"]
    """Their numbers or names; or how many to draw from those not yet taken, as a count or as a
    share of all sources; or those of the previous corruption."""
    level: Share | tuple[Share, ...] | Graded | Drawn = 1.0
    start: Index = 0
    """The first corrupt epoch, counted from 0."""
    stop: Index | None = None
    """The first epoch that is clean again."""
    drift_to: Share | None = None
    """The level in the last corrupt epoch, reached in even steps."""

    def labels(self, y: Array, source: Source) -> Array:
        return y

    def inputs(self, x: Array, source: Source) -> Array:
        return x

    def update(self, update: Array, attack: Attack) -> Array:
        """`update` is the change in all trainable weights over the round, as one vector."""
        return update

    def check(self, dataset: Dataset) -> None:
        """Raise `InputError` if this corruption cannot apply to the data."""

    @classmethod
    def acts_on_rows(cls) -> bool:
        return cls.overrides("labels") or cls.overrides("inputs")

    @classmethod
    def acts_on_rounds(cls) -> bool:
        return cls.absent or cls.overrides("update")

    def numbered(self, names: Sequence[str]) -> Self:
        """With its listed sources as positions among the data's `names`, if it has any."""
        if not isinstance(self.sources, tuple):
            return self
        return self.replace(sources=[position_of(name, names, "source") for name in self.sources])

    def starting_levels(self, sources: int, rng: np.random.Generator) -> Array:
        if isinstance(self.level, Graded):
            return np.linspace(*self.level.graded, sources)
        if isinstance(self.level, Drawn):
            return rng.uniform(min(self.level.drawn), max(self.level.drawn), size=sources)
        if isinstance(self.level, tuple) and len(self.level) != sources:
            raise InputError(f"{self.name} has {sources} sources, but {len(self.level)} levels")
        return np.broadcast_to(self.level, sources)

    def level_in(self, epoch: int, epochs: int, starting: float) -> float:
        if epoch < self.start or (self.stop is not None and epoch >= self.stop):
            return 0.0
        if self.drift_to is None:
            return starting
        last = min(self.stop or epochs, epochs) - 1
        return float(np.interp(epoch, [self.start, last], [starting, self.drift_to]))

    @field_validator("sources", "level", mode="wrap")
    @classmethod
    def _one_of_several_forms(
        cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        try:
            return validate(value)
        except ValueError:
            expected = _EXPECTED[str(info.field_name)]
            raise InputError(f"should be {expected}, not {value!r}") from None

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.stop is not None and self.stop <= self.start:
            raise InputError(f"stop ({self.stop}) must come after start ({self.start})")
        if isinstance(self.sources, tuple) and len(set(self.sources)) < len(self.sources):
            raise InputError("a source is listed twice")
        if not (self.acts_on_rows() or self.acts_on_rounds()):
            raise InputError(f"{type(self).__name__} must define labels, inputs or update")
        return self
