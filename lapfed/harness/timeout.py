"""Give up on a source that takes too long."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lapfed.errors import EngineError
from lapfed.plugins.user_code import describe

from .messages import ClientError


class _Late(BaseException):
    """Not an `Exception`, which a plug-in might swallow."""


@contextmanager
def source_call(sources: Sequence[int], epoch: int, seconds: float) -> Iterator[None]:
    """Turn an error, or silence, into a `ClientError` that names the sources and the round."""
    started = time.monotonic()
    try:
        with _alarm(seconds):
            yield
        if time.monotonic() - started > seconds:
            raise _Late
    except _Late:
        raise ClientError(timeout_message(sources, epoch, seconds)) from None
    except EngineError:
        raise
    except Exception as error:
        raise ClientError(f"{describe_sources(sources, epoch)} raised {describe(error)}") from error


def describe_sources(sources: Sequence[int], epoch: int) -> str:
    names = ", ".join(map(str, sources[:10])) + ", …" * (len(sources) > 10)
    return f"in round {epoch + 1}, source {names}"


def timeout_message(sources: Sequence[int], epoch: int, seconds: float) -> str:
    return (
        f"{describe_sources(sources, epoch)} sent nothing within resources.timeout, {seconds:g} s"
    )


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Only a main thread can be interrupted, and only if no one else has set the timer."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and hasattr(signal, "SIGALRM")) or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return
    before = signal.signal(signal.SIGALRM, _interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before or signal.SIG_DFL)


def _interrupt(*_: object) -> None:
    raise _Late
