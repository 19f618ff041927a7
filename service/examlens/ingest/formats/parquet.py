"""Parquet files, whose columns are read as text whatever their types."""

from collections.abc import Iterable, Iterator
from uuid import UUID

import polars as pl
import pyarrow as pa
lazy import pyarrow.parquet as pq

from examlens.core.errors import Fault, PayloadTooLargeError, truncate
from examlens.core.limits import Limits
from examlens.exams.uploads.options import FileReading
from examlens.ingest.formats.table import ROW, Part, Table, normalize_name

_READ_CELLS = 50_000_000
_TEXT_CELLS = 5_000_000  # formatted at a time, since a text cell takes 16 bytes
_READ_ERRORS = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    OSError,
    pa.ArrowException,
    ValueError,
)
_CORRUPT_FILE_MESSAGE = "the Parquet file is corrupt or truncated; write it again"
# From this magnitude, distinct integers map to the same float.
_EXACT_INTEGER_LIMITS: dict[type[pl.DataType], int] = {
    pl.Float16: 2**11,
    pl.Float32: 2**24,
    pl.Float64: 2**53,
}


def read_parquet(content: bytes, part: Part, limits: Limits) -> Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        names, height = file.schema_arrow.names, file.metadata.num_rows
        needs_arrow = any(map(_needs_conversion, file.schema_arrow.types))
    except _READ_ERRORS:
        raise part.build_error(_CORRUPT_FILE_MESSAGE) from None
    if height * len(names) > 3 * limits.max_answers:
        raise PayloadTooLargeError(f"{part.name} holds more than {limits.max_answers:,} answers.")
    if needs_arrow:
        row_count = max(_TEXT_CELLS // len(names), 1)
        batches = _format_frames(map(_convert_batch, file.iter_batches(row_count)), part)
    else:
        batches = iter_text_batches(pl.scan_parquet(content), height, len(names), part)
    return Table.from_batches(part, FileReading(format="parquet"), names, batches)


def _needs_conversion(arrow_type: pa.DataType) -> bool:
    """Polars reads a UUID as bytes, and panics on a time zone that is an offset such as +05:30."""
    has_offset = pa.types.is_timestamp(arrow_type) and (arrow_type.tz or "").startswith(("+", "-"))
    return has_offset or isinstance(arrow_type, pa.UuidType)


def _convert_batch(batch: pa.RecordBatch) -> pl.DataFrame:
    columns = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if isinstance(column.type, pa.UuidType):
            texts = [value and str(UUID(bytes=value)) for value in column.storage.to_pylist()]
            columns.append(pl.Series(name, texts, dtype=pl.String))
        elif _needs_conversion(column.type):
            columns.append(pl.Series(name, column.cast(pa.timestamp(column.type.unit, "UTC"))))
        else:
            columns.append(pl.Series(name, column))
    return pl.DataFrame(columns)


def iter_text_batches(
    frame: pl.LazyFrame, height: int, width: int, part: Part
) -> Iterator[pl.DataFrame]:
    step = max(_READ_CELLS // max(width, 1), 1)
    frames = (frame.slice(start, step).collect() for start in range(0, height, step))
    return _format_frames(frames, part)


def _format_frames(frames: Iterable[pl.DataFrame], part: Part) -> Iterator[pl.DataFrame]:
    first_row = 1
    try:
        for frame in frames:
            for rows in frame.iter_slices(max(_TEXT_CELLS // max(frame.width, 1), 1)):
                batch = _format_rows(rows, first_row, part)
                yield batch.with_row_index(ROW, first_row).select(pl.exclude(ROW), ROW)
                first_row += rows.height
    except _READ_ERRORS:
        raise part.build_error(_CORRUPT_FILE_MESSAGE) from None


def _format_rows(rows: pl.DataFrame, first_row: int, part: Part) -> pl.DataFrame:
    known_names, texts = {normalize_name(name) for name in part.known_columns}, []
    for column_index, column in enumerate(rows):
        name = truncate(column.name)
        if (
            normalize_name(column.name) in known_names
            and (inexact_indices := _find_inexact(column)).len()
        ):
            message = (
                "the number is too large to be exact as a float, so it may have been rounded; "
                "write the column from its source as text or as integers"
            )
            row = first_row + inexact_indices[0]
            raise part.faults.build_error(
                Fault(message=message, file=part.name, row=row, column=name)
            )
        try:
            texts.append(format_cells(column.alias(str(column_index))))
        except _READ_ERRORS:
            message = (
                f"a column of type {truncate(str(column.dtype))} cannot be read as text; "
                "leave it out, or write it as text"
            )
            raise part.faults.build_error(
                Fault(message=message, file=part.name, column=name)
            ) from None
    return pl.DataFrame(texts)


def _find_inexact(column: pl.Series) -> pl.Series:
    """Return the indices of the floats that are too large to be exact integers."""
    if not column.dtype.is_float():
        return pl.Series(dtype=pl.UInt32)
    return (
        column.is_finite() & (column.abs() >= _EXACT_INTEGER_LIMITS[type(column.dtype)])
    ).arg_true()


def format_cells(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype.is_float():
        # A column of whole numbers becomes one of floats as soon as a value is missing.
        text = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        # Scientific notation keeps a rounded number from being accepted as an exact id.
        inexact_indices = _find_inexact(column)
        formatted = pl.Series(
            [f"{number:.15E}" for number in column.gather(inexact_indices)], dtype=pl.String
        )
        return text.scatter(inexact_indices, formatted) if inexact_indices.len() else text
    if isinstance(dtype, pl.Duration):
        return column.dt.to_string("iso")
    if isinstance(dtype, pl.Struct):
        return column.struct.json_encode().set(column.is_null(), None)
    if isinstance(dtype, pl.Array):
        return format_cells(column.arr.to_list())
    if isinstance(dtype, pl.List):
        # A list of marks then parses like several marks typed in one cell.
        elements = pl.DataFrame({"list": column}).with_row_index().explode("list")
        elements = elements.with_columns(format_cells(elements["list"]))
        joined = elements.group_by("index", maintain_order=True).agg(pl.col("list").str.join(","))
        blank = pl.Series(column.name, dtype=pl.String).clear(column.len())
        return blank.scatter(joined["index"], joined["list"])
    return column.cast(pl.String)
