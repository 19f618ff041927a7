"""Detects rows that are not examinees: keys, maxima, averages, footers and repeated headers.

Detection uses text patterns, so that the language of a row's label does not matter.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from examlens.core.errors import Fault, truncate
from examlens.exams.marking import Marking
from examlens.exams.marks import normalize_mark
from examlens.exams.uploads.options import Options, Reading
from examlens.ingest.formats.short_cells import convert_batch_to_text
from examlens.ingest.formats.table import NUMBER, ROW, Table, normalize_name
from examlens.ingest.layouts.columns import Columns
from examlens.ingest.layouts.context import ReadContext
from examlens.ingest.parsed.raw_responses import RawResponses
from examlens.ingest.text_patterns import KEY_LABELS, IdPatterns, to_pattern
from examlens.psychometrics.data.arrays import Bools
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix
from examlens.psychometrics.models.definitions import CORRECT

# Labels that are decisive even in a file too short to infer an id pattern.
_SUMMARY_LABELS = {"correct", "total", "totals", "sum", "mean", "average"}
# What R, pandas, spreadsheets and databases write for a missing value, such as a summary row's id.
_MISSING_VALUES = {"NA", "N/A", "#N/A", "NaN", "NULL"}
_COMPARED_ROWS = 200
_MIN_ITEMS = 4  # for a perfect score to be evidence
_MIN_ROWS = 6  # for an id to be an outlier
_EDGE_ROWS = 4
_HIGH_PROPORTION_CORRECT = 0.8


def _build_row_fault(
    reason: str, *, row: int, column: str | None, value: str | None, layout: str | None
) -> Fault:
    is_long = layout == "long"  # an examinee has several rows, and `row` is only the first
    exclude = "Remove its rows" if is_long else f"Add {row} to `skip_rows`"
    message = f"{reason}. {exclude} to exclude it, or add {row} to `keep_rows` to score it"
    return Fault(
        message=message,
        file="responses",
        row=row,
        column=column,
        value=value and truncate(value),
        option="skip_rows",
        options=[{name: [row]} for name in ("skip_rows", "keep_rows")[is_long:]],
    )


class RowFilter:
    """Removes non-examinee rows before their cells are encoded as marks."""

    def __init__(self, table: Table, columns: Columns, context: ReadContext) -> None:
        self.table = table
        self.columns = columns
        self.context = context
        self.id_patterns = None if columns.id is None else IdPatterns(table.sample(columns.id))

    @cached_property
    def _selected_response_columns(self) -> list[int]:
        """The answer columns of selected-response items, in which a new value is unexpected."""
        offsets = set(self.context.constructed_items)
        if offsets and self.columns.answers_by == "position":
            offsets = set(np.isin(self.context.position_table, list(offsets)).nonzero()[1].tolist())
        return [
            column for offset, column in enumerate(self.columns.answers) if offset not in offsets
        ]

    def filter_examinees(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Return `batch` without its non-examinee rows."""
        if self.id_patterns is None or self.columns.id is None:
            return batch
        ids = self.table.get_text_column(batch, self.columns.id)
        outliers = self.id_patterns.find_outliers(ids)
        if not outliers:
            return batch
        head = self.table.head.head(_COMPARED_ROWS)
        ordinary_rows = _drop_rows(
            head, self.id_patterns.find_outliers(self.table.get_text_column(head, self.columns.id))
        )
        typical_values = [
            {cell.strip() for cell in ordinary_rows[str(column)].drop_nulls().unique()}
            for column in range(len(self.table.columns))
        ]
        return _drop_rows(
            batch,
            [
                row_index
                for row_index in outliers
                if self._is_dropped(batch, row_index, ids[row_index], typical_values)
            ],
        )

    def _is_dropped(
        self, batch: pl.DataFrame, row_index: int, label: str, typical_values: list[set[str]]
    ) -> bool:
        """Return whether to drop the row. `typical_values` has each column's ordinary cells."""
        table = self.table
        row = batch[ROW][row_index]
        if row in self.context.options.keep_rows:
            return False
        row_frame = convert_batch_to_text(batch.slice(row_index, 1).drop(ROW, NUMBER))
        cells = [(cell or "").strip() for cell in row_frame.row(0)]
        names = table.columns
        if table.part.sheet_offsets:  # the last column is the worksheet's name, in every row
            cells[-1], names = "", [*names[:-1], ""]
        if cells == names:
            table.skip("It repeats the header.", row=row)
            return True
        answers = [cells[column] for column in self.columns.answers if cells[column]]
        if not answers:
            # A single word may be the id of an absent examinee.
            is_sentence = not label.isalnum() and not any(
                cells[column] for column in self.columns.attributes
            )
            if is_note := is_sentence or self._has_outlier_cells(cells, typical_values):
                table.skip("It holds no answers, and is unlike the examinees' rows.", row=row)
            return is_note
        if self.context.options.layout != "wide":
            return False
        marks = {
            normalize_mark(cell)
            for column in self._selected_response_columns
            for cell in typical_values[column]
        }
        answers = [cells[column] for column in self._selected_response_columns if cells[column]]
        unknown_cells = [
            cell
            for cell in answers
            if normalize_mark(cell) not in marks and not self.context.is_mark(cell)
        ]
        if 2 * len(unknown_cells) <= len(answers):
            return False
        reason = f"the row '{truncate(label)}' is unlike the others in its id and its cells"
        column = None if self.columns.id is None else table.get_column_name(self.columns.id)
        table.part.faults.add(
            _build_row_fault(reason, row=row, column=column, value=label, layout="wide")
        )
        return True

    def _has_outlier_cells(self, cells: list[str], typical_values: list[set[str]]) -> bool:
        """Return whether a non-id cell has a pattern that no ordinary row has, such as a mean."""
        return any(
            cell
            and column != self.columns.id
            and to_pattern(cell) not in set(map(to_pattern, typical_values[column]))
            for column, cell in enumerate(cells)
        )


def _drop_rows(batch: pl.DataFrame, row_indices: list[int]) -> pl.DataFrame:
    return batch.filter(~pl.int_range(pl.len()).is_in(row_indices)) if row_indices else batch


def check_key_rows(
    responses: RawResponses, marking: Marking, options: Options, reading: Reading
) -> Iterator[Fault]:
    """Yield faults for rows with valid marks that resemble a key, a maximum or a summary."""
    classifier = _RowClassifier(responses, marking)
    for row_index in sorted(classifier.outliers | classifier.edges):
        if (row := responses.rows[row_index]) in options.keep_rows:
            continue
        column, label = classifier.find_key_label(row_index) or (
            reading.id_column,
            responses.ids[row_index] or "",
        )
        if reason := classifier.find_anomaly(row_index):
            reason = f"the row '{truncate(label)}' {reason}"
            yield _build_row_fault(
                reason, row=row, column=column, value=label, layout=reading.layout
            )


class _RowMarks(NamedTuple):
    """An examinee's marks on the scored items, and which of them are correct."""

    marks: list[str]
    correct: Bools


class _RowClassifier:
    def __init__(self, responses: RawResponses, marking: Marking) -> None:
        self.responses = responses
        self.marking = marking
        ids = responses.ids
        self.row_count = row_count = len(ids)
        self.outliers = set(IdPatterns(ids).find_outliers(ids)) if row_count >= _MIN_ROWS else set()
        self.edges = {*range(row_count)[:_EDGE_ROWS], *range(row_count)[-_EDGE_ROWS:]}
        # Common properties are inferred from the middle rows, since keys and summaries are first
        # or last. A short file has no middle rows.
        middle = slice(_EDGE_ROWS, -_EDGE_ROWS) if row_count >= 3 * _EDGE_ROWS else slice(0, 0)
        self.id_lengths = set(ids[middle].str.len_bytes().unique())
        self.complete_attributes = [
            values
            for values in responses.attributes.values()
            if self.id_lengths and not values[middle].has_nulls()
        ]

    def find_anomaly(self, row_index: int) -> str | None:
        """Return the reason why the row may not be an examinee, or None."""
        label = self._get_id(row_index)
        if self._is_first_or_last(row_index) or row_index in self.outliers:
            if normalize_name(label) in KEY_LABELS | _SUMMARY_LABELS:
                return "is not an examinee, by its label"
            if label in _MISSING_VALUES:
                return "has a missing value as its id, so it may be a summary row"
        if self.find_key_label(row_index):
            return "is the key, by its label"
        lacks_attributes = self._lacks_attributes(row_index)
        if row_index in self.outliers and lacks_attributes:
            return "is unlike the others in its id, and lacks their attributes"
        marks, correct = self._get_row_marks(row_index)
        if (
            row_index in self.outliers
            and row_index in self.edges
            and marks
            and set(marks) <= _MISSING_VALUES
        ):
            return "has an unusual id and only missing values, so it may be a summary row"
        if len(marks) < _MIN_ITEMS:
            return None
        has_outlier_id = (
            row_index in self.outliers and to_pattern(label) not in self._rare_examinee_patterns
        )
        has_many_items = len(marks) >= 2 * _MIN_ITEMS
        if correct.all() and (
            has_outlier_id
            or lacks_attributes
            or (has_many_items and self._is_placeholder_id(label))
        ):
            return "has a perfect sheet, and is unlike the others, so it may be the key"
        if has_outlier_id and row_index in self.edges and has_many_items:
            if correct.mean() >= _HIGH_PROPORTION_CORRECT:
                return "has a nearly perfect sheet, and is unlike the others, so it may be a key"
            if len(set(marks)) == 1 and marks[0].isdigit() and self.marking.items[0].choice_keys:
                return "has one number throughout, and is unlike the others, so it may hold points"
        return None

    def find_key_label(self, row_index: int) -> tuple[str, str] | None:
        """Return the attribute name and value that label a perfect first or last row as the key."""
        if not self._is_first_or_last(row_index):
            return None
        for name, values in self.responses.attributes.items():
            if (
                normalize_name(values[row_index] or "") in KEY_LABELS
                and self._get_row_marks(row_index).correct.all()
            ):
                return name, values[row_index]
        return None

    def _get_id(self, row_index: int) -> str:
        return self.responses.ids[row_index] or ""

    def _is_first_or_last(self, row_index: int) -> bool:
        return row_index in (0, self.row_count - 1)

    def _lacks_attributes(self, row_index: int) -> bool:
        return any(values[row_index] is None for values in self.complete_attributes)

    @cached_property
    def _rare_examinee_patterns(self) -> set[str]:
        """The patterns of outlier ids whose rows are clearly examinees, such as double surnames.

        A single word remains an outlier, since a key's label is one word in most languages.
        """
        patterns = set()
        for row_index in self.outliers - self.edges:
            marks, correct = self._get_row_marks(row_index)
            is_ordinary_sheet = len(set(marks)) > 1 and correct.mean() < _HIGH_PROPORTION_CORRECT
            if is_ordinary_sheet and not self._get_id(row_index).isalpha():
                patterns.add(to_pattern(self._get_id(row_index)))
        return patterns

    def _get_row_marks(self, row_index: int) -> _RowMarks:
        marks = self.responses.cells.take(slice(row_index, row_index + 1)).to_dense()
        outcomes = self.marking.to_outcomes(DenseCodeMatrix(marks)).to_dense()[:, 0]
        is_scored = (outcomes != 0) & ~np.array([item.annulled for item in self.marking.items])
        row_marks = [self.marking.marks[item][marks[item, 0]] for item in np.flatnonzero(is_scored)]
        return _RowMarks(row_marks, outcomes[is_scored] == CORRECT)

    def _is_placeholder_id(self, label: str) -> bool:
        """Return whether `label` is an id such as 0 or 999999, as scanners give a key sheet."""
        if self.row_count < _MIN_ROWS or not label.isdigit():
            return False
        if len(self.id_lengths) == 1 and abs(len(label) - min(self.id_lengths)) > 1:
            return True
        if len(label) <= 2:
            return False
        if set(label) == {"9"}:  # unless the examinees' numbers run up to it
            return not (self.responses.ids == label[:-1] + "8").any()
        return set(label) == {"0"}
