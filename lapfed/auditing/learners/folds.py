"""Keep rows that would give each other away in one fold."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lapfed.data.preprocess.duplicates import copy_groups
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream

ROWS_SEARCHED, BLOCK = 6000, 50
FEW_COPIES = 0.001


def find_copies(x: Array, classes: Array | None) -> Array:
    """A group for each row. Large data is searched in full only if a sample holds copies."""
    if len(x) > ROWS_SEARCHED:
        # In blocks, because copies are often neighbours.
        order = stream(0, "copies").permutation(len(x) // BLOCK + 1)[np.arange(len(x)) // BLOCK]
        some = order < ROWS_SEARCHED // BLOCK
        found = copy_groups(x[some], None if classes is None else classes[some])
        if found.max() + 1 >= (1 - FEW_COPIES) * len(found):
            return np.arange(len(x))
    return copy_groups(x, classes)


def joined(*groupings: Array) -> Array:
    """The smallest groups that split no group of these."""
    rows = np.arange(len(groupings[0]))
    firsts = np.concatenate([np.unique(g, return_index=True)[1][g] for g in groupings])
    ends = np.tile(rows, len(groupings)), firsts
    links = coo_array((np.ones(len(firsts)), ends), (len(rows), len(rows)))
    return np.asarray(connected_components(links, directed=False)[1], np.int64)


def make_folds(groups: Array, count: int) -> Array:
    return np.asarray(stream(0, "folds").permutation(groups.max() + 1)[groups] % count)
