"""A chunk of marks, in whichever of two layouts is smaller.

`lists` has a row for each examinee, with the administered `items` and their `codes`.

`planes` has a row for each `item` and `bit` that is set in any of the item's codes. Its `plane`
holds that bit for every examinee, the first in the highest bit of the first byte. So an answer
takes two or three bits typically, and an item with many marks makes no other item larger.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from examlens.psychometrics.data.arrays import Bytes, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix, SparseCodeMatrix
from examlens.storage.codecs.arrow import read_chunk, read_runs, write_chunk

_MAX_BATCH_CHUNKS = 16
_MAX_BATCH_ROWS = 1000  # items times chunks


def encode_marks(marks: CodeMatrix) -> bytes:
    if isinstance(marks, DenseCodeMatrix):  # a slice of a large exam is not contiguous
        marks = DenseCodeMatrix(np.ascontiguousarray(marks.codes))
    item_count, examinee_count = marks.shape
    codes = marks.matrix.data if isinstance(marks, SparseCodeMatrix) else marks.to_dense()
    item_type, bit_count = np.min_scalar_type(item_count), int(codes.max(initial=0)).bit_length()
    list_bytes = marks.nonzero_count * (item_type.itemsize + codes.itemsize)
    if list_bytes <= item_count * examinee_count * bit_count / 8:
        layout, columns = "lists", _encode_lists(marks.to_sparse(), item_type)
    else:
        layout, columns = "planes", _encode_planes(marks.to_dense(), bit_count, item_type)
    return write_chunk(
        columns, layout=layout, shape=[item_count, examinee_count], dtype=codes.dtype.name
    )


def _encode_lists(matrix: sparse.csc_array, item_type: np.dtype) -> dict[str, Any]:
    starts = matrix.indptr.astype(np.int32)
    return {
        "items": pa.ListArray.from_arrays(starts, matrix.indices.astype(item_type)),
        "codes": pa.ListArray.from_arrays(starts, matrix.data),
    }


def _encode_planes(codes: Integers, bit_count: int, item_type: np.dtype) -> dict[str, Any]:
    planes = np.stack([np.packbits(codes & (1 << bit), axis=1) for bit in range(bit_count)])
    bit, item = np.nonzero(planes.any(axis=2))
    return {
        "item": item.astype(item_type),
        "bit": bit.astype(np.uint8),
        "plane": pa.FixedSizeListArray.from_arrays(planes[bit, item].ravel(), planes.shape[2]),
    }


def get_item_range(data: bytes) -> range:
    _, metadata = read_chunk(data)
    return range(metadata["shape"][0])


def decode_marks(data: bytes, items: Sequence[int]) -> CodeMatrix:
    """Decode the rows `items`, in that order."""
    (marks,) = iter_decoded_marks([data], items)
    return marks


def iter_decoded_marks(chunks: Iterable[bytes], items: Sequence[int]) -> Iterator[CodeMatrix]:
    """Yield `decode_marks` of each chunk. Decoding several at a time is much faster."""
    batch_size = min(_MAX_BATCH_ROWS // max(len(items), 1) + 1, _MAX_BATCH_CHUNKS)
    for batch in batched(chunks, batch_size, strict=False):
        for table, metadata in read_runs(batch):
            if metadata["layout"] == "planes":
                codes = _decode_planes(table.to_batches(), metadata, np.asarray(items, np.intp))
                yield from map(DenseCodeMatrix, codes.swapaxes(0, 1))
            else:
                yield from (_decode_lists(c, metadata).select(items) for c in table.to_batches())


def _decode_lists(chunk: pa.RecordBatch, metadata: dict[str, Any]) -> CodeMatrix:
    administered, codes = chunk["items"], chunk["codes"]
    parts = codes.values.to_numpy(), administered.values.to_numpy(), administered.offsets.to_numpy()
    # A copy, because SciPy may modify its input arrays.
    return SparseCodeMatrix(sparse.csc_array(parts, shape=tuple(metadata["shape"]), copy=True))


def _decode_planes(
    chunks: Sequence[pa.RecordBatch], metadata: dict[str, Any], item_indices: Integers
) -> Integers:
    """Decode (items, chunks, examinees)."""
    item_count, examinee_count = metadata["shape"]
    item, bit, stored_planes = _read_planes(pa.concat_batches(chunks))
    chunk_index = np.arange(len(chunks)).repeat([len(chunk) for chunk in chunks])
    # The row of each plane, or -1 for one that is not stored.
    rows = np.full((bit.max() + 1, item_count, len(chunks)), -1)
    rows[bit, item, chunk_index] = np.arange(len(item))
    rows = rows[:, item_indices]
    planes = stored_planes.take(rows, axis=0)
    planes[rows < 0] = 0
    unpacked = (np.unpackbits(plane, axis=2, count=examinee_count) for plane in planes[::-1])
    codes: Integers = next(unpacked).astype(metadata["dtype"], copy=False)
    for plane in unpacked:
        codes += codes  # NumPy adds bytes faster than it shifts them
        codes += plane
    return codes


def decode_sheet(data: bytes, examinee_index: int) -> Integers:
    """Decode one examinee's marks, of shape (items,)."""
    batch, metadata = read_chunk(data)
    item_count, _ = metadata["shape"]
    sheet = np.zeros(item_count, dtype=metadata["dtype"])
    if metadata["layout"] == "planes":
        item, bit, planes = _read_planes(batch)
        byte_index, bit_index = divmod(examinee_index, 8)
        is_set = (planes[:, byte_index] >> (7 - bit_index)) & 1
        np.add.at(sheet, item, is_set.astype(sheet.dtype) << bit)
    else:
        sheet[batch["items"][examinee_index].as_py()] = batch["codes"][examinee_index].as_py()
    return sheet


def _read_planes(batch: pa.RecordBatch) -> tuple[Integers, Integers, Bytes]:
    """Return each row's item and bit, and the planes, of shape (rows, bytes)."""
    planes = batch["plane"].values.to_numpy().reshape(len(batch), -1)
    return batch["item"].to_numpy(), batch["bit"].to_numpy(), planes
