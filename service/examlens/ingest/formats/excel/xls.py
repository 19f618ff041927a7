"""The worksheets of an Excel 97 to 2003 workbook."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import polars as pl
import xlrd
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from examlens.ingest.formats.excel.worksheet import CELLS, Block, Worksheet, format_number
from examlens.ingest.formats.table import Part

_BLOCK_CELLS = 100_000


def open_xls(content: bytes, part: Part) -> list[Worksheet]:
    with _translate_read_errors(part):
        _check_short_sectors(content)
        book = xlrd.open_workbook(
            file_contents=content,
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,  # or a far cell would pad every row
            logfile=io.StringIO(),
        )
        # The public attribute requires a loaded sheet, and loading all of them costs memory.
        return [
            Worksheet(
                name,
                not book._sheet_visibility[sheet_index],
                partial(_iter_blocks, book, sheet_index, part),
            )
            for sheet_index, name in enumerate(book.sheet_names())
        ]


def _check_short_sectors(content: bytes) -> None:
    """Reject a cyclic chain of short sectors, which xlrd would follow until memory runs out."""
    document = xlrd.compdoc.CompDoc(content, logfile=io.StringIO())
    for stream in document.dirlist:
        if stream.name.lower() in ("workbook", "book") and (
            stream.tot_size < document.min_size_std_stream
        ):
            sector, visited = stream.first_SID, set()
            while sector >= 0:
                if sector in visited:
                    raise ValueError(f"the sector chain has a cycle at sector {sector}")
                visited.add(sector)
                sector = document.SSAT[sector]


@contextmanager
def _translate_read_errors(part: Part) -> Iterator[None]:
    try:
        yield
    except Exception:  # xlrd raises every kind of error for a corrupt file, assertions included
        raise part.build_error(
            "this is not a readable xls workbook: it is corrupt, has a password, or is another "
            "kind of document; save it as xlsx or CSV, without a password"
        ) from None


def _iter_blocks(book: xlrd.Book, sheet_index: int, part: Part) -> Iterator[Block]:
    with _translate_read_errors(part):
        sheet = book.sheet_by_index(sheet_index)
        book.unload_sheet(sheet_index)  # the book would otherwise keep it after the last block
        cells = []
        for row in range(sheet.nrows):
            for column, cell_type in enumerate(sheet.row_types(row)):
                is_blank = cell_type in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK)
                if not is_blank and (text := _format_cell(book, sheet.cell(row, column))):
                    cells.append((row, column, text))
            if len(cells) >= _BLOCK_CELLS:
                yield Block(pl.DataFrame(cells, schema=CELLS, orient="row"))
                cells = []
        merged = [(top, left, end - 1, right - 1) for top, end, left, right in sheet.merged_cells]
        yield Block(pl.DataFrame(cells, schema=CELLS, orient="row"), merged)


def _format_cell(book: xlrd.Book, cell: xlrd.sheet.Cell) -> str:
    if cell.ctype == xlrd.XL_CELL_TEXT:
        return str(cell.value)
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return "true" if cell.value else "false"
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return str(xlrd.error_text_from_code.get(cell.value, "#ERROR"))
    cell_format = book.format_map.get(book.xf_list[cell.xf_index].format_key)
    number_format = (cell_format and cell_format.format_str) or "General"
    return format_number(cell.value, number_format, MAC_EPOCH if book.datemode else WINDOWS_EPOCH)
