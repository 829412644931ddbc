"""Repair as a loss module, for a training loop of your own."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lapfed import Array
from lapfed.diagnosis import RepairState, SourceStatistics, losses_through, rows_by_source, sketch

from ..source_names import SourceNames

FORMAT = 1


class RepairLoss(nn.Module):
    """Mean cross-entropy, through each bad source's estimated mistakes.

    Sources are judged whenever `rows` more rows have been seen: give the number in an epoch.
    Sources in `trusted` are known to be clean. In `eval()` mode it is plain cross-entropy.
    """

    def __init__(self, rows: int, trusted: Iterable[Hashable] = ()) -> None:
        super().__init__()
        if rows < 1:
            raise ValueError(f"rows should be the number of rows in an epoch, not {rows}")
        self._rows, self._trusted = rows, set(trusted)
        self._names = SourceNames[Hashable]()
        self._repairs = RepairState.blank(np.zeros(0))
        self._seen: list[tuple[Array, ...]] = []
        self._count = 0

    @property
    def flagged(self) -> set[Hashable]:
        """The sources that are being repaired or left out."""
        return {name for name, position in self._names.items() if self._repairs.flagged[position]}

    @property
    def error_rates(self) -> dict[Hashable, float]:
        """Each source's estimated share of wrong labels, beyond that of the best sources."""
        return self._names.with_values(self._repairs.error_rate)

    def forward(
        self,
        outputs: Tensor,
        labels: Tensor,
        sources: Tensor | Iterable[Hashable],
        inputs: Tensor | None = None,
    ) -> Tensor:
        """`outputs` are logits. Without `inputs`, bad inputs are taken for wrong labels."""
        names = sources.tolist() if isinstance(sources, Tensor | np.ndarray) else list(sources)
        if outputs.ndim != 2 or not (len(outputs),) == labels.shape == (len(names),):
            raise ValueError(
                f"expected logits, a label and a source for each row, not shapes "
                f"{tuple(outputs.shape)} and {tuple(labels.shape)} with {len(names)} sources"
            )
        if not self.training:
            return nn.functional.cross_entropy(outputs, labels)
        y, classes = labels.cpu().numpy().copy(), outputs.shape[1]
        if not 0 <= y.min() <= y.max() < classes:
            raise ValueError(f"labels must run from 0 to {classes - 1}")
        positions = np.array([self._names.position(name) for name in names])
        if len(self._names) > len(self._repairs.sizes):
            self._repairs = self._repairs.grown(np.ones(len(self._names)))
        losses = losses_through(outputs.float(), *self._repairs.for_rows(positions, y, classes))
        loss = (losses * losses.new_tensor(self._repairs.worth[positions] > 0)).mean()
        sketches = np.zeros((len(y), 0)) if inputs is None else sketch(_as_array(inputs))
        self._remember(positions, _as_array(outputs).copy(), y, sketches)
        return loss

    def _remember(self, sources: Array, outputs: Array, labels: Array, sketches: Array) -> None:
        finite = np.isfinite(outputs).all(axis=1) & np.isfinite(sketches).all(axis=1)
        self._seen.append(tuple(part[finite] for part in (sources, outputs, labels, sketches)))
        self._count += finite.sum()
        if self._count < self._rows:
            return
        sources, outputs, labels, sketches = map(np.concatenate, zip(*self._seen, strict=True))
        self._seen, self._count = [], 0
        statistics = {
            source: SourceStatistics.of(outputs[rows], labels[rows], sketches[rows])
            for source, rows in rows_by_source(sources).items()
        }
        self._repairs.sizes = np.bincount(sources, minlength=len(self._names))
        trusted = {self._names[name] for name in self._trusted & self._names.keys()}
        self._repairs.review(statistics, trusted, apart=False)

    def get_extra_state(self) -> dict[str, Any]:
        """No NumPy arrays, so that `torch.load` accepts it with `weights_only`."""
        noise = {str(source): own for source, own in self._repairs.noise.items()}
        state = {"chart": vars(self._repairs) | {"noise": noise}, "seen": self._seen}
        converted = _converted(state, np.ndarray, torch.tensor)
        return {"format": FORMAT, "sources": list(self._names), **converted}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError(f"this state has format {state['format']}; upgrade lapfed to load it")
        state = _converted(state, Tensor, lambda tensor: tensor.cpu().numpy().copy())
        self._names = SourceNames(state["sources"])
        self._repairs, self._seen = RepairState(**state["chart"]), state["seen"]
        self._repairs.noise = {int(source): own for source, own in self._repairs.noise.items()}
        self._count = sum(len(sources) for sources, *_ in self._seen)


def _as_array(tensor: Tensor) -> Array:
    return tensor.detach().float().cpu().numpy()


def _converted(value: Any, kind: type, convert: Any) -> Any:
    if isinstance(value, dict):
        return {key: _converted(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_converted(item, kind, convert) for item in value)
    return convert(value) if isinstance(value, kind) else value
