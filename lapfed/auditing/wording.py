"""Put findings into plain words."""

import numpy as np
import pandas as pd

from lapfed.diagnosis.corrections import information
from lapfed.utils.arrays import Array

PAIRS_NAMED = 3
FEWEST_CASES = 3
"""A mistake that was made less often is not given as a percentage."""


def percent(share: float) -> str:
    return f"{share:.0%}" if share < 0.995 or share == 1 else "over 99%"


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def listing(names: list[str], most: int = 6) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def mistakes(joint: Array, classes: list[str], rate: float, rows: float = np.inf) -> str:
    """From the share of a source's rows with each label and true class.

    >>> mistakes(np.array([[0.5, 0.2], [0.0, 0.3]]), ["cat", "dog"], 0.2)
    'labels dog as cat in 40% of cases'
    """
    joint = joint / joint.sum()
    if (given := joint.sum(axis=1)).max() > 1 - 1e-6:
        return f"labels every row as {classes[given.argmax()]}"
    if information(joint) < 0.02 and rate > 0.3:
        return "its labels are no better than guesses: random, or out of step with the rows"
    wrong = joint * (1 - np.eye(len(joint)))
    order = np.argsort(-wrong, axis=None, kind="stable")[:PAIRS_NAMED]
    pairs = [
        (joint[label, truth] / joint[:, truth].sum(), classes[truth], classes[label])
        for label, truth in zip(*np.unravel_index(order, wrong.shape), strict=True)
        if wrong[label, truth]
        > max(wrong.max() / 3, wrong.sum() * 0.8 / len(joint), FEWEST_CASES / rows)
    ]
    overall = f"about {percent(rate)} of its labels look wrong"
    if not pairs:
        return f"{overall}, spread over the classes"
    (share, truth, label), *more = pairs
    first = f"labels {truth} as {label} in {percent(share)} of cases"
    said = listing([first, *(f"{truth} as {label} in {percent(s)}" for s, truth, label in more)])
    is_most = wrong.ravel()[order[: len(pairs)]].sum() > wrong.sum() / 2
    return said if is_most else f"{overall}; it {said}"


def miscalibration(slope: float, gap: float) -> str:
    if not 0.8 < slope < 1.25:
        return f"its values are on another scale: about {figure(slope)} times what is expected"
    return f"its values run {figure(abs(gap))} {'above' if gap > 0 else 'below'} what is expected"


def moment(time: "pd.Timestamp | float") -> str:
    if isinstance(time, pd.Timestamp):
        return f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    return f"{time:.15g}"
