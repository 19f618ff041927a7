"""Fixed-width text, as scanners write it: each field is a range of character positions."""

from collections.abc import Iterator
from typing import IO

import polars as pl

from examlens.exams.uploads.encodings import find_encoding, open_text
from examlens.exams.uploads.options import FileReading, FixedWidth
from examlens.ingest.formats.delimited import iter_text_chunks
from examlens.ingest.formats.table import ROW, Part, Table


def read_fixed_width(file: IO[bytes], part: Part, field_ranges: FixedWidth) -> Table:
    """Read a table with the columns `answers`, `id` and `booklet`, and one for each attribute."""
    detected_encoding = find_encoding(file, part.encoding)
    encoding = detected_encoding or "windows-1252"
    fields = field_ranges.get_spans()

    def iter_batches() -> Iterator[pl.DataFrame]:
        row = 1
        for text in iter_text_chunks(open_text(file, encoding), part):
            lines = pl.DataFrame(
                {"line": text.lstrip("\ufeff").split("\n")[:-1]}, {"line": pl.String}
            )
            lines = lines.with_row_index(ROW, row)
            row += lines.height
            _check_alignment(
                lines.filter(~pl.col(ROW).is_in(list(part.skip_rows))), part, field_ranges
            )
            # Editors strip trailing spaces, which denote blank answers here.
            line = pl.col("line").str.pad_end(max(last for _, last in fields.values()))
            cells = (line.str.slice(first - 1, last - first + 1) for first, last in fields.values())
            yield lines.select(*(cell.alias(str(n)) for n, cell in enumerate(cells)), ROW)

    reading = FileReading(
        format="text", encoding=encoding, encoding_assumed=detected_encoding is None
    )
    return Table.from_batches(part, reading, list(fields), iter_batches())


def _check_alignment(lines: pl.DataFrame, part: Part, field_ranges: FixedWidth) -> None:
    text = pl.col("line").str
    modal_length = max(lines.select(text.len_chars().mode()).to_series(), default=0)
    end = max(last for _, last in field_ranges.get_spans().values())
    conditions = {
        "the line holds a tab; write spaces instead": text.contains("\t"),
        "the line was padded by bytes, so its fields are misaligned; pad it by characters": (
            (text.len_chars() < modal_length) & (text.len_bytes() == modal_length)
        ),
        "the line is longer than the others, so its fields may be misaligned": (
            pl.lit(modal_length <= end) & (text.strip_chars_end().str.len_chars() > end)
        ),
    }
    for message, condition in conditions.items():
        for row in lines.filter(condition)[ROW].head(1):
            raise part.build_error(
                f"{message}, or list it in `skip_rows`", row, options=[{"skip_rows": [row]}]
            )
