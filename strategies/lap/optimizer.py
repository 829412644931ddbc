"""LAP around any torch optimiser, for a training loop of your own."""

from collections.abc import Callable, Hashable
from math import isfinite
from typing import TYPE_CHECKING, Any

from .named_state import NamedState
from .strategy import Lap

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer


class LAPOptimizer:
    """Scales each batch's gradients by the trust in its source, then lets `optimizer` step.

    Call `step(loss, source)` after `loss.backward()`, on batches that each come from one source.
    Give a learning-rate scheduler the wrapped `optimizer`.
    """

    def __init__(
        self,
        optimizer: "Optimizer",
        history: int = 25,
        strictness: float = 0.8,
        depression_strength: float = 1.0,
        hold_off: int = 0,
    ) -> None:
        self.optimizer = optimizer
        self._lap = Lap(
            history=history,
            strictness=strictness,
            depression_strength=depression_strength,
            hold_off=hold_off,
        )
        self._sources = NamedState(history)

    @property
    def weights(self) -> dict[Hashable, float]:
        """Each source's latest multiplier, from 0 (ignored) to 1 (trusted)."""
        return self._sources.weights()

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self.optimizer.param_groups

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def step(
        self, loss: "Tensor | float", source: Hashable, closure: Callable[[], Any] | None = None
    ) -> float:
        """Return the multiplier that was used. A loss that is not finite takes no step.

        `closure` is for optimisers such as L-BFGS, which evaluate the loss again.
        """
        value = loss.item() if hasattr(loss, "item") else loss
        multiplier = self._lap.weigh(self._sources.memory, self._sources.position(source), value)
        if not isfinite(value):
            return multiplier
        if closure is None:
            self._scale_gradients(multiplier)
            self.optimizer.step()
        else:

            def scaled() -> Any:
                again = closure()
                self._scale_gradients(multiplier)
                return again * multiplier

            self.optimizer.step(scaled)
        return multiplier

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "lap": self._sources.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sources.load_state_dict(state["lap"])
        self.optimizer.load_state_dict(state["optimizer"])

    def _scale_gradients(self, multiplier: float) -> None:
        for group in self.param_groups if multiplier != 1 else ():
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad.mul_(multiplier)
