"""The form that every estimate of the sources' error rates takes."""

from dataclasses import dataclass, field

import numpy as np

from lapfed.diagnosis.label_noise import Diagnosis
from lapfed.utils.arrays import Array


@dataclass
class Estimates:
    """Arrays are over the sources, unless they say otherwise."""

    rate: Array
    low: Array
    high: Array
    flagged: Array
    """Whether the labels are beyond doubt at odds with the inputs, or with other labels."""
    wrongness: Array
    """For each row: on average 0 if its label is right, and 1 if it is wrong."""
    remarks: dict[int, str] = field(default_factory=dict)
    """What is wrong with a source, or in doubt."""
    joints: dict[int, Array] = field(default_factory=dict)
    """Of a flagged source, (labels, classes): the share of its rows with each pair."""
    disputed: list[int] = field(default_factory=list)
    """Sources that look wrong in a way that could also be right."""

    def clear(self, source: int, rate: float) -> None:
        """Something other than wrong labels could explain what was seen at this source."""
        self.flagged[source], self.low[source] = False, 0
        self.rate[source] = np.clip(rate, 0, self.rate[source])
        self.remarks.pop(source, None)

    def adopt(self, source: int, rows: Array, other: "Estimates", at: int, its_rows: Array) -> None:
        """Take a source's figures from another estimate, where it has the position `at`."""
        for name in ("rate", "low", "high", "flagged"):
            getattr(self, name)[source] = getattr(other, name)[at]
        self.wrongness[rows] = other.wrongness[its_rows]
        self.remarks.pop(source, None)
        for name in ("remarks", "joints"):
            if at in getattr(other, name):
                getattr(self, name)[source] = getattr(other, name)[at]


@dataclass(kw_only=True)
class ModelEstimates(Estimates):
    """Rates in excess of the best sources', by a model's out-of-fold outputs."""

    diagnosis: Diagnosis
    expected: Array
    """For each row of a regression: the likeliest value, were the given one wrong."""
    chance_wrong: Array
    """For each row of a regression."""

    @property
    def reference(self) -> Array:
        """The sources that the others are measured against."""
        return np.asarray(self.diagnosis.reference.members)
