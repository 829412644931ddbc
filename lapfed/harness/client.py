"""The client: it holds the sources' rows, and answers for whichever source it is asked as."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy

from lapfed.data.conditions import Conditions
from lapfed.data.corrupt import Sources
from lapfed.interfaces.dataset import Dataset, Rows
from lapfed.plugins import file_reads
from lapfed.training.device import Device
from lapfed.utils.arrays import digest
from lapfed.utils.trees import Tree

from .local_training import LocalTraining
from .messages import ClientError, Request
from .stack import Stack
from .timeout import source_call


class Client:
    def __init__(self, stack: Stack, dataset: Dataset, device: Device, placement: Tree) -> None:
        file_reads.watch()
        self.stack = stack
        self._sources = Sources(dataset)
        self._local = LocalTraining(stack, device, dataset.classes)
        self._placement = placement
        self._trained = {run.conditions for run in stack.runs}
        self._reads_sent: Tree = {}

    def ask(self, sources: Sequence[int], request: Request) -> Iterator[Tree]:
        size = self.stack.clients_at_once if request.kind in ("examine", "fit", "loss") else 1
        for start in range(0, len(sources), size):
            replies = self._answer(sources[start : start + size], request)
            if (so_far := file_reads.so_far()) != self._reads_sent:
                replies[0]["reads"] = self._reads_sent = so_far
            yield from replies

    def _answer(self, together: Sequence[int], request: Request) -> list[Tree]:
        try:
            with source_call(together, request.epoch, self.stack.resources.timeout):
                return self._reply(together, request)
        except ClientError:
            for source in together if len(together) > 1 else ():  # to find which one it was
                self._answer([source], request)
            raise

    def _reply(self, sources: Sequence[int], request: Request) -> list[Tree]:
        if request.kind == "describe":
            return [self._describe(source) for source in sources]
        rows_by_source: dict[int, Sequence[Rows]] = {
            source: [
                self._sources.rows(r.conditions, source, request.epoch) for r in self.stack.runs
            ]
            for source in sources
        }
        if request.kind == "rows":
            return [_pack_rows(rows) for rows in rows_by_source.values()]
        if request.kind == "answer":
            member, payload = request.body["member"], request.body["payload"]
            strategy = self.stack.runs[member].strategy
            own = (rows[member].private() for rows in rows_by_source.values())
            return [{"answer": strategy.answer(rows, deepcopy(payload))} for rows in own]
        if request.kind == "examine":
            return self._local.examine(request.body["models"], rows_by_source)
        if request.kind == "loss":
            return self._local.losses(request.body["models"], rows_by_source)
        return self._local.fit(
            request.body["models"], rows_by_source, request.epoch, request.per_source
        )

    def _describe(self, source: int) -> Tree:
        summaries = [self._summary(conditions, source) for conditions in self.stack.conditions]
        return {"placement": self._placement, "summaries": summaries}

    def _summary(self, conditions: Conditions, source: int) -> Tree:
        """A hash of the rows that this source serves, and their highest share of corrupt ones."""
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


class CachedClient:
    """Keeps a worker's client, with its corrupted rows, for as long as the stack is the same."""

    def __init__(self, placement: Tree) -> None:
        self._placement, self._pickled = placement, b""
        self._client: Client | None = None

    def serving(self, pickled: bytes, dataset_of: Callable[[Stack], Dataset]) -> Client:
        if self._client is None or pickled != self._pickled:
            self._client = None  # free the last stack's rows first
            stack, self._pickled = pickle.loads(pickled), pickled
            device = Device(self._placement["device"])
            self._client = Client(stack, dataset_of(stack), device, self._placement)
        return self._client
