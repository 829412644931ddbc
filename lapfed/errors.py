"""The errors that lapfed raises on purpose."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The experiment, its data or the options are wrong. Raised before any training."""


class EngineError(RuntimeError):
    """Flower or Ray broke down, so that no further run can be trained."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    choices = sorted(known)
    nearest = get_close_matches(str(name), choices, 1) or get_close_matches(
        str(name).lower(), choices, 1
    )
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    return InputError(f"unknown {what} {name!r}. {hint}")


def printable(text: object) -> str:
    """Without the control characters, but for line ends, that a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", str(text))
