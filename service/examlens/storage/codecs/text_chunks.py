"""Chunks of texts: the examinees' ids, an attribute's values, and the index of the ids."""

from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from examlens.exams.exam import Texts
from examlens.psychometrics.data.arrays import Integers
from examlens.storage.codecs.arrow import read_chunk, read_runs, write_chunk


@dataclass(frozen=True)
class ArrowIds(Collection[str]):
    """Ids that Polars imports without a copy, through Arrow's PyCapsule interface."""

    array: pa.StringArray

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[str]:
        yield from self.array.to_numpy(zero_copy_only=False).tolist()

    def __contains__(self, examinee_id: object) -> bool:
        return any(stored_id == examinee_id for stored_id in self)

    def __arrow_c_array__(self, requested_schema: object = None) -> object:
        return self.array.__arrow_c_array__(requested_schema)


def _to_string_array(texts: Sequence[str | None] | pa.Array) -> pa.Array:
    """Convert `texts`, which must not be an array slice.

    Arrow would pad a slice with bytes of the next chunk's texts, which an erasure would miss.
    """
    return texts.cast(pa.string()) if isinstance(texts, pa.Array) else pa.array(texts, pa.string())


def encode_texts(texts: Sequence[str | None] | pa.Array) -> bytes:
    """Encode `texts`, storing an empty string as null."""
    column = _to_string_array(texts)
    if column.index("").as_py() >= 0:
        column = _to_string_array([text or None for text in column.to_pylist()])
    return write_chunk({"text": column})


def decode_text_column(data: bytes) -> pa.StringArray:
    batch, _ = read_chunk(data)
    return batch["text"]


def decode_joined_texts(chunks: Iterable[bytes]) -> pa.StringArray:
    return pa.concat_arrays(
        [part for table, _ in read_runs(chunks) for part in table["text"].chunks]
    )


def decode_texts(data: bytes, rows: slice = slice(None)) -> Texts:
    texts: Texts = decode_text_column(data)[rows].to_numpy(zero_copy_only=False).tolist()
    return texts


def decode_ids(data: bytes) -> list[str]:
    """Decode the ids. An erased examinee's id is the empty string."""
    column = decode_text_column(data)
    ids: list[str] = column.to_numpy(zero_copy_only=False).tolist()
    return [stored_id or "" for stored_id in ids] if column.null_count else ids


def encode_index(ids: Sequence[str] | pa.Array, examinee_indices: Integers) -> bytes:
    """Encode `ids`, which must be sorted by their UTF-8 bytes, as Python sorts them."""
    return write_chunk({"id": _to_string_array(ids), "place": examinee_indices.astype(np.uint32)})


def decode_index(data: bytes) -> dict[str, int]:
    batch, _ = read_chunk(data)
    return dict(zip(batch["id"].to_pylist(), batch["place"].to_pylist(), strict=True))


class IdIndex:
    """A decoded chunk of the index. It is searched as bytes, without Arrow's scalar objects."""

    def __init__(self, data: bytes) -> None:
        batch, _ = read_chunk(data)
        _, offsets, content = batch["id"].buffers()
        self._offsets = array("i", offsets.to_pybytes()[: 4 * (len(batch) + 1)])
        self._content: bytes = content.to_pybytes()
        self._examinee_indices = batch["place"].to_numpy().copy()

    def find_index(self, encoded_id: bytes) -> int | None:
        row_count = len(self._examinee_indices)
        row = bisect_left(range(row_count), encoded_id, key=self._get_id)
        if row == row_count or self._get_id(row) != encoded_id:
            return None
        return int(self._examinee_indices[row])

    def _get_id(self, row: int) -> bytes:
        return self._content[self._offsets[row] : self._offsets[row + 1]]
