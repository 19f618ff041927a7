"""Gradescope's scores for one assignment: a total, and a column of points for each question."""

import re
from collections.abc import Sequence
from functools import partial

import polars as pl

from examlens.ingest.formats.table import ROW, Table
from examlens.ingest.sources.export import (
    NUMBER,
    Answer,
    Export,
    Question,
    UnreadableExportError,
    deduplicate_ids,
    find_email_columns,
    find_named_columns,
    parse_cell_number,
)

_REQUIRED_COLUMNS = {"Total Score", "Max Points", "Status", "Submission ID"}
# `1.2: Limits (5.0 pts)`, or without the title
_QUESTION = re.compile(rf"([0-9][0-9.]*)(?::.*)? \(({NUMBER}) pts?\)", re.DOTALL)
_QUESTION_LIKE = re.compile(r"^[0-9][0-9.]*:|pts?\)")


def matches_header(names: Sequence[str]) -> bool:
    return set(names) >= _REQUIRED_COLUMNS and any(map(_QUESTION.fullmatch, names))


def is_missing_submission(names: Sequence[str], cells: Sequence[str]) -> bool:
    """Return whether a short row is a student without a submission, which ends at its status."""
    return "Missing" in cells[-1:] and matches_header(names) and names[len(cells) - 1] == "Status"


def adapt(table: Table, rows: pl.DataFrame) -> Export:
    names = table.columns
    statuses = table.get_text_column(rows, names.index("Status"))
    if (is_ungraded := statuses == "Ungraded").any():
        row = rows[ROW].filter(is_ungraded)[0]
        raise UnreadableExportError(
            f"the submission in row {row} is ungraded; grade it, and export again"
        )
    matches = {
        index: match for index, name in enumerate(names) if (match := _QUESTION.fullmatch(name))
    }
    scored = {index: match for index, match in matches.items() if parse_cell_number(match[2])}
    item_ids = deduplicate_ids(f"q{match[1]}" for match in scored.values())
    ids = [*find_named_columns(table, "sid"), *find_email_columns(table, range(min(matches)))]
    return Export(
        rows,
        [
            Question(item_id, [index], partial(_parse_points, parse_cell_number(match[2])))
            for item_id, (index, match) in zip(item_ids, scored.items(), strict=True)
        ],
        id=next(
            (index for index in ids if table.get_text_column(rows, index).null_count() == 0),
            next(reversed(ids), None),
        ),
        total=names.index("Total Score"),
        attributes=find_named_columns(table, "sections"),
        finished=statuses.ne_missing("Missing"),
        mismatch_cause="a question that is worth 0 points gives a bonus or a deduction",
        question_like_columns=[
            index
            for index, name in enumerate(names)
            if _QUESTION_LIKE.search(name) and index not in matches
        ],
    )


def _parse_points(maximum: float, cell: str) -> Answer:
    return Answer(parse_cell_number(cell), maximum=maximum)
