"""The server: it takes a stack from its initial weights to one record per run."""

import time
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial

import numpy as np

from lapfed.data.corrupt import Sources
from lapfed.errors import EngineError
from lapfed.interfaces.dataset import Dataset
from lapfed.interfaces.strategy import Mixed
from lapfed.plugins import file_reads
from lapfed.plugins.user_code import describe
from lapfed.training.device import Device
from lapfed.training.kernels import tuned
from lapfed.training.network import as_state_dict, as_vector
from lapfed.utils.trees import Tree, as_sent

from .client import Client
from .evaluation import Evaluation
from .federated import FederatedTraining
from .messages import Ask, ClientError, Event, Finished, Progress, Request
from .pooled import MixedTraining, PooledTraining
from .record import Descriptions, final_scores, provenance
from .run_state import RunState
from .stack import Stack


def serve(
    stack: Stack, dataset: Dataset, device: str, connect: Callable[[Stack], Ask]
) -> Iterator[Event]:
    """Train a stack. If it raises, train its members apart, so that only the faulty fail."""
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
    for part in (parts := stack.split()):
        yield from serve(part, dataset, device, connect)
    if not parts:
        yield from fail(stack, reason)


def fail(stack: Stack, reason: str) -> Iterator[Event]:
    yield Progress(1)
    yield from (Finished(key, _failure(reason)) for key in stack.members[0])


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
        self._described = Descriptions(stack, list(self._ask(stack.sources, Request("describe"))))
        sources = Sources(dataset)
        layout = stack.architecture.layout()
        self._states = [
            RunState(
                run,
                sources.split(run.conditions),
                dataset.classes,
                layout,
                partial(self._query, m),
                self._described.usable(run),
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
        self._training = training(stack, self._states, self._network, self._ask)
        self._evaluation = Evaluation(stack, dataset, self._states, self._network)

    def events(self, checkpoint_seconds: float) -> Iterator[Event]:
        stack, saved_at = self._stack, time.perf_counter()
        runs_an_epoch = sum(map(len, stack.members)) / stack.training.epochs
        if stack.checkpoint is not None:
            self._restore(deepcopy(stack.checkpoint))
        yield Progress(runs_an_epoch * len(self._seconds), scores=self._scores_after(0))
        for epoch in range(len(self._seconds), stack.training.epochs):
            self._train(epoch)
            self._seconds.append((time.perf_counter() - self._started) / stack.width)
            is_due = time.perf_counter() - saved_at >= checkpoint_seconds
            saved_at = time.perf_counter() if is_due else saved_at
            checkpoint = self._checkpoint() if is_due else None
            yield Progress(runs_an_epoch, checkpoint, self._scores_after(epoch))
        yield from self._finish()

    def _scores_after(self, round: int) -> dict[str, list[Tree]]:
        rounds, curves = self._evaluation.rounds, self._evaluation.curves
        new = range(bisect_right(rounds, round), len(rounds))
        return {
            key: [
                {name: float(curve[at][member]) for name, curve in curves.items()}
                | {"round": rounds[at], "seconds": self._seconds[rounds[at] - 1]}
                for at in new
            ]
            for member, state in enumerate(self._states)
            if new and not state.error
            for key in self._stack.members[member]
        }

    def _ask(self, sources: Sequence[int], request: Request) -> Iterator[Tree]:
        for reply in self._send(sources, request):
            file_reads.merge(reply.pop("reads", {}))
            yield reply

    def _train(self, epoch: int) -> None:
        if alive := [state for state in self._states if not state.error]:
            for state in alive:
                state.strategy.begin_epoch(state.state, epoch)
            self._training.train(epoch)
            tested = self._evaluation.end_round(epoch + 1)
            models = self._network.models()
            for state, score, model in zip(self._states, tested, models, strict=True):
                state.end_epoch(score, model)

    def _checkpoint(self) -> Tree | None:
        """None if a strategy keeps what cannot be saved; an interrupted stack then starts again."""
        checkpoint = {
            "stack": self._stack.key,
            "seconds": self._seconds,
            "models": self._network.models(),
            "training": self._training.state(),
            "states": [state.snapshot() for state in self._states],
            "scores": [self._evaluation.rounds, self._evaluation.curves],
            "reads": file_reads.so_far(),
        }
        try:
            return as_sent(checkpoint)
        except TypeError as error:
            labels = ", ".join(dict.fromkeys(run.label for run in self._stack.runs))
            warnings.warn(f"If interrupted, {labels} will start again: {error}.", stacklevel=1)
            return None

    def _restore(self, checkpoint: Tree) -> None:
        file_reads.merge(checkpoint["reads"])
        self._seconds = checkpoint["seconds"]
        self._started -= self._seconds[-1] * self._stack.width
        self._network.load(checkpoint["models"])
        self._evaluation.rounds, self._evaluation.curves = checkpoint["scores"]
        self._training.restore(checkpoint["training"])
        for state, saved in zip(self._states, checkpoint["states"], strict=True):
            state.restore(saved)

    def _query(self, member: int, payload: Tree) -> list[Tree]:
        request = Request("answer", body={"member": member, "payload": payload})
        return [reply["answer"] for reply in self._ask(self._stack.sources, request)]

    def _finish(self) -> Iterator[Finished]:
        stack, dataset, models = self._stack, self._dataset, self._network.models()
        finals = final_scores(stack, dataset, self._states, self._network, self._evaluation)
        for member, state in enumerate(self._states):
            if state.error:
                yield from (Finished(key, _failure(state.error)) for key in stack.members[member])
                continue
            initial = self._initial[state.run.seed]
            weights = as_state_dict(models[member], initial)
            shared = state.record() | finals[member]
            shared |= {
                "status": "ok",
                "seconds": np.array(self._seconds),
                "model": {name: tensor.numpy() for name, tensor in weights.items()},
                "disclosed": self._training.disclosed,
                "device": str(self._network.device.torch),
                "reads": file_reads.so_far(),
            }
            for key, run in stack.members[member].items():
                given = provenance(run, state, dataset, self._described, as_vector(initial))
                yield Finished(key, shared | given)
