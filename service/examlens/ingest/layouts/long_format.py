"""The long layout, with a row for each answer."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from examlens.core.documents import MAX_NAME_LENGTH
from examlens.core.errors import MAX_FAULTS
from examlens.exams.marks import NO_CELL, normalize_mark
from examlens.ingest.formats.table import ROW, Table
from examlens.ingest.item_files.items_file import ItemIndex
from examlens.ingest.layouts.columns import Columns
from examlens.ingest.layouts.context import ReadContext
from examlens.ingest.layouts.examinee_columns import BOOKLET, ID, ExamineeColumns
from examlens.ingest.parsed.mark_dictionary import MarkDictionary
from examlens.ingest.parsed.raw_responses import RawResponses, check_size
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.psychometrics.data.code_matrix import MAX_SPARSE_DENSITY, CodeMatrix, DenseCodeMatrix

_RATER_COLUMN = re.compile("rater|marker|grader|examiner|judge", re.IGNORECASE)


@dataclass(frozen=True)
class _AnswerBatch:
    """One batch of answers, at eleven bytes each."""

    examinees: pl.DataFrame  # the batch's distinct examinees
    examinee: Integers  # indices into `examinees`
    item: Integers
    mark: Integers
    row: Integers

    def compute_cell_indices(self, examinee_count: int) -> Integers:
        """Return each answer's flat index in a matrix of shape (items, `examinee_count`)."""
        return np.asarray(self.item.astype(np.intp) * examinee_count + self.examinee)


class LongReader:
    def __init__(
        self, table: Table, columns: Columns, context: ReadContext, mark_dictionary: MarkDictionary
    ) -> None:
        assert columns.item is not None
        self.table = table
        self.columns = columns
        self.context = context
        self.mark_dictionary = mark_dictionary
        self.item_column = columns.item
        self.examinees = ExamineeColumns(table, columns, context)
        self.spellings: dict[str, str] = {}  # without an items file, each id's first spelling
        self.items = {item_id: index for index, item_id in enumerate(context.item_ids or [])}
        self.answer_level_columns: set[str] = set()  # columns such as a response time

    def read(self) -> RawResponses:
        batches = []
        answer_count = 0
        for rows in self.table.iter_batches():
            batches.append(self._read_batch(rows))
            answer_count += rows.height
            check_size(
                answer_count // max(len(self.items), 1),
                len(self.items),
                answer_count,
                self.context.limits,
            )
        self.table.part.faults.raise_if_any()
        examinees = self._deduplicate_examinees(pl.concat(batch.examinees for batch in batches))
        check_size(examinees.height, len(self.items), answer_count, self.context.limits)
        self._reindex_examinees(batches, examinees[ID])
        shape = len(self.items), examinees.height
        build_matrix = (
            self._build_sparse
            if answer_count < MAX_SPARSE_DENSITY * shape[0] * shape[1]
            else self._build_dense
        )
        marks = build_matrix(batches, examinees[ID])
        return self.examinees.build_responses(
            examinees.drop(self.answer_level_columns), list(self.items), marks
        )

    def _reindex_examinees(self, batches: list[_AnswerBatch], ids: pl.Series) -> None:
        """Convert each batch's examinee indices to indices into `ids`."""
        indices = _find_indices(pl.concat(batch.examinees[ID] for batch in batches), ids)
        for batch_index, batch in enumerate(batches):
            batch_indices, indices = np.split(indices, [batch.examinees.height])
            batches[batch_index] = replace(
                batch, examinees=pl.DataFrame(), examinee=batch_indices[batch.examinee]
            )

    def _build_dense(self, batches: list[_AnswerBatch], ids: pl.Series) -> CodeMatrix:
        dtype = np.result_type(*{batch.mark.dtype for batch in batches})
        marks = np.zeros((len(self.items), len(ids)), dtype=dtype)
        for batch in batches:
            marks.ravel()[batch.compute_cell_indices(len(ids))] = batch.mark
        if np.count_nonzero(marks) < sum(len(batch.mark) for batch in batches):
            marks.fill(NO_CELL)  # some answers address the same cell, so repeat to locate them
            for batch in batches:
                cells = batch.compute_cell_indices(len(ids))
                self._reject_duplicates(batch, ids, cells, marks.ravel()[cells] != NO_CELL)
                marks.ravel()[cells] = batch.mark
        return DenseCodeMatrix(marks)

    def _build_sparse(self, batches: list[_AnswerBatch], ids: pl.Series) -> CodeMatrix:
        item, examinee, mark = (
            np.concatenate([getattr(batch, name) for batch in batches])
            for name in ("item", "examinee", "mark")
        )
        marks = CodeMatrix.from_entries(
            (len(self.items), len(ids)), item, examinee.view(np.int32), mark
        )
        if marks.nonzero_count < len(mark):  # some entries address the same cell
            cells = item.astype(np.intp) * len(ids) + examinee
            rows = np.concatenate([batch.row for batch in batches])
            all_answers = _AnswerBatch(
                examinees=pl.DataFrame(), examinee=examinee, item=item, mark=mark, row=rows
            )
            self._reject_duplicates(all_answers, ids, cells, np.zeros(len(cells), dtype=bool))
            self.table.part.faults.raise_if_any()
        return marks

    def _read_batch(self, batch: pl.DataFrame) -> _AnswerBatch:
        metadata = self.examinees.read_metadata(batch)
        is_kept = ~_find_repeated_rows(metadata.drop(ROW, *self.answer_level_columns))
        kept_metadata = metadata.filter(is_kept)
        examinees = self._deduplicate_examinees(kept_metadata)
        if self.columns.answers_by == "position":
            booklet = self.examinees.get_booklet_indices(
                batch, metadata, np.ones(batch.height, bool)
            )
            item = self._look_up_positions(batch, booklet)
        else:
            item = self._look_up_items(batch)
            booklet = np.zeros(batch.height, dtype=np.intp)
            if self.mark_dictionary.by_booklet.any():
                needs_booklet = self.mark_dictionary.by_booklet[item]
                booklet = self.examinees.get_booklet_indices(batch, metadata, needs_booklet)
        mark = self.mark_dictionary.encode(self.table, batch, self.columns.answers, item, booklet)[
            0
        ]
        examinee = _find_indices(kept_metadata[ID], examinees[ID])[is_kept.cumsum() - 1]
        return _AnswerBatch(
            examinees=examinees,
            examinee=examinee,
            item=item.astype(np.int16),
            mark=mark,
            row=batch[ROW].to_numpy(),
        )

    def _look_up_items(self, batch: pl.DataFrame) -> Integers:
        cells = self.table.get_text_column(batch, self.item_column, MAX_NAME_LENGTH)
        names = cells.drop_nulls().unique(maintain_order=True)
        if self.context.item_ids:
            indices = [self.context.items.get(name) for name in names]
        else:
            check_size(1, len(names), 0, self.context.limits)
            ids = (self.spellings.setdefault(ItemIndex.normalize_id(name), name) for name in names)
            indices = [self.items.setdefault(item_id, len(self.items)) for item_id in ids]
        item = pl.Series(indices, dtype=pl.Int32).gather(cells.cast(pl.Enum(names)).to_physical())
        message = (
            "there is no such item; add it to the items file, correct its id, or if the row is not "
            "an answer, list it in `skip_rows`"
        )
        self.examinees.reject_cells(
            batch, item.is_null(), self.item_column, message, is_skippable=True
        )
        return item.fill_null(-1).to_numpy()

    def _look_up_positions(self, batch: pl.DataFrame, booklet: Integers) -> Integers:
        items = self.context.position_table
        cells = self.table.get_text_column(batch, self.item_column).fill_null("")
        numbers = {str(position + 1): position for position in range(items.shape[1])}
        position_by_cell = {cell: numbers.get(normalize_mark(cell), -1) for cell in cells.unique()}
        position = cells.replace_strict(position_by_cell).to_numpy()
        item: Integers = np.where(position < 0, -1, items[booklet, position])
        message = "the examinee's booklet has no such position; they count from 1"
        self.examinees.reject_cells(batch, item < 0, self.item_column, message)
        return item

    def _deduplicate_examinees(self, metadata: pl.DataFrame) -> pl.DataFrame:
        """Return one row for each examinee, whose rows must agree on booklet and attributes."""
        values = pl.exclude(ID, ROW)
        if metadata.width == 2:  # only the id and the row
            return metadata.unique(ID, keep="first", maintain_order=True)
        grouped = metadata.group_by(ID, maintain_order=True)
        first = grouped.agg(pl.col(ROW).first(), values.first(ignore_nulls=True))
        indices = _find_indices(metadata[ID], first[ID])
        for column in metadata.drop(ID, ROW, *self.answer_level_columns):
            if not (column != first[column.name].gather(indices)).any():
                continue
            value = pl.col(column.name)
            # Null for an examinee with a single value, who can neither agree nor disagree.
            has_several_values = pl.when(value.count() > 1).then(value.drop_nulls().n_unique() > 1)
            varies = grouped.agg(has_several_values)[column.name]
            if varies.any():
                self._skip_varying_column(varies, first[ROW].filter(varies)[0])
        return first

    def _skip_varying_column(self, varies: pl.Series, row: int) -> None:
        """Skip a column that varies within many examinees, such as a response time.

        Raise `InputError` if it varies within only a few, or if the column is required.
        """
        column_index = self.columns.booklet if varies.name == BOOKLET else int(varies.name)
        is_required = (
            column_index == self.columns.booklet or column_index in self.columns.named_attributes
        )
        if is_required or varies.sum() <= max(varies.count() / 10, 1):
            message = (
                "this examinee's rows disagree in this column; make them agree, or list the column "
                "in `ignore_columns` if it describes answers rather than examinees"
            )
            options = (
                [] if is_required else [{"ignore_columns": [self.table.columns[int(varies.name)]]}]
            )
            fault = self.table.build_fault(message, row, column_index, options=options)
            raise self.table.part.faults.build_error(fault)
        self.answer_level_columns.add(varies.name)
        self.table.skip("It describes answers rather than examinees.", column=column_index)

    def _reject_duplicates(
        self, batch: _AnswerBatch, ids: pl.Series, cells: Integers, is_occupied: Bools
    ) -> None:
        is_duplicate = is_occupied | ~pl.Series(cells).is_first_distinct().to_numpy()
        for index in np.flatnonzero(is_duplicate)[:MAX_FAULTS]:
            examinee = ids[int(batch.examinee[index])]
            item_id = list(self.items)[batch.item[index]]
            message = f"duplicate answer of examinee '{examinee}' to item '{item_id}'; keep one"
            if any(map(_RATER_COLUMN.match, self.table.columns)):
                message += ", or if each row is a rater's score, send the file as `ratings`"
            fault = self.table.build_fault(
                message, int(batch.row[index]), self.item_column, item_id
            )
            self.table.part.faults.add(fault)


def _find_repeated_rows(frame: pl.DataFrame) -> Bools:
    """Return which rows equal both of the two previous rows.

    Two rows of each run remain, since an examinee needs two values to agree or disagree.
    """
    equals_previous = np.ones(max(frame.height - 1, 0), dtype=bool)
    for column in frame:
        equals_previous &= column.slice(1).eq_missing(column.head(-1)).to_numpy()
    is_repeated = np.zeros(frame.height, dtype=bool)
    is_repeated[2:] = equals_previous[1:] & equals_previous[:-1]
    return is_repeated


def _find_indices(ids: pl.Series, all_ids: pl.Series) -> Integers:
    """Return the index of each of `ids` in `all_ids`."""
    index = all_ids.to_frame(ID).with_row_index()
    return (
        ids.to_frame(ID)
        .join(index, ID, "left", maintain_order="left")["index"]
        .fill_null(0)
        .to_numpy()
    )
