"""The information and expected points of a pool's items, under any item model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched

import numpy as np

from examlens.analysis.calibration.documents import build_parameters
from examlens.analysis.scoring.scorer import build_response_points
from examlens.core.json_parsing import validate_document
from examlens.exams.marks import infer_fraction
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.families import RATED_FAMILIES
from examlens.psychometrics.models.response_curves import (
    compute_item_information,
)
from examlens.psychometrics.scoring.formula_score import PointsModel
from examlens.schemas.assembly import ItemPool, PoolItem
from examlens.schemas.calibration import SectionCalibration

_BATCH_SIZE = 2000  # within the item limit of a `SectionCalibration`


@dataclass(frozen=True)
class ItemCurves:
    information: Floats  # (items, proficiencies)
    expected_scores: Floats


def compute_item_curves(pool: ItemPool, items: Sequence[PoolItem], theta: Floats) -> ItemCurves:
    information, expected_scores = np.zeros((2, len(items), len(theta)))
    for rated_model in RATED_FAMILIES:
        indices = (index for index, item in enumerate(items) if item.rated_model == rated_model)
        for batch in map(list, batched(indices, _BATCH_SIZE, strict=False)):
            model = _build_points_model(pool, [items[index] for index in batch], rated_model)
            trait = len(model.parameters.model.nodes) - 1
            information[batch] = compute_item_information(model.parameters, trait, theta)
            expected_scores[batch] = model.compute_expected_points(theta)
    return ItemCurves(information, expected_scores)


def _build_points_model(pool: ItemPool, items: list[PoolItem], rated_model: str) -> PointsModel:
    fields = {name: getattr(pool, name) for name in ("model", "population", "correlation")}
    section = validate_document(
        SectionCalibration, fields | {"items": items, "rated_model": rated_model}, "items"
    )
    return PointsModel(
        build_parameters(section, [item.item_id for item in items]),
        _tabulate_points(pool, items),
        blank_rates=np.array([item.blank_rate or 0.0 for item in items]),
        correct_rates=np.zeros(len(items)),
    )


def _tabulate_points(pool: ItemPool, items: Sequence[PoolItem]) -> Floats:
    """As in a job, a value such as -0.3333 counts as the fraction that it rounds."""
    to_exact = cache(lambda value: float(infer_fraction(value)))
    return build_response_points(
        [list(map(to_exact, item.get_points(pool.points))) for item in items],
        [item.get_categories() for item in items],
    )
