"""Turn a `--device` into one that works. Importing this does not import torch."""

import warnings

from lapfed.errors import InputError


def choose_device(asked: str, elsewhere: bool = False) -> str:
    """`cpu` or `cuda:N`. If the work is done `elsewhere`, this machine needs no card."""
    kind, _, index = asked.lower().partition(":")
    if kind not in ("auto", "cpu", "cuda") or (index and not index.isdecimal()):
        raise InputError(f"the device should be auto, cpu, cuda or cuda:N, not {asked!r}")
    if kind == "cpu":
        return "cpu"
    import torch

    card, cards = f"cuda:{int(index or 0)}", torch.cuda.device_count()
    is_needed = kind == "cuda" and not elsewhere
    if int(index or 0) >= cards:
        if is_needed:
            raise InputError(f"the GPU {asked} is not there: torch sees {cards} CUDA GPUs")
        return "cpu"
    try:  # torch also counts cards whose driver is too old, or for which it has no kernels
        probe = torch.ones(2, 2, device=card)
        (probe @ probe).sum().item()
    except Exception as error:  # of several unrelated classes
        cause = str(error).strip().partition("\n")[0]
        if is_needed:
            raise InputError(f"the GPU {card} cannot be used: {cause}") from error
        warnings.warn(f"using the CPU, as the GPU {card} cannot be used: {cause}", stacklevel=2)
        return "cpu"
    return card
