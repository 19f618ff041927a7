"""A table from the cells of an Excel workbook, of either format."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import Literal

import numpy as np
import polars as pl
from openpyxl.utils.cell import get_column_letter

from examlens.core.errors import Fault, PayloadTooLargeError, truncate
from examlens.core.limits import MAX_SPREADSHEET_CELLS
from examlens.exams.uploads.options import FileReading, Skipped
from examlens.ingest.formats.excel.worksheet import CELLS, Worksheet
from examlens.ingest.formats.excel.worksheet_selection import choose_sheet, find_listed_sheets
from examlens.ingest.formats.table import HEAD_ROWS, ROW, Part, Table, find_start, normalize_name

_BATCH_CELLS = 2_000_000
_MAX_SPARSITY = 1000  # cells spanned for each filled one; an adaptive test is far denser
_MAX_EMPTY_COLUMNS = 1000  # each costs time in every batch
_RANGE_SCHEMA = dict.fromkeys(["row", "column", "bottom", "right"], pl.Int32)
_COORDINATES = ["row", "column"]


@dataclass(frozen=True)
class _SheetTable:
    sheet_name: str
    header_row: int | None
    names: list[str]
    height: int
    batches: Iterator[pl.DataFrame]


def read_workbook(
    sheets: list[Worksheet], file_format: Literal["xlsx", "xls"], part: Part
) -> Table:
    if part.sheet is None or isinstance(part.sheet, str):
        sheet, skipped = choose_sheet(sheets, part.sheet, part)
        table = _read_sheet(sheet, part)
    else:
        selected_sheets = find_listed_sheets(sheets, part.sheet, part)
        skipped = [
            Skipped(sheet=sheet.name, reason="`sheet` does not list it.")
            for sheet in sheets
            if sheet not in selected_sheets
        ]
        table = _concatenate_sheets(selected_sheets, part)
    reading = FileReading(
        format=file_format, sheet=table.sheet_name, header_row=table.header_row, skipped=skipped
    )
    return Table.from_batches(part, reading, table.names, table.batches)


def _concatenate_sheets(sheets: list[Worksheet], part: Part) -> _SheetTable:
    """Concatenate `sheets`, with continuous row numbers and the sheet name as a last column."""
    tables: list[_SheetTable] = []
    cell_count = 0
    for sheet in sheets:
        # Only the first worksheet's heading has the row numbers that `key_row` counts.
        tables.append(_read_sheet(sheet, replace(part, heading=[]) if tables else part))
        cell_count += tables[-1].height * len(tables[-1].names)
        if cell_count > MAX_SPREADSHEET_CELLS:
            raise PayloadTooLargeError(
                f"The worksheets span over {MAX_SPREADSHEET_CELLS:,} cells; send CSV."
            )
    first = tables[0]
    orders = [_match_columns(table, first, part) for table in tables]
    offsets = list(accumulate((table.height for table in tables[:-1]), initial=0))
    part.sheet_offsets[:] = zip(offsets, (table.sheet_name for table in tables), strict=True)
    for table, offset in zip(tables[1:], offsets[1:], strict=True):
        part.skipped.extend(
            Skipped(row=offset + row, sheet=table.sheet_name, reason="It stands above the header.")
            for row in range(1, table.header_row or 0)
        )
    used_names = set(map(normalize_name, first.names))
    name = next((name for name in ("sheet", "worksheet") if name not in used_names), "sheet_name")
    return replace(
        first,
        sheet_name=", ".join(table.sheet_name for table in tables),
        names=[*first.names, name],
        batches=chain.from_iterable(map(_align_batches, tables, orders, offsets, strict=True)),
    )


def _match_columns(table: _SheetTable, first: _SheetTable, part: Part) -> list[int]:
    """Return, for each column of `first`, the index of the same-named column in `table`."""
    names, expected = (
        [normalize_name(name) for name in sheet_table.names] for sheet_table in (table, first)
    )
    if names == expected:
        return list(range(len(names)))
    indices = {name: index for index, name in enumerate(names)}
    if sorted(names) == sorted(expected) and len(indices) == len(names):
        return [indices[name] for name in expected]
    differences = sorted(set(names) ^ set(expected))
    difference_list = (
        ", ".join(f"'{truncate(name)}'" for name in differences[:5]) or "unnamed or repeated"
    )
    message = (
        f"worksheets '{truncate(first.sheet_name)}' and '{truncate(table.sheet_name)}' differ in "
        f"their columns ({difference_list}); give them the same columns, or upload them separately"
    )
    raise part.build_error(
        message, options=[{"sheet": sheet_table.sheet_name} for sheet_table in (first, table)]
    )


def _align_batches(table: _SheetTable, order: list[int], offset: int) -> Iterator[pl.DataFrame]:
    columns = [pl.col(str(index)).alias(str(position)) for position, index in enumerate(order)]
    is_filled = pl.any_horizontal(pl.exclude(ROW).str.strip_chars() != "")
    sheet_name = pl.when(is_filled).then(pl.lit(table.sheet_name)).alias(str(len(order)))
    return (batch.select(*columns, sheet_name, pl.col(ROW) + offset) for batch in table.batches)


def _read_sheet(sheet: Worksheet, part: Part) -> _SheetTable:
    cells, merged = _load_cells(sheet, part)
    height, width = _compute_extent(cells)
    start = find_start(part, _build_head_rows(cells, merged, width))
    cells = _fill_merged_ranges(cells, merged.filter(pl.col("bottom") >= start), start)
    if part.header:
        names = list(_to_grid(cells, start, start + 1, width).fill_null("").row(0))
    else:
        filled = set(cells["column"].unique())
        names = [
            str(column_index + 1) if column_index in filled else "" for column_index in range(width)
        ]
    header_row = start + 1 if part.header else None
    batches = _iter_batches(cells, header_row or start, height, width)
    return _SheetTable(sheet.name, header_row, names, height, batches)


def _load_cells(sheet: Worksheet, part: Part) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the filled cells sorted by row, and the merged ranges with their texts."""
    frames = []
    ranges = []
    count = 0
    for block in sheet.blocks():
        if block.unsaved:
            row, column = block.unsaved
            message = (
                f"the formula in {_format_reference(row, column)} of sheet "
                f"'{truncate(sheet.name)}' has no saved value; open the workbook in a spreadsheet "
                "program, recalculate and save it"
            )
            raise part.faults.build_error(Fault(message=message, file=part.name, row=row + 1))
        frames.append(block.cells)
        ranges += block.merged
        if (count := count + block.cells.height) > MAX_SPREADSHEET_CELLS:
            break
    cells = pl.concat(frames).sort("row", maintain_order=True)
    _check_extent(cells, sheet, part)
    height, width = _compute_extent(cells)
    merged = (
        pl.DataFrame(ranges, schema=_RANGE_SCHEMA, orient="row")
        .join(cells, on=_COORDINATES)
        .with_columns(
            pl.col("bottom").clip("row", height - 1), pl.col("right").clip("column", width - 1)
        )
    )
    rows = merged["bottom"].cast(pl.Int64) - merged["row"] + 1
    if (rows * (merged["right"] - merged["column"] + 1)).sum() > _compute_max_span(cells.height):
        raise part.build_error(
            f"merged cells of sheet '{truncate(sheet.name)}' overlap; unmerge them"
        )
    return cells, merged


def _compute_extent(cells: pl.DataFrame) -> tuple[int, int]:
    height, width = cells.select(pl.col(_COORDINATES).max() + 1).row(0)
    return height, width


def _compute_max_span(filled_count: int) -> int:
    return min(MAX_SPREADSHEET_CELLS, max(_BATCH_CELLS, _MAX_SPARSITY * filled_count))


def _check_extent(cells: pl.DataFrame, sheet: Worksheet, part: Part) -> None:
    height, width = _compute_extent(cells)
    empty_columns = width - cells["column"].n_unique()
    if height * width <= _compute_max_span(cells.height) and empty_columns <= _MAX_EMPTY_COLUMNS:
        return
    bottom_cell, rightmost_cell = (
        cells.select(_COORDINATES).sort(axis).row(-1) for axis in _COORDINATES
    )
    corners = " and ".join(
        dict.fromkeys([_format_reference(*bottom_cell), _format_reference(*rightmost_cell)])
    )
    raise PayloadTooLargeError(
        f"Sheet '{truncate(sheet.name)}' of {part.name} reaches {corners}, and so spans "
        f"{height:,} rows and {width:,} columns: too many for its {cells.height:,} filled cells. "
        "Clear any stray cell, or send CSV."
    )


def _format_reference(row: int, column: int) -> str:
    return f"{get_column_letter(column + 1)}{row + 1}"


def _build_head_rows(
    cells: pl.DataFrame, merged: pl.DataFrame, width: int
) -> list[tuple[str, ...]]:
    """Return the first rows, with one cell for each merged range, so a title stays one cell.

    That cell is in the range's last row: an `id` merged over a section row and the header
    belongs to the header.
    """
    end = cells["row"][0] + HEAD_ROWS
    merged = merged.filter(pl.col("bottom") < end)
    merged_cells = merged.with_columns(row="bottom").select(CELLS.names())
    unmerged_cells = cells.filter(pl.col("row") < end).join(merged, on=_COORDINATES, how="anti")
    head = pl.concat([unmerged_cells, merged_cells]).sort("row", maintain_order=True)
    return _to_grid(head, 0, head["row"][-1] + 1, width).fill_null("").rows()


def _fill_merged_ranges(cells: pl.DataFrame, merged: pl.DataFrame, start: int) -> pl.DataFrame:
    """Copy the text of each merged range to all the cells that it covers."""
    if merged.is_empty():
        return cells
    column = pl.col("column").filter(pl.col("row") >= start)
    first, last = cells.select(first=column.min(), last=column.max()).row(0)
    # A range that spans the whole table is a heading or a footnote, not an answer to every item.
    is_note = (pl.col("column") <= first) & (pl.col("right") >= last) & (first != last)
    covered = (
        merged.filter(~is_note)
        .with_columns(row=pl.int_ranges("row", pl.col("bottom") + 1, dtype=pl.Int32))
        .explode("row")
        .with_columns(column=pl.int_ranges("column", pl.col("right") + 1, dtype=pl.Int32))
        .explode("column")
        .select(CELLS.names())
    )
    return pl.concat([cells.join(covered, on=_COORDINATES, how="anti"), covered]).sort("row")


def _iter_batches(
    cells: pl.DataFrame, start: int, height: int, width: int
) -> Iterator[pl.DataFrame]:
    step = _BATCH_CELLS // width
    for first in range(start, height, step):
        rows = _to_grid(cells, first, min(first + step, height), width)
        yield rows.with_row_index(ROW, offset=first + 1).select(pl.exclude(ROW), ROW)


def _to_grid(cells: pl.DataFrame, start: int, end: int, width: int) -> pl.DataFrame:
    """Return the rows in `range(start, end)` as a dense frame, with null for an empty cell."""
    first, last = cells["row"].search_sorted(pl.Series([start, end]), "left")
    cells = cells[first:last]
    # Each grid position indexes its cell's text, or the null appended after all texts.
    texts = cells["text"].extend_constant(None, 1)
    text_indices = np.full((width, end - start), cells.height, np.uint32)
    text_indices[cells["column"].to_numpy(), cells["row"].to_numpy() - start] = np.arange(
        cells.height
    )
    flat = texts.gather(text_indices.ravel())
    height = end - start
    return pl.DataFrame(
        {
            str(column_index): flat.slice(column_index * height, height)
            for column_index in range(width)
        }
    )
