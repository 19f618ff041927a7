"""Assigns a code to each distinct mark, and records the location of its first occurrence."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from examlens.core.errors import Fault, FaultCollector, truncate
from examlens.core.limits import MAX_MARKS
from examlens.exams.absence import sort_for_coding
from examlens.exams.coding import FaultLocator, MarkEncoder, needs_item_coding, to_shared_mark
from examlens.exams.marks import EMPTY, FIXED_MARKS
from examlens.exams.number_format import NumberFormat
from examlens.exams.scheme import Codes, Item
from examlens.exams.uploads.answer_sheets import downcast_codes
from examlens.ingest.formats.short_cells import convert_batch_to_text, to_text
from examlens.ingest.formats.table import ROW, Table
from examlens.psychometrics.data.arrays import Bools, Bytes, Integers
from examlens.psychometrics.data.code_matrix import translate

_UNSEEN = 255  # the code of a spelling that is not in the dictionary yet


class MarkDictionary:
    def __init__(
        self,
        faults: FaultCollector,
        items: Sequence[Item],
        codes: Codes,
        booklets: Sequence[str] = (),
        *,
        number_format: NumberFormat | None = None,
    ) -> None:
        self.faults = faults
        self._booklets = booklets
        # All mark lists share a prefix, so one comparison of codes identifies absent examinees.
        initial_marks = codes.not_presented if any(item.has_item_marks for item in items) else []
        self.codes = {mark: code for code, mark in enumerate(sort_for_coding(initial_marks, codes))}
        self.first_seen: dict[str, Fault] = {}
        self.first_non_ascii: Fault | None = None  # the first non-ASCII item-specific mark
        self.encoder = MarkEncoder(items, codes, self.get_code, faults, number_format)
        # The last entry is for item index -1, which means no item.
        self.is_item_coded = np.array([*map(needs_item_coding, items), False])
        self.by_booklet = np.array(
            [*(bool(item.booklet_keys or item.booklet_choices) for item in items), False]
        )
        self._spellings = {"": EMPTY}
        self._item_codes: dict[tuple[int, int, str], int] = {}

    def get_code(self, spelling: str, locate: FaultLocator) -> int:
        """Return the index of the mark in the exam's mark list, appending it if it is new."""
        mark = to_shared_mark(spelling)
        if mark not in self.codes:
            self.first_seen[mark] = locate().model_copy(
                update={"value": truncate(spelling.strip())}
            )
            if len(self.codes) >= MAX_MARKS + len(FIXED_MARKS):
                message = (
                    f"there are more than {MAX_MARKS} distinct marks; if this column holds no "
                    "answers, name it in `id_column` or `attribute_columns`, and if it takes any "
                    "answer, give its item the `type` numeric or text"
                )
                column = self.first_seen[mark].column
                options = [{"attribute_columns": [column]}] if column else []
                update = {"message": message, "option": "attribute_columns", "options": options}
                raise self.faults.build_error(self.first_seen[mark].model_copy(update=update))
            self.codes[mark] = len(self.codes)
        return self.codes[mark]

    def encode(
        self,
        table: Table,
        batch: pl.DataFrame,
        columns: list[int],
        item: Integers,
        booklet: Integers,
    ) -> Integers:
        """Return codes of shape (columns, rows). `item` is by cell or column, `booklet` by row."""
        cells = batch[[str(column) for column in columns]]
        if not self.is_item_coded.any():
            return self._encode_shared(table, batch, columns, cells)
        item = np.atleast_2d(item)
        is_item_coded = self.is_item_coded[item]
        offsets = np.flatnonzero(is_item_coded.any(axis=1)).tolist()
        shared_columns = cells.get_columns()
        for offset in offsets:
            shared_columns[offset] = _clear_cells(shared_columns[offset], is_item_coded[offset])
        shared_cells = pl.DataFrame(shared_columns)
        codes = self._encode_shared(table, batch, columns, shared_cells).astype(np.uint16)
        byte_spellings = table.list_byte_spellings()
        for offset in offsets:
            column, first_item = columns[offset], int(item[offset, 0])
            locate = partial(_locate_cell, table, batch, column)
            is_one_item = item.shape[1] == 1 and not self.by_booklet[first_item]
            if is_one_item and (series := cells.to_series(offset)).dtype == pl.UInt8:
                codes[offset] = self._encode_bytes(
                    series.to_numpy(), first_item, byte_spellings, locate
                )
                continue
            spellings = table.get_text_column(batch, column).fill_null("")
            row_items = np.broadcast_to(item[offset], batch.height)
            self.recode_by_item(codes[offset], spellings, row_items, booklet, locate)
        return downcast_codes(codes)

    def _encode_bytes(
        self, cells: Bytes, item: int, spellings: Sequence[str], locate: Callable[[int], Fault]
    ) -> Integers:
        """Encode one item's one-byte `cells`. `spellings` has the text of each byte."""
        present = np.flatnonzero(np.bincount(cells)).tolist()
        codes = np.zeros(len(spellings), dtype=np.uint16)
        for row, byte in sorted((int((cells == byte).argmax()), byte) for byte in present):
            codes[byte] = self._get_item_code(item, -1, spellings[byte], partial(locate, row))
        return codes.take(cells)

    def recode_by_item(
        self,
        codes: Integers,
        spellings: pl.Series,
        item: Integers,
        booklet: Integers,
        locate: Callable[[int], Fault],
    ) -> None:
        """Fill in one column's codes for the cells whose meaning depends on their item."""
        rows = np.flatnonzero(self.is_item_coded[item])
        cells = pl.DataFrame(
            {
                "item": item[rows],
                "booklet": np.where(self.by_booklet[item[rows]], booklet[rows], -1),
                "spelling": spellings.gather(rows),
                "row": rows,
            }
        )
        key_columns = ["item", "booklet", "spelling"]
        distinct_cells = cells.unique(key_columns, keep="first", maintain_order=True)
        distinct_codes = [
            self._get_item_code(item_index, booklet_index, spelling, partial(locate, row))
            for item_index, booklet_index, spelling, row in distinct_cells.iter_rows()
        ]
        distinct_cells = distinct_cells.with_columns(
            code=pl.Series(distinct_codes, dtype=pl.UInt16)
        )
        codes[rows] = cells.join(distinct_cells, key_columns, "left", maintain_order="left")[
            "code"
        ].to_numpy()

    def _get_item_code(self, item: int, booklet: int, spelling: str, locate: FaultLocator) -> int:
        if (code := self._item_codes.get((item, booklet, spelling))) is None:
            name = self._booklets[booklet] if self._booklets and booklet >= 0 else None
            code = self.encoder.encode(item, name, spelling, locate)
            self._item_codes[item, booklet, spelling] = code
            if not self.first_non_ascii and not to_shared_mark(spelling).isascii():
                self.first_non_ascii = locate().model_copy(update={"value": truncate(spelling)})
        return code

    def _encode_shared(
        self, table: Table, batch: pl.DataFrame, columns: list[int], cells: pl.DataFrame
    ) -> Bytes:
        codes = self._look_up(cells)
        if codes.max() < _UNSEEN:
            return codes
        # Add new spellings in reading order, so that each is located at its first occurrence.
        cells = convert_batch_to_text(cells)
        order = np.flatnonzero(codes.T == _UNSEEN)
        rows, offsets = np.divmod(order, len(columns))
        spellings = pl.concat(cells.get_columns()).gather(offsets * batch.height + rows)
        for first_index in spellings.arg_unique():
            locate = partial(
                _locate_cell, table, batch, columns[offsets[first_index]], int(rows[first_index])
            )
            self._spellings[spellings[first_index]] = self.get_code(spellings[first_index], locate)
        return self._look_up(cells)

    def _look_up(self, cells: pl.DataFrame) -> Bytes:
        """Return codes of shape (columns, rows), with `_UNSEEN` for a new spelling."""
        if all(dtype == pl.UInt8 for dtype in cells.dtypes):
            return self._look_up_bytes(cells)
        cells = convert_batch_to_text(cells)
        spellings = list(self._spellings)
        if all(len(spelling.encode()) <= 1 for spelling in spellings):
            # Use a one-byte cell as a table index, which is five times faster than hashing it.
            byte_cells = cells.select(pl.all().cast(pl.Binary).bin.reinterpret(dtype=pl.UInt8))
            if byte_cells.null_count().row(0) == cells.null_count().row(0):
                return self._look_up_bytes(byte_cells.fill_null(0))
        codes = np.array([*self._spellings.values(), _UNSEEN], dtype=np.uint8)
        enum_indices = pl.all().cast(pl.Enum(spellings), strict=False).to_physical().cast(pl.UInt32)
        spelling_indices = pl.when(pl.all().is_not_null()).then(
            enum_indices.fill_null(len(spellings))
        )
        return codes.take(cells.select(spelling_indices.fill_null(0)).to_numpy(order="fortran").T)

    def _look_up_bytes(self, cells: pl.DataFrame) -> Bytes:
        code_of_byte = np.full(256, _UNSEEN, dtype=np.uint8)
        for spelling, code in self._spellings.items():
            if len(spelling.encode()) <= 1:
                code_of_byte[ord(spelling) if spelling else 0] = code
        return translate(cells.to_numpy(order="fortran").T, code_of_byte)


def _clear_cells(cells: pl.Series, mask: Bools) -> pl.Series:
    """Empty the cells in `mask`, which has one value for each cell, or one for all."""
    if mask.all():
        return pl.Series(cells.name, np.zeros(len(cells), dtype=np.uint8))
    return to_text(cells).set(pl.Series(mask), None)


def _locate_cell(table: Table, batch: pl.DataFrame, column: int, row: int) -> Fault:
    return table.build_fault("", batch[ROW][row], column)
