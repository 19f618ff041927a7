"""The parameters that raters add to a section, and the curves and grids that follow from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.families.family import SLOPE, Family, compute_log_lowest
from examlens.psychometrics.models.layout import NodeSet
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import MAX_POINTS, Grid
from examlens.psychometrics.raters.ratings import Ratings

PROFICIENCY = -1  # its index among the traits
_CELLS_PER_BATCH = 1024
_MIN_LOG_PROBABILITY = -300  # low enough for a curve that a large severity then multiplies
# A few validation scripts may be rated by the whole panel, and must not refine everyone's grid.
_GRID_QUANTILE = 0.99
_QUALITY_MARGIN = 2.5  # in units of τ, on each side of the proficiency grid


@dataclass(frozen=True)
class RaterEffects:
    severities: Floats  # (raters,), in logits
    script_sd: float = 0.0  # τ, in units of proficiency
    subset_sd: float = 0.0  # the error in proficiency that unlinked subsets of raters may cause

    def get_severities(self, raters: Integers) -> Floats:
        """`NO_RATER` indexes the appended 0."""
        return np.asarray(np.append(self.severities, 0.0)[raters])


class CellBatch(NamedTuple):
    """Cells whose items belong to one node set."""

    nodes: NodeSet
    rows: Integers  # indices into the cells
    node_indices: Integers  # each cell's item, as an index into `nodes.items`
    values: Floats  # (cells, size): the node's values, with the intercepts less the severity


def iter_cell_batches(
    parameters: Parameters, items: Integers, severities: Floats
) -> Iterator[CellBatch]:
    """`items` and `severities` have one entry per cell. Cells of inactive nodes are skipped."""
    for nodes, values in parameters.iter_sets(PROFICIENCY):
        set_rows = np.flatnonzero(np.isin(items, nodes.items))
        for start in range(0, len(set_rows), _CELLS_PER_BATCH):
            rows = set_rows[start : start + _CELLS_PER_BATCH]
            node_indices = nodes.items.searchsorted(items[rows])
            cell_values = values[node_indices]
            cell_values[:, nodes.family.intercepts] -= severities[rows, None]
            yield CellBatch(nodes, rows, node_indices, cell_values)


def compute_category_probabilities(family: Family, values: Floats, theta: Floats) -> Floats:
    """(steps + 1, cells, points). Unlike 1 less the others, category 0 is never rounded to 0."""
    log_odds = family.compute_log_odds(values, theta)
    log_probabilities = np.concatenate([np.zeros_like(log_odds[:1]), log_odds])
    log_probabilities += compute_log_lowest(log_odds)
    probabilities: Floats = np.exp(np.maximum(log_probabilities, _MIN_LOG_PROBABILITY))
    return probabilities


@dataclass(frozen=True)
class RatingLoad:
    """The largest amount of ratings that a grid must resolve."""

    ratings_per_script: int
    scripts_per_examinee: int

    @classmethod
    def from_ratings(cls, ratings: Ratings) -> RatingLoad:
        if not len(ratings):
            return cls(1, 1)
        script_size = np.quantile(ratings.script_sizes, _GRID_QUANTILE, method="higher")
        return cls(int(script_size), int(np.bincount(ratings.script_examinees).max()))

    def refine_grids(
        self,
        grids: list[Grid],
        rated: Parameters,
        script_sd: float,
        spacing: float,
    ) -> list[Grid]:
        """Return `grids` refined for repeated ratings, plus a grid of quality if `script_sd` > 0.

        `grids` resolve one rating per script at `spacing`. `rated` has the nodes with raters.
        """
        *other_grids, grid = grids
        sets = list(rated.iter_sets(PROFICIENCY))
        curvatures = np.concatenate(
            [
                [0.0],
                *(
                    nodes.family.compute_curvature(values, grid.theta).max(axis=1)
                    for nodes, values in sets
                ),
            ]
        )
        of_quality = self.ratings_per_script * curvatures
        of_proficiency = of_quality / (1 + of_quality * script_sd**2)
        excess = np.sort((of_proficiency - curvatures).clip(0))[-self.scripts_per_examinee :].sum()
        precision = (spacing / grid.step) ** 2 + excess
        refined = [*other_grids, _build_grid(grid.low, grid.high, spacing / math.sqrt(precision))]
        if not script_sd:
            return refined
        slopes = [float(np.abs(values[:, SLOPE]).max()) for _, values in sets]
        sharpness = max([math.sqrt(of_quality.max() + script_sd**-2), *slopes])
        margin = _QUALITY_MARGIN * script_sd
        return [*refined, _build_grid(grid.low - margin, grid.high + margin, spacing / sharpness)]


def _build_grid(low: float, high: float, max_step: float) -> Grid:
    return Grid(min(math.ceil((high - low) / max_step - 1e-9) + 1, MAX_POINTS), low, high)
