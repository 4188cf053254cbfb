"""Connected components, for merging groups of images."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Pair = tuple[int, int]


def find_connected_components(node_count: int, pairs: Iterable[Pair]) -> np.ndarray:
    """Return a component index for each node, given the edges in `pairs`."""
    first, second = np.array(list(pairs), np.int32).reshape(-1, 2).T
    adjacency = coo_array((np.ones(len(first)), (first, second)), (node_count, node_count))
    return connected_components(adjacency, directed=False)[1]


def find_equal_pairs(values: Iterable[object]) -> list[Pair]:
    """Return edges that connect the indices of equal values. Empty strings are not equal."""
    first_indices: dict[object, int] = {}
    return [
        (first_indices.setdefault(value, index), index)
        for index, value in enumerate(values)
        if value != ""
    ]
