"""A file as named columns of text, a batch of rows at a time."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from examlens.core.errors import Fault, FaultCollector, InputError, OptionsPatch, truncate
from examlens.core.limits import MAX_CELL_LENGTH
from examlens.exams.number_format import NumberFormat
from examlens.exams.uploads.options import FileReading, Skipped
from examlens.ingest.formats.header import find_answers_above, find_header
from examlens.ingest.formats.short_cells import convert_batch_to_text, to_text

ROW = "row"  # a batch's column of row numbers; its cells are in columns "0", "1" and so on
NUMBER = "number"  # counts the rows below the header, including empty rows
HEAD_ROWS = 60
_SAMPLE_ROWS = 1000
_EXPORT_HEADER_ROWS = 5
# The quote that an export prepends to text that a spreadsheet would evaluate as a formula.
_FORMULA_GUARD = r"^'('*[=+\-@])"
_INVISIBLE_CHARACTERS = {"\xa0": " ", "\u200b": "", "\ufeff": "", "\0": ""}
_INVISIBLE_TRANSLATION = str.maketrans(_INVISIBLE_CHARACTERS)
_PROBED_COLUMNS = 4  # one of the first columns is filled in nearly every row


@dataclass(frozen=True)
class Part:
    """One file of an upload, with the settings and hints for reading it."""

    name: str
    faults: FaultCollector
    header: bool = True
    known_columns: Collection[str] = ()  # any of these names identifies the part's table
    likely_columns: Collection[str] = ()  # further names that identify the header row
    spaces_are_marks: bool = False
    separator: str | None = None
    encoding: str | None = None
    sheet: str | Sequence[str] | None = None
    skip_rows: Collection[int] = ()
    is_header: Callable[[Sequence[str]], bool] = lambda names: False  # a definite match, by names
    # Whether a row with fewer cells than the header is complete, given the names and its cells.
    allows_short_row: Callable[[Sequence[str], Sequence[str]], bool] = lambda names, cells: False
    # Raises if the file's first rows show that it is the wrong kind of table.
    check_head: Callable[[Sequence[Sequence[str]]], None] = lambda rows: None
    # The row offset and name of each worksheet, if several are read as one table.
    sheet_offsets: list[tuple[int, str]] = field(default_factory=list)
    heading: list[Sequence[str]] = field(default_factory=list)  # the rows above the header
    skipped: list[Skipped] = field(default_factory=list)  # appended to while the file is read

    def build_error(
        self,
        message: str,
        row: int | None = None,
        option: str | None = None,
        *,
        options: Sequence[OptionsPatch] = (),
    ) -> InputError:
        """Build the error for a fault in this file.

        `options` are the alternatives that resolve the fault. They list only the values to add,
        and `option` defaults to the first one's name: see `suggestions.complete_suggestions`.
        """
        fault = Fault(
            message=message, file=self.name, row=row, option=option, options=list(options)
        )
        return self.faults.build_error(fault)


@dataclass(frozen=True)
class Table:
    """A table of text columns. Its batches can be iterated only once."""

    part: Part
    reading: FileReading
    columns: list[str]  # "" for a column without a name
    head: pl.DataFrame  # the first batch
    rest: Iterator[pl.DataFrame]
    # By column index, the cell values that the file declares missing.
    missing_values: Mapping[int, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def from_batches(
        cls, part: Part, reading: FileReading, names: Sequence[str], batches: Iterator[pl.DataFrame]
    ) -> Table:
        nonempty_batches = (
            nonempty
            for batch in _number_rows(_drop_skipped_rows(batches, part))
            if (nonempty := _drop_empty_rows(batch)).height
        )
        if (head := next(nonempty_batches, None)) is None:
            raise part.build_error("the file has a header but no rows below it", reading.header_row)
        columns = [remove_formula_guard(clean_name(name)) for name in names]
        return cls(part, reading, columns, convert_batch_to_text(head), nonempty_batches)

    def iter_batches(self) -> Iterator[pl.DataFrame]:
        return map(convert_batch_to_text, self.iter_raw_batches())

    def iter_raw_batches(self) -> Iterator[pl.DataFrame]:
        """Yield batches in which a column of short cells may be bytes. See `short_cells`."""
        yield self.head
        yield from self.rest

    def sample(self, column: int) -> pl.Series:
        """Return the first `_SAMPLE_ROWS` cells of `column`, for inferring its role."""
        return self.get_text_column(self.head.head(_SAMPLE_ROWS), column)

    def skip(self, reason: str, *, row: int | None = None, column: int | None = None) -> None:
        name = None if column is None else self.get_column_name(column)
        self.part.skipped.append(Skipped(row=row, column=name, reason=reason))

    def get_column_name(self, column: int) -> str:
        return truncate(self.get_option_name(column))

    def get_number_format(self, decimal_separator: str | None) -> NumberFormat:
        return NumberFormat(decimal_separator, has_typed_numbers=self.reading.format != "text")

    def get_option_name(self, column_index: int) -> str:
        """Return the name by which an option refers to a column: its number, if it is unnamed."""
        return self.columns[column_index] or str(column_index + 1)

    def describe_reading(self) -> FileReading:
        """Report how the file was read. Call it after all batches are consumed."""
        title_rows = range(1, self.reading.header_row or 0)
        skipped = [
            *self.reading.skipped,
            *(Skipped(row=row, reason="It stands above the header.") for row in title_rows),
            *(Skipped(row=row, reason="`skip_rows` lists it.") for row in self.part.skip_rows),
            *self.part.skipped,
        ]
        ignored = [entry.column for entry in skipped if entry.column]
        return self.reading.model_copy(update={"skipped": skipped, "ignored_columns": ignored})

    def build_fault(
        self,
        message: str,
        row: int | None = None,
        column: int | None = None,
        value: str | None = None,
        option: str | None = None,
        *,
        options: Sequence[OptionsPatch] = (),
    ) -> Fault:
        return Fault(
            message=message,
            file=self.part.name,
            row=row,
            column=None if column is None else self.get_column_name(column),
            value=value and truncate(value),
            option=option,
            options=list(options),
        )

    def list_byte_spellings(self) -> list[str]:
        """List what `get_text_column` gives for each one-byte cell, with "" for null."""
        cells = pl.DataFrame({"0": np.arange(128, dtype=np.uint8)})
        return self.get_text_column(cells, 0).fill_null("").to_list()

    def get_text_column(
        self, batch: pl.DataFrame, column: int, max_length: int = MAX_CELL_LENGTH
    ) -> pl.Series:
        """Return `column` with surrounding whitespace stripped, and null for an empty cell."""
        cells = to_text(batch[str(column)])
        if _is_clean(cells, max_length):
            return cells
        cells = cells.str.replace_many(_INVISIBLE_CHARACTERS).str.strip_chars()
        if cells.str.starts_with("'").any():
            cells = cells.str.replace(_FORMULA_GUARD, "$1")
        lengths = cells.str.len_chars()
        if (lengths > max_length).any():
            row = batch[ROW].filter(lengths > max_length)[0]
            fault = self.build_fault(
                f"a cell is longer than {max_length:,} characters", row, column
            )
            raise self.part.faults.build_error(fault)
        return cells.set(lengths == 0, None) if (lengths == 0).any() else cells


def _is_clean(cells: pl.Series, max_length: int) -> bool:
    """Return whether no cell needs cleaning. One search is faster than the cleaning steps."""
    lengths = cells.str.len_bytes()
    if (lengths == 0).any() or (lengths > max_length).any():
        return False
    if not cells.count():
        return True
    # Arrow's `large_string` has the bytes of all cells in one buffer.
    _, _, buffer = cells.to_arrow(compat_level=pl.CompatLevel.oldest()).buffers()
    content = np.frombuffer(buffer, np.uint8)
    is_visible_ascii = content.min() >= ord("!") and content.max() <= ord("~")
    return bool(is_visible_ascii and not (content == ord("'")).any())


def clean_name(name: str) -> str:
    return name.translate(_INVISIBLE_TRANSLATION).strip()


def remove_formula_guard(cell: str) -> str:
    return re.sub(_FORMULA_GUARD, r"\1", cell)


def strip_zero_decimals(column: pl.Series) -> pl.Series:
    """Strip the `.0` from a column of labels that were all written as floats: 1.0, 2.0, …"""
    number = r"^([0-9]+)[.,]0+$"
    if column.head(1).str.contains(number).all() and column.str.contains(number).all():
        return column.str.replace(number, "$1")
    return column


def normalize_name(name: str) -> str:
    """Normalize a column name for comparison: `Item ID` becomes `item_id`."""
    return "_".join(
        unicodedata.normalize("NFKC", clean_name(name)).casefold().replace("-", " ").split()
    )


def find_start(part: Part, rows: Sequence[Sequence[str]]) -> int:
    """Return the index in `rows` of the table's first row, skipping any title."""
    normalized_rows = [[normalize_name(cell) for cell in row] for row in rows]
    if not any(map(any, normalized_rows)):
        raise part.build_error("the file is empty")
    if not part.header:
        return next(row_index for row_index, row in enumerate(normalized_rows) if any(row))
    for row_index, row in enumerate(rows[:_EXPORT_HEADER_ROWS]):
        if part.is_header([clean_name(cell) for cell in row]):
            return row_index
    part.check_head(rows)
    header = find_header(
        normalized_rows,
        {normalize_name(name) for name in (*part.known_columns, *part.likely_columns)},
    )
    if (first := find_answers_above(normalized_rows, header)) is not None:
        message = (
            f"this row and others above the header in row {header + 1} hold answers; move the "
            "header above them"
        )
        raise part.build_error(message, first + 1)
    part.heading[:] = rows[:header]
    return header


def _drop_skipped_rows(batches: Iterator[pl.DataFrame], part: Part) -> Iterator[pl.DataFrame]:
    skip_rows = list(part.skip_rows)
    return (
        (batch.filter(~pl.col(ROW).is_in(skip_rows)) for batch in batches) if skip_rows else batches
    )


def _number_rows(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    row_count = 0
    for batch in batches:
        yield batch.with_row_index(NUMBER, offset=row_count + 1)
        row_count += batch.height


def _drop_empty_rows(batch: pl.DataFrame) -> pl.DataFrame:
    for name in batch.drop(ROW, NUMBER, strict=False).columns[:_PROBED_COLUMNS]:
        cells = to_text(batch[name])
        if not cells.has_nulls() and (
            _is_clean(cells, MAX_CELL_LENGTH) or (cells.str.strip_chars() != "").all()
        ):
            return batch
    batch = convert_batch_to_text(batch)
    filled = pl.exclude(ROW, NUMBER).str.strip_chars().str.len_bytes().fill_null(0) > 0
    return batch.filter(pl.any_horizontal(filled))
