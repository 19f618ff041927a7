"""The workbook of a Microsoft Forms quiz: an answer and its points for each question."""

from collections.abc import Sequence

import polars as pl

from examlens.ingest.formats.table import Table
from examlens.ingest.sources.export import (
    Answer,
    Export,
    Question,
    build_title_ids,
    find_email_columns,
    parse_cell_number,
)

_TOTAL = "Total points"
_POINTS_PREFIX = "Points - "


def matches_header(names: Sequence[str]) -> bool:
    return _TOTAL in names and bool(_find_question_columns(names))


def _find_question_columns(names: Sequence[str]) -> list[int]:
    """Return the index of each column `Q` that is followed by `Points - Q`."""
    return [
        index
        for index, name in enumerate(names[1:])
        if name.startswith(_POINTS_PREFIX) and name[len(_POINTS_PREFIX) :].strip() == names[index]
    ]


def adapt(table: Table, rows: pl.DataFrame) -> Export:
    names, columns = table.columns, _find_question_columns(table.columns)
    # A question such as "Your name" has no points, and is not an item.
    scored = [index for index in columns if table.get_text_column(rows, index + 1).count()]
    item_ids = build_title_ids(names[index] for index in scored)
    total = names.index(_TOTAL)
    # An anonymous response has the address `anonymous`, and then the response's number is the id.
    ids = (
        index
        for index in find_email_columns(table, range(total))
        if table.get_text_column(rows, index).fill_null("").str.contains("@").all()
    )
    return Export(
        rows,
        [
            Question(item_id, [index, index + 1], _parse_answer)
            for item_id, index in zip(item_ids, scored, strict=True)
        ],
        id=next(ids, 0),
        total=total,
        question_like_columns=[
            index
            for index, name in enumerate(names)
            if name.startswith(_POINTS_PREFIX) and index - 1 not in columns
        ],
    )


def _parse_answer(text: str, points: str) -> Answer:
    earned = parse_cell_number(points) if text or points else 0.0
    return Answer(earned if text or earned else None, text)
