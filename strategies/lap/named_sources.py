"""LAP's memory for a user's own loop, where sources have names and may appear at any time."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .strategy import LapState

FORMAT = 1


class NamedSources:
    def __init__(self, history: int) -> None:
        self.memory = LapState.blank(0, history)
        self._positions: dict[Hashable, int] = {}

    def position(self, source: Hashable) -> int:
        if hasattr(source, "item"):  # equal tensors hash apart, and NumPy scalars need pickle
            source = source.item()
        position = self._positions.setdefault(source, len(self._positions))
        self.memory.make_room(position + 1)
        return position

    def weights(self) -> dict[Hashable, float]:
        return dict(zip(self._positions, self.memory.weights.tolist(), strict=False))

    def state_dict(self) -> dict[str, Any]:
        """Lists and numbers only, so that `torch.load` accepts it with `weights_only`."""
        values = {name: np.asarray(value).tolist() for name, value in vars(self.memory).items()}
        history = self.memory.losses.shape[1]
        return {"format": FORMAT, "history": history, "sources": list(self._positions), **values}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError(f"this state has format {state['format']}; upgrade lapfed to load it")
        if state["history"] != (history := self.memory.losses.shape[1]):
            raise ValueError(f"this state has history={state['history']}, not {history}")
        self._positions = {source: position for position, source in enumerate(state["sources"])}
        self.memory = LapState.blank(len(state["weights"]), history)
        for name, blank in vars(self.memory).items():
            saved = state[name]
            is_array = isinstance(blank, np.ndarray)
            setattr(
                self.memory,
                name,
                np.array(saved, blank.dtype).reshape(blank.shape) if is_array else saved,
            )
