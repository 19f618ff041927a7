"""Subsets of raters within which the data identify differences in severity."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from examlens.psychometrics.data.arrays import Bools, Floats, Integers, safe_divide
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.raters.ratings import NO_RATER, Ratings


@dataclass(frozen=True)
class RaterSubsets:
    indices: Integers  # (raters,): each rater's subset
    rating_counts: Floats  # (raters,)

    def sum_by_subset(self, values: Floats) -> Floats:
        """(raters,): the sum of `values` over each rater's subset."""
        return np.bincount(self.indices, values)[self.indices].astype(float)

    def normalize_weights(self, weights: Floats) -> Floats:
        return safe_divide(weights, self.sum_by_subset(weights), otherwise=0)

    def center(self, severities: Floats, weights: Floats | None = None) -> Floats:
        """Subtract each subset's weighted mean. The default weights are `rating_counts`."""
        weights = self.rating_counts if weights is None else weights
        return severities - self.sum_by_subset(self.normalize_weights(weights) * severities)

    def compute_step(self, gradient: Floats, information: Floats) -> Floats:
        """Return the Newton step for a diagonal `information`, within centered severities."""
        direction = self.rating_counts / information
        multiplier = safe_divide(
            self.sum_by_subset(direction * gradient),
            self.sum_by_subset(direction * self.rating_counts),
            otherwise=0,
        )
        return gradient / information - multiplier * direction


def find_rater_subsets(
    ratings: Ratings,
    response_data: ResponseData,
    unrated_mask: Bools,
    *,
    is_assignment_random: bool,
) -> RaterSubsets:
    """`unrated_mask` is (items,): the modeled items that have no raters.

    A chain of examinees between two (item, rater) cells identifies the difference of their
    locations. If both cells have the same item, that is a difference in severity. A common
    population is a link only if `is_assignment_random`: raters are often assigned by school.
    """
    rated = ratings.select(ratings.raters != NO_RATER)
    cells, (item_count, examinee_count) = rated.cells, response_data.shape
    # The vertices are the examinees, the cells and the items without raters.
    examinee_edges = [np.array([rated.examinees, examinee_count + cells.rating_cells])]
    for block in response_data.blocks if unrated_mask.any() else ():
        sparse_block = block.as_sparse()
        is_unrated = unrated_mask[sparse_block.row_items]
        examinees = block.examinees[sparse_block.row_examinees[is_unrated]]
        items = examinee_count + len(cells) + sparse_block.row_items[is_unrated]
        examinee_edges.append(_reduce_edges(examinees, items))
    vertex_count = examinee_count + len(cells) + item_count
    components = _label_components(np.hstack(examinee_edges), vertex_count)
    cell_components = components[examinee_count : examinee_count + len(cells)].astype(np.int64)
    if is_assignment_random:
        cell_components[:] = 0
    _, groups = np.unique(cell_components * item_count + cells.items, return_inverse=True)
    rater_edges = np.array([cells.raters, ratings.rater_count + groups])
    labels = _label_components(rater_edges, ratings.rater_count + len(cells))
    return RaterSubsets(labels[: ratings.rater_count], ratings.sum_by_rater())


def _reduce_edges(examinees: Integers, items: Integers) -> Integers:
    """Return a spanning forest of one block's edges, so that memory is linear in the examinees."""
    vertices, edges = np.unique(np.array([examinees, items]), return_inverse=True)
    labels = _label_components(edges, len(vertices))
    _, roots = np.unique(labels, return_index=True)
    return np.array([vertices, vertices[roots[labels]]])


def _label_components(edges: Integers, vertex_count: int) -> Integers:
    entries = np.ones(edges.shape[1], dtype=bool), (edges[0], edges[1])
    graph = coo_array(entries, shape=(vertex_count, vertex_count))
    labels: Integers = connected_components(graph, directed=False)[1]
    return labels
