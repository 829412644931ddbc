"""One run's side of one federated round: who takes part, and what becomes of their models."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from lapfed.interfaces.corruption import Attack
from lapfed.interfaces.strategy import Federated, Round, averaging_shares
from lapfed.training.architecture import Masks
from lapfed.utils.arrays import Array, read_only
from lapfed.utils.rng import stream
from lapfed.utils.trees import Tree

from .run_state import RunState
from .sampling import Participants
from .timeout import source_call


class RoundAggregator:
    def __init__(
        self,
        run_state: RunState,
        epoch: int,
        participants: Participants,
        model: Array,
        masks: Masks,
        timeout: float,
    ) -> None:
        self._timeout = timeout
        self._run_state, self._epoch, self._model, self._masks = run_state, epoch, model, masks
        self._strategy = strategy = cast(Federated[Any], run_state.strategy)
        self.present, self._attacks = participants
        self._has_client_side = any(map(strategy.overrides, ("brief", "prepare", "objective")))
        # A plain average needs one reply at a time; all else needs the whole round's.
        self._holds_all = bool(
            self._attacks or strategy.overrides("aggregate") or strategy.overrides("collect")
        )
        self._chosen = self.present[:-1].copy()
        self._lapsed = np.zeros_like(self.present)
        self._held: dict[int, Array] = {}
        self._replies: dict[int, Tree] = {}
        self._average = np.zeros_like(model)
        rng = stream(run_state.run.seed, "round", epoch=epoch)
        start, trainable = (read_only(part[masks.floats]) for part in (model, masks.trainable))
        self._round = Round(epoch, read_only(np.flatnonzero(self._chosen)), start, trainable, rng)
        if self._chosen.any():
            self._select()
        self._shares = self._current_shares()
        self.trains = self._shares > 0
        has_effect = (
            self._holds_all or self._has_client_side or run_state.run.training.keep_optimizer
        )
        if has_effect and not strategy.oracle:  # even a model with no weight then changes something
            self.trains[:-1] |= self._chosen
        self._round = replace(self._round, sources=read_only(np.flatnonzero(self.trains)))
        self._payloads = strategy.brief(run_state.state, self._round) if self.trains.any() else {}

    def _select(self) -> None:
        chosen = np.asarray(self._strategy.select(self._run_state.state, self._round))
        if not np.isin(chosen, self._round.sources).all():
            raise ValueError(f"{self._strategy.name}: `select` must return some of round.sources")
        if len(left_out := np.setdiff1d(self._round.sources, chosen)):
            self._chosen[left_out] = False
            self._run_state.history.left_out.append((self._epoch, left_out))

    def payload_for(self, source: int) -> Tree:
        """What the strategy's client side needs at a source; empty if it has none there."""
        if not (self._has_client_side and self.trains[source]):
            return {}
        state = self._run_state.site_states.get(str(source), {})
        return {"payload": self._payloads.get(source, {}), "state": state}

    def receive(self, source: int, model: Array, back: Tree) -> bool:
        """Whether the model can be used."""
        if not self._admits(source, model, len(self._model)):
            return False
        if "state" in back:
            self._run_state.site_states[str(source)] = back["state"]
            self._replies[source] = back["reply"]
        if self._holds_all:
            self._held[source] = model.copy()
        elif self._shares[source]:
            self._average += self._shares[source] * model
        return True

    def aggregate(self) -> Array:
        """The new global model."""
        # An average of equal values can differ from them by rounding.
        return np.where(self._masks.frozen, self._model, self._merged())

    def _merged(self) -> Array:
        self._attack()
        for source in self._held:
            if self._replies.get(source):
                self._strategy.collect(self._run_state.state, source, self._replies[source])
        sources = [source for source in self._round.sources.tolist() if not self._lapsed[source]]
        if self._lapsed.any() and not any(source < len(self._lapsed) - 1 for source in sources):
            return self._without_any_source()
        if not self._held:
            heard = self._shares[sources].sum() if self._lapsed.any() else self._shares.any()
            return self._average / heard if heard else self._model
        self._round = replace(
            self._round, sources=np.array(sources), model=self._round.model.copy()
        )
        models = np.array([self._held.pop(source) for source in sources])
        if self._strategy.overrides("aggregate"):
            return self._by_own_rule(models)
        shares = self._current_shares()[sources]
        return shares[shares > 0] @ models[shares > 0] if shares.any() else self._model

    def _admits(self, source: int, vector: Array | None, length: int) -> bool:
        """A source that sends what cannot be used is left out of this round."""
        if vector is None or np.shape(vector) != (length,):
            fault = "no update" if vector is None else f"an update of shape {np.shape(vector)}"
        elif not np.isfinite(vector).all():
            fault = "an update with NaN or infinity"
        else:
            return True
        self._run_state.note_lapse(self._epoch, source, fault)
        self._lapsed[source], self.present[source] = True, False
        self._held.pop(source, None)
        return False

    def _without_any_source(self) -> Array:
        """Once every source that counts has lapsed, the fault is the run's own."""
        run_state = self._run_state
        ever = {source for _, source, _ in run_state.history.lapses}
        if ever >= set(np.flatnonzero(run_state.weights * run_state.usable[self._epoch]).tolist()):
            run_state.error = f"diverged in epoch {self._epoch}: no source sent a usable update"
        return self._model

    def _current_shares(self) -> Array:
        if self._run_state.error:
            return np.zeros(len(self.present), np.float32)
        if ((weights := self._run_state.weights) < 0).any():
            raise ValueError(f"{self._strategy.name} gave a source a negative weight")
        trusted_weight = self._strategy.trusted_weight(self._run_state.state)
        return averaging_shares(weights, self._chosen & self.present[:-1], trusted_weight)

    def _attack(self) -> None:
        """Attacks are staged here, because some need to know the honest sources' updates."""
        sources = [source for source in sorted(self._held) if self.present[source]]
        attackers = {s for struck in self._attacks.values() for s in struck} & set(sources)
        if not attackers:
            return
        run, trainable = self._run_state.run, self._masks.trainable
        start = self._model[trainable]
        updates = {source: self._held[source][trainable] - start for source in sources}
        known = np.array([updates[s] for s in sources if s not in attackers] or [*updates.values()])
        for position, struck in self._attacks.items():
            for source in sorted(set(struck) & attackers & self._held.keys()):
                rng = stream(run.seed, f"attack {position}", source, self._epoch)
                attack = Attack(read_only(known), len(attackers), len(sources), rng)
                with source_call([source], self._epoch, self._timeout):
                    sent = run.conditions.corruptions[position].update(updates[source], attack)
                if self._admits(source, sent, len(start)):
                    updates[source] = np.asarray(sent, np.float32)
                    self._held[source][trainable] = start + updates[source]

    def _by_own_rule(self, models: Array) -> Array:
        """Counters stay out of the strategy's hands, and statistics within the sources' range."""
        masks, merged = self._masks, np.empty_like(self._model)
        buffers = ~(masks.trainable | masks.frozen)
        low, high = models[:, buffers].min(axis=0), models[:, buffers].max(axis=0)
        merged[buffers] = high
        floats = models if masks.floats.all() else models[:, masks.floats]
        result = self._strategy.aggregate(self._run_state.state, self._round, floats)
        if np.shape(result) != floats.shape[1:]:
            raise ValueError(
                f"{self._strategy.name}: `aggregate` must return one vector, like a row of `models`"
            )
        merged[masks.floats] = result
        merged[buffers] = merged[buffers].clip(low, high)
        return merged
