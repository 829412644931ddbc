"""The later LAP as a loss module, for a training loop of your own."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from torch import Tensor, nn

from .mixed import LapMixed
from .named_state import NamedState


class LAPLoss(nn.Module):
    """Turns per-row losses into their mean, with each row scaled by the trust in its source.

    A call costs time in proportion to the rows plus the sources. In `eval()` mode it returns the
    plain mean and learns nothing.
    """

    def __init__(
        self,
        history: int = 50,
        leniency: float = 1.0,
        depression_strength: float = 1.0,
        warm_up: int = 100,
    ) -> None:
        super().__init__()
        self._lap = LapMixed(
            history=history,
            leniency=leniency,
            depression_strength=depression_strength,
            warm_up=warm_up,
        )
        self._sources = NamedState(history)

    @property
    def weights(self) -> dict[Hashable, float]:
        """Each source's latest multiplier, from 0 (ignored) to 1 (trusted)."""
        return self._sources.weights()

    def forward(self, losses: Tensor, sources: Tensor | Iterable[Hashable]) -> Tensor:
        names = sources.tolist() if isinstance(sources, Tensor) else list(sources)
        if losses.shape != (len(names),):
            raise ValueError(
                f"expected one loss for each of {len(names)} rows, not shape "
                f"{tuple(losses.shape)}: use reduction='none'"
            )
        if not self.training:
            return losses.mean()
        positions = np.array([self._sources.position(name) for name in names])
        values = losses.detach().cpu().double().numpy()
        factors = self._lap.weigh_rows(self._sources.memory, positions, values)
        return (losses * losses.new_tensor(factors)).mean()

    def get_extra_state(self) -> dict[str, Any]:
        return self._sources.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._sources.load_state_dict(state)
