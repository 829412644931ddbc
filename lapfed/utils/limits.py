"""The sizes beyond which lapfed refuses at once."""

from contextlib import suppress
from pathlib import Path

from lapfed.errors import InputError

MAX_SOURCES = 100_000
MAX_AUDITED_SOURCES = 5_000
MAX_RUNS = 100_000
MAX_CLASSES = 10_000


def check_classes(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise InputError(f"the labels make {classes:,} classes; the limit is {MAX_CLASSES:,}")


def check_memory(needed: float, what: str) -> None:
    """Refuse what needs more bytes than the machine has."""
    import psutil

    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # no container, or its limit is "max"
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if needed > total:
        raise InputError(
            f"{what} would take about {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{total / 1e9:,.0f} GB"
        )
