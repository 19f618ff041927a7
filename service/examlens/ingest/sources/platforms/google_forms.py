"""The CSV file of a Google Forms quiz: an answer, a score and feedback for each question."""

import re
from collections.abc import Sequence

import polars as pl

from examlens.ingest.formats.table import ROW, Table
from examlens.ingest.sources.export import (
    Answer,
    Export,
    Question,
    build_title_ids,
    find_email_columns,
    parse_cell_number,
)

_SUFFIX = re.compile(r"\s+(\[[^\[]*)")  # a title may end in whitespace


def matches_header(names: Sequence[str]) -> bool:
    columns = _find_question_columns(names)
    # Grids in a plain form also have names in brackets, but other ones for each question.
    return len(set(columns.values())) == 1 and min(columns) >= 2


def _find_question_columns(names: Sequence[str]) -> dict[int, tuple[str, ...]]:
    """Return the two suffixes by the index of each question `Q`.

    `Q` is followed by `Q [Score]` and `Q [Feedback]`, in the form's language.
    """
    columns: dict[int, tuple[str, ...]] = {}
    for index, title in enumerate(names[:-2]):
        suffixes = tuple(
            match[1]
            for name in names[index + 1 : index + 3]
            if name.startswith(title) and (match := _SUFFIX.fullmatch(name, len(title)))
        )
        if len(suffixes) == 2:
            columns[index] = suffixes
    return columns


def adapt(table: Table, rows: pl.DataFrame) -> Export:
    names, columns = table.columns, _find_question_columns(table.columns)
    # A question such as "Your name" has no points, and is not an item.
    scored = [index for index in columns if _has_points(table, rows, index + 1)]
    item_ids = build_title_ids(names[index] for index in scored)
    questions = [
        Question(item_id, [index, index + 1], _parse_answer)
        for item_id, index in zip(item_ids, scored, strict=True)
    ]
    details = range(1, min(columns))
    matches = {
        index: table.sample(index).str.contains(r"^[0-9.,-]+ / [0-9.,]+$") for index in details
    }
    score_suffix, _ = columns[min(columns)]
    return Export(
        rows,
        questions,
        id=next(iter(find_email_columns(table, details)), None),
        total=next(
            (index for index, is_total in matches.items() if is_total.any() and is_total.all()),
            None,
        ),
        question_like_columns=[
            index
            for index, name in enumerate(names)
            if name.endswith(score_suffix) and index - 1 not in columns
        ],
    )


def _has_points(table: Table, rows: pl.DataFrame, score_column: int) -> bool:
    cells = rows[[ROW, str(score_column)]]
    scores = table.get_text_column(cells[cells[str(score_column)].arg_unique()], score_column)
    return not scores.str.contains(r"/ *0([.,]0+)?$").all()


def _parse_answer(text: str, score: str) -> Answer | None:
    if not (text or score):
        return None
    earned, _, maximum = (part.strip() for part in score.partition("/"))
    is_blank = not text and (earned == "--" or not parse_cell_number(earned))
    return Answer(
        None if is_blank else parse_cell_number(earned), text, maximum=parse_cell_number(maximum)
    )
