"""SPSS data files. Values are read, and value labels are ignored."""

from dataclasses import replace
from typing import IO, Any

import polars as pl

from examlens.core.errors import PayloadTooLargeError
from examlens.core.limits import MAX_SPREADSHEET_CELLS
from examlens.exams.uploads.options import FileReading
from examlens.ingest.formats.parquet import format_cells, iter_text_batches
from examlens.ingest.formats.table import Part, Table

_CORRUPT_FILE_MESSAGE = "the SPSS file is corrupt or truncated; save it again"


def read_spss(file: IO[bytes], part: Part) -> Table:
    try:
        import pyreadstat
    except ImportError:
        raise part.build_error(
            "SPSS files need the `spss` extra (`pip install pyreadstat`); or save it as CSV"
        ) from None
    stream: Any = file  # the library's own protocol for a file is narrower than it needs to be
    try:
        _, header = pyreadstat.read_sav(stream, metadataonly=True, output_format="dict")
        if (header.number_rows or 0) * len(header.column_names) > MAX_SPREADSHEET_CELLS:
            raise PayloadTooLargeError(
                f"An SPSS file is limited to {MAX_SPREADSHEET_CELLS:,} cells; send CSV."
            )
        file.seek(0)
        # A code that is declared missing stays a code, since it may mean blank or not presented.
        frame, metadata = pyreadstat.read_sav(stream, user_missing=True, output_format="polars")
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
        pl.exceptions.PolarsError,
    ):
        raise part.build_error(_CORRUPT_FILE_MESSAGE) from None
    batches = iter_text_batches(frame.lazy(), frame.height, frame.width, part)
    missing_values = {
        index: values
        for index, column in enumerate(frame)
        if (values := _find_missing_values(column, metadata.missing_ranges.get(column.name, [])))
    }
    table = Table.from_batches(part, FileReading(format="sav"), frame.columns, batches)
    return replace(table, missing_values=missing_values)


def _find_missing_values(column: pl.Series, ranges: list[Any]) -> list[str]:
    """Return the distinct values of `column` within its user-missing `ranges`, as cell text."""
    if not ranges or not (column.dtype.is_numeric() or column.dtype == pl.String):
        return []
    values = column.drop_nulls().unique().sort()
    is_missing = [
        any(bounds["lo"] <= value <= bounds["hi"] for bounds in ranges) for value in values
    ]
    return format_cells(values.filter(pl.Series(is_missing, dtype=pl.Boolean))).to_list()
