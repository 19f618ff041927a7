"""Detects responses that hold choices in an upload without keys."""

import re
from collections.abc import Iterator

from examlens.core.errors import Fault, OptionsPatch
from examlens.ingest.formats.table import Table, normalize_name
from examlens.ingest.layouts.columns import Columns
from examlens.ingest.layouts.context import ReadContext
from examlens.ingest.parsed.mark_dictionary import MarkDictionary
from examlens.ingest.parsed.raw_responses import RawResponses
from examlens.ingest.suggestions import suggest_values
from examlens.ingest.text_patterns import KEY_LABELS, IdPatterns

_CHOICE = re.compile(r"[A-Ja-j1-9]+")
_EDGE_ROW_COUNT = 2


def check_keys_exist(
    table: Table,
    columns: Columns,
    context: ReadContext,
    responses: RawResponses,
    mark_dictionary: MarkDictionary,
) -> None:
    """Reject unscored choices with one fault, not with one for each undeclared mark.

    Call it only if no item has a key or a `max_score`.
    """
    marks = sorted(
        mark
        for mark in mark_dictionary.first_seen
        if len(mark) == 1 and _CHOICE.fullmatch(mark) and not context.is_mark(mark)
    )
    if not marks:
        return
    key_rows = []
    if context.options.layout != "long" and not context.booklets:
        key_rows = list(dict.fromkeys(_find_key_rows(table, columns, responses)))
    # Other marks, such as 2 or F, may be codes of scored answers, or an attribute's values.
    if not key_rows and not {"A", "B"} <= set(marks):
        return
    message = f"the cells hold choices ({', '.join(marks)}), but no item has a key; "
    if key_rows:
        message += f"set `key_row` to {key_rows[0]} if that row holds the keys, or "
    message += (
        "send an `items` file with the columns item_id and key. If the cells are already scored, "
        "declare their marks in `codes`"
    )
    options: list[OptionsPatch] = suggest_values("key_row", key_rows)
    row = next(iter(key_rows), None)
    raise table.part.faults.build_error(
        Fault(message=message, file="responses", row=row, options=options)
    )


def _find_key_rows(table: Table, columns: Columns, responses: RawResponses) -> Iterator[int]:
    """Yield the numbers of the rows that may hold the keys, the most likely first."""
    row_count = len(responses.ids)
    edge_indices = sorted(
        {*range(row_count)[:_EDGE_ROW_COUNT], *range(row_count)[-_EDGE_ROW_COUNT:]}
    )
    for labels in (responses.ids, *responses.attributes.values()):
        yield from (
            responses.rows[i] for i in edge_indices if normalize_name(labels[i] or "") in KEY_LABELS
        )
    for row, cells in enumerate(table.part.heading, 1):
        if len(cells) > max(columns.answers) and all(
            _CHOICE.fullmatch(cells[index].strip()) for index in columns.answers
        ):
            yield row
    if not any(mark.isalpha() for mark in table.sample(columns.answers[0]).drop_nulls()):
        return
    # If the marks are letters, an outlier id suffices: the key's label may be in any language.
    outlier_indices = set(IdPatterns(responses.ids).find_outliers(responses.ids))
    yield from (responses.rows[index] for index in edge_indices if index in outlier_indices)
