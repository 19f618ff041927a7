"""Applies an uploaded `score_adjustment` attribute, as in a downloaded `responses.csv`."""

import math
from dataclasses import replace

import polars as pl

from examlens.core.errors import Fault, InputError, truncate
from examlens.exams.absence import Absence
from examlens.exams.adjustments import ADJUSTMENT_ATTRIBUTE, MAX_ADJUSTMENT, MAX_DECIMALS
from examlens.exams.constructed_responses import normalize_number, parse_number
from examlens.ingest.validation.loaded_exam import LoadedExam

_MAX_DENOMINATOR = 10**8


def apply_adjustment_column(exam: LoadedExam) -> LoadedExam:
    """Return `exam` with the attribute counted in its scores. An absent examinee gets none."""
    responses, contents = exam.responses, exam.contents
    if contents.adjustment_denominator or ADJUSTMENT_ATTRIBUTE not in responses.attributes:
        return exam
    column = responses.attributes[ADJUSTMENT_ATTRIBUTE]
    texts, denominator = dict[str, str | None](), 1
    for value in column.drop_nulls().unique(maintain_order=True):
        adjustment = parse_number(text := normalize_number(value) or "0")
        denominator = math.lcm(denominator, adjustment.denominator if adjustment else 1)
        if adjustment is None or abs(adjustment) > MAX_ADJUSTMENT or denominator > _MAX_DENOMINATOR:
            examinee_id = responses.ids[column.index_of(value) or 0]
            message = (
                f"the `{ADJUSTMENT_ATTRIBUTE}` of '{truncate(examinee_id)}' "
                f"must be a number within ±{MAX_ADJUSTMENT:,} with at most {MAX_DECIMALS} "
                "decimals; if the column does not hold points, rename it"
            )
            raise InputError(
                Fault(message=message, column=ADJUSTMENT_ATTRIBUTE, value=truncate(value))
            )
        texts[value] = text if adjustment else None
    column = pl.Series([texts.get(value) for value in column], dtype=pl.String)
    absent_indices = Absence(contents.marks, exam.scheme.rules.codes).find_absent(responses.cells)
    attributes = responses.attributes | {ADJUSTMENT_ATTRIBUTE: column.scatter(absent_indices, None)}
    return replace(
        exam,
        responses=replace(responses, attributes=attributes),
        contents=contents.model_copy(update={"adjustment_denominator": denominator}),
        reading=exam.reading.model_copy(update={"adjustment_count": column.count()}),
    )
