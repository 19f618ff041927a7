"""A chunk of scores. Every column round-trips with its dtype and values.

To halve the size, a column is downcast where that is lossless. The chunk's metadata has its
original dtype and, for a float, the decimals to which it is rounded on decoding.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from examlens.analysis.data.scores import Scores
from examlens.exams.exam import CHUNK_SIZE
from examlens.storage.codecs.arrow import read_chunk, read_runs, write_chunk, write_chunks

_CHUNKS_PER_BATCH = 16
_CANDIDATE_DECIMALS = (6, 4, 2)
_INTEGER_DTYPES = (np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32)


def encode_scores(scores: Scores) -> bytes:
    """Encode all `scores` as one chunk."""
    columns, metadata = _downcast_columns(scores)
    return write_chunk(columns, **metadata)


def encode_in_chunks(scores: Scores) -> Iterator[bytes]:
    """Yield the chunks of `scores`. Downcasting several at a time is much faster."""
    for batch in _split_rows(scores, _CHUNKS_PER_BATCH * CHUNK_SIZE):
        columns, metadata = _downcast_columns(batch)
        yield from write_chunks(columns, CHUNK_SIZE, **metadata)


def _split_rows(scores: Scores, size: int) -> Iterator[Scores]:
    for start in range(0, len(next(iter(scores.values()))), size):
        yield {name: column[start : start + size] for name, column in scores.items()}


def _downcast_columns(scores: Scores) -> tuple[Scores, dict[str, Any]]:
    """Return the columns to store, and the metadata that restores their dtypes."""
    columns, decimals = {}, {}
    for name, column in scores.items():
        if column.dtype == np.float64 and (decimal_count := _find_float32_decimals(column)):
            decimals[name], column = decimal_count, column.astype(np.float32)
        elif column.dtype.kind in "iu":
            column = _downcast_integers(column)
        columns[name] = column
    dtypes = [column.dtype.name for column in scores.values()]
    return columns, {"dtypes": dtypes, "decimals": decimals}


def _find_float32_decimals(column: NDArray[np.float64]) -> int | None:
    """Return the decimals at which rounding float32 reproduces `column` exactly, if any."""
    with np.errstate(over="ignore"):
        round_tripped = column.astype(np.float32).astype(np.float64)
    is_null = np.isnan(column)
    for decimals in _CANDIDATE_DECIMALS:
        if ((_round_column(round_tripped, decimals) == column) | is_null).all():
            return decimals
    return None


def _round_column(column: NDArray[np.float64], decimals: int) -> NDArray[np.float64]:
    """Compute `column.round` without its overhead, which a lookup pays for each column."""
    scale = 10.0**decimals
    rounded = column * scale
    np.rint(rounded, out=rounded)
    rounded /= scale
    return rounded


def _downcast_integers(column: NDArray[Any]) -> NDArray[Any]:
    low, high = int(column.min()), int(column.max())
    for dtype in _INTEGER_DTYPES:
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return column.astype(dtype)
    return column


def decode_scores(data: bytes, rows: slice = slice(None)) -> Scores:
    return _upcast_columns(*read_chunk(data), rows)


def decode_joined(chunks: Iterable[bytes]) -> Scores:
    """Decode and concatenate `chunks`. Consecutive chunks of one schema are upcast together."""
    parts = [
        _upcast_columns(pa.concat_batches(table.to_batches()), metadata, slice(None))
        for table, metadata in read_runs(chunks)
    ]
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _upcast_columns(batch: pa.RecordBatch, metadata: dict[str, Any], rows: slice) -> Scores:
    scores = Scores()
    for name, stored_column, dtype in zip(
        batch.schema.names, batch.columns, metadata["dtypes"], strict=True
    ):
        column = stored_column.to_numpy(zero_copy_only=False)[rows].astype(dtype)
        decimals = metadata["decimals"].get(name)
        scores[name] = _round_column(column, decimals) if decimals else column
    return scores


class ScoreRows:
    """Chunks of several tables in row-major order, so that a row takes few NumPy calls.

    Columns stay downcast. Those with the same encoding share one matrix.
    """

    def __init__(self, chunks: Iterable[tuple[str, bytes]]) -> None:
        """`chunks` are (table name, data). Chunks with the same name are joined by column."""
        blocks: dict[tuple[np.dtype, str, int | None], list[NDArray[Any]]] = {}
        locations: dict[str, dict[str, tuple[int, int]]] = {}
        for table, data in chunks:
            batch, metadata = read_chunk(data)
            for name, stored_column, dtype in zip(
                batch.schema.names, batch.columns, metadata["dtypes"], strict=True
            ):
                column = stored_column.to_numpy(zero_copy_only=False)
                encoding = column.dtype, dtype, metadata["decimals"].get(name)
                block = blocks.setdefault(encoding, [])
                locations.setdefault(table, {})[name] = list(blocks).index(encoding), len(block)
                block.append(column)
        self._locations = locations  # of each column: its block, and its index in the block
        self._blocks = [
            (np.stack(columns, axis=1)[:, :, None], np.dtype(dtype), decimals)
            for (_, dtype, decimals), columns in blocks.items()
        ]

    def get_row(self, row: int) -> dict[str, Scores]:
        """Return columns of length 1, by table name."""
        blocks = []
        for matrix, dtype, decimals in self._blocks:
            values = matrix[row].astype(dtype)
            blocks.append(_round_column(values, decimals) if decimals else values)
        return {
            table: {name: blocks[block][index] for name, (block, index) in columns.items()}
            for table, columns in self._locations.items()
        }
