"""The connected components of items, where an examinee connects the items presented to them."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.psychometrics.likelihood.blocks import DenseBlock
from examlens.psychometrics.likelihood.response_data import ResponseData

_BLOCKS_PER_REDUCTION = 8  # bounds the number of edges in memory


def find_connected_forms(response_data: ResponseData, anchored: Bools) -> list[Integers]:
    """Find the items of each connected component. The `anchored` items are connected too.

    An item that was presented to nobody is in none.
    """
    items = np.arange(response_data.shape[0])
    anchors = items[anchored]
    edges: list[Integers] = [np.array([anchors, np.roll(anchors, 1)])]
    for block in response_data.blocks:
        if isinstance(block, DenseBlock) and block.is_complete:
            if len(block_items := block.row_items) == len(items):
                return [items]
            edges.append(np.array([block_items, np.roll(block_items, 1)]))
        else:
            # Each examinee adds an edge from each of their items to the next.
            answers = block.as_sparse()
            same_examinee = np.flatnonzero(np.diff(answers.row_examinees) == 0)
            pairs = (
                answers.row_items[same_examinee] * np.int64(len(items))
                + answers.row_items[same_examinee + 1]
            )
            edges.append(np.array(np.divmod(pairs, len(items)), dtype=np.int32))
            if len(edges) % _BLOCKS_PER_REDUCTION == 0:
                edges = [_build_spanning_forest(edges, len(items))]
    form = _build_spanning_forest(edges, len(items))[1]
    return [
        items[form == form_index]
        for form_index in np.unique(form[response_data.presented_counts > 0])
    ]


def _build_spanning_forest(edges: list[Integers], items: int) -> Integers:
    """Reduce `edges` to one from each item to the first item of its component."""
    sources, targets = np.hstack(edges)
    graph = coo_array((np.ones(len(sources), dtype=bool), (sources, targets)), shape=(items, items))
    form = connected_components(graph, directed=False)[1]
    return np.array([np.arange(items), np.unique(form, return_index=True)[1][form]])
