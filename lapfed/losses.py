"""The plug-in for a classification loss, and the built-in ones. Regression uses squared error."""

from abc import abstractmethod
from dataclasses import dataclass
from math import log
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NegativeFloat, NonNegativeFloat

from .arrays import Array
from .plugins import Plugin

if TYPE_CHECKING:
    from torch import Tensor


class Loss(Plugin):
    """A loss that depends only on p, the probability that the model gives to the label."""

    kind = "loss"

    @abstractmethod
    def of(self, surprise: "Tensor") -> tuple["Tensor", "Tensor | None"]:
        """The loss at surprise = −log p, and its slope there; None for a slope of 1."""


@dataclass(frozen=True)
class LabelNoise:
    """How a source's labels come about. The model is then trained to predict those labels:

    p(y | x) = Σₖ softmax(outputs + log prior_ratio)ₖ · confusion[k, y]
    """

    confusion: Array | None = None
    """(classes, labels): the chance of each label given the class, all above 0. None: no errors."""
    prior_ratio: Array | None = None
    """(classes,): each class's share at the source, over its share in the model's outputs."""

    def in_logs(self, like: "Tensor") -> tuple["Tensor | None", "Tensor | None"]:
        """The confusion, and the prior ratio as a column."""
        confusion, ratio = self.confusion, self.prior_ratio
        return (
            None if confusion is None else like.new_tensor(confusion).log(),
            None if ratio is None else like.new_tensor(ratio[:, None]).log(),
        )


class CrossEntropy(Loss):
    """−log p."""

    name = "cross-entropy"

    def of(self, surprise: "Tensor") -> tuple["Tensor", None]:
        return surprise, None


class Gce(Loss):
    """Generalised cross-entropy, (1 − p^q)/q (Zhang and Sabuncu, 2018)."""

    name = "gce"
    needs_classes = True

    q: Annotated[float, Field(gt=0, le=1)] = 0.7

    def of(self, surprise: "Tensor") -> tuple["Tensor", "Tensor"]:
        powered = (-self.q * surprise).exp()
        return (1 - powered) / self.q, powered


class Sce(Loss):
    """Symmetric cross-entropy, −α·log p − β·A·(1 − p) (Wang et al., 2019)."""

    name = "sce"
    needs_classes = True

    alpha: NonNegativeFloat = 0.1
    beta: NonNegativeFloat = 1.0
    log_zero: NegativeFloat = log(1e-4)
    """A, which stands in for log 0: as in the authors' code, where their paper has −4."""

    def of(self, surprise: "Tensor") -> tuple["Tensor", "Tensor"]:
        p, reverse = (-surprise).exp(), -self.beta * self.log_zero
        return self.alpha * surprise + reverse * (1 - p), self.alpha + reverse * p
