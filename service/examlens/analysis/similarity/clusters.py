"""Joins pairs into clusters."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def assign_clusters(pairs: Sequence[tuple[int, int]]) -> list[int]:
    """Return each pair's connected component, numbered from 1 in order of first appearance."""
    if not pairs:
        return []
    members, nodes = np.unique(pairs, return_inverse=True)
    sources, targets = nodes.reshape(-1, 2).T
    graph = coo_array((np.ones(len(pairs)), (sources, targets)), shape=(len(members), len(members)))
    _, component = connected_components(graph, directed=False)
    cluster_numbers: dict[int, int] = {}
    return [
        cluster_numbers.setdefault(label, len(cluster_numbers) + 1)
        for label in component[sources].tolist()
    ]
