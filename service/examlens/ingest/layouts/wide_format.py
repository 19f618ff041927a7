"""The layouts with a row for each examinee: wide, and answer strings."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import polars as pl

from examlens.core.errors import Fault
from examlens.exams.mark_evaluation import DEFAULT_BLANKS
from examlens.exams.marks import EMPTY, FIXED_MARKS
from examlens.exams.uploads.answer_sheets import downcast_codes
from examlens.ingest.formats.short_cells import convert_batch_to_text
from examlens.ingest.formats.table import ROW, Table
from examlens.ingest.layouts.columns import Columns
from examlens.ingest.layouts.context import ReadContext
from examlens.ingest.layouts.examinee_columns import ExamineeColumns
from examlens.ingest.layouts.non_examinee_rows import RowFilter
from examlens.ingest.parsed.mark_dictionary import MarkDictionary
from examlens.ingest.parsed.raw_responses import RawResponses, check_size
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import MAX_SPARSE_DENSITY, CodeMatrix, DenseCodeMatrix


class RowReader:
    def __init__(
        self, table: Table, columns: Columns, context: ReadContext, mark_dictionary: MarkDictionary
    ) -> None:
        self.table = table
        self.columns = columns
        self.context = context
        self.mark_dictionary = mark_dictionary
        self.examinees = ExamineeColumns(table, columns, context)
        self.item_ids = context.item_ids or self._infer_item_ids()
        self.orders = list((context.booklets or {}).values())
        self.lengths = np.array([len(order) for order in self.orders] or [len(self.item_ids)])

    def read(self) -> RawResponses:
        metadata: list[pl.DataFrame] = []
        marks: list[CodeMatrix] = []
        examinee_count = answer_count = 0
        row_filter = RowFilter(self.table, self.columns, self.context)
        for batch in map(row_filter.filter_examinees, self.table.iter_raw_batches()):
            if batch.is_empty():
                continue
            examinee_count += batch.height
            check_size(examinee_count, len(self.item_ids), answer_count, self.context.limits)
            metadata.append(self.examinees.read_metadata(batch))
            if self.context.options.layout == "string":
                marks.append(self._encode_strings(convert_batch_to_text(batch), metadata[-1]))
            else:
                marks.append(self._encode_wide(batch, metadata[-1]))
            answer_count += marks[-1].nonzero_count
        check_size(examinee_count, len(self.item_ids), answer_count, self.context.limits)
        return self.examinees.build_responses(
            pl.concat(metadata), self.item_ids, CodeMatrix.concatenate(marks)
        )

    def _infer_item_ids(self) -> list[str]:
        """Return item ids without an items file: the header's names, or else numbers from 1."""
        if self.context.options.layout == "string":
            lengths = self._first_strings.str.len_chars()
            stripped = self._first_strings.str.strip_chars().str.len_chars()
            count = max(
                lengths if self._ends_are_trimmed else stripped.filter(stripped > 0).mode(),
                default=1,
            )
        elif self.context.options.header:
            return [self.table.columns[column_index] for column_index in self.columns.answers]
        else:
            count = len(self.columns.answers)
        return [str(number + 1) for number in range(count)]

    @cached_property
    def _first_strings(self) -> pl.Series:
        return self.table.head[str(self.columns.answers[0])].drop_nulls()

    @cached_property
    def _ends_are_trimmed(self) -> bool:
        """Whether blanks are spaces, and an editor has stripped the trailing ones.

        Otherwise a short string has lost a mark, and all later marks may be misaligned.
        """
        strings = self._first_strings.filter(self._first_strings.str.strip_chars() != "")
        inner_space_count = strings.str.strip_chars().str.count_matches(" ").sum()
        leading_space_count = strings.str.starts_with(" ").sum()
        if (
            not inner_space_count
            or strings.str.ends_with(" ").any()
            or leading_space_count == len(strings)
        ):
            return False
        # About `inner / length` strings should start with a blank. If three or more should and
        # none does, leading spaces were stripped too, and every position is uncertain.
        return bool(leading_space_count or inner_space_count < 3 * max(strings.str.len_chars()))

    @cached_property
    def _item_table(self) -> Integers:
        """The item index in each column, or -1, with shape (columns, booklets)."""
        if not self.orders:
            return np.arange(len(self.item_ids))[:, None]
        if self.columns.answers_by == "position":
            return self.context.position_table.T
        items = np.full((len(self.item_ids), len(self.orders)), -1, dtype=np.int32)
        for number, order in enumerate(self.orders):
            items[order, number] = order
        return items

    def _get_item_indices(self, booklet: Integers) -> Integers:
        return self._item_table.take(booklet, axis=1) if self.orders else self._item_table

    def _encode_wide(self, batch: pl.DataFrame, metadata: pl.DataFrame) -> CodeMatrix:
        # Which rows need a booklet is known only after their marks are read.
        booklet = self.examinees.get_booklet_indices(batch, metadata, np.zeros(batch.height, bool))
        item = self._get_item_indices(booklet)
        marks = self.mark_dictionary.encode(self.table, batch, self.columns.answers, item, booklet)
        if not self.orders:
            return DenseCodeMatrix(marks)
        self.examinees.get_booklet_indices(batch, metadata, marks.max(axis=0) > EMPTY)
        is_administered = item >= 0
        codes = self.context.options.codes
        nonresponse_marks = {*FIXED_MARKS, *DEFAULT_BLANKS, *codes.blank, *codes.not_presented}
        answered = np.array([mark not in nonresponse_marks for mark in self.mark_dictionary.codes])
        is_unexpected = answered.take(marks, mode="clip") & ~is_administered
        for offset in np.flatnonzero(is_unexpected.any(axis=1)):
            message = "the examinee's booklet has no such item, yet it is answered"
            self.examinees.reject_cells(
                batch, is_unexpected[offset], self.columns.answers[offset], message
            )
        return self._scatter_to_items(marks, item)

    def _encode_strings(self, batch: pl.DataFrame, metadata: pl.DataFrame) -> CodeMatrix:
        column = self.columns.answers[0]
        has_answers = self.table.get_text_column(batch, column).is_not_null().to_numpy()
        booklet = self.examinees.get_booklet_indices(batch, metadata, has_answers)
        strings = self._normalize_lengths(batch, self.lengths[booklet])
        max_length, item = int(self.lengths.max()), self._get_item_indices(booklet)
        strings = strings.str.pad_end(max_length)
        code_points = np.frombuffer(strings.str.join("").item().encode("utf-32-le"), np.uint32)
        characters: Integers = code_points.reshape(batch.height, max_length)

        def locate(position: int, row: int) -> Fault:
            location = self.table.build_fault("", batch[ROW][row], column)
            return location.model_copy(update={"field": f"position {position + 1}"})

        has_item_coding = self.mark_dictionary.is_item_coded.any()
        if has_item_coding:
            item = np.broadcast_to(item, characters.T.shape)
            characters = np.where(self.mark_dictionary.is_item_coded[item.T], ord(" "), characters)
        marks = self._encode_characters(characters, locate)
        if has_item_coding:
            marks = marks.astype(np.uint16)
            for position in np.flatnonzero(
                self.mark_dictionary.is_item_coded[item].any(axis=1)
            ).tolist():
                spellings, location = strings.str.slice(position, 1), partial(locate, position)
                self.mark_dictionary.recode_by_item(
                    marks[position], spellings, item[position], booklet, location
                )
            marks = downcast_codes(marks)
        return self._scatter_to_items(marks, item) if self.orders else DenseCodeMatrix(marks)

    def _encode_characters(
        self, characters: Integers, locate: Callable[[int, int], Fault]
    ) -> Integers:
        """Encode `characters` of shape (rows, positions) as codes of shape (positions, rows)."""

        def locate_first(character: int) -> Fault:
            row, position = divmod(int((characters == character).argmax()), characters.shape[1])
            return locate(position, row)

        codes = np.zeros(int(characters.max()) + 1, dtype=np.uint8)
        present = np.zeros(len(codes), dtype=bool)
        present[characters] = True
        for character in np.flatnonzero(present).tolist():
            codes[character] = self.mark_dictionary.get_code(
                chr(character), partial(locate_first, character)
            )
        return np.ascontiguousarray(codes.take(characters).T)

    def _normalize_lengths(self, batch: pl.DataFrame, lengths: Integers) -> pl.Series:
        """Return strings of exactly `lengths` characters. A space within that length is a blank."""
        column = self.columns.answers[0]
        raw = pl.col(str(column)).fill_null("")
        length = pl.lit(pl.Series(lengths))
        stripped = raw.str.strip_chars()
        mark_count = stripped.str.len_chars()
        is_padded = (raw == raw.str.strip_chars_start()) & (raw.str.len_chars() > length)
        is_trimmed = pl.lit(self._ends_are_trimmed)
        normalized = batch.select(
            pl.when((raw.str.len_chars() == length) | (is_trimmed & (raw.str.len_chars() < length)))
            .then(raw)
            .when((stripped == "") | (mark_count == length) | (is_padded & (mark_count < length)))
            .then(stripped)
        ).to_series()
        for expected_length in np.unique(lengths[normalized.is_null().to_numpy()]):
            is_invalid = normalized.is_null().to_numpy() & (lengths == expected_length)
            message = f"the string must have {expected_length} marks; write a blank as '.'"
            self.examinees.reject_cells(batch, is_invalid, column, message)
        return normalized.fill_null("")

    def _scatter_to_items(self, by_column: Integers, item: Integers) -> CodeMatrix:
        """Move each mark from its column to its item. Both arguments have shape (columns, rows)."""
        shape = len(self.item_ids), item.shape[1]
        rows: Integers = np.arange(item.shape[1])
        if self.lengths.max() < MAX_SPARSE_DENSITY * shape[0]:
            is_administered = item >= 0
            rows = np.broadcast_to(rows, item.shape)
            return CodeMatrix.from_entries(
                shape, item[is_administered], rows[is_administered], by_column[is_administered]
            )
        # Cells outside their examinee's booklet have item -1, so they go to an extra last row.
        marks = np.zeros((shape[0] + 1, shape[1]), dtype=by_column.dtype)
        marks[item, rows] = by_column
        return DenseCodeMatrix(marks[:-1])
