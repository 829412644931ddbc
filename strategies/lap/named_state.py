"""LAP's state in a user's own loop, and how it is saved."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..source_names import SourceNames
from .strategy import LapState

FORMAT = 1


class NamedState:
    def __init__(self, history: int) -> None:
        self.memory = LapState.blank(0, history)
        self._names = SourceNames[Hashable]()

    def position(self, source: Hashable) -> int:
        position = self._names.position(source)
        self.memory.make_room(position + 1)
        return position

    def weights(self) -> dict[Hashable, float]:
        return self._names.with_values(self.memory.weights)

    def state_dict(self) -> dict[str, Any]:
        """Lists and numbers only, so that `torch.load` accepts it with `weights_only`."""
        values = {name: np.asarray(value).tolist() for name, value in vars(self.memory).items()}
        history = self.memory.losses.shape[1]
        return {"format": FORMAT, "history": history, "sources": list(self._names), **values}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError(f"this state has format {state['format']}; upgrade lapfed to load it")
        if state["history"] != (history := self.memory.losses.shape[1]):
            raise ValueError(f"this state has history={state['history']}, not {history}")
        self._names = SourceNames(state["sources"])
        self.memory = LapState.blank(len(state["weights"]), history)
        self.memory.steps = state["steps"]
        for name, array in vars(self.memory).items():
            if isinstance(array, np.ndarray):
                array[...] = np.reshape(state[name], array.shape)
