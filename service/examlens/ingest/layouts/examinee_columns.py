"""Reads the columns that describe the examinee: id, booklet and attributes."""

import numpy as np
import polars as pl

from examlens.core.documents import MAX_NAME_LENGTH
from examlens.core.errors import MAX_FAULTS
from examlens.exams.shuffling import normalize_booklet_name
from examlens.ingest.formats.short_cells import convert_batch_to_text
from examlens.ingest.formats.table import NUMBER, ROW, Table, strip_zero_decimals
from examlens.ingest.layouts.columns import Columns
from examlens.ingest.layouts.context import ReadContext
from examlens.ingest.parsed.raw_responses import RawResponses
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix

ID, BOOKLET = "id", "booklet"
_EMPTY_ID_MESSAGE = (
    "the examinee id is empty; fill it in, or if the row is not an examinee, list it in `skip_rows`"
)


class ExamineeColumns:
    def __init__(self, table: Table, columns: Columns, context: ReadContext) -> None:
        self.table = table
        self.columns = columns
        self.booklets = pl.Enum(list(context.booklets or ()))

    def read_metadata(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Return the row numbers, ids, booklets and attributes of `batch`."""
        table, columns = self.table, self.columns
        metadata = [
            batch[ROW],
            *(table.get_text_column(batch, column_index) for column_index in columns.attributes),
        ]
        if columns.id is None:
            metadata.append(batch[NUMBER].cast(pl.String).alias(ID))
        else:
            ids = table.get_text_column(batch, columns.id, MAX_NAME_LENGTH).alias(ID)
            self.reject_cells(
                batch, ids.is_null(), columns.id, _EMPTY_ID_MESSAGE, is_skippable=True
            )
            metadata.append(ids)
        if columns.booklet is not None:
            cells = table.get_text_column(batch, columns.booklet)
            names = {cell: normalize_booklet_name(cell) for cell in cells.drop_nulls().unique()}
            metadata.append(cells.replace(names).alias(BOOKLET))
        for column_index in columns.unnamed:
            is_filled = table.get_text_column(batch, column_index).is_not_null()
            if is_filled.any():
                message = "this column holds a value but has no name; name it, or clear it"
                self.reject_cells(
                    batch.filter(is_filled).head(1), np.array([True]), column_index, message
                )
                table.part.faults.raise_if_any()
        return pl.DataFrame(metadata)

    def reject_cells(
        self,
        batch: pl.DataFrame,
        is_invalid: pl.Series | Bools,
        column: int,
        message: str,
        *,
        is_skippable: bool = False,
    ) -> None:
        """Add a fault for each cell where `is_invalid`. `is_skippable` suggests `skip_rows`."""
        if is_invalid.any():
            cells = convert_batch_to_text(
                batch.select(ROW, str(column)).filter(pl.Series(is_invalid))
            )
            for row, value in cells.head(MAX_FAULTS).iter_rows():
                options = [{"skip_rows": [row]}] if is_skippable else []
                fault = self.table.build_fault(message, row, column, value, options=options)
                self.table.part.faults.add(fault)

    def get_booklet_indices(
        self, batch: pl.DataFrame, metadata: pl.DataFrame, is_required: Bools
    ) -> Integers:
        """Return each row's booklet index. Only rows where `is_required` must have a valid one."""
        if self.columns.booklet is None:
            return np.zeros(batch.height, dtype=np.intp)
        indices = metadata[BOOKLET].cast(self.booklets, strict=False).to_physical()
        message = "the booklets file has no such booklet"
        self.reject_cells(
            batch, indices.is_null().to_numpy() & is_required, self.columns.booklet, message
        )
        return indices.fill_null(0).to_numpy().astype(np.intp)

    def build_responses(
        self, metadata: pl.DataFrame, item_ids: list[str], marks: CodeMatrix
    ) -> RawResponses:
        names = self.table.columns
        booklet = self.columns.booklet
        ids = strip_zero_decimals(metadata[ID])
        attributes = {
            names[column_index]: strip_zero_decimals(metadata[str(column_index)])
            for column_index in self.columns.attributes
            if str(column_index) in metadata
        }
        if booklet is not None:
            attributes[names[booklet]] = metadata[BOOKLET]
        return RawResponses(
            item_ids=item_ids,
            cells=marks,
            ids=ids,
            rows=metadata[ROW],
            attributes=attributes,
            booklet_attribute=None if booklet is None else names[booklet],
        )
