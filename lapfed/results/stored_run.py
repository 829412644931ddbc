"""A run as it is read back."""

from dataclasses import dataclass, field
from typing import Any

from lapfed.utils.trees import Tree


@dataclass(frozen=True, eq=False)
class StoredRun:
    """A run as the manifest lists it, with all of its record but the model."""

    scenario: str
    strategy: str
    seed: int
    key: str
    family: str
    oracle: bool
    unswept: str
    swept: dict[str, Any]
    departures: list[str]
    record: Tree
    tuned: dict[str, Any] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return bool(self.record["status"] == "ok")

    @property
    def is_waiting(self) -> bool:
        """Whether it is in training, yet to start, or was interrupted."""
        return bool(self.record["status"] == "unfinished")

    @property
    def has_curves(self) -> bool:
        return self.finished or "curves" in self.record
