"""The server: it takes a stack from its initial weights to one record per run."""

import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial

import numpy as np

from lapfed.data.corrupt import Sources
from lapfed.errors import EngineError
from lapfed.experiment.expand import Run
from lapfed.interfaces.dataset import Dataset, Rows
from lapfed.interfaces.strategy import Mixed
from lapfed.plugins import file_reads
from lapfed.plugins.user_code import describe
from lapfed.training.batches import SourceBatcher
from lapfed.training.device import Device
from lapfed.training.gradients import row_losses
from lapfed.training.kernels import tuned
from lapfed.training.loop import average, each_row
from lapfed.training.metrics import in_top
from lapfed.training.network import as_state_dict, as_vector
from lapfed.utils.arrays import Array, digest
from lapfed.utils.trees import Tree, as_sent

from .client import Client
from .federated import FederatedTraining
from .messages import Ask, ClientError, Event, Finished, Progress, Request
from .pooled import MixedTraining, PooledTraining
from .run_state import RunState
from .stack import Stack


def serve(
    stack: Stack, dataset: Dataset, device: str, connect: Callable[[Stack], Ask]
) -> Iterator[Event]:
    """Train a stack. If it raises, try its members singly, so that only the guilty ones fail."""
    done = 0.0
    try:
        with tuned(stack.threads):
            own = stack.with_own_strategies()
            server = Server(own, dataset, Device(device), connect(own))
            for event in server.events(stack.resources.checkpoint_seconds):
                done += event.runs if isinstance(event, Progress) else 0
                yield event
        return
    except EngineError:
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, ClientError) else describe(error)
    yield Progress(-done)
    for piece in (pieces := stack.split()):
        yield from serve(piece, dataset, device, connect)
    if not pieces:
        yield from fail(stack, reason)


def fail(lone: Stack, reason: str) -> Iterator[Event]:
    yield Progress(1)
    yield from (Finished(key, _failure(reason)) for key in lone.members[0])


def serve_in_process(stack: Stack, dataset: Dataset, placement: Tree) -> Iterator[Event]:
    """Train a stack with its clients in this same process."""
    device = placement["device"]
    return serve(
        stack, dataset, device, lambda s: Client(s, dataset, Device(device), placement).ask
    )


def _failure(reason: str) -> Tree:
    return {"status": "failed", "error": reason}


class Server:
    def __init__(self, stack: Stack, dataset: Dataset, device: Device, ask: Ask) -> None:
        file_reads.watch()
        self._started = time.perf_counter()
        self._seconds: list[float] = []
        self._stack, self._dataset, self._send = stack, dataset, ask
        self._descriptions = list(self._ask(stack.sources, Request("describe")))
        sources = Sources(dataset)
        layout = stack.architecture.layout()
        self._run_states = [
            RunState(
                run,
                sources.split(run.conditions),
                dataset.classes,
                layout,
                partial(self._query, m),
                self._usable(run),
            )
            for m, run in enumerate(stack.runs)
        ]
        seeds = {run.seed for run in stack.runs}
        self._initial = {seed: stack.architecture.module(seed) for seed in seeds}
        self._network = stack.architecture.network(stack.width, device, stack.runs[0].seed)
        self._network.load(np.array([as_vector(self._initial[run.seed]) for run in stack.runs]))
        is_mixed = isinstance(stack.runs[0].strategy, Mixed)
        pooled = MixedTraining if is_mixed else PooledTraining
        training = FederatedTraining if stack.is_federated else pooled
        self._training = training(stack, self._run_states, self._network, self._ask)

    def events(self, checkpoint_seconds: float) -> Iterator[Event]:
        stack, saved_at = self._stack, time.perf_counter()
        runs_an_epoch = sum(map(len, stack.members)) / stack.training.epochs
        if stack.checkpoint is not None:
            self._restore(deepcopy(stack.checkpoint))
        yield Progress(runs_an_epoch * len(self._seconds))
        for epoch in range(len(self._seconds), stack.training.epochs):
            self._train(epoch)
            self._seconds.append((time.perf_counter() - self._started) / stack.width)
            is_due = time.perf_counter() - saved_at >= checkpoint_seconds
            saved_at = time.perf_counter() if is_due else saved_at
            yield Progress(runs_an_epoch, self._checkpoint() if is_due else None)
        yield from self._finish()

    def _ask(self, sources: Sequence[int], request: Request) -> Iterator[Tree]:
        for reply in self._send(sources, request):
            file_reads.merge(reply.pop("reads", {}))
            yield reply

    def _train(self, epoch: int) -> None:
        if alive := [run_state for run_state in self._run_states if not run_state.error]:
            for run_state in alive:
                run_state.strategy.begin_epoch(run_state.state, epoch)
            self._training.train(epoch)
            scores = self._score(self._dataset.test, slice(0, self._stack.width))
            models = self._network.models()
            for run_state, score, model in zip(self._run_states, scores, models, strict=True):
                run_state.end_epoch(score, model)

    def _checkpoint(self) -> Tree | None:
        """None if a strategy keeps what cannot be saved; an interrupted stack then starts again."""
        checkpoint = {
            "stack": self._stack.key,
            "seconds": self._seconds,
            "models": self._network.models(),
            "training": self._training.state(),
            "run_states": [run_state.snapshot() for run_state in self._run_states],
            "reads": file_reads.so_far(),
        }
        try:
            return as_sent(checkpoint)
        except TypeError:
            return None

    def _restore(self, checkpoint: Tree) -> None:
        file_reads.merge(checkpoint["reads"])
        self._seconds = checkpoint["seconds"]
        self._started -= self._seconds[-1] * self._stack.width
        self._network.load(checkpoint["models"])
        self._training.restore(checkpoint["training"])
        for run_state, saved in zip(self._run_states, checkpoint["run_states"], strict=True):
            run_state.restore(saved)

    def _query(self, member: int, payload: Tree) -> list[Tree]:
        request = Request("answer", body={"member": member, "payload": payload})
        return [reply["answer"] for reply in self._ask(self._stack.sources, request)]

    def _score(self, rows: Rows, members: slice, top: int = 1) -> Array:
        """Accuracy, or R² for regression, for these members."""
        batchers = [SourceBatcher(0, members, [rows] * (members.stop - members.start))]
        if self._dataset.classes:
            return average(partial(in_top, top), self._network, batchers)[members]
        errors = average(partial(row_losses, self._stack.training.loss), self._network, batchers)
        return np.asarray(1 - errors[members] / (rows.y.var() if len(rows) > 1 else np.nan))

    def _test_scores_by_source(self) -> list[Tree]:
        """For each member, where the test labels are the sources' own and so may be wrong."""
        stack, test, source_ids = self._stack, self._dataset.test, self._dataset.test_source_ids
        if source_ids is None or not stack.runs[0].conditions.partition.names(self._dataset):
            return [{}] * stack.width
        batcher = SourceBatcher(0, slice(0, stack.width), [test] * stack.width)
        if self._dataset.classes:
            scores = each_row(partial(in_top, 1), self._network, batcher)
        else:
            errors = each_row(partial(row_losses, stack.training.loss), self._network, batcher)
            scores = 1 - errors / test.y.var()
        source_ids, scores = source_ids[source_ids >= 0], scores[:, source_ids >= 0]
        rows = np.bincount(source_ids, minlength=len(stack.sources))
        means = (np.bincount(source_ids, own, len(rows)) / np.maximum(rows, 1) for own in scores)
        return [{"test_rows": rows, "test_scores": mean} for mean in means]

    def _finish(self) -> Iterator[Finished]:
        stack, classes = self._stack, self._dataset.classes
        metric = "accuracy" if classes else "r2"
        held_out = [(self._run_states[m.start].split.validation, m) for m, _ in stack.seed_groups]
        finals = {f"validation_{metric}": np.concatenate([self._score(*h) for h in held_out])}
        if classes > 5:
            finals["top5_accuracy"] = self._score(self._dataset.test, slice(0, stack.width), top=5)
        models, by_source = self._network.models(), self._test_scores_by_source()
        for member, run_state in enumerate(self._run_states):
            if run_state.error:
                failure = _failure(run_state.error)
                yield from (Finished(key, failure) for key in stack.members[member])
                continue
            weights = as_state_dict(models[member], self._initial[run_state.run.seed])
            shared = run_state.record() | {
                "status": "ok",
                "metrics": {metric: run_state.history.scores[-1]}
                | {name: values[member] for name, values in finals.items()},
                "seconds": np.array(self._seconds),
                "model": {name: tensor.numpy() for name, tensor in weights.items()},
                "disclosed": self._training.disclosed,
                "device": str(self._network.device.torch),
                "clients": _distinct([reply["placement"] for reply in self._descriptions]),
                "source_names": run_state.run.conditions.partition.names(self._dataset),
                "label_counts": _label_counts(run_state.split.sources, classes),
                "class_names": self._dataset.class_names,
                "selects_sources": bool(run_state.history.left_out),
                "reads": file_reads.so_far(),
                **by_source[member],
            }
            for key, run in stack.members[member].items():
                spoilt = np.argwhere(~self._usable(run)).tolist()
                lapses = [(*when, "rows with NaN or infinity") for when in spoilt]
                own = {"lapses": lapses + run_state.history.lapses}
                yield Finished(key, shared | own | self._provenance(run, run_state))

    def _summaries(self, run: Run) -> list[Tree]:
        position = self._stack.conditions.index(run.conditions)
        return [reply["summaries"][position] for reply in self._descriptions]

    def _usable(self, run: Run) -> Array:
        """By epoch and source."""
        epochs = run.training.epochs
        by_phase = np.array([summary["not_finite"] for summary in self._summaries(run)]).T
        return ~by_phase.repeat(np.diff(run.conditions.phases(epochs), append=epochs), axis=0)

    def _provenance(self, run: Run, run_state: RunState) -> Tree:
        """What the run was given: the proof that strategies met identical conditions."""
        summaries = self._summaries(run)
        served = (summary["digest"] for summary in summaries)
        initial, trusted = as_vector(self._initial[run.seed]), run_state.split.trusted
        left_out = (f"{epoch} {sources.tolist()}" for epoch, sources in run_state.history.left_out)
        return {
            "fingerprint": digest(*served, trusted.inputs.digest, trusted.y, initial, *left_out),
            "corrupt": run.conditions.corrupt(run.training.epochs),
            "level": run.conditions.levels(run.training.epochs).max(axis=0),
        } | {
            rate: np.array([summary[rate] for summary in summaries])
            for rate in ("label_error_rate", "changed_rate")
        }


def _distinct(trees: list[Tree]) -> list[Tree]:
    return list({str(tree): tree for tree in trees}.values())


def _label_counts(sources: list[Rows], classes: int) -> Array:
    if not classes:
        return np.zeros((len(sources), 0), np.int32)
    return np.array([np.bincount(rows.y, minlength=classes) for rows in sources], np.int32)
