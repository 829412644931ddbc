"""Scores of a model's outputs, for each row."""

from torch import Tensor


def in_top(k: int, outputs: Tensor, labels: Tensor) -> Tensor:
    """Whether the label is among the k highest outputs. A tie counts against it."""
    rivals = (outputs >= outputs.gather(1, labels.unsqueeze(1))).sum(1)
    return (rivals >= 1) & (rivals <= k)  # 0 rivals means NaN: a label ties with itself
