"""Hand out stacks, or one stack's clients, and redo the work of a worker that is lost."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayError

from lapfed.engines.base import Events
from lapfed.harness.messages import ClientError, Progress, Request
from lapfed.harness.server import fail
from lapfed.harness.stack import Stack
from lapfed.harness.timeout import describe_sources
from lapfed.utils.trees import Tree

from .worker_pool import WorkerPool

ATTEMPTS = 3
MOST_VALUES_IN_A_REPLY = 4_000_000


@dataclass
class _Job:
    stack: Stack
    attempts_left: int = ATTEMPTS
    done: float = 0.0


def spread_stacks(pool: WorkerPool, stored: dict[str, Any], stacks: list[Stack]) -> Events:
    waiting = deque(map(_Job, stacks))
    running: dict[Any, tuple[Any, _Job]] = {}
    while waiting or running:
        busy = [worker for worker, _ in running.values()]
        for worker in pool.ready() if waiting else ():
            if waiting and worker not in busy:
                stack = (job := waiting.popleft()).stack
                events = worker.serve.remote(stack.pickled, stored[stack.data], stack.checkpoint)
                running[events] = worker, job
        ready: list[Any] = ray.wait(list(running), timeout=1)[0]
        for events in ready:
            worker, job = running[events]
            try:
                if (reference := next(events, None)) is None:
                    del running[events]
                    continue
                event = ray.get(reference)
            except RayError as error:
                del running[events]
                pool.replace(worker)
                yield Progress(-job.done)
                if job.attempts_left > 1:
                    waiting.appendleft(_Job(job.stack, job.attempts_left - 1))
                elif pieces := job.stack.split():  # one of its runs may be what kills workers
                    waiting.extend(_Job(piece, attempts_left=2) for piece in pieces)
                else:
                    yield from fail(job.stack, f"its Ray worker was lost: {_cause(error)}")
                continue
            if isinstance(event, Progress):
                job.done += event.runs
                if event.checkpoint is not None:
                    job.stack = replace(job.stack, checkpoint=event.checkpoint)
            yield event


def spread_clients(
    pool: WorkerPool, stored: dict[str, Any], stack: Stack, sources: Sequence[int], request: Request
) -> Iterator[Tree]:
    def send(turn: int, share: list[int]) -> tuple[Any, Any, list[int]]:
        worker = (workers := pool.ready())[turn % len(workers)]
        asked = request.for_sources(share)
        return worker, worker.ask.remote(stack.pickled, stored[stack.data], share, asked), share

    def receive(worker: Any, reply: Any, share: list[int]) -> list[Tree]:
        for attempt in range(1, ATTEMPTS + 1):
            try:  # a worker keeps the time limit itself, unless it is frozen
                replies = ray.get(reply, timeout=3 * (len(share) + 1) * stack.resources.timeout)
                break
            except RayError as error:
                pool.replace(worker)
                if attempt == ATTEMPTS:
                    who = describe_sources(share, request.epoch)
                    raise ClientError(f"{who} lost its Ray worker: {_cause(error)}") from error
                worker, reply, _ = send(attempt, share)
        if isinstance(replies, ClientError):
            raise replies
        return list(replies)

    # Shares are whole groups of clients, so the groups do not depend on the number of workers.
    group, count = stack.clients_at_once, len(pool.ready())
    fair = -(-len(sources) // (group * count))
    affordable = MOST_VALUES_IN_A_REPLY // (group * stack.width * stack.architecture.values)
    size = group * max(1, min(fair, affordable))
    pending: deque[tuple[Any, Any, list[int]]] = deque()
    for turn, start in enumerate(range(0, len(sources), size)):
        pending.append(send(turn, list(sources[start : start + size])))
        if len(pending) > 2 * count:
            yield from receive(*pending.popleft())
    while pending:
        yield from receive(*pending.popleft())


def _cause(error: RayError) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1 if hasattr(error, "cause") else 0]
