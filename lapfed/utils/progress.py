"""The progress bar of a comparison, with the current scores beneath it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import Progress, TimeElapsedColumn
from rich.text import Text

from lapfed.errors import printable

MOST_LINES = 8
LOG_SECONDS = 60


@contextmanager
def progress_bar(
    console: Console, runs: int, status: Callable[[], list[str]]
) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances by so many runs. A log gets a line every tenth or minute."""

    class WithStatus(Progress):
        def get_renderables(self) -> Iterable[RenderableType]:
            yield from super().get_renderables()
            yield from (Text(printable(line)) for line in status()[:MOST_LINES])

    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    # Redirecting the streams would put a debugger's prompt behind the bar.
    with WithStatus(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task, logged_at = bar.add_task("Training", total=runs), time.monotonic()

        def advance(more: float) -> None:
            nonlocal logged_at
            before = bar.tasks[0].percentage // 10
            bar.advance(task, more)
            percent = bar.tasks[0].percentage
            is_due = before < percent // 10 < 10 or time.monotonic() - logged_at > LOG_SECONDS
            if is_due and not console.is_terminal:
                logged_at, line = time.monotonic(), [f"Training {int(percent)}%", *status()[:1]]
                console.print(Text(printable("  ".join(line))), soft_wrap=True)

        yield advance
