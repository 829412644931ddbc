"""Weight sources by their discrepancy from trusted rows (Konstantinov and Lampert, 2019).

The paper treats two classes and linear models. Here the discrepancy is measured on a few
principal components of the trusted rows, for any number of classes, and the weights then train
any model. A source sends only sums and error rates, never a row.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeFloat

from lapfed import (
    Array,
    Count,
    Federated,
    Federation,
    Pooled,
    Rows,
    State,
    Strategy,
    Tree,
    weight_per_row,
)

from . import maths
from .penalty import FOLDS, choose_penalty


@dataclass
class DiscrepancyState(State):
    trusted: float
    """The trusted rows' own weight; with `weights`, it sums to 1."""
    discrepancies: Array
    terms: dict[str, float]


class _DiscrepancyWeighting(Strategy[DiscrepancyState]):
    trusted_rows_needed = FOLDS
    needs_classes = True

    components: Count = 20
    """Keep these few beside the trusted rows, or even a clean source looks different."""
    penalty: NonNegativeFloat | None = None
    """λ as in the authors' code, which is twice the paper's; by default cross-validated."""

    def init(self, federation: Federation) -> DiscrepancyState:
        payload = self.summarise(federation.trusted, federation.classes)
        return self.solve(federation.trusted, payload, federation.query(payload), federation.sizes)

    def summarise(self, trusted: Rows, classes: int) -> Tree:
        """What every source is sent."""
        centre, axes = maths.principal_axes(trusted.x, self.components)
        ours = maths.moments(maths.principal_features(trusted.x, centre, axes), trusted.y, classes)
        return {"centre": centre, "axes": axes, **ours._asdict()}

    def solve(
        self, trusted: Rows, payload: Tree, replies: Collection[Tree], sizes: Array
    ) -> DiscrepancyState:
        features = maths.principal_features(trusted.x, payload["centre"], payload["axes"])
        ours, y = maths.Moments(payload["gram"], payload["cross"]), trusted.y
        gram, cross, their_errors = (
            np.array([reply[part] for reply in replies]) for part in ("gram", "cross", "errors")
        )
        theirs = maths.Moments(gram, cross)
        our_errors = [maths.error_rates(one, features, y) for one in maths.separator(ours, theirs)]
        found = maths.discrepancy(np.array(our_errors), their_errors)

        penalty = self.penalty
        if penalty is None:
            penalty = choose_penalty(found, sizes, theirs, features, y)
        discrepancies, sizes = np.append(found, 0.0), np.append(sizes, len(y))
        weights = maths.discrepancy_weights(discrepancies, sizes, penalty)
        terms = {"penalty": penalty, "trusted_weight": float(weights[-1])}
        terms |= maths.bound_terms(weights, discrepancies, sizes)
        return DiscrepancyState(weights[:-1], float(weights[-1]), found, terms)

    def answer(self, rows: Rows, payload: Tree) -> Tree:
        features = maths.principal_features(rows.x, payload["centre"], payload["axes"])
        own = maths.moments(features, rows.y, classes=payload["cross"].shape[-1])
        separator = maths.separator(maths.Moments(payload["gram"], payload["cross"]), own)
        return own._asdict() | {"errors": maths.error_rates(separator, features, rows.y)}

    def trusted_weight(self, state: DiscrepancyState) -> float:
        return state.trusted

    def trust(self, state: DiscrepancyState, sizes: Array) -> Array:
        return weight_per_row(state.weights, sizes)

    def source_columns(self, state: DiscrepancyState) -> dict[str, Array]:
        return {"discrepancy": state.discrepancies}

    def run_columns(self, state: DiscrepancyState) -> dict[str, float]:
        return state.terms


class Discrepancy(_DiscrepancyWeighting, Pooled[DiscrepancyState]):
    """Weight sources by how like the trusted rows they are (Konstantinov and Lampert)."""

    name = "discrepancy"

    def multipliers(
        self, state: DiscrepancyState, batches: Array, trusted_batches: int
    ) -> tuple[Array, float]:
        """Make an epoch's batches add up to Σ αᵢ·(mean loss of source i), at the usual scale."""
        steps = batches[state.weights > 0].sum() + trusted_batches * (state.trusted > 0)
        return state.weights / batches * steps, state.trusted / trusted_batches * steps


class FedDiscrepancy(_DiscrepancyWeighting, Federated[DiscrepancyState]):
    """Discrepancy weighting in which no source's rows reach the server."""

    name = "fed-discrepancy"
