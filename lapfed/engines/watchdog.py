"""End an engine's processes from outside, so that none outlives a lapfed that is killed."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil

POLL_SECONDS = 1.0


class Watchdog:
    """A process that acts once its input closes: by `close`, or because this process is gone."""

    def __init__(self, *scratch: Path) -> None:
        """It deletes the `scratch` folders last."""
        command = [sys.executable, "-P", "-m", __name__, *map(str, scratch)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, text=True, start_new_session=True
        )

    def follow(self, pid: int) -> None:
        """That process, and all that descend from it."""
        print(pid, file=self._process.stdin, flush=True)

    def close(self) -> None:
        self._process.communicate()


def _watch() -> None:
    roots: list[psutil.Process] = []  # such an object notices if its id is used again
    family: set[psutil.Process] = set()

    def listen() -> None:
        for line in sys.stdin:
            with suppress(psutil.NoSuchProcess):
                roots.append(psutil.Process(int(line)))

    listening, is_closed = ThreadPoolExecutor(1).submit(listen), False
    while not is_closed:
        is_closed = bool(wait([listening], POLL_SECONDS).done)
        for root in roots:  # all along, because orphans can no longer be traced
            with suppress(psutil.NoSuchProcess):
                family |= {root, *root.children(recursive=True)}
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    for folder in sys.argv[1:]:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch()
