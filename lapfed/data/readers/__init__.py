"""Read files and objects, with one module for each kind of format."""

from collections.abc import Iterator
from contextlib import contextmanager

from lapfed.errors import InputError


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Turn any error into one that names what was read, as each library has errors of its own."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).strip().splitlines()[:3])
        raise InputError(f"cannot read {what}: {cause}") from None
