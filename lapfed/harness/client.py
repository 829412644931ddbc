"""The client: it holds the sources' rows, and answers for whichever source it is asked as."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy

from .. import reads
from ..arrays import Tree, digest
from ..data.conditions import Conditions
from ..data.dataset import Dataset, Rows
from ..data.sources import Sources
from ..training.batches import Device
from .deadline import answering
from .local_training import LocalTraining
from .messages import ClientError, Request
from .stack import Stack


class Client:
    def __init__(self, stack: Stack, dataset: Dataset, device: Device, placement: Tree) -> None:
        reads.watch()
        self.stack = stack
        self._sources = Sources(dataset)
        self._local = LocalTraining(stack, device, dataset.classes)
        self._placement = placement
        self._trained = {run.conditions for run in stack.runs}
        self._reads_sent: Tree = {}

    def ask(self, sources: Sequence[int], request: Request) -> Iterator[Tree]:
        size = self.stack.clients_at_once if request.verb in ("examine", "fit", "loss") else 1
        for start in range(0, len(sources), size):
            replies = self._answer(sources[start : start + size], request)
            if (so_far := reads.so_far()) != self._reads_sent:
                replies[0]["reads"] = self._reads_sent = so_far
            yield from replies

    def _answer(self, together: Sequence[int], request: Request) -> list[Tree]:
        try:
            with answering(together, request.epoch, self.stack.resources.timeout):
                return self._reply(together, request)
        except ClientError:
            for source in together if len(together) > 1 else ():  # to find which one it was
                self._answer([source], request)
            raise

    def _reply(self, sources: Sequence[int], request: Request) -> list[Tree]:
        if request.verb == "describe":
            return [self._describe(source) for source in sources]
        holdings: dict[int, Sequence[Rows]] = {
            source: [
                self._sources.rows(r.conditions, source, request.epoch) for r in self.stack.runs
            ]
            for source in sources
        }
        if request.verb == "rows":
            return [_pack_rows(rows) for rows in holdings.values()]
        if request.verb == "answer":
            member, payload = request.body["member"], request.body["payload"]
            strategy = self.stack.runs[member].strategy
            own = (rows[member].private() for rows in holdings.values())
            return [{"answer": strategy.answer(rows, deepcopy(payload))} for rows in own]
        if request.verb == "examine":
            return self._local.examine(request.body["models"], holdings)
        if request.verb == "loss":
            return self._local.losses(request.body["models"], holdings)
        return self._local.fit(request.body["models"], holdings, request.epoch, request.personal)

    def _describe(self, source: int) -> Tree:
        summaries = [self._summary(conditions, source) for conditions in self.stack.conditions]
        return {"placement": self._placement, "summaries": summaries}

    def _summary(self, conditions: Conditions, source: int) -> Tree:
        """A hash of the very rows that the other verbs serve, and the most that they are off."""
        clean = self._sources.split(conditions).sources[source]
        digests, not_finite, mislabelled, changed = [], [], 0.0, 0.0
        for epoch in conditions.phases(self.stack.training.epochs):
            rows = self._sources.rows(conditions, source, epoch)
            digests.append(digest(rows.inputs.digest, rows.y))
            not_finite.append(rows.was_not_finite)
            if rows is not clean:
                differs = rows.y != clean.y
                mislabelled = max(mislabelled, differs.mean())
                if rows.inputs is not clean.inputs:
                    differs |= (
                        (rows.inputs.gathered() != clean.x).reshape(len(rows), -1).any(axis=1)
                    )
                changed = max(changed, differs.mean())
        if conditions not in self._trained:  # a run that an oracle only stands for
            self._sources.forget(conditions, source)
        return {
            "digest": digest(*digests),
            "not_finite": not_finite,
            "label_error_rate": mislabelled,
            "changed_rate": changed,
        }


def _pack_rows(versions: Sequence[Rows]) -> Tree:
    """Inputs that members share are sent once."""
    distinct = list(dict.fromkeys(rows.inputs for rows in versions))
    return {
        "inputs": [inputs.gathered() for inputs in distinct],
        "inputs_of": [distinct.index(rows.inputs) for rows in versions],
        "labels": [rows.y for rows in versions],
    }


class WarmClient:
    """Keeps a worker's client, with its corrupted rows, for as long as the stack is the same."""

    def __init__(self, placement: Tree) -> None:
        self._placement, self._packed = placement, b""
        self._client: Client | None = None

    def serving(self, packed: bytes, dataset_of: Callable[[Stack], Dataset]) -> Client:
        if self._client is None or packed != self._packed:
            self._client = None  # free the last stack's rows first
            stack, self._packed = pickle.loads(packed), packed
            device = Device(self._placement["device"])
            self._client = Client(stack, dataset_of(stack), device, self._placement)
        return self._client
