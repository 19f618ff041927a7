"""Reads the items file. The booklets reader shares `ItemIndex` and `iter_filled_cells`."""

from collections.abc import Iterator, Sequence

from pydantic import ValidationError

from examlens.core.limits import Limits
from examlens.exams.marks import FALSE, TRUE, normalize_mark
from examlens.exams.number_format import resolve_numeric_key
from examlens.exams.scheme import Item
from examlens.exams.uploads.options import Options
from examlens.ingest.formats.table import ROW, Table, normalize_name, strip_zero_decimals
from examlens.ingest.item_files.columns import find_columns
from examlens.ingest.parsed.id_checks import build_encoding_fault

ITEM_COLUMNS = [name for name in Item.model_fields if not name.startswith("booklet_")]
_YES_NO = dict.fromkeys((*TRUE, "X"), "true") | dict.fromkeys(FALSE, "false")


class ItemIndex:
    """Looks up items by id, ignoring case and `1.0` versus `1` if the match is unique."""

    def __init__(self, item_ids: Sequence[str]) -> None:
        self._exact = {item_id: index for index, item_id in enumerate(item_ids)}
        self._normalized: dict[str, int | None] = {}
        for index, item_id in enumerate(item_ids):
            normalized_id = self.normalize_id(item_id)
            self._normalized[normalized_id] = None if normalized_id in self._normalized else index

    def get(self, item_id: str) -> int | None:
        return self._exact.get(item_id, self._normalized.get(self.normalize_id(item_id)))

    @staticmethod
    def normalize_id(item_id: str) -> str:
        return normalize_mark(item_id) if item_id[:1].isdigit() else normalize_name(item_id)


def read_items(table: Table, options: Options, limits: Limits) -> list[Item]:
    items: dict[str, Item] = {}
    column_indices = find_columns(table, ITEM_COLUMNS, ["item_id"], options.ignore_columns)
    for row, cells in iter_filled_cells(table, column_indices, limits.max_items):
        try:
            item = Item.model_validate(
                {name: parse_cell(name, cell) for name, cell in cells.items()}
            )
        except ValidationError as error:
            for detail in error.errors():
                name = str(detail["loc"][0]) if detail["loc"] else ""
                message = detail["msg"].removeprefix("Value error, ")
                patches = []
                if name == "type":
                    message += "; if the column means something else, list it in `ignore_columns`"
                    patches.append({"ignore_columns": [table.columns[column_indices[name]]]})
                table.part.faults.add(
                    table.build_fault(
                        message, row, column_indices.get(name), cells.get(name), options=patches
                    )
                )
            continue
        if item.type == "numeric":
            location = table.build_fault("", row, column_indices.get("key"), item.key)
            number_format = table.get_number_format(options.decimal_separator)
            item = resolve_numeric_key(item, number_format, location, table.part.faults)
        if items.setdefault(item.item_id, item) is not item:
            message = f"duplicate item id '{item.item_id}'; make each id unique"
            table.part.faults.add(
                table.build_fault(message, row, column_indices["item_id"], item.item_id)
            )
        _, wrong, blank = item.get_points(options.points)
        if "points_wrong" in cells and wrong > max(blank, 0) and options.points.wrong <= 0:
            message = (
                "this rewards a wrong answer; write a penalty as a negative number, or if the "
                "reward is meant, give `points` a positive `wrong` too"
            )
            # `points.wrong` would also apply to each item that has no `points_wrong`.
            is_complete = not table.get_text_column(
                table.head, column_indices["points_wrong"]
            ).has_nulls()
            rewards = [{"points": {"wrong": float(wrong)}}] if is_complete else []
            table.part.faults.add(
                table.build_fault(
                    message,
                    row,
                    column_indices["points_wrong"],
                    cells["points_wrong"],
                    "points",
                    options=rewards,
                )
            )
        if (
            "section" in column_indices
            and "section" not in cells
            and _has_values(table, column_indices["section"])
        ):
            message = "this item has no section, while others do; name one"
            table.part.faults.add(table.build_fault(message, row, column_indices["section"]))
    table.part.faults.raise_if_any()
    return list(items.values())


def iter_filled_cells(
    table: Table, column_indices: dict[str, int], max_rows: int
) -> Iterator[tuple[int, dict[str, str]]]:
    row_count = 0
    for batch in table.iter_batches():
        if (row_count := row_count + batch.height) > max_rows:
            raise table.part.build_error(f"there are more rows than the limit of {max_rows:,}")
        columns = [
            strip_zero_decimals(table.get_text_column(batch, index))
            for index in column_indices.values()
        ]
        for row, *cells in zip(batch[ROW], *columns, strict=True):
            filled_cells = {
                name: cell for name, cell in zip(column_indices, cells, strict=True) if cell
            }
            for name in ("item_id", "key") if table.reading.encoding_assumed else ():
                if not normalize_mark(cell := filled_cells.get(name, "")).isascii():
                    raise table.part.faults.build_error(
                        build_encoding_fault(table.build_fault("", row, column_indices[name], cell))
                    )
            yield row, filled_cells


def _has_values(table: Table, column: int) -> bool:
    return table.get_text_column(table.head, column).null_count() < table.head.height


def parse_cell(name: str, cell: str) -> str | float | list[str]:
    """Parse a cell of column `name` in spreadsheet notation: `−0,25`, `-1/3`, `1.0` or `WAHR`."""
    if name == "topics":
        return list(dict.fromkeys(filter(None, map(str.strip, cell.split("|")))))
    if name == "type":
        return cell.lower()
    if name in ("annulled", "pretest"):
        return _YES_NO.get(normalize_mark(cell), normalize_mark(cell))
    if name.startswith("points_") or name in ("max_score", "min_score", "tolerance"):
        numerator, _, denominator = normalize_mark(cell).replace(",", ".").partition("/")
        try:
            return float(numerator) / float(denominator or 1)
        except ValueError, ZeroDivisionError:
            return cell
    return cell
