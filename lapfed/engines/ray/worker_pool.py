"""Long-lived workers, of which a lost one is replaced as soon as the cluster has room."""

from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError

from lapfed.errors import EngineError

START_SECONDS = 600


class WorkerPool:
    def __init__(self, start: Callable[[], Any], size: int) -> None:
        self._start = start
        self._ready: list[Any] = []
        self._starting: dict[Any, Any] = {}
        for _ in range(size):
            self._add()

    def ready(self, everyone: bool = False) -> list[Any]:
        """The workers that can take work: at least one, or all that start in time."""
        while self._starting:
            patience = START_SECONDS if everyone or not self._ready else 0
            if not (started := ray.wait(list(self._starting), timeout=patience)[0]):
                break
            worker = self._starting.pop(started[0])
            try:
                ray.get(started[0])
            except RayError as error:
                if not (self._ready or self._starting):
                    raise EngineError(f"a Ray worker could not start: {error}") from error
            else:
                self._ready.append(worker)
        if not self._ready:
            raise EngineError(f"Ray found no room for a worker within {START_SECONDS} s")
        return self._ready

    def replace(self, worker: Any) -> None:
        if worker in self._ready:
            self._ready.remove(worker)
            ray.kill(worker)
            self._add()

    def close(self) -> None:
        for worker in (*self._ready, *self._starting.values()):
            ray.kill(worker)

    def _add(self) -> None:
        worker = self._start()
        self._starting[worker.ping.remote()] = worker
