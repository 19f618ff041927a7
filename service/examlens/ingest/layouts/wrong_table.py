"""Detects a responses file that does not have one examinee in each row."""

import re
from collections.abc import Sequence

from examlens.core.errors import InputError, OptionsPatch
from examlens.exams.uploads.options import Options
from examlens.ingest.formats.table import Part, clean_name, normalize_name
from examlens.ingest.item_files.columns import SYNONYMS
from examlens.ingest.item_files.items_file import ITEM_COLUMNS, ItemIndex
from examlens.ingest.layouts.id_column import ID_NAMES

Rows = Sequence[Sequence[str]]

_ITEM_ID_NAMES = {"item_id", "itemid", "item", "items", "question", "question_id"}
_KEY_NAMES = {"key", *SYNONYMS["key"]}
_ITEM_ID = re.compile(
    r"(q|item|question|frage|aufgabe|pregunta|questão|domanda|vraag)[_.]*[0-9]+[a-z]?"
)
_MAX_HEADER_INDEX = 5
_MAX_LONG_COLUMN_COUNT = 9


def is_items_header(names: Sequence[str]) -> bool:
    """Return whether `names` is an items file's header: an item id, a key, and few others."""
    normalized_names = [normalize_name(name) for name in names if name.strip()]
    known_names = {*_ITEM_ID_NAMES, *_KEY_NAMES, *ITEM_COLUMNS}
    # `item` and `answer` beside a further column are a long file's header.
    keys = _KEY_NAMES if len(normalized_names) == 2 else {"key", "answer_key", "max_score"}
    return (
        not _ITEM_ID_NAMES.isdisjoint(normalized_names)
        and not keys.isdisjoint(normalized_names)
        and set(ID_NAMES).isdisjoint(normalized_names)
        and 2 * sum(name in known_names for name in normalized_names) > len(normalized_names)
    )


def build_swap_error(part: Part, *, has_items_file: bool) -> InputError:
    fix = (
        "the `responses` and `items` files seem to be swapped"
        if has_items_file
        else "send it as `items`, and the examinees' answers as `responses`"
    )
    return part.build_error(f"this file has the columns of an items file; {fix}")


def check_orientation(rows: Rows, part: Part, item_ids: Sequence[str], options: Options) -> None:
    """Reject a wide file whose first `rows` list items, and not examinees."""
    rows = [[clean_name(cell) for cell in row] for row in rows if sum(map(bool, row)) > 1]
    width = max(map(len, rows), default=0)
    if any(is_items_header(row) and len(row) == width for row in rows[:_MAX_HEADER_INDEX]):
        raise build_swap_error(part, has_items_file=bool(item_ids))
    if options.id_column or not _has_items_as_rows(rows, item_ids):
        return
    message = (
        "the first column lists items, so each row seems to be an item and each column an "
        "examinee; set `transpose` to true"
    )
    patches: list[OptionsPatch] = [{"transpose": True}]
    if width <= _MAX_LONG_COLUMN_COUNT and len(rows) > 4 * width:
        message += ". If each row is one answer, set `layout` to `long`"
        patches.append({"layout": "long"})
    if not item_ids:
        message += ". If each row is an examinee, name the id column in `id_column`"
        patches.append({"id_column": rows[0][0] or "1"})
    raise part.build_error(message, options=patches)


def _has_items_as_rows(rows: Rows, item_ids: Sequence[str]) -> bool:
    items = ItemIndex(item_ids)

    def is_item_id(cell: str) -> bool:
        return (
            items.get(cell) is not None
            if item_ids
            else bool(_ITEM_ID.fullmatch(normalize_name(cell)))
        )

    labels = [row[0] for row in rows]
    start = next((index for index, label in enumerate(labels) if is_item_id(label)), None)
    if start is not None and 2 * sum(map(is_item_id, labels[start:])) > len(labels[start:]):
        start = max(start, 1)
    elif labels and not item_ids and normalize_name(labels[0]) in _ITEM_ID_NAMES:
        start = 1
    else:
        return False
    header_cells = [cell for row in rows[:start] for cell in row[1:]]
    item_labels = labels[start:]
    return len(set(item_labels)) == len(item_labels) > 1 and not any(
        is_item_id(cell) or normalize_name(cell) in ID_NAMES for cell in header_cells
    )
