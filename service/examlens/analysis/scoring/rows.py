"""Columns of scores to `ExamineeScore` documents.

These are plain dicts: a page holds up to 10,000, and validating them would triple its time.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from examlens.analysis.data.scores import (
    COMPOSITE,
    IMPORT,
    PROBABILITY_ABOVE_PREFIX,
    TOPIC,
    Scores,
    get_cut_column,
    get_present_mask,
    has_scale_scores,
)
from examlens.analysis.scoring.column_tree import Column, ColumnTree, Row, build_rows
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.schemas.release_rules import ReleaseRules
from examlens.schemas.results.examinees import SectionScore, Tally

_TOTAL_FIELDS, _SECTION_FIELDS = tuple(Tally.model_fields), tuple(SectionScore.model_fields)


@dataclass(frozen=True)
class ScoreBatch:
    """The scores of consecutive examinees."""

    examinee_ids: Collection[str]
    total: Scores
    sections: Mapping[str, Scores]
    cut_scores: Mapping[str, Sequence[float]]  # by section
    release: Scores  # the composites, grades, passes and ranks that the rules give
    rules: ReleaseRules
    kept_indices: Integers | None = None  # within the requested range, if any examinee is erased

    @property
    def exam_scores(self) -> Scores:
        """The whole exam's counts, score and ranks. The rules' ranks replace the default ones."""
        return {
            name: self.release.get(name, column)
            for name, column in self.total.items()
            if name in _TOTAL_FIELDS
        }

    def get_grades(self) -> list[str | None]:
        grade_indices = self.release.get("grade", np.full(len(self.examinee_ids), np.nan))
        return self.rules.get_grade_names(grade_indices)

    def to_rows(self) -> list[Row]:
        return build_rows(self.to_columns(), len(self.examinee_ids))

    def to_columns(self) -> dict[str, Column]:
        passed = self.release.get("passed")
        return {
            "examinee_id": list(self.examinee_ids),
            "absent": ~get_present_mask(self.total),
            **_select_fields(self.exam_scores, _TOTAL_FIELDS),
            "sections": {name: self._build_section_columns(name) for name in self.sections},
            "composites": _select_prefixed(self.release, COMPOSITE),
            "grade": self.get_grades() if "grade" in self.release else None,
            "passed": None if passed is None else _mask_values(passed == 1, np.isnan(passed)),
            "topics": _select_prefixed(self.total, TOPIC),
            "imports": _select_prefixed(self.total, IMPORT),
        }

    def _build_section_columns(self, name: str) -> ColumnTree:
        scores = self.sections[name]
        cuts: list[list[Row]] = [[] for _ in self.examinee_ids]
        has_cuts = f"{PROBABILITY_ABOVE_PREFIX}0" in scores
        for cut_index, cut in enumerate(self.cut_scores[name] if has_cuts else ()):
            values = scores[get_cut_column(has_scale_scores(scores))].tolist()
            probabilities = scores[f"{PROBABILITY_ABOVE_PREFIX}{cut_index}"].tolist()
            for row_cuts, value, probability in zip(cuts, values, probabilities, strict=True):
                if value == value:  # not NaN
                    row_cuts.append(
                        {"cut_score": cut, "reached": value >= cut, "probability": probability}
                    )
        absent = ~get_present_mask(scores)
        return _select_fields(scores, _SECTION_FIELDS) | {"absent": absent, "cuts": cuts}


class ScoreSource(Protocol):
    @property
    def examinee_count(self) -> int: ...

    def get_scores(self, start: int, stop: int) -> ScoreBatch: ...


def _select_fields(scores: Scores, fields: Sequence[str]) -> dict[str, Column]:
    columns: dict[str, Column] = {name: scores.get(name) for name in fields}
    if (ranks := scores.get("rank")) is not None:
        columns["rank"] = _mask_values(ranks, ranks == 0)
    return columns


def _select_prefixed(scores: Scores, prefix: str) -> Scores:
    """Select the columns whose names start with `prefix`, keyed by the suffix."""
    return {
        name.removeprefix(prefix): column
        for name, column in scores.items()
        if name.startswith(prefix)
    }


def _mask_values(values: NDArray[Any], is_null: Bools) -> NDArray[Any]:
    if not is_null.any():
        return values
    masked = values.astype(object)
    masked[is_null] = None
    return masked
