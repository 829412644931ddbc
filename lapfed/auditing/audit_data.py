"""The rows under audit, and the form that a judgement of their labels takes."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np

from lapfed.diagnosis.corrections import rows_by_source
from lapfed.diagnosis.label_noise import Diagnosis
from lapfed.diagnosis.statistics import sketch
from lapfed.interfaces.dataset import Inputs
from lapfed.utils.arrays import Array

Z95 = 1.96
FALSE_ALARMS = 0.025
"""The chance that an audit of clean sources blames any of them."""
LEAST_FAULT = 0.05
"""A lower excess error rate is not called bad, however certain it is."""
UNCLEAR = 0.2
"""A source is not simply cleared if its error rate could be this high."""


@dataclass(frozen=True)
class AuditData:
    y: Array
    """Positions in `classes`, or measured values."""
    classes: list[str]
    """Empty for regression."""
    sources: Array
    trusted: Array
    """For each source."""
    traits: Array
    """A sketch of each row's inputs."""
    items: Array | None
    names: list[str]
    """Of all the sources that the audit tests."""

    @cached_property
    def rows_of(self) -> list[Array]:
        return list(rows_by_source(self.sources).values())

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.sources)

    @cached_property
    def groups(self) -> Array:
        """Each row's label, or the fifth of the values that it falls in."""
        if self.classes:
            return self.y
        return np.searchsorted(np.quantile(self.y, [0.2, 0.4, 0.6, 0.8]), self.y)

    @cached_property
    def label_counts(self) -> Array:
        """(sources, classes)"""
        size = len(self.classes)
        return np.array([np.bincount(self.groups[r], minlength=size)[:size] for r in self.rows_of])

    @property
    def own_labels(self) -> list[Array]:
        """For each source, the labels that no other uses."""
        used = self.label_counts > 0
        return [np.flatnonzero(own) for own in used & (used.sum(axis=0) == 1)]

    @property
    def sigmas(self) -> float:
        """How many standard errors it takes to blame a source (Bonferroni)."""
        return -NormalDist().inv_cdf(FALSE_ALARMS / len(self.names))

    def means(self, values: Array) -> Array:
        """Of each source's rows."""
        return np.asarray(np.bincount(self.sources, values) / self.sizes)

    def against_reference(self, reference: Array, own: Array, traits: Array) -> Self:
        """Only these rows: the first as a trusted source 0, and the others as source 1."""
        return replace(
            self,
            y=self.y[np.concatenate([reference, own])],
            sources=np.repeat([0, 1], [len(reference), len(own)]),
            trusted=np.array([True, False]),
            traits=traits,
            items=None,
        )


@dataclass
class LabelEstimate:
    """Of each source's labels."""

    diagnosis: Diagnosis
    rate: Array
    low: Array
    high: Array
    misfit: Array
    """Whether they are beyond doubt at odds with the inputs, or with other sources' labels."""
    remarks: dict[int, str]
    """What is wrong with each misfit."""
    suggested: Array
    """For each row: the likeliest label. Only a misfit's, or a repeated item's, can differ."""
    chance_wrong: Array
    """For each row's given label."""
    by_agreement: Array
    """Whether the rate comes from repeated items, and so is no mere excess."""

    @property
    def reference(self) -> Array:
        """The sources that the others are measured against."""
        return np.asarray(self.diagnosis.reference.members)

    def clear(self, source: int, rate: float) -> None:
        """Something other than wrong labels could explain this source's misfit."""
        self.misfit[source], self.low[source] = False, 0
        self.rate[source] = np.clip(rate, 0, self.rate[source])


def input_sketch(x: Array) -> Array:
    parts = np.array_split(np.arange(len(x)), -(-len(x) // 5000))
    return np.concatenate([sketch(Inputs(x, part).floats()) for part in parts], dtype=np.float32)


def evenly(rows: Array, most: int) -> Array:
    return rows[:: -(-len(rows) // most) or 1]
