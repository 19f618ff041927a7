"""Moodle's grades and responses reports, detected by their structure in any language."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

import polars as pl

from examlens.ingest.formats.table import ROW, Table
from examlens.ingest.sources.export import (
    Answer,
    Export,
    Question,
    UnreadableExportError,
    find_email_columns,
    find_named_columns,
    parse_cell_number,
    parse_leading_numbers,
)
from examlens.ingest.sources.platforms.moodle_header import Header, parse_header
from examlens.ingest.sources.platforms.moodle_responses import NO_VALUE, adapt_responses

_R_MISSING = "NA"  # what R writes for an empty cell
_NAME_COLUMNS = 2
_ENGLISH_TIME = "%d %B %Y %I:%M %p"
_MAX_RAW_TOTAL = 2000  # the largest sum of integer weights that is searched


def matches_header(names: Sequence[str]) -> bool:
    return parse_header(names) is not None


def adapt(table: Table, rows: pl.DataFrame) -> Export:
    if (header := parse_header(table.columns)) is None:
        raise UnreadableExportError(
            "its columns are not those of a grades report or a responses report"
        )
    grade = header.grade_column
    rows = _drop_averages(table, rows, grade)
    details = [str(index) for index in range(_NAME_COLUMNS, grade + 1)]
    rows = rows.with_columns(pl.col(details).replace(_R_MISSING, None))
    ids = [
        *find_named_columns(table, "idnumber", "username"),
        *find_email_columns(table, range(grade)),
    ]
    grades = table.get_text_column(rows, grade).fill_null(NO_VALUE)
    if (is_ungraded := (grades != NO_VALUE) & parse_leading_numbers(grades).is_null()).any():
        row = rows[ROW].filter(is_ungraded)[0]
        raise UnreadableExportError(
            f"the attempt in row {row} has no grade yet; grade it, and export again"
        )
    export = Export(
        rows,
        [],
        id=next(
            (index for index in ids if table.get_text_column(rows, index).null_count() == 0),
            next(reversed(ids), None),
        ),
        total=grade,
        attributes=find_named_columns(table, "institution", "department"),
        finished=grades != NO_VALUE,
        order=_parse_start_times(table, rows),
        total_decimals=_count_decimals(header.max_grade),
        question_like_columns=header.question_like_columns,
    )
    if header.slots[0].maximum is None:
        return adapt_responses(table, header, export)
    return _adapt_grades(header, export)


def _drop_averages(table: Table, rows: pl.DataFrame, grade: int) -> pl.DataFrame:
    """Drop the last rows with the group and overall averages, which have only a label."""
    for _ in range(2):
        # A column without a name holds the row numbers that R and pandas add.
        details = (rows[str(index)][-1] or "" for index in range(grade) if table.columns[index])
        if sum(cell.strip() not in ("", _R_MISSING) for cell in details) == 1 < rows.height:
            table.skip("It holds Moodle's averages.", row=rows[ROW][-1])
            rows = rows.head(-1)
    return rows


def _parse_start_times(table: Table, rows: pl.DataFrame) -> pl.Series | None:
    """Parse the start times, if in English. By default Moodle lists attempts chronologically."""
    for index in find_named_columns(table, "startedon", "started"):
        cells = table.get_text_column(rows, index).str.replace_all(r"[,\s]+", " ")
        times = cells.str.to_datetime(_ENGLISH_TIME, strict=False)
        return times if times.null_count() < len(times) else None
    return None


def _count_decimals(displayed: str) -> int:
    return len(re.sub(r"^[^.,]*[.,]?", "", displayed))


def _adapt_grades(header: Header, export: Export) -> Export:
    displayed = [slot.maximum or "0" for slot in header.slots]
    maxima = [Fraction(text.replace(",", ".")) for text in displayed]
    half_step = Fraction(1, 2 * 10 ** max(map(_count_decimals, displayed)))
    max_grade = Fraction(header.max_grade.replace(",", "."))
    weights = _recover_weights([value for value in maxima if value > 0], max_grade, half_step)
    questions = [
        Question(
            slot.item_id,
            slot.columns,
            partial(_parse_mark, float(maximum)),
            exact_points=weights.get(maximum),
        )
        for slot, maximum in zip(header.slots, maxima, strict=True)
        if maximum > 0
    ]
    unscored = {
        slot.columns[0] for slot, value in zip(header.slots, maxima, strict=True) if not value
    }
    return replace(
        export,
        questions=questions,
        # A partial mark on a recovered weight has the errors of both the mark and its maximum.
        max_rounding_error=float(half_step * len(maxima) * (2 if weights else 1)),
        mismatch_cause="a question's column is missing, or a grade or a mark was edited",
        question_like_columns=[
            value for value in export.question_like_columns if value not in unscored
        ],
    )


def _recover_weights(
    maxima: list[Fraction], max_grade: Fraction, half_step: Fraction
) -> dict[Fraction, float]:
    """Return the exact weight of each displayed maximum, or {} if exact or undetermined.

    Moodle rescales the weights to `max_grade`, and rounds halves up for display. This finds the
    smallest integer weights that are displayed as `maxima`.
    """
    counts = Counter(maxima)
    if not maxima or sum(maxima) == max_grade or not 0 < max_grade <= 1000:
        return {}
    for raw_total in range(len(maxima), max(len(maxima), _MAX_RAW_TOTAL) + 1):
        unit = max_grade / raw_total
        if raw_total > len(maxima) and unit < 4 * half_step:
            break  # a unit this small would fit the maxima by chance
        weights = {}
        for maximum in counts:
            weights[maximum] = max(round(maximum / unit), 1) * unit
            if not -half_step <= weights[maximum] - maximum < half_step:
                break
        else:
            if sum(weights[maximum] * count for maximum, count in counts.items()) == max_grade:
                return {maximum: float(weight) for maximum, weight in weights.items()}
    return {}


def _parse_mark(maximum: float, cell: str) -> Answer:
    return Answer(
        None if cell in ("", NO_VALUE, _R_MISSING) else parse_cell_number(cell), maximum=maximum
    )
