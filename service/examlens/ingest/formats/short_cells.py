"""A fast path for rows in which most cells have at most one character, as answers do.

Polars uses 16 bytes and a parser step for each text cell. Here a column of short cells stays a
column of bytes, with 0 for an empty cell, and `to_text` converts it on demand.
"""

import numpy as np
import polars as pl

from examlens.psychometrics.data.arrays import Bytes, Integers

_NEWLINE = ord("\n")
_TEXT_OF_BYTE = pl.Series([None, *map(chr, range(1, 128))], dtype=pl.String)
# With fewer columns or longer cells, the fast path costs more than it saves.
_MIN_COLUMNS = 8
_MAX_MEAN_LENGTH = 3  # of a cell with its separator
_BLOCK_ROWS = 1000


def to_text(column: pl.Series) -> pl.Series:
    if column.dtype != pl.UInt8:
        return column
    return _TEXT_OF_BYTE.gather(column).alias(column.name)


def convert_batch_to_text(batch: pl.DataFrame) -> pl.DataFrame:
    return batch.with_columns(to_text(column) for column in batch if column.dtype == pl.UInt8)


def read_short_cells(text: str, width: int, separator: str) -> pl.DataFrame | None:
    """Parse `text`, or return None unless every line has `width` mostly short, unquoted cells.

    The text must end with a newline, and hold no NUL.
    """
    if width < _MIN_COLUMNS or text.find("\n") > _MAX_MEAN_LENGTH * width or '"' in text:
        return None
    # Prefix two bytes, so that even an empty first cell has two bytes before its end.
    padded = pl.Series(np.frombuffer(b"\0\0" + text.encode(), dtype=np.uint8))
    content = padded.slice(2)
    ends_line = content == _NEWLINE
    ends_cell = ends_line | (content == ord(separator))
    if ends_cell.sum() != ends_line.sum() * width:
        return None
    offsets = pl.int_range(len(content), dtype=pl.UInt32, eager=True)
    ends = offsets.filter(ends_cell).to_numpy().reshape(-1, width)  # much faster than `arg_true`
    if not ends_line.gather(ends[:, -1]).all():
        return None

    def get_bytes_before_ends(distance: int) -> Bytes:
        """Return the byte `distance` before each cell's end, with 0 for a separator."""
        values = padded.slice(2 - distance, len(content)).filter(ends_cell).to_numpy()
        in_cell: Bytes = values * ((values != _NEWLINE) & (values != ord(separator)))
        return in_cell.reshape(-1, width)

    last = get_bytes_before_ends(1)
    has_long_cell = np.minimum(last, get_bytes_before_ends(2)).max(axis=0) > 0  # neither byte is 0
    columns = [
        pl.Series(str(column_index), cells)
        for column_index, cells in enumerate(_transpose_blocks(last))
    ]
    line_starts = np.concatenate([[0], ends[:-1, -1] + 1])
    for column_index in np.flatnonzero(has_long_cell).tolist():
        starts = ends[:, column_index - 1] + 1 if column_index else line_starts
        columns[column_index] = _slice_cells(
            content.to_numpy(), starts, ends[:, column_index]
        ).alias(str(column_index))
    return pl.DataFrame(columns)


def _transpose_blocks(cells: Bytes) -> Bytes:
    """Transpose `cells` in blocks of rows that fit in the CPU cache."""
    by_column = np.empty(cells.T.shape, dtype=np.uint8)
    for start in range(0, len(cells), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        by_column[:, block] = cells[block].T
    return by_column


def _slice_cells(content: Bytes, starts: Integers, ends: Integers) -> pl.Series:
    """Return the text between each pair of offsets, with null for an empty cell."""
    lengths = (ends - starts).astype(np.intp) + 1  # with the byte that ends the cell
    new_ends = lengths.cumsum() - 1
    # Pack the cells, one for each line. All bytes of a cell have the same shift.
    shifts = np.repeat(ends - new_ends, lengths)
    lines = content.take(np.arange(len(shifts)) + shifts)
    lines[new_ends] = _NEWLINE
    cells = pl.Series([lines[:-1].tobytes().decode()]).str.split("\n")[0]
    texts: pl.Series = cells.scatter(np.flatnonzero(lengths == 1), None)
    return texts
