"""The plug-in for a classification loss, and the built-in ones. Regression uses squared error."""

from math import log
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NegativeFloat, NonNegativeFloat

from lapfed.interfaces.loss import Loss

if TYPE_CHECKING:
    from torch import Tensor


class CrossEntropy(Loss):
    """−log p."""

    name = "cross-entropy"

    def of(self, nll: "Tensor") -> tuple["Tensor", None]:
        return nll, None


class Gce(Loss):
    """Generalised cross-entropy, (1 − p^q)/q (Zhang and Sabuncu, 2018)."""

    name = "gce"
    needs_classes = True

    q: Annotated[float, Field(gt=0, le=1)] = 0.7

    def of(self, nll: "Tensor") -> tuple["Tensor", "Tensor"]:
        powered = (-self.q * nll).exp()
        return (1 - powered) / self.q, powered


class Sce(Loss):
    """Symmetric cross-entropy, −α·log p − β·A·(1 − p) (Wang et al., 2019)."""

    name = "sce"
    needs_classes = True

    alpha: NonNegativeFloat = 0.1
    beta: NonNegativeFloat = 1.0
    log_zero: NegativeFloat = log(1e-4)
    """A, which stands in for log 0: as in the authors' code, where their paper has −4."""

    def of(self, nll: "Tensor") -> tuple["Tensor", "Tensor"]:
        p, reverse = (-nll).exp(), -self.beta * self.log_zero
        return self.alpha * nll + reverse * (1 - p), self.alpha + reverse * p


class LabelSmoothing(CrossEntropy):
    """Cross-entropy against (1 − ε)·label + ε·uniform (Szegedy et al., 2016)."""

    name = "label-smoothing"
    needs_classes = replaceable = True

    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """ε"""
