"""Learning-rate schedules, as functions of the epoch or federated round."""

from math import cos, pi
from typing import Any, Literal, Self

from pydantic import PositiveFloat, model_validator

from lapfed.errors import InputError
from lapfed.plugins.settings import Count, Index, Settings


class Schedule(Settings):
    name: Literal["constant", "cosine", "step"] = "constant"
    at: tuple[Count, ...] = ()
    """For "step": the epochs, counted from 0, from which `factor` applies once more."""
    factor: PositiveFloat = 0.1
    warm_up: Index = 0
    """The rate rises in even steps over this many epochs, and the cosine starts after them."""

    def multiplier(self, epoch: int, epochs: int) -> float:
        """
        >>> [Schedule(name="step", at=[3], warm_up=2).multiplier(epoch, 4) for epoch in range(4)]
        [0.5, 1.0, 1.0, 0.1]
        """
        stepped = self.factor ** sum(epoch >= step for step in self.at)
        if epoch < self.warm_up:
            return stepped * (epoch + 1) / self.warm_up
        if self.name == "cosine":
            return (1 + cos(pi * (epoch - self.warm_up) / (epochs - self.warm_up))) / 2
        return stepped

    @model_validator(mode="before")
    @classmethod
    def _accept_a_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _steps_belong_to_step(self) -> Self:
        if self.name == "step" and not self.at:
            raise InputError("the step schedule needs `at`, the epochs at which the rate drops")
        if self.name != "step" and (self.at or self.factor != 0.1):
            raise InputError('`at` and `factor` need name = "step"')
        return self
