"""What passes between server and clients, and from an engine to whoever started it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from lapfed.utils.trees import Tree

RequestKind = Literal["describe", "rows", "answer", "examine", "fit", "loss"]
PerSource = dict[int, dict[int, Tree]]
"""Payloads by source, and then by member of the stack."""


@dataclass(frozen=True)
class Request:
    kind: RequestKind
    epoch: int = 0
    body: Tree = field(default_factory=dict)
    per_source: PerSource = field(default_factory=dict)
    """The server keeps each source's state, so that any worker can be any source."""

    def for_sources(self, sources: Sequence[int]) -> "Request":
        """The request as it is sent to these sources."""
        return replace(
            self, per_source={s: self.per_source[s] for s in sources if s in self.per_source}
        )


Ask = Callable[[Sequence[int], Request], Iterator[Tree]]
"""Send a request to some sources, and yield their replies in that order."""


class ClientError(RuntimeError):
    """A client raised. Its message names the source and the cause."""


@dataclass(frozen=True)
class Progress:
    runs: float
    """How much more is done, in runs."""
    checkpoint: Tree | None = None
    scores: dict[str, list[Tree]] = field(default_factory=dict)
    """By run key, the rounds that were just scored: each one's scores, `round` and `seconds`."""


@dataclass(frozen=True)
class Finished:
    key: str
    record: Tree


Event = Progress | Finished
