"""Exports that are recognized, so that the error can name them, but that have no adapter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from examlens.core.errors import OptionsPatch
from examlens.exams.uploads.options import Options
from examlens.ingest.formats.table import Part, Table, normalize_name

_MOODLE_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*\[\s*\[\s*\{\s*"')


@dataclass(frozen=True)
class _Format:
    title: str
    required_columns: set[str]
    id_column: str = ""
    points_pattern: str | None = None  # matches the columns that hold each question's points
    override_pattern: str | None = None  # matches columns whose values replace those points
    advice: str = "keep only the id and one column of points for each question"


_FORMATS = [
    _Format(
        "a Blackboard results download",
        {"Question ID 1", "Possible Points 1", "Auto Score 1"},
        "Username",
        r"Auto Score [0-9]+",
        r"Manual Score [0-9]+",
        "keep only the id and one column of points for each question, which is its Manual Score "
        "where there is one. The questions must be in the same order for every examinee",
    ),
    _Format(
        "a Blackboard results download by question and user",
        {"Question ID", "Possible Points", "Auto Score", "Manual Score"},
        advice="convert it to the `long` layout, with each row's final points",
    ),
    _Format(
        "a D2L Brightspace attempt details export",
        {"Attempt #", "Q #", "Answer Match", "Out Of"},
        advice="it has a row for each choice, so convert it to the `long` layout, with one row "
        "for each examinee and question",
    ),
    _Format(
        "a Gradescope bubble sheet export",
        {"Question 1 Score", "Question 1 Student Response(s)"},
        "Student ID",
        r"Question [0-9]+ Score",
    ),
    _Format(
        "an EvalBee report", {"Q 1 Options", "Q 1 Key", "Q 1 Marks"}, "Roll No", r"Q [0-9]+ Marks"
    ),
    _Format(
        "an R/exams NOPS evaluation",
        {"answer.1", "solution.1", "points.1"},
        "registration",
        r"points\.[0-9]+",
    ),
]


def reject_moodle_json(start: bytes, part: Part) -> None:
    if _MOODLE_JSON.match(start):
        raise part.build_error(
            "this is a table in JSON, as Moodle downloads it, whose keys lack the questions' "
            "maximum marks; download the report as CSV or Excel"
        )


def reject_unsupported_export(table: Table, item_ids: Sequence[str], options: Options) -> None:
    """Reject a known but unsupported export, unless `source` or `ignore_columns` is set.

    `item_ids` come from the items file.
    """
    if options.source or options.ignore_columns:
        return
    names = set(table.columns)
    for export_format in _FORMATS:
        if export_format.required_columns <= names:
            message = (
                f"this is {export_format.title}, which is not a supported source; "
                f"{export_format.advice}. With `source` set to `plain`, it is read as an "
                "ordinary table"
            )
            suggestions = _suggest_options(table, export_format, item_ids)
            raise table.part.build_error(message, option="source", options=suggestions)


def _suggest_options(
    table: Table, export_format: _Format, item_ids: Sequence[str]
) -> list[OptionsPatch]:
    """Suggest options that read only the id and the items, unless a column overrides points."""
    if not export_format.points_pattern or export_format.id_column not in table.columns:
        return []
    overrides = [
        index
        for index, name in enumerate(table.columns)
        if export_format.override_pattern and re.fullmatch(export_format.override_pattern, name)
    ]
    if any(
        table.get_text_column(batch, index).count()
        for batch in table.iter_batches()
        for index in overrides
    ):
        return []
    points_columns = (
        name for name in table.columns if re.fullmatch(export_format.points_pattern, name)
    )
    required_names = {
        normalize_name(name) for name in (export_format.id_column, *(item_ids or points_columns))
    }
    ignored = [
        name for name in table.columns if name and normalize_name(name) not in required_names
    ]
    return [{"source": "plain", "id_column": export_format.id_column, "ignore_columns": ignored}]
