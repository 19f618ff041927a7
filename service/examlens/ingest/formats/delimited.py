"""CSV and other delimited text. Polars reads the rows."""

import csv
import io
import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import batched, chain, islice, pairwise
from typing import IO

import numpy as np
import polars as pl

from examlens.core.limits import MAX_ATTRIBUTES, Limits
from examlens.exams.uploads.encodings import find_encoding, open_text
from examlens.exams.uploads.options import FileReading
from examlens.ingest.formats.header import lacks_row_name_column
from examlens.ingest.formats.records import Record, check_quotes, iter_full_rows, read_records
from examlens.ingest.formats.short_cells import read_short_cells
from examlens.ingest.formats.table import HEAD_ROWS, ROW, Part, Table, find_start

BATCH_CHARACTERS = 8 << 20
_BATCH_CELLS = 4_000_000
_HEAD_CHARACTERS = 1 << 16
_MAX_LINE_LENGTH = 4 << 20
_SPREADSHEET_COLUMNS = 16_384  # a spreadsheet may save this many, most of them empty
_COLUMNS_PER_ITEM = 4  # the maximum in any platform's export
_ROW_SENTINEL = (
    "\x1f"  # appended to each line as a last cell, since Polars pads short rows silently
)
_EXCEL_HINT = re.compile(r'"?sep=([\t !#-~])"?\n')
# Shared, because the garbage collector would shut down the pool of an abandoned file in an
# arbitrary thread, which could deadlock.
_PARSER_POOL = ThreadPoolExecutor()

_Chunk = tuple[
    str, Future[pl.DataFrame | None]
]  # a chunk of lines, and its rows if they are regular


def read_delimited(file: IO[bytes], part: Part, limits: Limits) -> Table:
    detected_encoding = find_encoding(file, part.encoding)
    encoding = detected_encoding or "windows-1252"
    chunks = iter_text_chunks(open_text(file, encoding), part)
    head = next(chunks, "").lstrip("\ufeff")
    line = 1  # the number of the head's first line
    separator = part.separator
    if hint := _EXCEL_HINT.match(head):
        head = head[hint.end() :]
        line += 1
        separator = separator or hint[1]
    separator = separator or _detect_separator(head, part)

    buffer = [head]
    all_records = read_records(head, _buffer_chunks(chunks, buffer), line, separator, part)
    records = [_check_width(record, part, limits) for record in islice(all_records, HEAD_ROWS)]
    start = find_start(part, [record.cells for record in records])
    row, cells, next_row = records[start]
    names = (
        cells
        if part.header
        else [str(n + 1) for n in range(len(_drop_trailing_cell(cells, separator)))]
    )
    if part.header and lacks_row_name_column(
        names, [record.cells for record in records[start + 1 :]]
    ):
        names = ["", *names]
    for record in records[:start]:
        check_quotes(record, names, separator, part)
    first_row = next_row if part.header else row
    body = "".join(buffer).split("\n", first_row - line)[-1]
    reading = FileReading(
        format="text",
        encoding=encoding,
        encoding_assumed=detected_encoding is None,
        separator=separator,
        header_row=row if part.header else None,
    )
    batches = _iter_batches(chain([body], chunks), first_row, names, separator, part)
    return Table.from_batches(part, reading, names, batches)


def _buffer_chunks(texts: Iterator[str], buffer: list[str]) -> Iterator[str]:
    """Yield `texts`, appending each to `buffer` so that it can be read again."""
    for text in texts:
        buffer.append(text)
        yield text


def _detect_separator(head: str, part: Part) -> str:
    """Return the separator that splits the most consecutive rows into equal numbers of cells.

    `csv.Sniffer` needs 90% of the lines to agree, so it fails on a short table with a title.
    """
    lines = [line for line in head.split("\n", HEAD_ROWS)[:HEAD_ROWS] if line.strip()]
    sample = "\n".join(lines)
    # Ties go to the first, because cells hold commas and spaces more often than the others.
    scores: dict[str, float] = {
        candidate: _score_separator(lines, candidate) for candidate in "\t;|,"
    }
    # Item ids often hold spaces, and so do answer strings, though not as many in every row.
    is_aligned = len({len(line.split()) for line in lines}) == 1
    if part.name == "responses" and (is_aligned or not part.spaces_are_marks):
        # Names, titles and padding after another separator also put spaces in every row.
        weight = 1 if is_aligned and not re.search(r"[\t;|,] ", sample) else 0.5
        scores[" "] = weight * _score_separator([line.strip() for line in lines], " ")
    separator = max(scores, key=scores.__getitem__)
    # A file of one column has no separator, and reads the same with any.
    return separator if scores[separator] else ","


def _score_separator(lines: list[str], separator: str) -> float:
    """Count the lines in rows as wide as the previous row. The score is below 1 if none is.

    Lines are counted because a wrong separator makes several rows of a quoted, multiline cell.
    """
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    widths = {}  # by the row's last line
    with suppress(csv.Error):  # a cell over the size limit, which the right separator avoids
        for cells in reader:
            widths[reader.line_num] = len(cells)
    line_count = sum(
        end - start for start, end in pairwise(widths) if widths[start] == widths[end] > 1
    )
    return line_count or 1 - 1 / max(widths.values(), default=1)


def _check_width(record: Record, part: Part, limits: Limits) -> Record:
    max_columns = max(_SPREADSHEET_COLUMNS, _COLUMNS_PER_ITEM * limits.max_items + MAX_ATTRIBUTES)
    if len(record.cells) > max_columns:
        message = (
            f"the row has {len(record.cells):,} cells, and the limit is {max_columns:,} columns "
            f"for {limits.max_items:,} items (EXAMLENS_MAX_ITEMS)"
        )
        raise part.build_error(message, record.row)
    return record


def _drop_trailing_cell(cells: list[str], separator: str) -> list[str]:
    return cells[:-1] if separator == " " and not cells[-1] else cells


def iter_text_chunks(stream: io.TextIOWrapper, part: Part) -> Iterator[str]:
    """Yield the text in chunks that end at line boundaries."""
    size = _HEAD_CHARACTERS
    try:
        while text := stream.read(size):
            if len(rest := stream.readline(_MAX_LINE_LENGTH)) == _MAX_LINE_LENGTH:
                raise part.build_error(f"a row is longer than {_MAX_LINE_LENGTH:,} characters")
            if "\0" in (text := text + rest):
                message = (
                    f"the file holds NUL bytes when read as {stream.encoding}; remove them, or "
                    "name its `encoding`"
                )
                raise part.build_error(message, option="encoding")
            yield (text if text.endswith("\n") else text + "\n").removesuffix("\x1a\n")
            size = BATCH_CHARACTERS
    except UnicodeError:
        message = (
            f"the file is not {stream.encoding} throughout; name its encoding, or save it as UTF-8"
        )
        raise part.build_error(message, option="encoding") from None


def _iter_batches(
    texts: Iterator[str], row: int, names: list[str], separator: str, part: Part
) -> Iterator[pl.DataFrame]:
    schema = dict.fromkeys(map(str, range(len(names))), pl.String)
    chunks = _prefetch_chunks(
        (text, _PARSER_POOL.submit(_parse_regular_rows, text, schema, separator)) for text in texts
    )
    for text, parsed in chunks:
        if (batch := parsed.result()) is not None:
            yield batch.hstack(
                [pl.Series(ROW, np.arange(row, row + batch.height, dtype=np.uint32))]
            )
            row += batch.height
            continue
        records = read_records(text, (text for text, _ in chunks), row, separator, part)
        for record_batch in batched(records, _BATCH_CELLS // len(names), strict=False):
            row = record_batch[-1].next_row
            if full_rows := dict(iter_full_rows(record_batch, names, separator, part)):
                cells = pl.DataFrame(list(full_rows.values()), schema=schema, orient="row")
                yield cells.with_columns(pl.Series(ROW, list(full_rows), dtype=pl.UInt32))


def _prefetch_chunks(chunks: Iterator[_Chunk]) -> Iterator[_Chunk]:
    """Advance `chunks` one step ahead, so that parsing overlaps with the consumer's work."""
    current = next(chunks, None)
    while current:
        next_chunk = next(chunks, None)
        yield current
        current = next_chunk


def _parse_regular_rows(
    text: str, schema: dict[str, type[pl.String]], separator: str
) -> pl.DataFrame | None:
    """Parse `text` if every line is one row of exactly the header's width, else return None."""
    if not text or _is_padded(text, separator):
        return None
    if (batch := read_short_cells(text, len(schema), separator)) is not None:
        return batch
    # Polars decompresses input that starts with a gzip, zlib or zstd signature, such as `x^`.
    # A leading line, skipped with `skip_lines`, prevents that.
    content = b"\n" + text.encode()
    terminated = content.replace(b"\n", f"{separator}{_ROW_SENTINEL}\n".encode())
    line_count = (len(terminated) - len(content)) // 2 - 1
    if line_count * len(schema) > len(content):
        return None  # some lines are short, and padding them could exhaust memory
    try:
        batch = pl.read_csv(
            terminated,
            has_header=False,
            skip_lines=1,
            separator=separator,
            schema=schema | {_ROW_SENTINEL: pl.String},
        )
    except pl.exceptions.PolarsError:
        return None
    return (
        batch.drop(_ROW_SENTINEL)
        if batch.height == line_count == (batch[_ROW_SENTINEL] == _ROW_SENTINEL).sum()
        else None
    )


def _is_padded(text: str, separator: str) -> bool:
    """Return whether some cells have leading spaces that Polars would misread."""
    if separator == " ":
        return text.startswith(" ") or "  " in text or "\n " in text
    return '"' in text and f'{separator} "' in text
