"""The responses as one table with examinees in rows, across worksheets or transposed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from examlens.core.errors import Fault, InputError, truncate
from examlens.core.limits import Limits
from examlens.exams.scheme import Item
from examlens.exams.uploads.options import Options
from examlens.ingest.formats.files import open_table
from examlens.ingest.formats.table import HEAD_ROWS, NUMBER, ROW, Part, Table, normalize_name
from examlens.ingest.layouts.transposed import create_source_part, transpose_table


class ResponsesTable(NamedTuple):
    table: Table
    options: Options  # with the worksheet's name among `attribute_columns`
    items: list[Item] | None  # those that a transposed file describes


def open_responses(
    file: IO[bytes],
    part: Part,
    options: Options,
    limits: Limits,
    *,
    gzipped: bool = False,
    find_items: bool = False,
) -> ResponsesTable:
    """Open `file`, which comes from `unpack`. For `find_items`, see `transpose_table`."""
    source_part = create_source_part(part) if options.transpose else part
    table = open_table(file, source_part, limits, gzipped=gzipped, fixed=options.fixed_width)
    if options.transpose:
        table, items = transpose_table(table, part, options, limits, find_items=find_items)
        return ResponsesTable(table, options, items)
    if table.reading.format in ("parquet", "sav"):  # these have no header row to search for
        rows = table.head.head(HEAD_ROWS).drop(ROW, NUMBER).fill_null("").rows()
        part.check_head([table.columns, *rows])
    declared_names = {
        normalize_name(name) for name in (*options.attribute_columns, *options.ignore_columns)
    }
    if part.sheet_offsets and table.columns[-1] not in declared_names:
        attributes = [*options.attribute_columns, table.columns[-1]]
        options = options.model_copy(update={"attribute_columns": attributes})
    return ResponsesTable(table, options, None)


@contextmanager
def explain_row_numbers(part: Part, options: Options) -> Iterator[None]:
    """Append the original location to each fault whose row number differs from the file's.

    Enter it once the table is open: until then, row numbers refer to the untransposed file.
    """

    def explain_row(fault: Fault) -> Fault:
        if fault.file != part.name or not fault.row:
            return fault
        if options.transpose:
            origin = f"column {fault.row} of the file"
        else:
            offset, name = max(sheet for sheet in part.sheet_offsets if sheet[0] < fault.row)
            origin = f"row {fault.row - offset} of worksheet '{truncate(name)}'"
        message = f"{fault.message} (row {fault.row} is {origin})"
        return fault.model_copy(update={"message": message})

    try:
        yield
    except InputError as error:
        if not options.transpose and not part.sheet_offsets:
            raise
        raise InputError(*map(explain_row, error.faults)) from None
