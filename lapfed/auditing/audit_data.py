"""The rows under audit, and the limits by which sources are judged."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd

from lapfed.diagnosis.corrections import rows_by_source
from lapfed.diagnosis.statistics import sketch
from lapfed.interfaces.dataset import Inputs
from lapfed.utils.arrays import Array

FALSE_ALARMS = 0.025
"""The chance that an audit of clean sources blames any of them."""
LEAST_FAULT = 0.05
"""A lower excess error rate is not called bad, however certain it is."""
FEWEST_JUDGED = 10
"""A source with fewer rows gets no verdict."""
UNCLEAR = 0.2
"""A source is not cleared if its error rate could be this high."""


@dataclass(frozen=True)
class AuditData:
    """Arrays are over the rows, unless they say otherwise."""

    y: Array
    """Positions in `classes`, or measured values."""
    classes: list[str]
    """Empty for regression."""
    sources: Array
    names: list[str]
    """Of all the sources that the audit tests."""
    trusted: Array
    """For each source."""
    items: Array
    """Counted from 0. A row that names no item is an item of its own."""
    gold: Array
    """For each item: its true label, or NaN."""
    groups: Array
    """Rows with one number are not independent, and share a fold."""
    sketches: Array
    """A short summary of each row's inputs, or no columns if sources are not compared by them."""
    units: tuple[float, float] = 0.0, 1.0
    """The centre and the scale of measured values, as a model learns them."""
    times: "pd.Index[pd.Timestamp] | pd.Index[float] | None" = None

    @cached_property
    def rows_of(self) -> list[Array]:
        return list(rows_by_source(self.sources).values())

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.sources)

    @cached_property
    def firsts(self) -> Array:
        """Each item's first row."""
        return np.unique(self.items, return_index=True)[1]

    @cached_property
    def is_shared(self) -> Array:
        """Whether another source labelled the row's item."""
        differs = self.sources != self.sources[self.firsts][self.items]
        return np.asarray(np.bincount(self.items, differs)[self.items] > 0)

    @cached_property
    def is_gold(self) -> Array:
        return np.asarray(~np.isnan(self.gold)[self.items])

    @cached_property
    def with_gold(self) -> Array:
        """`y`, corrected where the truth is known."""
        return np.where(self.is_gold, self.gold[self.items], self.y).astype(self.y.dtype)

    @cached_property
    def repeats(self) -> Array:
        """For each source: how many of its rows tell as much as one independent row would.

        This is Kish's design effect, of the inputs or the labels within its groups.
        """
        effects = np.ones(len(self.sizes))
        for source, rows in enumerate(self.rows_of):
            groups = np.unique(self.groups[rows], return_inverse=True)[1]
            if groups.max() + 1 < len(rows):
                values = np.column_stack([self.sketches[rows], self.strata[rows]])
                values = values[:, np.ptp(values, axis=0) > 0]
                values = (values - values.mean(axis=0)) / values.std(axis=0)
                totals = [np.square(np.bincount(groups, column)).sum() for column in values.T]
                effects[source] = max(np.mean(totals or 0) / len(rows), 1)
        return effects

    @cached_property
    def strata(self) -> Array:
        """Each row's label, or the fifth of the values that it falls in."""
        if self.classes:
            return self.y
        return np.searchsorted(np.quantile(self.y, [0.2, 0.4, 0.6, 0.8]), self.y)

    @cached_property
    def label_counts(self) -> Array:
        """(sources, classes)"""
        size = len(self.classes)
        return np.array([np.bincount(self.strata[r], minlength=size)[:size] for r in self.rows_of])

    def scaled(self) -> Self:
        """With the middle source's units, so that one in other units does not set them."""
        if self.classes:
            return self
        centre = float(np.median(self.y))
        gaps = np.abs(self.y - centre)
        scale = lower_median(np.sqrt(self.means(gaps**2))) or self.y.std()
        scale = min(scale, 5 * np.median(gaps) or scale)  # in case most send a few wild values
        return replace(self, units=(centre, scale))

    def as_targets(self, y: Array) -> Array:
        """Labels as a model learns them."""
        centre, scale = self.units
        return y if self.classes else ((y - centre) / scale).astype(np.float32)

    def as_values(self, outputs: Array) -> Array:
        """A regression model's outputs, in the labels' units."""
        centre, scale = self.units
        return np.asarray(outputs[:, 0].astype(float) * scale + centre)

    @property
    def sigmas(self) -> float:
        """How many standard errors it takes to blame a source (Bonferroni)."""
        return -NormalDist().inv_cdf(FALSE_ALARMS / len(self.names))

    def means(self, values: Array) -> Array:
        """Of each source's rows."""
        return np.asarray(np.bincount(self.sources, values) / self.sizes)

    def named(self, sources: Array | list[int]) -> list[str]:
        return [self.names[source] for source in np.arange(len(self.sizes))[sources]]

    def against_reference(self, reference: Array, own: Array, sketches: Array) -> Self:
        """Only these rows: the first as a trusted source 0, and the others as source 1."""
        rows = np.concatenate([reference, own])
        return replace(
            self,
            y=self.y[rows],
            sources=np.repeat([0, 1], [len(reference), len(own)]),
            trusted=np.array([True, False]),
            items=np.arange(len(rows)),
            gold=np.full(len(rows), np.nan),
            groups=self.groups[rows],
            sketches=sketches,
            times=None,
        )


def input_sketch(x: Array) -> Array:
    parts = np.array_split(np.arange(len(x)), -(-len(x) // 5000))
    return np.concatenate([sketch(Inputs(x, part).floats()) for part in parts], dtype=np.float32)


def evenly(rows: Array, most: int) -> Array:
    return rows[:: -(-len(rows) // most) or 1]


def lower_median(values: Array) -> float:
    """It holds even if half of the values are far too large."""
    return float(np.quantile(values, 0.5, method="lower"))
