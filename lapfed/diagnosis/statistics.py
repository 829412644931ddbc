"""What a source tells `repair` about itself: sums over its rows, and no row."""

from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Self

import numpy as np

from lapfed.utils.arrays import Array

SIGMAS = 3.0
"""How many standard errors make a difference real."""
TINY = 1e-12
PROJECTIONS = 16
LEAST_CHANCE = 1e-3
"""Caps the loss, so that no few rows decide a mean."""
FEWEST_IN_A_SUM = 5
"""A sum of fewer rows' inputs would come close to giving them away."""


@dataclass(frozen=True)
class SourceStatistics:
    """Sums of a model's probabilities p and of the inputs' sketches, over one source's rows.

    `stack` gives every array one more axis in front, for the sources.
    """

    counts: Array
    """(labels,)"""
    sums: Array
    """(labels, classes): of p."""
    squares: Array
    """(labels, classes): of p²."""
    products: Array
    """(classes, classes): of p·pᵀ, over all the rows."""
    losses: Array
    """(labels, 3): of 1, the cross-entropy and its square."""
    sketch_counts: Array
    """(labels + 1,): the rows in each sum of sketches. The last is over all the rows."""
    sketch_sums: Array
    """(labels + 1, values in a sketch)"""
    sketch_squares: Array
    """(values in a sketch,)"""
    separation: Array
    """(labels, labels): see `label_separation`."""

    @classmethod
    def of(
        cls, outputs: Array, labels: Array, sketches: Array, separation: Array | None = None
    ) -> Self:
        """From logits (rows, classes), labels, and what `sketch` makes of the inputs.

        Without the whole inputs' `separation`, that of the projections stands in for it.
        """
        if separation is None:
            separation = label_separation(sketches[:, :PROJECTIONS], labels, outputs.shape[1])
        by_class = np.ascontiguousarray(outputs.T)  # NumPy is slow along a short last axis
        p = np.exp(by_class - by_class.max(axis=0), dtype=np.float64)
        p /= p.sum(axis=0)
        member = np.zeros((len(p) + 1, len(labels)))
        member[labels, np.arange(len(labels))] = member[-1] = 1
        losses = -np.log(p[labels, np.arange(len(labels))] + LEAST_CHANCE)
        counts = member.sum(axis=1)
        told = counts >= FEWEST_IN_A_SUM
        if 0 < counts[:-1] @ ~told[:-1] < FEWEST_IN_A_SUM:  # the total less the rest would tell
            told[np.where(told, counts, np.inf)[:-1].argmin()] = False
        return cls(
            counts[:-1],
            member[:-1] @ p.T,
            member[:-1] @ np.square(p.T),
            p @ p.T,
            member[:-1] @ np.column_stack([member[-1], losses, losses**2]),
            counts * told,
            member @ sketches * told[:, None],
            np.einsum("it,it->t", sketches, sketches, dtype=np.float64) * told[-1],
            separation,
        )

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        return cls(*(np.array([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def discounted(self, repeats: float) -> Self:
        """As if it took this many rows to tell what one independent row would."""
        sums = {name: value / repeats for name, value in vars(self).items()}
        return replace(self, **sums | {"separation": self.separation})

    def is_finite(self) -> bool:
        return all(np.isfinite(value).all() for value in vars(self).values())

    def subset(self, sources: Array) -> Self:
        """Some of the sources of a stack."""
        return type(self)(*(value[sources] for value in vars(self).values()))

    def pooled(self, weights: Array) -> Self:
        """The weighted sum over the sources of a stack."""
        return type(self)(*(np.tensordot(weights, value, 1) for value in vars(self).values()))


def sketch(inputs: Array) -> Array:
    """A short summary of any inputs: a few fixed random projections, and their squares."""
    flat = inputs.reshape(len(inputs), -1)
    projected = (flat @ _projections(flat.shape[1])).astype(np.float64)
    return np.hstack([projected, np.square(projected)])


def label_separation(inputs: Array, labels: Array, classes: int) -> Array:
    """For two labels: the squared distance between their mean inputs, over their variance.

    Noise lowers it. Reordering, rotating, shifting or rescaling the inputs does not.
    """
    flat = inputs.reshape(len(inputs), -1)
    flat = flat - flat.mean(axis=0)
    member = (labels == np.arange(classes)[:, None]).astype(flat.dtype)
    counts = member.sum(axis=1, dtype=np.float64)
    told, counts = counts >= FEWEST_IN_A_SUM, np.maximum(counts, 2)
    means = member @ flat / counts[:, None]
    lengths = np.square(means).sum(axis=1)
    squares = np.bincount(labels, np.einsum("it,it->i", flat, flat, dtype=np.float64), classes)
    variances = np.maximum(squares - counts * lengths, 0) / (counts - 1)
    lengths -= variances / counts  # what chance adds
    distances = np.add.outer(lengths, lengths) - 2 * means @ means.T
    ratios = distances / (np.add.outer(variances, variances) + TINY)
    return np.asarray(ratios * np.outer(told, told) * (1 - np.eye(classes)))


@lru_cache(4)
def _projections(values: int) -> Array:
    rng = np.random.default_rng(values)  # the same at every source
    return rng.standard_normal((values, PROJECTIONS), np.float32) / np.float32(values**0.5)
