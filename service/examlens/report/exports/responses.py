"""An exam's marks as a wide CSV file that can be uploaded again."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from examlens.exams.exam import Exam, Texts
from examlens.exams.marks import EMPTY
from examlens.exams.scheme import Scheme
from examlens.exams.shuffling import to_printed_mark
from examlens.psychometrics.data.arrays import Integers

# Spreadsheets evaluate such text as a formula. It gets a leading quote, which ingest removes.
_FORMULA_PATTERN = r"^('*[=+\-@\t\r])"
_SAFE_TEXT_PATTERN = r"^-([0-9]+(\.[0-9]+)?)?$"  # a negative number, or the dash for a blank
_LARGE_STRINGS = pl.CompatLevel.oldest()


def stream_response_csv(exam: Exam, scheme: Scheme) -> Iterator[bytes]:
    contents, booklets = exam.contents, exam.contents.booklets
    # The items that raters score come last, and are exported as ratings.
    items = scheme.items[: len(scheme.items) - len(contents.rater_items)]
    header = ["examinee_id", *contents.attributes, *(item.item_id for item in items)]
    yield render_csv_rows([build_escaped_column([name]) for name in header])
    booklet_names = list(booklets.items) if booklets else []
    booklet_index_by_name: dict[str | None, int] = {
        name: index for index, name in enumerate(booklet_names)
    }
    renderer = _RowRenderer(
        [_build_mark_lookup(exam, scheme, index, booklet_names) for index in range(len(items))]
    )
    attributes = map(exam.iter_attribute, contents.attributes)
    chunks = exam.iter_examinee_ids(), exam.iter_marks(range(len(items))), *attributes
    for ids, marks, *attribute_values in zip(*chunks, strict=True):
        booklet_indices = np.zeros(len(ids), dtype=np.intp)
        if booklets and booklets.attribute:
            examinee_booklets = attribute_values[contents.attributes.index(booklets.attribute)]
            booklet_indices[:] = [booklet_index_by_name.get(name, 0) for name in examinee_booklets]
        codes = np.where(marks.count_by_examinee(EMPTY) > 0, marks.to_dense(), EMPTY)
        columns = [build_escaped_column(texts) for texts in (ids, *attribute_values)]
        yield renderer.render_rows(columns, codes, booklet_indices)


class _RowRenderer:
    """Renders each distinct mark once, with its separator, and concatenates them into rows."""

    def __init__(self, mark_lookups: Sequence[tuple[pl.Series, int]]) -> None:
        marks = pl.concat([pl.Series(dtype=pl.String), *(texts for texts, _ in mark_lookups)])
        self._fields = (
            ("," + _quote_fields(marks))
            .append(pl.Series(["\n"]))
            .to_arrow(compat_level=_LARGE_STRINGS)
        )
        lengths = [len(texts) for texts, _ in mark_lookups]
        self._offsets = np.cumsum([0, *lengths], dtype=np.int32)[:-1]
        self._strides = np.array([stride for _, stride in mark_lookups], dtype=np.int32)

    def render_rows(
        self, columns: Sequence[pl.Series], codes: Integers, booklet_indices: Integers
    ) -> bytes:
        """Render `columns`, then `codes` of shape (items, rows). Omit rows with a null id."""
        prefixes = _quote_fields(columns[0])
        for column in columns[1:]:
            prefixes = prefixes + "," + _quote_fields(column)
        indices = np.empty((len(prefixes), len(codes) + 2), dtype=np.int32)
        indices[:, 0] = len(self._fields) + np.arange(len(prefixes))
        indices[:, 1:-1] = codes.T + self._offsets
        if self._strides.any():
            indices[:, 1:-1] += np.outer(booklet_indices, self._strides)
        indices[:, -1] = len(self._fields) - 1
        indices = indices[columns[0].is_not_null().to_numpy()]
        fields = pa.concat_arrays(
            [self._fields, prefixes.to_arrow(compat_level=_LARGE_STRINGS)]
        ).take(indices.ravel())
        # The data buffer of a `large_string` array is the concatenation of its values.
        _, _, content = fields.buffers()
        rows: bytes = content.to_pybytes()
        return rows


def _quote_fields(texts: pl.Series) -> pl.Series:
    """Return `texts` as CSV fields, quoted only where necessary, with "" for null."""
    texts = texts.fill_null("")
    needs_quotes = texts.str.contains(r'[",\r\n]')
    if not needs_quotes.any():
        return texts
    quoted_texts = '"' + texts.str.replace_all('"', '""', literal=True) + '"'
    return quoted_texts.zip_with(needs_quotes, texts)


def _build_mark_lookup(
    exam: Exam, scheme: Scheme, item_index: int, booklets: Sequence[str]
) -> tuple[pl.Series, int]:
    """Return an item's marks as printed in each booklet, and the index stride between booklets."""
    item, marks = (
        scheme.items[item_index],
        exam.contents.own_marks.get(item_index, exam.contents.marks),
    )
    if not (booklets and (item.booklet_choices or item.booklet_keys)):
        return build_escaped_column(list(marks)), 0
    printed_marks: Texts = [
        to_printed_mark(mark, item.booklet_choices.get(booklet), bool(item.booklet_keys))
        for booklet in booklets
        for mark in marks
    ]
    return build_escaped_column(printed_marks), len(marks)


def build_escaped_column(texts: Texts) -> pl.Series:
    column = pl.Series([text or None for text in texts], dtype=pl.String)
    safe_mask = column.str.contains(_SAFE_TEXT_PATTERN).fill_null(False)
    return column.zip_with(safe_mask, column.str.replace(_FORMULA_PATTERN, "'$1"))


def render_csv_rows(columns: Sequence[pl.Series], keep_mask: pl.Series | None = None) -> bytes:
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    buffer = io.BytesIO()
    (frame if keep_mask is None else frame.filter(keep_mask)).write_csv(
        buffer, include_header=False
    )
    return buffer.getvalue()
