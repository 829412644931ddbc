"""Find the rows that are copies or near-copies of each other, without comparing all pairs."""

from collections.abc import Iterator
from hashlib import blake2b

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream

DIMENSIONS, TREES, LEAF_ROWS, NEIGHBOURS = 64, 5, 128, 24
FARTHEST = 0.2
"""Of the usual distance between two rows: no near-copy is farther away."""
CHANCE = 1e-4


def copy_groups(x: Array, classes: Array | None = None) -> Array:
    """A group for each row of `x`, counted from 0. Copies and near-copies share theirs.

    Near-copies are up to 24 rows that lie far closer to each other than to any other row. Rows are
    not copies if the inputs allow so few values that they must repeat, nor, given each row's
    class, if they are merely a small and tight class.
    """
    flat = x.reshape(len(x), -1)
    _, firsts, exact = np.unique(_hashes(flat), return_index=True, return_inverse=True)
    if len(firsts) <= max(len(x) / 10, 50) and not _is_sparse(flat[firsts[:2000]], len(firsts)):
        return np.arange(len(x))
    groups = _near_groups(_sketch(flat, firsts))[exact]
    if classes is not None:
        _, pair, together = np.unique(
            groups * (classes.max() + 1) + classes, return_inverse=True, return_counts=True
        )
        is_class = together[pair] > np.maximum(np.bincount(classes)[classes] / 2, 1)
        groups = np.where(np.isin(groups, groups[is_class]), len(x) + exact, groups)
    is_usual_value = np.bincount(groups)[groups] > max(len(x) / 10, NEIGHBOURS)
    groups = np.where(is_usual_value, -1 - np.arange(len(x)), groups)
    return np.asarray(np.unique(groups, return_inverse=True)[1])


def _hashes(flat: Array) -> Array:
    rows = ((row + 0).tobytes() for row in flat)  # adding 0 turns -0.0 into 0.0
    return np.array([blake2b(row, digest_size=12).digest() for row in rows])


def _is_sparse(distinct: Array, count: int) -> bool:
    """Whether the columns' values could make up far more rows than the `count` that occur."""
    shares = (np.unique(column, return_counts=True)[1] / len(column) for column in distinct.T)
    return bool(sum(-np.log(np.square(share).sum()) for share in shares) > np.log(20 * count))


def _sketch(flat: Array, rows: Array) -> Array:
    """A random projection, which roughly keeps distances."""
    if flat.shape[1] <= DIMENSIONS:
        return flat[rows].astype(np.float32)
    directions = stream(0, "copies").standard_normal((flat.shape[1], DIMENSIONS), np.float32)
    parts = np.array_split(rows, len(rows) // 2000 + 1)
    return np.concatenate([flat[part].astype(np.float32) @ directions for part in parts])


def _near_groups(points: Array) -> Array:
    count, rng = len(points), stream(0, "near-copies")
    if count < 10:
        return np.arange(count)
    neighbours, distances = _nearest(points, min(NEIGHBOURS + 1, count - 1), rng)
    pairs = points[rng.integers(count, size=(2, 2000))]
    usual = np.median(np.linalg.norm(pairs[0] - pairs[1], axis=1))
    logs, ranks = np.log(distances + 1e-6 * usual + 1e-30), np.arange(1, distances.shape[1])
    # Among points spread evenly in d dimensions, (r_j / r_j+1)^(d j) is uniform on 0 to 1.
    dimension = np.log(2) / max(np.median(logs[:, -1] - logs[:, len(ranks) // 2]), 0.01)
    least_gap = np.maximum(np.log(2), -np.log(CHANCE) / (dimension * ranks))
    is_gap = (np.diff(logs) > least_gap) & (distances[:, :-1] < FARTHEST * usual)
    rows, places = np.nonzero(ranks <= (is_gap * ranks).max(axis=1, keepdims=True))
    links = coo_array((np.ones(len(rows)), (rows, neighbours[rows, places])), (count, count))
    return np.asarray(connected_components(links, directed=False)[1], np.int64)


def _nearest(points: Array, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each point's `k` nearest among those that share a leaf of a random tree with it."""
    neighbours = np.full((len(points), k), -1, np.int32)
    squares = np.full((len(points), k), np.inf, np.float32)
    for _ in range(TREES if len(points) > LEAF_ROWS else 1):
        in_leaf = np.zeros(len(points) + 1, bool)
        for leaf in _leaves(points, np.arange(len(points)), rng):
            own = points[leaf].astype(np.float64)
            own -= own.mean(axis=0)
            norms = np.square(own).sum(axis=1)
            within = (norms[:, None] + norms - 2 * own @ own.T).astype(np.float32)
            np.fill_diagonal(within, np.inf)
            in_leaf[leaf] = True
            known = neighbours[leaf]
            earlier = np.where(in_leaf[known], np.inf, squares[leaf])  # none counts twice
            in_leaf[leaf] = False
            candidates = np.hstack([known, np.broadcast_to(leaf, within.shape)])
            both = np.hstack([earlier, within])
            best = np.arange(len(leaf))[:, None], np.argpartition(both, k - 1, axis=1)[:, :k]
            neighbours[leaf], squares[leaf] = candidates[best], both[best]
    order = np.arange(len(points))[:, None], np.argsort(squares, axis=1)
    return neighbours[order], np.sqrt(squares[order].clip(0))


def _leaves(points: Array, rows: Array, rng: np.random.Generator) -> Iterator[Array]:
    if len(rows) <= LEAF_ROWS:
        yield rows
        return
    one, other = points[rows[rng.integers(len(rows), size=2)]]
    order = np.argpartition(points[rows] @ (one - other), len(rows) // 2)
    for half in np.split(rows[order], [len(rows) // 2]):
        yield from _leaves(points, half, rng)
