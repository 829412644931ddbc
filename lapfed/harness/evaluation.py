"""Score a stack's models on held-out rows: accuracy, or R² for regression."""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from lapfed.interfaces.dataset import Rows
from lapfed.training.batches import SourceBatcher
from lapfed.training.gradients import row_losses
from lapfed.training.loop import average, each_row
from lapfed.training.losses import CrossEntropy
from lapfed.training.metrics import in_top
from lapfed.training.network import Network
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree


def scores(network: Network, rows: Rows, members: slice, top: int = 1) -> Array:
    """For each of these members."""
    batcher = SourceBatcher(0, members, [rows] * (members.stop - members.start))
    return _as_score(average(_measure(rows, top), network, [batcher])[members], rows)


def scores_by_source(network: Network, rows: Rows, source_ids: Array, sources: int) -> list[Tree]:
    """For each member, the number of these rows that each source has, and its score on them."""
    batcher = SourceBatcher(0, slice(0, network.width), [rows] * network.width)
    known = source_ids >= 0
    values, source_ids = each_row(_measure(rows), network, batcher)[:, known], source_ids[known]
    counts = np.bincount(source_ids, minlength=sources)
    means = (np.bincount(source_ids, own, sources) / np.maximum(counts, 1) for own in values)
    return [{"test_rows": counts, "test_scores": _as_score(mean, rows)} for mean in means]


def _measure(rows: Rows, top: int = 1) -> Callable[[Tensor, Tensor], Tensor]:
    # For targets that are floats, any loss gives the squared error.
    return partial(row_losses, CrossEntropy()) if rows.y.dtype.kind == "f" else partial(in_top, top)


def _as_score(means: Array, rows: Rows) -> Array:
    if rows.y.dtype.kind != "f":
        return means
    return np.asarray(1 - means / (rows.y.var() if len(rows) > 1 else np.nan))
