"""FedNoRo (Wu, Yu, Jiang, Cheng and Yan, 2023).

Every source adds its log class prior to the logits. After a FedAvg warm-up, a mixture of two
Gaussians over the sources' per-class losses marks some as noisy. Those then also learn from the
global model's predictions, and count for less the further they end from any clean source.
"""

from collections import Counter
from dataclasses import dataclass
from math import exp
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveFloat

from lapfed import (
    Array,
    Count,
    Federated,
    Federation,
    Index,
    InputError,
    Minibatch,
    Round,
    Share,
    Site,
    State,
    Tree,
)

if TYPE_CHECKING:
    from torch import Tensor

VOTES = 9


@dataclass
class FedNoRoState(State):
    sizes: Array
    class_losses: Array
    """(sources, classes); NaN for a class that a source lacks."""
    screened: Array
    noisy: Array
    warm_up: int
    ramp: int
    is_stale: bool = False


class FedNoRo(Federated[FedNoRoState]):
    """Find noisy sources by per-class losses, then distil into and down-weight them (Wu et al.)."""

    name = "fednoro"
    needs_classes = True

    warm_up: Index | None = None
    """Rounds before the sources are screened: the authors' 10, or a third of a shorter run."""
    ramp: Count | None = None
    """Rounds in which distillation then grows to its full weight: 39, or a shorter run's length."""
    distillation: Share = 0.8
    temperature: PositiveFloat = 0.8

    def init(self, federation: Federation) -> FedNoRoState:
        sizes, nobody = federation.sizes, np.zeros(len(federation.sizes), bool)
        unknown = np.full((len(sizes), federation.classes), np.nan)
        rounds = federation.epochs
        warm_up = min(10, rounds // 3) if self.warm_up is None else self.warm_up
        if warm_up >= rounds:
            raise InputError(f"fednoro's warm_up of {warm_up} would outlast the {rounds} rounds")
        schedule = warm_up, self.ramp or min(39, rounds)
        return FedNoRoState(sizes / sizes.sum(), sizes, unknown, nobody, nobody.copy(), *schedule)

    def brief(self, state: FedNoRoState, round: Round) -> dict[int, Tree]:
        progress = min(max(round.epoch - state.warm_up, 0) / state.ramp, 1)
        weight = self.distillation * exp(-5 * (1 - progress) ** 2)
        return {
            source: {
                "screen": round.epoch >= state.warm_up and not state.screened[source],
                "distil": weight * state.noisy[source],
            }
            for source in round.sources.tolist()
        }

    def prepare(self, site: Site) -> None:
        counts = np.bincount(site.rows.y, minlength=site.classes)
        with np.errstate(divide="ignore", invalid="ignore"):
            site.payload["log_prior"] = np.log(counts / counts.sum())
            if site.payload["screen"]:
                totals = np.bincount(site.rows.y, site.losses().cpu().numpy(), site.classes)
                site.reply["class_losses"] = totals / counts
        if site.payload["distil"]:
            site.payload["teacher"] = (site.predict() / self.temperature).softmax(1)

    def objective(self, site: Site, batch: Minibatch) -> "Tensor":
        prior = batch.outputs.new_tensor(site.payload["log_prior"])
        log_p = (batch.outputs + prior).log_softmax(1).masked_fill(prior.isinf(), 0)
        hard = -log_p.gather(1, batch.labels[:, None])[:, 0]
        if not (weight := site.payload["distil"]):
            return hard
        soft = site.payload["teacher"][batch.rows]
        return hard.lerp((soft.xlogy(soft) - soft * log_p).sum(1), weight)

    def collect(self, state: FedNoRoState, source: int, reply: Tree) -> None:
        state.class_losses[source], state.screened[source] = reply["class_losses"], True
        state.is_stale = True

    def aggregate(self, state: FedNoRoState, round: Round, models: Array) -> Array:
        if state.is_stale:
            state.noisy[state.screened] = find_noisy(state.class_losses[state.screened])
            state.is_stale = False
        noisy = state.noisy[round.sources]
        shares = state.sizes[round.sources] * closeness(round.updates(models), noisy)
        state.weights[round.sources] = shares / shares.sum() * state.weights[round.sources].sum()
        return np.asarray(np.average(models, axis=0, weights=shares))

    def trust(self, state: FedNoRoState, sizes: Array) -> Array:
        return 1.0 - state.noisy


def find_noisy(class_losses: Array) -> Array:
    """The mixture component with the higher losses, by a vote among several fits."""
    from sklearn.mixture import GaussianMixture

    known = class_losses[:, ~np.isnan(class_losses).all(axis=0)]
    excess = np.nan_to_num(known - np.nanmin(known, axis=0))  # a missing class counts as the best
    scaled = excess / np.where(excess.any(axis=0), excess.max(axis=0), 1)
    if not scaled.any():
        return np.zeros(len(scaled), bool)
    fits = (GaussianMixture(2, random_state=vote).fit(scaled) for vote in range(VOTES))
    votes = Counter(tuple(fit.predict(scaled) == fit.means_.sum(axis=1).argmax()) for fit in fits)
    return np.array(votes.most_common(1)[0][0])


def closeness(models: Array, noisy: Array) -> Array:
    """exp(−D), where D is the distance to the nearest clean model, over the largest such."""
    distances, clean = np.zeros(len(models)), models[~noisy]
    for row in np.flatnonzero(noisy) if len(clean) else ():
        distances[row] = np.linalg.norm(clean - models[row], axis=1).min()
    return np.asarray(np.exp(-distances / (distances.max() or 1)))
