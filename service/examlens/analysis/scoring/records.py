"""One examinee's score, explained item by item."""

from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from examlens.analysis.items.profiles import build_spline_profiles
from examlens.exams.absence import Absence
from examlens.exams.adjustments import ADJUSTMENT_ATTRIBUTE
from examlens.exams.exam import Contents
from examlens.exams.marking import CompactMarking
from examlens.exams.marks import NO_CELL
from examlens.exams.scheme import Scheme
from examlens.psychometrics.classical.level_table import compute_examinee_curves
from examlens.psychometrics.data.arrays import Integers, safe_divide
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix
from examlens.psychometrics.models.definitions import OUTCOMES
from examlens.schemas.results.items import ItemReport

_OUTCOME_NAMES = {outcome: name for name, outcome in OUTCOMES.items()}


class RecordBuilder:
    """Adds to an `ExamineeScore` the fields of an `ExamineeRecord` that come from the marks."""

    def __init__(self, contents: Contents, scheme: Scheme, reports: list[ItemReport]) -> None:
        self._marking = marking = CompactMarking(scheme, contents)
        self._contents = contents
        self._absence = Absence(contents.marks, scheme.rules.codes)
        self._sections: dict[str, list[int]] = {}
        for item_index, report in enumerate(reports):
            self._sections.setdefault(report.section, []).append(item_index)
        self._items = [
            report.model_dump(include={"item_id", "section", "key", "annulled"})
            for report in reports
        ]
        self._scored_mask = np.isin(np.arange(len(marking.items)), scheme.get_scored_indices())
        credits = np.add.reduceat(np.concatenate(contents.tally) * marking.credit, marking.offsets)
        self._difficulty = 1 - safe_divide(credits, [report.reached_count for report in reports], 0)

    def build_record(
        self, scores: dict[str, Any], attributes: Mapping[str, str | None], marks: Integers
    ) -> dict[str, Any]:
        """Extend `scores`, an `ExamineeScore`, to an `ExamineeRecord`. `marks` is (items,)."""
        absent_sections = [
            name
            for name, section in scores["sections"].items()
            if section["absent"] and not section["score"]
        ]
        record = scores | {"attributes": attributes} | self.explain(marks, absent_sections)
        return record | {"rater_adjustment": self._compute_rater_adjustment(record)}

    def _compute_rater_adjustment(self, record: dict[str, Any]) -> float | None:
        """Return the part of the score that neither the items nor `score_adjustment` explain."""
        if not self._contents.rater_items:
            return None
        explained = sum(item["points"] for item in record["items"])
        if self._contents.adjustment_denominator:
            explained += Fraction(record["attributes"][ADJUSTMENT_ATTRIBUTE] or 0)
        return round(float(record["score"] - explained), 2) + 0.0

    def explain(self, marks: Integers, absent_sections: Collection[str]) -> dict[str, Any]:
        """Describe `marks`, of shape (items,). Marks in `absent_sections` earn no points."""
        absent_items = (self._sections[name] for name in absent_sections)
        effective_marks = self._absence.clear_absent(
            DenseCodeMatrix(marks[:, None]), absent_items
        ).to_dense()
        marking, cells = self._marking, self._marking.offsets + effective_marks[:, 0]
        outcomes, points = marking.outcome[cells], marking.points[cells]
        profile_mask = (outcomes != 0) & self._scored_mask
        curves = compute_examinee_curves(
            self._difficulty, profile_mask[None], marking.credit[cells][None]
        )
        return {
            "items": [
                {
                    **item,
                    "mark": None if mark == NO_CELL else mark_names[mark],
                    "outcome": _OUTCOME_NAMES[outcome],
                    "points": item_points,
                }
                for item, mark_names, mark, outcome, item_points in zip(
                    self._items,
                    marking.marks,
                    marks.tolist(),
                    outcomes.tolist(),
                    points.tolist(),
                    strict=True,
                )
            ],
            "profiles": build_spline_profiles(*curves)[0][0],
        }
