"""Detects columns whose name or content contradicts their assigned role."""

import re
from collections import Counter
from collections.abc import Iterator

from examlens.core.errors import Fault
from examlens.exams.mark_evaluation import DEFAULT_BLANKS
from examlens.ingest.formats.table import Table, normalize_name
from examlens.ingest.layouts.context import ReadContext
from examlens.ingest.parsed.raw_responses import RawResponses
from examlens.ingest.text_patterns import get_stem

_MIN_PATTERN_PROPORTION = 0.75  # of names or cells that must match a pattern
_MAX_NARROW_COLUMNS = 9
_MIN_PATTERN_NAMES = 4  # minimum number of names that form a pattern
_BOOKLET_NAME = re.compile(
    r"((test|exam|paper|key)_?)?(booklet|version|form|variant)(_?(id|code|name|no|number))?"
)
_ANSWER_STRING = re.compile(r"[A-J .*-]{4,}|[a-e .*-]{4,}|[1-5 .*-]{8,}")


def check_unlisted_items(
    table: Table, context: ReadContext, answers: list[int], attributes: list[int]
) -> Iterator[Fault]:
    """Yield faults for columns that resemble items but are not in the items file."""
    stems = {get_stem(table.columns[column_index]) for column_index in answers}
    for column_index in attributes:
        stem = get_stem(table.columns[column_index])
        is_among_items = min(answers) < column_index < max(answers) or (
            None in stems and column_index > min(answers)
        )
        if (is_among_items or (stem is not None and stem in stems)) and _contains_marks(
            table, context, column_index
        ):
            message = (
                "this column holds marks like an item's, but the items file does not list it; add "
                "it there, or if it is not to be scored, list it in `attribute_columns`"
            )
            yield _create_attribute_fault(table, column_index, message)


def _contains_marks(table: Table, context: ReadContext, column_index: int) -> bool:
    cells = Counter(table.sample(column_index).drop_nulls())
    nonblank_counts = {cell: count for cell, count in cells.items() if cell not in DEFAULT_BLANKS}
    # Half is enough, since the keys of a short exam may not show all of its choices.
    return 2 * sum(n for cell, n in nonblank_counts.items() if context.is_mark(cell)) > sum(
        nonblank_counts.values()
    )


def check_attributes_among_items(table: Table, answers: list[int]) -> Iterator[Fault]:
    """Yield faults for names that break the pattern of the others, if there is no items file."""
    stems = [get_stem(table.columns[column_index]) for column_index in answers]
    counts = Counter(stems)
    numbered_count = len(stems) - counts[None]
    min_count = max(_MIN_PATTERN_PROPORTION * len(stems), _MIN_PATTERN_NAMES)
    has_one_pattern = (
        max((n for stem, n in counts.items() if stem is not None), default=0) >= min_count
    )
    for column_index, stem in zip(answers, stems, strict=True):
        if (stem is None and numbered_count >= min_count) or (
            has_one_pattern and counts[stem] == 1
        ):
            message = (
                "this column is named unlike the items; if it describes the examinee, list it in "
                "`attribute_columns`, and if it is an item, send an items file that lists them all"
            )
            yield _create_attribute_fault(table, column_index, message)


def find_unmapped_booklets(
    table: Table, context: ReadContext, responses: RawResponses
) -> Iterator[Fault]:
    """Yield faults for booklet columns in an upload with keys and no booklets file."""
    if context.booklets or not (context.key_symbols or context.constructed_items):
        return
    confirmed = {normalize_name(name) for name in context.options.attribute_columns}
    for name, values in responses.attributes.items():
        is_unconfirmed = (
            _BOOKLET_NAME.fullmatch(normalize_name(name)) and normalize_name(name) not in confirmed
        )
        if is_unconfirmed and (booklet_count := values.drop_nulls().n_unique()) > 1:
            message = (
                f"this column names {booklet_count} booklets, but there is no `booklets` file, so "
                "all would be scored by one key. Send a `booklets` file; or if all have the same "
                "order of items and choices, list the column in `attribute_columns`"
            )
            options = [{"attribute_columns": [name]}]
            index = table.columns.index(name)
            yield table.build_fault(message, table.reading.header_row, index, options=options)


def _create_attribute_fault(table: Table, column_index: int, message: str) -> Fault:
    names = [table.columns[column_index]]
    options = [{"attribute_columns": names}, {"ignore_columns": names}]
    return table.build_fault(message, table.reading.header_row, column_index, options=options)


def _are_answer_strings(cells: list[str], context: ReadContext) -> bool:
    """Return whether most `cells` are sequences of one-character marks, not single marks."""
    string_count = sum(
        len(cell) > 2 and bool(_ANSWER_STRING.fullmatch(cell) or all(map(context.is_mark, cell)))
        for cell in cells
    )
    mark_count = sum(map(context.is_mark, cells))
    return string_count >= _MIN_PATTERN_PROPORTION * len(cells) > mark_count


def check_layout(
    table: Table, context: ReadContext, id_index: int | None, unassigned: list[int]
) -> Iterator[Fault]:
    """Yield faults if a file read as wide has the long or the string layout."""
    has_item_column = any(
        context.items.get(table.columns[column_index]) is not None for column_index in unassigned
    )
    if len(unassigned) > _MAX_NARROW_COLUMNS or (context.options.header and has_item_column):
        return
    # An items file with more items than there are columns rules out the wide layout.
    may_be_string = not context.item_ids or len(unassigned) < max(len(context.item_ids), 2)
    ids = None if id_index is None else table.sample(id_index)
    has_repeated_ids = ids is not None and 2 * ids.n_unique() <= len(ids)
    for column_index in unassigned:
        distinct = table.sample(column_index).drop_nulls().unique().to_list()
        if not distinct:
            continue
        if context.item_ids:
            has_item_ids = all(context.items.get(cell) is not None for cell in distinct)
        else:
            has_item_ids = (
                has_repeated_ids
                and len(unassigned) > 1
                and all(get_stem(cell) for cell in distinct)
            )
        if has_item_ids and not any(map(context.is_mark, distinct)):
            message = (
                "this column holds item ids, so each row is one answer; set `layout` to `long`"
            )
            patch = {"layout": "long", "item_column": table.columns[column_index]}
        elif may_be_string and _are_answer_strings(distinct, context):
            message = (
                "each cell of this column is an answer string, with one character for each item; "
                "set `layout` to `string`"
            )
            patch = {"layout": "string", "answers_column": table.columns[column_index]}
        else:
            continue
        yield table.build_fault(message, table.reading.header_row, column_index, options=[patch])
