"""The progress bar of a comparison."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn


@contextmanager
def progress_bar(console: Console, runs: int) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances by so many runs. A log gets a line every tenth instead."""
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    # Redirecting the streams would put a debugger's prompt behind the bar.
    with Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("Training", total=runs)

        def advance(more: float) -> None:
            before = bar.tasks[0].percentage // 10
            bar.advance(task, more)
            if not console.is_terminal and before < (tenths := bar.tasks[0].percentage // 10) < 10:
                console.print(f"Training {tenths * 10:.0f}%")

        yield advance
