"""Reads the booklets file: the position, choice order and key of each item in each booklet."""

import re
from dataclasses import dataclass

from examlens.core.documents import MAX_NAME_LENGTH
from examlens.core.json_parsing import validate_document
from examlens.exams.marks import normalize_mark
from examlens.exams.scheme import Item
from examlens.exams.shuffling import normalize_booklet_name
from examlens.exams.uploads.options import Options
from examlens.ingest.formats.table import Table
from examlens.ingest.item_files.booklet_items import BookletItem, apply_booklet_items
from examlens.ingest.item_files.columns import find_columns
from examlens.ingest.item_files.items_file import ItemIndex, iter_filled_cells

_REQUIRED = ["booklet", "position", "item_id"]
BOOKLET_COLUMNS = [*_REQUIRED, "choices", "key"]
MAX_BOOKLET_ROWS = 1_000_000


@dataclass(frozen=True)
class BookletDesign:
    items: list[Item]  # with the booklets' keys and choice orders applied
    orders: dict[str, list[int]]  # item indices of each booklet, by position


def read_booklets(table: Table, items: list[Item] | None, options: Options) -> BookletDesign:
    column_indices = find_columns(table, BOOKLET_COLUMNS, _REQUIRED, options.ignore_columns)
    rows = list(iter_filled_cells(table, column_indices, MAX_BOOKLET_ROWS))
    item_ids = dict.fromkeys(cells["item_id"] for _, cells in rows if "item_id" in cells)
    items = items or [
        validate_document(Item, {"item_id": item_id}, "booklets") for item_id in item_ids
    ]
    item_lookup, booklets = ItemIndex([item.item_id for item in items]), dict[str, dict[int, int]]()
    entries_by_item: list[dict[str, BookletItem]] = [{} for _ in items]
    for row, cells in rows:
        name = normalize_booklet_name(cells.get("booklet", ""))
        position = normalize_mark(cells.get("position", ""))
        item, order = item_lookup.get(cells.get("item_id", "")), booklets.setdefault(name, {})
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            column = "booklet"
            message = "shorten the booklet's name" if name else "the booklet has no name"
        elif not re.fullmatch("[0-9]{1,18}", position) or int(position) in order:
            column, message = "position", "give each item of a booklet a unique whole number"
        elif item is None:
            column, message = "item_id", "the items file has no such item"
        elif name in entries_by_item[item]:
            column, message = "item_id", f"the item occurs twice in booklet {name}"
        else:
            order[int(position)] = item
            entries_by_item[item][name] = BookletItem(row, cells.get("choices"), cells.get("key"))
            continue
        table.part.faults.add(
            table.build_fault(message, row, column_indices[column], cells.get(column))
        )
    table.part.faults.raise_if_any()
    for name, order in booklets.items():
        if gaps := sorted(set(range(min(order), min(order) + len(order))) - set(order)):
            message = f"booklet {name} has no position {gaps[0]}; list every position"
            table.part.faults.add(table.build_fault(message, column=column_indices["position"]))
    items = apply_booklet_items(items, entries_by_item, table, column_indices)
    table.part.faults.raise_if_any()
    return BookletDesign(
        items,
        {
            name: [item_by_position[position] for position in sorted(item_by_position)]
            for name, item_by_position in booklets.items()
        },
    )
