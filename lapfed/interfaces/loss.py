"""The plug-in for a classification loss, and a description of label noise."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lapfed.plugins.base import Plugin
from lapfed.utils.arrays import Array

if TYPE_CHECKING:
    from torch import Tensor


class Loss(Plugin):
    """A loss that depends only on p, the probability that the model gives to the label."""

    kind = "loss"

    @abstractmethod
    def of(self, nll: "Tensor") -> tuple["Tensor", "Tensor | None"]:
        """The loss at nll = −log p, and its slope there; None for a slope of 1."""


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
