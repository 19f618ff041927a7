"""Values that a file declares missing, which may mean blank or not presented."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from examlens.exams.mark_evaluation import DEFAULT_BLANKS, is_answer_despite_codes
from examlens.exams.marks import normalize_mark
from examlens.exams.scheme import Item, Rules
from examlens.ingest.formats.table import ROW, Table
from examlens.ingest.suggestions import UNANSWERED, suggest_codes


def resolve_missing_values(
    table: Table, answer_columns: Sequence[int], items: Sequence[Item], rules: Rules
) -> Table:
    """Reject each missing value in `answer_columns` whose meaning `rules` does not declare.

    A file declares missing values by column, but `codes` applies to all items. If the missing
    value 5 is also a valid answer, the returned table therefore replaces it with `MISSING 5`.
    """
    missing = {i: table.missing_values[i] for i in answer_columns if i in table.missing_values}
    if not missing:
        return table
    declared = {*DEFAULT_BLANKS, *(mark for _, marks in rules.codes for mark in marks)}
    valid_values = {
        value
        for index in answer_columns
        for value in table.head[str(index)].unique()
        if value not in missing.get(index, ())
    }
    marks: dict[str, str] = {}
    for index, values in missing.items():
        for value in (value for value in values if value not in marks):
            mark = normalize_mark(value)
            is_shadowed = any(is_answer_despite_codes(item, mark, rules.codes) for item in items)
            if is_shadowed or (value in valid_values and mark not in declared):
                mark = f"MISSING {mark}"
            marks[value] = mark
            if mark not in declared and mark not in rules.choices:
                message = (
                    f"the file declares the value '{value}' missing; list '{mark}' in `codes` as "
                    "blank or not_presented"
                )
                row = table.head.filter(pl.col(str(index)) == value)[ROW].first()
                options = suggest_codes(mark, UNANSWERED)
                fault = table.build_fault(message, None, index, value, options=options)
                table.part.faults.add(fault.model_copy(update={"row": row}))
    table.part.faults.raise_if_any()
    recoded = [
        pl.col(str(index)).replace({value: marks[value] for value in values})
        for index, values in missing.items()
    ]
    return replace(
        table,
        head=table.head.with_columns(recoded),
        rest=(batch.with_columns(recoded) for batch in table.rest),
    )
