"""The student analysis of a classic Canvas quiz: an answer and its points for each question."""

import re
from collections.abc import Sequence
from functools import partial

import polars as pl

from examlens.ingest.formats.table import Table
from examlens.ingest.sources.export import (
    NUMBER,
    Answer,
    Export,
    Question,
    find_named_columns,
    parse_cell_number,
)

_QUESTION = re.compile(r"([0-9]{1,20}):(\s.*)?", re.DOTALL)
_TRAILING_COLUMNS = 3  # the numbers correct and incorrect, and the score
_MIN_DETAIL_COLUMNS = 5  # an anonymous survey has fewer, since it lacks the name and the id


def matches_header(names: Sequence[str]) -> bool:
    return bool(_find_question_columns(names))


def _find_question_columns(names: Sequence[str]) -> range:
    first = next((index for index, name in enumerate(names) if _QUESTION.fullmatch(name)), 0)
    column_indices = range(first, len(names) - _TRAILING_COLUMNS, 2)
    is_paired = first and all(
        _QUESTION.fullmatch(names[index]) and re.fullmatch(NUMBER, names[index + 1] or "0")
        for index in column_indices
    )
    return column_indices if is_paired else range(0)


def adapt(table: Table, rows: pl.DataFrame) -> Export:
    column_indices, names = _find_question_columns(table.columns), table.columns
    maxima = {index: parse_cell_number(names[index + 1] or "0") for index in column_indices}
    attempts = table.get_text_column(rows, column_indices.start - 1).cast(pl.Int64, strict=False)
    has_id = column_indices.start >= _MIN_DETAIL_COLUMNS and find_named_columns(
        table, "section"
    ) != [0]
    return Export(
        rows,
        [
            Question(
                names[index].partition(":")[0], [index, index + 1], partial(_parse_answer, maximum)
            )
            for index, maximum in maxima.items()
            if maximum
        ],
        id=next(iter(find_named_columns(table, "id")), 1 if has_id else None),
        total=len(names) - 1,
        attributes=find_named_columns(table, "section"),
        finished=table.get_text_column(rows, len(names) - 1).is_not_null(),
        mismatch_cause="a teacher added fudge points, or a question was regraded",
        # Without the attempts' numbers, the latest comes first.
        order=-rows.with_row_index()["index"].cast(pl.Int64) if attempts.has_nulls() else attempts,
    )


def _parse_answer(maximum: float, text: str, points: str) -> Answer | None:
    if not (text or points):
        return None  # a question group drew another question
    earned = parse_cell_number(points)
    return Answer(earned if text or earned else None, text, maximum=maximum)
