"""Reads the items' keys from a row of the responses file."""

from examlens.core.json_parsing import validate_document
from examlens.exams.scheme import Item
from examlens.exams.uploads.options import Options
from examlens.ingest.formats.table import NUMBER, ROW, Table, clean_name, normalize_name
from examlens.ingest.layouts.columns import ANSWER_NAMES
from examlens.ingest.layouts.id_column import ID_NAMES
from examlens.ingest.text_patterns import KEY_LABELS


def read_key_row(
    table: Table, row: int, declared_items: list[Item] | None, options: Options
) -> list[Item]:
    """Return `declared_items` with the keys in `row`, or without them, one item for each key.

    Consumes the table's batches.
    """
    cells = [clean_name(cell or "") for cell in _read_row(table, row)]
    non_item_columns = [
        options.id_column,
        *options.attribute_columns,
        *options.ignore_columns,
        *ID_NAMES,
    ]
    excluded_names = {normalize_name(name) for name in non_item_columns if name}
    key_cells = {
        name: cell
        for column_index, (name, cell) in enumerate(zip(table.columns, cells, strict=False))
        if cell
        and normalize_name(name) not in excluded_names
        and normalize_name(cell) not in KEY_LABELS
        # The first cell is the row's label, unless it is a choice.
        and (column_index > 0 or len(cell) == 1 or options.layout == "string")
    }
    answer_cells = [
        cell
        for name, cell in key_cells.items()
        if normalize_name(name) in (normalize_name(options.answers_column or ""), *ANSWER_NAMES)
    ]
    ordered_keys = list(key_cells.values())
    if options.layout == "string":
        answer_string: str = max(answer_cells or ordered_keys or [""], key=len)
        ordered_keys = list(answer_string)
    if options.layout == "wide" and options.header:
        keys = key_cells
    elif declared_items and len(declared_items) == len(ordered_keys):
        keys = {item.item_id: key for item, key in zip(declared_items, ordered_keys, strict=True)}
    else:
        keys = {str(number): key for number, key in enumerate(ordered_keys, 1)}
    items = []
    for item in declared_items or [
        validate_document(Item, {"item_id": name}, "responses") for name in keys
    ]:
        key = None if item.max_score else keys.get(item.item_id)
        items.append(
            validate_document(Item, item.model_dump() | {"key": key or item.key}, "responses")
        )
        if item.key not in (None, items[-1].key):
            raise table.part.build_error(
                f"the items file has another key for '{item.item_id}'; keep one",
                row,
                "key_row",
                options=[{"key_row": None, "skip_rows": [row]}],
            )
    if not any(item.key for item in items):
        raise table.part.build_error("this row holds no keys", row, options=[{"key_row": None}])
    return items


def _read_row(table: Table, row: int) -> list[str]:
    if row < (table.reading.header_row or 0) and row <= len(table.part.heading):
        return list(table.part.heading[row - 1])
    for batch in table.iter_batches():
        for cells in batch.filter(batch[ROW] == row).drop(ROW, NUMBER).iter_rows():
            return list(cells)
    raise table.part.build_error(
        "`key_row` names a row that is empty, or the header", row, options=[{"key_row": None}]
    )
