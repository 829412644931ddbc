"""Apply Byzantine attacks. The server does so, because some need the honest sources' updates."""

from collections.abc import Callable

import numpy as np

from lapfed.experiment.expand import Run
from lapfed.interfaces.corruption import Attack
from lapfed.utils.arrays import Array, read_only
from lapfed.utils.rng import stream

from .timeout import source_call


def attacked_updates(
    run: Run,
    epoch: int,
    attacks: dict[int, list[int]],
    updates: dict[int, Array],
    is_usable: Callable[[int, Array], bool],
    timeout: float,
) -> dict[int, Array]:
    """What each attacker sends in place of its update, unless that cannot be used."""
    sent = {s: updates[s] for attackers in attacks.values() for s in attackers if s in updates}
    honest = np.array([updates[s] for s in sorted(updates) if s not in sent] or [*sent.values()])
    counts = len(sent), len(updates)
    for position, attackers in attacks.items():
        for source in sorted(sent.keys() & attackers):
            rng = stream(run.seed, f"attack {position}", source, epoch)
            attack = Attack(read_only(honest), *counts, rng)
            with source_call([source], epoch, timeout):
                update = run.conditions.corruptions[position].update(sent.pop(source), attack)
            if is_usable(source, update):
                sent[source] = np.asarray(update, np.float32)
    return sent
