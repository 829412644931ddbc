"""Aggregate one federated round of one run: check the sources' models, and merge them."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from lapfed.experiment.expand import Run
from lapfed.interfaces.strategy import Federated, Round, RoundQuery, averaging_shares
from lapfed.training.architecture import Masks
from lapfed.utils.arrays import Array, read_only
from lapfed.utils.rng import stream
from lapfed.utils.trees import Tree

from .attacks import attacked_updates
from .run_state import RunState
from .sampling import Participants


def needs_all_models(run: Run) -> bool:
    """Whether a round's models are all kept. A plain average adds them up as they arrive."""
    is_attacked = any(corruption.overrides("update") for corruption in run.conditions.corruptions)
    return is_attacked or run.strategy.overrides("aggregate") or run.strategy.overrides("collect")


class RoundAggregator:
    def __init__(
        self,
        state: RunState,
        epoch: int,
        participants: Participants,
        model: Array,
        masks: Masks,
        timeout: float,
        query: RoundQuery,
    ) -> None:
        self._state, self._epoch, self._timeout = state, epoch, timeout
        self._model, self._masks = model, masks
        self._strategy = strategy = cast(Federated[Any], state.strategy)
        self.present, self._attacks = participants
        client_side = "brief", "prepare", "objective", "train"
        self._has_client_side = any(map(strategy.overrides, client_side))
        self._keeps_all = needs_all_models(state.run)
        self._models: dict[int, Array] = {}
        self._replies: dict[int, Tree] = {}
        self._site_states: dict[int, Tree] = {}
        self._trusted_model: Array | None = None
        self._sum = np.zeros_like(model)

        rng = stream(state.run.seed, "round", epoch=epoch)
        start, trainable = (read_only(part[masks.floats]) for part in (model, masks.trainable))
        sampled = read_only(np.flatnonzero(self.present))
        self._round = Round(epoch, sampled, start, trainable, rng, ask=query)
        self._selected = self._select()
        self._shares, self.trusted_share = self._current_shares()
        # A source with no weight is skipped, unless its training could change something else.
        matters = self._keeps_all or self._has_client_side or state.run.training.keep_optimizer
        self.trains = self._selected if matters and not strategy.oracle else self._shares > 0
        self._round = replace(self._round, sources=read_only(np.flatnonzero(self.trains)))
        self._payloads = strategy.brief(state.state, self._round) if self.trains.any() else {}

    def payload_for(self, source: int) -> Tree:
        """What the strategy's client side needs at a source; empty if it has none there."""
        if not (self._has_client_side and self.trains[source]):
            return {}
        remembered = self._state.site_states.get(source, {})
        return {"payload": self._payloads.get(source, {}), "state": remembered}

    def receive(self, source: int, model: Array, reply: Tree) -> bool:
        """Take a source's model, and return whether it can be used."""
        if not self._is_usable(len(self._model), source, model):
            return False
        if "state" in reply:
            self._site_states[source], self._replies[source] = reply["state"], reply["reply"]
        if self._keeps_all:
            self._models[source] = model.copy()
        elif self._shares[source]:
            self._sum += self._shares[source] * model
        return True

    def receive_trusted(self, model: Array) -> None:
        """Take the model that the server trained on its trusted rows."""
        if np.isfinite(model).all():
            self._trusted_model = model
        else:
            self._state.error = f"diverged in epoch {self._epoch}, on the trusted rows"

    def aggregate(self) -> Array:
        """The new global model."""
        if self._attacks:
            self._attack()
        # A source that lapses keeps its old state, as the server never hears its reply.
        self._state.site_states |= {
            s: new for s, new in self._site_states.items() if self.present[s]
        }
        for source in self._models:
            if self._replies.get(source):
                self._strategy.collect(self._state.state, source, self._replies[source])
        sources = np.flatnonzero(self.trains & self.present)
        if self.trains.any() and not len(sources):
            self._fail_if_every_source_lapsed()
            return self._model
        has_own_rule = self._strategy.overrides("aggregate")
        merged = self._by_own_rule(sources) if has_own_rule else self._average(sources)
        # An average of equal values can differ from them by rounding.
        return np.where(self._masks.frozen, self._model, merged)

    def _select(self) -> Array:
        sampled = self._round.sources
        chosen = self._strategy.select(self._state.state, self._round) if len(sampled) else sampled
        if not np.isin(chosen, sampled).all():
            raise ValueError(f"{self._strategy.name}: `select` must return some of round.sources")
        if len(left_out := np.setdiff1d(sampled, chosen)):
            self._state.history.left_out.append((self._epoch, left_out))
        return np.isin(np.arange(len(self.present)), chosen)

    def _current_shares(self) -> tuple[Array, float]:
        if self._state.error:
            return np.zeros(len(self.present), np.float32), 0.0
        if ((weights := self._state.weights) < 0).any():
            raise ValueError(f"{self._strategy.name} gave a source a negative weight")
        trusted_weight = self._strategy.trusted_weight(self._state.state)
        return averaging_shares(weights, self._selected & self.present, trusted_weight)

    def _is_usable(self, length: int, source: int, vector: Array | None) -> bool:
        """A source that sends what cannot be used is left out of this round."""
        if vector is None or np.shape(vector) != (length,):
            fault = "no update" if vector is None else f"an update of shape {np.shape(vector)}"
        elif not np.isfinite(vector).all():
            fault = "an update with NaN or infinity"
        else:
            return True
        self._state.note_lapse(self._epoch, source, fault)
        self.present[source] = False
        self._models.pop(source, None)
        return False

    def _fail_if_every_source_lapsed(self) -> None:
        """If no source with weight has been spared over the rounds, the model has diverged."""
        state = self._state
        lapsed = {source for _, source, _ in state.history.lapses}
        if lapsed.issuperset(np.flatnonzero(state.weights * state.usable[self._epoch]).tolist()):
            state.error = f"diverged in epoch {self._epoch}: no source sent a usable update"

    def _attack(self) -> None:
        trainable = self._masks.trainable
        start = self._model[trainable]
        updates = {source: model[trainable] - start for source, model in self._models.items()}
        checks = partial(self._is_usable, len(start)), self._timeout
        sent = attacked_updates(self._state.run, self._epoch, self._attacks, updates, *checks)
        for source, update in sent.items():
            self._models[source][trainable] = start + update

    def _average(self, sources: Array) -> Array:
        shares, trusted_share, total = self._shares, self.trusted_share, self._sum
        if self._keeps_all:  # `collect` may have changed the weights
            shares, trusted_share = self._current_shares()
            for source in sources.tolist():
                total += shares[source] * self._models.pop(source)
        received = shares[sources].sum()
        if self._trusted_model is not None:
            total, received = total + trusted_share * self._trusted_model, received + trusted_share
        if not received:
            return self._model
        return total if np.isclose(received, 1) else np.asarray(total / received)

    def _by_own_rule(self, sources: Array) -> Array:
        """The strategy sees no counters, and its statistics are kept within the sources' range."""
        if not len(sources):
            return self._model
        masks, trusted = self._masks, self._trusted_model
        models = np.array([self._models.pop(source) for source in sources.tolist()])
        round = replace(
            self._round,
            sources=sources,
            model=self._round.model.copy(),
            trusted_model=None if trusted is None else trusted[masks.floats],
        )
        buffers, merged = ~(masks.trainable | masks.frozen), self._model.copy()
        low, high = models[:, buffers].min(axis=0), models[:, buffers].max(axis=0)
        merged[buffers] = high
        floats = models if masks.floats.all() else models[:, masks.floats]
        result = self._strategy.aggregate(self._state.state, round, floats)
        if np.shape(result) != floats.shape[1:]:
            raise ValueError(
                f"{self._strategy.name}: `aggregate` must return one vector, like a row of `models`"
            )
        merged[masks.floats] = result
        merged[buffers] = merged[buffers].clip(low, high)
        return merged
