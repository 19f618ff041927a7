"""Parses and validates delimited text whose lines are not each one complete row."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from examlens.core.errors import Fault
from examlens.ingest.formats.table import Part

_QUOTE_HINT = 'remove the stray ", and write out any cell for which it is a ditto mark'


class Record(NamedTuple):
    row: int
    cells: list[str]
    next_row: int


def read_records(
    text: str, next_chunks: Iterable[str], first_row: int, separator: str, part: Part
) -> Iterator[Record]:
    """Yield the records of `text`, continuing into `next_chunks` while a quoted cell is open."""
    row = first_row

    def iter_lines() -> Iterator[str]:
        yield from io.StringIO(text)
        chunks = iter(next_chunks)
        while row < first_row + reader.line_num and (rest := next(chunks, None)) is not None:
            yield from io.StringIO(rest)

    is_padded = separator == " " or f'{separator} "' in text
    reader = csv.reader(iter_lines(), delimiter=separator, skipinitialspace=is_padded, strict=True)
    try:
        for cells in reader:
            record = Record(row, cells, first_row + reader.line_num)
            row = record.next_row
            yield record
    except csv.Error as error:
        message = f"a quoted cell is malformed or too long ({error}); {_QUOTE_HINT}"
        raise part.build_error(message, row) from None


def iter_full_rows(
    records: Iterable[Record], names: list[str], separator: str, part: Part
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that match the table's width, ignoring empty cells after its last name."""
    width, min_width = len(names), _get_named_width(names)
    for record in records:
        row, cells, _ = record
        check_quotes(record, names, separator, part)
        if row in part.skip_rows:
            continue
        is_complete = len(cells) >= min_width or part.allows_short_row(names, cells)
        if is_complete and not "".join(cells[width:]).strip():
            yield row, (cells + [""] * width)[:width]
        elif "".join(cells).strip():
            message = (
                f"the row is ragged: it has {len(cells)} cells where the table has {min_width} "
                "columns; give every row one cell for each column"
            )
            options = []
            if part.name == "responses":
                message += ", or if it is not an examinee, list it in `skip_rows`"
                options.append({"skip_rows": [row]})
            column = names[len(cells)].strip() if len(cells) < min_width else None
            part.faults.add(
                Fault(message=message, file=part.name, row=row, column=column, options=options)
            )


def check_quotes(record: Record, names: list[str], separator: str, part: Part) -> None:
    """Reject a quoted cell that contains whole rows, as two stray quotes produce."""
    if record.next_row == record.row + 1:
        return
    widths = range(_get_named_width(names), len(names) + 1)
    for column_index, cell in enumerate(record.cells):
        if "\n" in cell and _contains_rows(record.cells, column_index, widths, separator):
            message = (
                f"a quoted cell runs from here to row {record.next_row - 1}, over lines that look "
                f"like whole rows; {_QUOTE_HINT}, or if it is one note, put it on one line"
            )
            column = names[column_index].strip() if column_index < len(names) else None
            fault = Fault(message=message, file=part.name, row=record.row, column=column)
            raise part.faults.build_error(fault)


def _contains_rows(cells: list[str], column_index: int, widths: range, separator: str) -> bool:
    """Return whether the lines of `cells[column_index]` would be complete rows if unquoted."""
    cell = cells[column_index]
    is_ditto = cell.lstrip(" ").startswith((separator, "\n"))
    if not is_ditto and not any(other.startswith(" ") for other in cells):
        # Prose has a space after its commas, and the rows of this file have none.
        cell = cell.replace(f"{separator} ", " ")
    lengths = [line.count(separator) + 1 for line in cell.split("\n")]
    # The first line also holds the cells before this one, and the last line those after it.
    lengths[0] += column_index
    lengths[-1] += len(cells) - 1 - column_index
    is_full_row = [length in widths for length in lengths]
    return (is_full_row[0] and is_full_row[-1]) or any(is_full_row[1:-1])


def _get_named_width(names: list[str]) -> int:
    return max(
        (column_index + 1 for column_index, name in enumerate(names) if name.strip()), default=0
    )
