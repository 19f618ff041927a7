"""ZipGrade's export with student responses: a choice, its key and its points for each question."""

import re
from collections.abc import Sequence

import polars as pl

from examlens.exams.marks import normalize_mark
from examlens.ingest.formats.table import Table
from examlens.ingest.sources.export import (
    Answer,
    Export,
    Question,
    UnreadableExportError,
    find_named_columns,
    parse_cell_number,
)

# The names of a question's columns, in the standard and in the full format.
_FORMATS = {
    r"Stu([0-9]+)": ("PriKey{}", "Points{}"),
    r"#([0-9]+) Student Response": ("#{} Primary Answer", "#{} Points Earned"),
}


def matches_header(names: Sequence[str]) -> bool:
    return {"Stu1", "PriKey1"} <= set(names) or "#1 Primary Answer" in names


def adapt(table: Table, rows: pl.DataFrame) -> Export:
    column_indices, questions = {name: index for index, name in enumerate(table.columns)}, []
    for pattern, templates in _FORMATS.items():
        for match in filter(None, (re.fullmatch(pattern, name) for name in column_indices)):
            names = [match[0], *(template.format(match[1]) for template in templates)]
            if missing := [name for name in names if name not in column_indices]:
                raise UnreadableExportError(
                    f"it has no column '{missing[0]}'; export it with all columns"
                )
            columns = [column_indices[name] for name in names]
            if rows[str(columns[1])].str.len_bytes().sum():  # the rest are unused
                questions.append(Question(f"q{match[1]}", columns, _parse_answer, has_choices=True))
    return Export(
        rows,
        questions,
        id=next(iter(find_named_columns(table, "studentid", "zipgradeid")), None),
        total=next(iter(find_named_columns(table, "earnedpoints")), None),
        version=next(iter(find_named_columns(table, "keyversion")), None),
        attributes=find_named_columns(table, "quizclass", "class"),
        placeholder_ids=["0"],
    )


def _parse_answer(choice: str, key: str, points: str) -> Answer | None:
    if not key or not (choice or points):
        return None
    earned = parse_cell_number(points or "0")
    return Answer(earned if choice or earned else None, normalize_mark(choice), normalize_mark(key))
